"""A small HTTP server on loopback, and the command-line program to point at it."""

import os
import pty
import select
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import BUILD, overriding

PATIENCE = 60


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # or each reply would wait for a delayed acknowledgement

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.answer(self)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, headers=None, body=b""):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)


class UnixServer(ThreadingHTTPServer):
    address_family = socket.AF_UNIX

    def server_bind(self):
        self.socket.bind(self.server_address)


@contextmanager
def serving(answer, host="127.0.0.1", path=None, certificate=None):
    """Calls `answer` with each request. Gives the port, unless it listens on a Unix `path`."""
    server = UnixServer(str(path), Handler) if path else ThreadingHTTPServer((host, 0), Handler)
    server.answer = answer
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield None if path else server.server_port
        finally:
            server.shutdown()


@contextmanager
def slow_link(host, port, seconds):
    """A proxy for one connection, which holds the server's bytes back and passes them on in bursts.

    Gives its port, and a list with the size of each burst.
    """
    bursts = []

    def upstream(client, server):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    def run():
        with (
            suppress(OSError),
            listener.accept()[0] as client,
            socket.create_connection((host, port)) as server,
        ):
            threading.Thread(target=upstream, args=(client, server), daemon=True).start()
            while select.select([server], [], []):
                time.sleep(seconds)
                if not (data := server.recv(1 << 20)):
                    return
                bursts.append(len(data))
                client.sendall(data)

    with socket.create_server((host, 0)) as listener:
        threading.Thread(target=run, daemon=True).start()
        yield listener.getsockname()[1], bursts


def start_cli(*arguments, variables=None, **options):
    """Starts the program with none of the user's settings, so it can reach only what it is told."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.endswith("SAN_OPTIONS") or name in ("PATH", "LD_LIBRARY_PATH")
    }
    return subprocess.Popen(
        overriding(BUILD / "syzencoder", *arguments),
        env=kept | {name: str(value) for name, value in (variables or {}).items()},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert "Sanitizer" not in (errors or ""), errors
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run_cli(*arguments, **options):
    return finish(start_cli(*arguments, **options))


def shown_on_terminal(stream, *arguments, **options):
    """What a command that succeeds writes to "stdout" or "stderr", if that is a terminal."""
    ours, theirs = pty.openpty()
    process = start_cli(*arguments, **{stream: theirs}, **options)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(65536):
            shown += chunk
    assert finish(process).returncode == 0
    return shown.decode().replace("\r\n", "\n")
