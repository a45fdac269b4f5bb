"""Starts the real daemon on loopback and talks to it as a client would."""

import http.client
import json
import os
import re
import signal
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()
DATA = ROOT / "tests/data"
TINY = DATA / "tiny"
TINY_ROBERTA = DATA / "tiny-roberta"
CLASSIFIERS = DATA / "classifiers"
REACH = CLASSIFIERS / "version2/reach.safetensors"

# Long enough for sanitizers on a busy machine: it bounds a hang and measures nothing.
PATIENCE = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


def freeze(process):
    """Returns once the process has stopped. SIGCONT lets it go on."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


@contextmanager
def frozen(process):
    """What a client sends in here is all there when the server first sees the connection."""
    freeze(process)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def clean_environment(extra=None):
    ours = ("SYZENCODER_", "HF_", "NOTIFY_SOCKET", "WATCHDOG_", "CREDENTIALS_", "JOURNAL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | {"HF_HUB_OFFLINE": "1", "SYZENCODER_CONFIG": os.devnull} | (extra or {})


def overriding(*words):
    """A command line in which a later flag replaces the same one before it, such as a default."""
    kept = []
    for word in words:
        name = str(word).split("=")[0]
        if name.startswith("-") and name not in ("-", "--include", "--exclude", "--for"):
            names = [str(earlier).split("=")[0] for earlier in kept] + ["--"]
            if name in names[:-1]:
                at = names.index(name)
                is_switch = names[at + 1].startswith("--") or str(word).endswith(
                    ("=true", "=false")
                )
                has_value = kept[at] == name and not is_switch
                del kept[at : at + 1 + has_value]
        kept.append(word)
    return kept


def run_daemon(*flags, env=None):
    """For runs that end by themselves."""
    command = overriding(BUILD / "syzencoderd", "--listen", "127.0.0.1:0", *flags)
    return subprocess.run(
        command, env=clean_environment(env), capture_output=True, text=True, timeout=PATIENCE
    )


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]


class Daemon:
    """As a context manager it also checks for a clean exit, where sanitizers report leaks."""

    def __init__(self, *flags, model=TINY, env=None, wait=True, program="syzencoderd", **popen):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        flags = ("--model", model, *flags) if model else flags
        command = overriding(BUILD / program, "--listen", "127.0.0.1:0", *map(str, flags))
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, env=clean_environment(env), stderr=log, **popen
            )
        try:
            self.port = int(self.wait_for_log(r"listening on \S+:(\d+)")[1])
            if wait:
                self.wait_for_log("ready after")
        except BaseException:
            self.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(self.log)
            self.kill()
        elif self.process.returncode is None:
            assert self.stop() == 0, self.log
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, pattern):
        def found():
            alive = self.process.poll() is None
            match = re.search(pattern, self.log)
            assert match or alive, self.log
            return match

        return wait_until(found)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, method, path, body=None, key=None, headers=None):
        headers = dict(headers or {})
        if isinstance(body, dict):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        if key:
            headers["Authorization"] = f"Bearer {key}"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(
                method, path, body.encode() if isinstance(body, str) else body, headers
            )
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body, **options):
        return self.request("POST", path, body, **options)

    def results(self, route, programs, **fields):
        reply = self.post(f"/v1/{route}", {"programs": programs, **fields})
        assert reply.status == 200, reply.body
        return reply.json["results"]

    def vectors(self, programs, **fields):
        return np.array([r["embedding"] for r in self.results("embed", programs, **fields)])

    def send(self, path, fields):
        """Sends a request and returns its socket, for receive() or for leaving."""
        body = json.dumps(fields).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        client = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        client.sendall(head.encode() + body)
        return client

    def metric(self, series):
        text = self.get("/metrics").body.decode()
        match = re.search(rf"^syzencoder_{re.escape(series)} (\S+)$", text, re.MULTILINE)
        return float(match[1]) if match else 0

    def memory(self, field="VmRSS"):
        """In bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def receive(client):
    with client, http.client.HTTPResponse(client) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


def expected_answers(model):
    """What PyTorch answers, from tests/reference/make_models.py."""
    return json.loads((model / "expected.json").read_text())


def distinct_programs(count, calls=1, start=0):
    return [
        f"close(0x{i:x})\n" + "dup3(r1, 0x25, 0x80000)\n" * (calls - 1)
        for i in range(start, start + count)
    ]


HUGE = np.finfo(np.float32).max
DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "F64": "<f8", "I64": "<i8", "U64": "<u8"}


def read_tensors(path):
    """A safetensors file as (tensors, metadata)."""
    raw = Path(path).read_bytes()
    (size,) = struct.unpack_from("<Q", raw)
    header = json.loads(raw[8 : 8 + size])
    metadata = header.pop("__metadata__", {})
    data = raw[8 + size :]
    tensors = {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        .copy()
        for name, entry in header.items()
    }
    return tensors, metadata


def pack_tensors(tensors, metadata=None):
    """Arrays of uint16 are written as BF16. The header is not padded, so nothing is aligned."""
    names = {np.dtype(code): name for name, code in DTYPES.items()}
    header, offset = {"__metadata__": metadata or {}}, 0
    for name, tensor in tensors.items():
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(t.tobytes() for t in tensors.values())


def write_certain_classifier(path):
    """For the tiny BERT: whatever the program, Reachable has a probability near 1e-8."""
    tensors, metadata = read_tensors(CLASSIFIERS / "stage1.safetensors")
    tensors["classifier.bias"][0] += 18
    path.write_bytes(pack_tensors(tensors, metadata))
    return path


def rewrite_weights(folder, change):
    tensors, metadata = read_tensors(folder / "model.safetensors")
    change(tensors)
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())
    (folder / "model.safetensors").write_bytes(pack_tensors(tensors, metadata))


def overflow_at(position):
    """A change to a tiny BERT's weights, which stay finite but give a NaN from there on."""

    def change(tensors):
        table = tensors["embeddings.position_embeddings.weight"]
        table[position] = HUGE * np.resize([1, 1, -1], table.shape[1])

    return change
