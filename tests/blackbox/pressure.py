"""What the tests of limits, operations and faults share: long programs, and raw requests."""

import os
import select
import socket
from pathlib import Path

from harness import BUILD, PATIENCE, distinct_programs, wait_until

PROGRAM = "r0 = socket$inet_tcp(0x2, 0x1, 0x0)\nclose(r0)\n"
ADMIN_KEY = "the-admin-key"
MIB = 1 << 20


def long_programs(count, start=0):
    """Each fills the model's 1,024 positions."""
    return distinct_programs(count, calls=200, start=start)


def wait_until_idle(daemon):
    gauges = ("queue_tokens", "queue_attributions", "busy_workers")
    wait_until(lambda: not any(map(daemon.metric, gauges)))


def connect(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port), timeout=PATIENCE)


def begin(daemon, line, *headers):
    """Sends a request up to its body."""
    client = connect(daemon)
    client.sendall("\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
    return client


def is_answered(client, within=0):
    return bool(select.select([client], [], [], within)[0])


def admin_flags(tmp_path):
    """For changing the classifiers in tmp_path/classifiers."""
    (tmp_path / "classifiers").mkdir(exist_ok=True)
    (tmp_path / "admin.key").write_text(ADMIN_KEY)
    return "--classifier-dir", tmp_path / "classifiers", "--admin-key-file", tmp_path / "admin.key"


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def is_sanitized():
    binary = (BUILD / "syzencoderd").read_bytes()
    return b"__asan_init" in binary or b"__tsan_init" in binary


class Growth:
    """Of a daemon's memory from now on. A sanitizer's own memory would drown it, and gives 0."""

    def __init__(self, daemon):
        self.measurable = not is_sanitized()
        self.daemon = daemon
        Path(f"/proc/{daemon.process.pid}/clear_refs").write_text("5")
        self.start = daemon.memory()

    @property
    def peak(self):
        return self.measurable * (self.daemon.memory("VmHWM") - self.start)

    @property
    def held(self):
        return self.measurable * (self.daemon.memory() - self.start)
