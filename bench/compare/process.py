"""Contenders' processes: starting, watching and ending them."""

import importlib
import multiprocessing
import re
import sys
import time
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

IDLE_SECONDS = 0.05
IDLE_TRIES = 100
STARTED = time.monotonic()


@dataclass(frozen=True)
class Footprint:
    peak_megabytes: float
    ready_seconds: float


def progress(message: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)


def footprint(pid: int, ready_seconds: float) -> Footprint:
    status = Path(f"/proc/{pid}/status").read_text()
    return Footprint(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6, ready_seconds)


def wait_until_idle(pid: int) -> None:
    """Thread pools spin for a while after their work, which the next contender must not pay for."""
    process = psutil.Process(pid)
    for _ in range(IDLE_TRIES):
        before = process.cpu_times()
        time.sleep(IDLE_SECONDS)
        if process.cpu_times() == before:
            return
    raise RuntimeError(f"process {pid} keeps spinning with nothing to do")


def serve(pipe: Connection, name: str, arguments: tuple[Any, ...]) -> None:
    """Makes the object, then runs its methods until the other end is closed."""
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr  # the report alone goes to standard output
    module, factory = name.split(".")
    target = getattr(importlib.import_module(f".{module}", __package__), factory)(*arguments)
    pipe.send(None)
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        pipe.send(getattr(target, method)(*arguments))


class Remote:
    """The result of `module.factory(*arguments)`, living in a fresh process."""

    def __init__(self, name: str, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.name = name
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, name, arguments), daemon=True)
        start = time.perf_counter()
        self.process.start()
        far_end.close()
        self.pid = self.process.pid or 0
        self.receive()
        self.ready_seconds = time.perf_counter() - start

    def receive(self) -> Any:
        try:
            return self.pipe.recv()
        except EOFError:
            raise RuntimeError(f"{self.name} failed: its error is above") from None

    def call(self, method: str, *arguments: Any) -> Any:
        self.pipe.send((method, arguments))
        result = self.receive()
        wait_until_idle(self.pid)
        return result

    def close(self) -> None:
        self.process.terminate()
        self.process.join()
