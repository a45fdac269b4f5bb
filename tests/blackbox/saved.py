"""Saved vectors, written as docs/internals/formats.md says, and the commands that read them."""

import json
import struct
import zlib
from hashlib import sha1, sha256
from pathlib import Path

import numpy as np
from mock_server import run_cli


def save(path, vectors, lengths=None, kinds=None, **settings):
    """Their ids are their rows' numbers. Without `kinds`, the journal has version 3."""
    vectors = np.asarray(vectors, np.float32)
    settings = {"command": "embed", "pooling": "mean", "form": "calls-1"} | settings
    version = 3 if kinds is None else 4
    journal = [json.dumps({"format": "syzencoder-state", "version": version, "settings": settings})]
    lines = [f'{{"id":{i},"source":"made-up"}}\n' for i in range(len(vectors))]
    for i, (line, row) in enumerate(zip(lines, vectors, strict=True)):
        digest = sha256(str(i).encode()).hexdigest()[:16]
        length = f"{1 if lengths is None else lengths[i]:08x}"
        traits = length if kinds is None else f"{kinds[i]:016x} {length} 0"
        fields = f"{digest} {digest} {i + 1:016x} {traits} "
        journal.append(f"{fields}{zlib.crc32((fields + line).encode() + row.tobytes()):08x}")
    np.save(path, vectors)
    Path(f"{path}.ids.jsonl").write_text("".join(lines))
    Path(f"{path}.state").write_text("\n".join(journal) + "\n")


def unit(vectors):
    vectors = np.asarray(vectors, np.float32).astype(np.float64)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


def write_programs(path, programs):
    """From a dictionary by id, or a list."""
    named = programs.items() if isinstance(programs, dict) else enumerate(programs)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps({"id": i, "program": p}) + "\n" for i, p in named))


def write_corpus(path, programs, user_version):
    """By syzkaller's description of a corpus.db, as is the next."""
    data = struct.pack("<IIQ", 0xBADDB, 2, user_version)
    for text in map(str.encode, programs):
        key, packed = sha1(text).hexdigest().encode(), zlib.compress(text)[2:-4]
        data += struct.pack("<II40sQI", 0xFEE1BAD, 40, key, 0, len(packed)) + packed
    Path(path).write_bytes(data)


def read_corpus(path):
    """Its user version, and its programs."""
    programs = []
    with open(path, "rb") as file:
        *start, user_version = struct.unpack("<IIQ", file.read(16))
        assert start == [0xBADDB, 2]
        while head := file.read(60):
            *start, key, _, size = struct.unpack("<II40sQI", head)
            text = zlib.decompress(file.read(size), wbits=-15)
            assert (start, key.decode()) == ([0xFEE1BAD, 40], sha1(text).hexdigest())
            programs.append(text.decode())
    return user_version, programs


def lines_of(*arguments, status=0, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == status, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal(*arguments, status=1):
    result = run_cli(*arguments)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr
