"""Our daemon, through HTTP on loopback, with its cache off."""

import base64
import collections
import http.client
import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from .load import Timing, Vector, drive
from .model import Model, Program, count_tokens
from .process import Footprint, footprint, wait_until_idle
from .workloads import Workload

NAME = "syzencoder"
BASELINE = "baseline"  # the daemon of another build
HOST = "127.0.0.1"
READY_SECONDS = 120
REPLY_SECONDS = 1800
# Two requests of this size keep every worker busy, and fit in the default queue.
BULK_CLIENTS = 2
BULK_TOKENS = 8192


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def bulk_requests(programs: list[Program]) -> list[list[Program]]:
    requests: list[list[Program]] = [[]]
    for program in programs:
        if requests[-1] and count_tokens([*requests[-1], program]) > BULK_TOKENS:
            requests.append([])
        requests[-1].append(program)
    return requests


class Daemon:
    def __init__(
        self, build: Path, model: Model, precision: str, flags: list[str], name: str = NAME
    ) -> None:
        self.name = name
        self.precision = precision
        self.flags = " ".join(flags) or "defaults"
        self.port = free_port()
        self.rows: dict[str, Any] = collections.defaultdict(lambda: np.zeros(2))
        command = [
            str(build / "syzencoderd"),
            "--model",
            str(model.folder),
            "--log-level",
            "warning",
        ]
        command += ["--listen", f"{HOST}:{self.port}", "--precision", precision, "--cache-mb", "0"]
        start = time.perf_counter()
        self.process = subprocess.Popen([*command, *flags], stdout=sys.stderr)
        try:
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        self.ready_seconds = time.perf_counter() - start

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + READY_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.request("/readyz")
                return
            except (ConnectionError, RuntimeError):
                time.sleep(0.02)
        raise RuntimeError("the daemon did not become ready")

    def request(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=REPLY_SECONDS)
        try:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body).encode())
            response = connection.getresponse()
            reply = response.read()
        finally:
            connection.close()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(f"{path} answered {response.status}: {reply.decode()}")
        return reply

    def post(self, path: str, programs: list[Program], **options: Any) -> list[Any]:
        """Raw, and counted, so that the daemon reads the very tokens that the peers are given."""
        body = {"programs": [program.text for program in programs], "raw": True, **options}
        reply = json.loads(self.request(path, body))
        read, expected = reply["usage"]["tokens"], count_tokens(programs)
        if read != expected:
            raise RuntimeError(f"the daemon read {read} tokens where the peers read {expected}")
        return list(reply["results"])

    def post_cut(self, path: str, text: str, max_tokens: int) -> Any:
        body = {"programs": text, "raw": True, "max_tokens": max_tokens}
        return json.loads(self.request(path, body))["results"][0]

    def count_rows(self) -> Any:
        """How many rows of tokens, and how many of padding, have been computed."""
        metrics = self.request("/metrics").decode()
        names = ("syzencoder_batch_tokens_total", "syzencoder_padding_rows_total")
        found = [re.search(rf"^{name} (\S+)", metrics, re.MULTILINE) for name in names]
        return np.array([float(match[1]) if match else 0 for match in found])

    def prepare(self, workloads: list[Workload]) -> None:
        for workload in workloads:
            self.embed(workload, workload.trial)
        self.rows.clear()

    def embed(self, workload: Workload, programs: list[Program]) -> tuple[Timing, list[Vector]]:
        requests = [[p] for p in programs] if workload.clients else bulk_requests(programs)
        before = self.count_rows()
        timing, replies = drive(
            lambda some: self.post("/v1/embed", some, encoding="base64"),
            requests,
            workload.clients or BULK_CLIENTS,
        )
        self.rows[workload.name] += self.count_rows() - before
        wait_until_idle(self.process.pid)
        encoded = [result["embedding"] for reply in replies for result in reply]
        return timing, [np.frombuffer(base64.b64decode(each), "<f4") for each in encoded]

    def setting(self, workload: Workload) -> str:
        return self.flags

    def padding(self, workload: Workload) -> float | None:
        tokens, padding = self.rows[workload.name]
        return float(padding / (tokens + padding)) if tokens else None

    def footprints(self) -> dict[str, Footprint]:
        return {self.flags: footprint(self.process.pid, self.ready_seconds)}

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
