"""Saved vectors, written from the description in docs/cli.md, and the commands that read them."""

import json
import zlib
from hashlib import sha256
from pathlib import Path

import numpy as np
from mock_server import run_cli


def save(path, vectors, lengths=None, twins=None, **settings):
    """Their ids are their rows' numbers."""
    vectors = np.asarray(vectors, np.float32)
    settings = {"command": "embed", "pooling": "mean", "form": "calls-1"} | settings
    journal = [json.dumps({"format": "syzencoder-state", "version": 3, "settings": settings})]
    lines = [f'{{"id":{i},"source":"made-up"}}\n' for i in range(len(vectors))]
    for i, (line, row) in enumerate(zip(lines, vectors, strict=True)):
        digest = sha256(str(i).encode()).hexdigest()[:16]
        twin, length = i + 1 if twins is None else twins[i], 1 if lengths is None else lengths[i]
        fields = f"{digest} {digest} {twin:016x} {length:08x} "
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


def lines_of(*arguments, status=0, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == status, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal(*arguments, status=1):
    result = run_cli(*arguments)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr
