"""Sees the very execution that first enters a function, through a breakpoint in QEMU.

A manager shows coverage only once it has triaged and minimised the program, which is much later.
"""

import contextlib
import socket
import threading
from collections.abc import Sequence

from configuration import Json
from manager import Manager


class Breakpoint(threading.Thread):
    def __init__(self, port: int, addresses: Sequence[int], config: Json, ends_run: bool) -> None:
        super().__init__(daemon=True)
        self.port, self.addresses = port, addresses
        self.manager = Manager(config, [])
        self.ends_run, self.ended = ends_run, threading.Event()
        self.total: int | None = None  # the manager's "exec total" when it was hit

    def ask(self, connection: socket.socket, packet: str) -> None:
        """In GDB's remote protocol. An answer ends with # and two digits."""
        connection.sendall(f"+${packet}#{sum(packet.encode()) % 256:02x}".encode())
        answer = b""
        # QEMU says that the guest has stopped as we connect, which answers no question.
        while answer[-3:-2] != b"#" or (packet not in "sc" and not answer[:-3].endswith(b"OK")):
            if not (byte := connection.recv(1)):
                raise ConnectionResetError
            answer += byte

    def switch(self, connection: socket.socket, on: bool) -> None:
        for address in self.addresses:
            self.ask(connection, f"{'Z' if on else 'z'}1,{address:x},1")

    def wait_for_hit(self, connection: socket.socket) -> None:
        """Hits before the manager has its candidates are those of booting."""
        while True:
            self.switch(connection, True)
            self.ask(connection, "c")
            counters = self.manager.counters("/")
            self.switch(connection, False)
            if "candidates" in counters:
                self.total = counters["exec total"]
                if self.ends_run:
                    self.ended.set()
                return self.ask(connection, "D")
            self.ask(connection, "s")

    def run(self) -> None:
        while self.total is None and not self.ended.wait(0.5):
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", self.port)) as connection,
            ):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self.wait_for_hit(connection)
