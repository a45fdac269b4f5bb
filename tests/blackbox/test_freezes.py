"""Readers that do not read, clients that do not speak, and limits on the process itself."""

import contextlib
import os
import pty
import re
import resource
import socket
import subprocess

import pytest
from gate import GatedDaemon
from harness import (
    BUILD,
    CLASSIFIERS,
    PATIENCE,
    TINY,
    Daemon,
    clean_environment,
    receive,
    wait_until,
)
from pressure import ADMIN_KEY, MIB, PROGRAM, admin_flags, connect, is_sanitized, long_programs

COMMAND = BUILD / "syzencoderd", "--model", TINY, "--listen", "127.0.0.1:0"


def socket_pair():
    return tuple(end.detach() for end in socket.socketpair())


@pytest.mark.threads
@pytest.mark.parametrize("channel", [os.pipe, socket_pair, pty.openpty])
def test_a_log_that_nobody_reads_loses_lines_and_nothing_else(channel):
    ours, theirs = channel()
    daemon = Daemon.__new__(Daemon)
    with (
        open(ours, "rb", buffering=0) as log,
        open(theirs, "wb") as shared,
        subprocess.Popen(COMMAND, env=clean_environment(), stderr=shared) as daemon.process,
    ):
        try:
            while not (found := re.search(rb"listening on \S+:(\d+)", log.readline())):
                pass
            daemon.port = int(found[1])
            while not daemon.metric("log_lines_dropped_total"):
                assert {daemon.get("/" + "x" * 200).status for _ in range(50)} == {404}
            assert daemon.get("/healthz").status == 200
            assert os.get_blocking(theirs)
            assert daemon.stop() == 0
        finally:
            daemon.kill()


@pytest.mark.threads
def test_the_loop_goes_on_while_cached_vectors_are_copied():
    """The copy holds the engine's lock, so more requests wait for it than the pool has threads."""
    fields = {"programs": PROGRAM, "pooling": "tokens"}
    with GatedDaemon(holds=["copies"]) as daemon:
        first = daemon.post("/v1/embed", fields)
        clients = [daemon.send("/v1/embed", fields) for _ in range(40)]
        daemon.wait_for_log("holding a copy")
        clients.pop(0).close()
        for path in "/healthz", "/readyz", "/metrics", "/v1/info", "/":
            assert daemon.get(path).status == 200
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
        daemon.gate.open()
        assert all(receive(client).body == first.body for client in clients)
        assert daemon.process.wait(PATIENCE) == 0


def test_a_supervisor_that_does_not_read_stops_nothing(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        with contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other:
                    other.sendto(b"x", socket.MSG_DONTWAIT, manager.getsockname())
        with Daemon(env={"NOTIFY_SOCKET": manager.getsockname()}) as daemon:
            assert daemon.get("/readyz").status == 200


def test_unread_replies_refuse_others_before_they_are_computed():
    with Daemon("--max-buffered-bytes", 8 * MIB) as daemon:
        request = {"programs": long_programs(1) * 40, "pooling": "tokens", "encoding": "base64"}
        with daemon.send("/v1/embed", request) as unread:
            wait_until(lambda: daemon.metric("buffered_bytes") > 8 * MIB - 50_000)
            batches = daemon.metric("batches_total")
            reply = daemon.post("/v1/embed", request | {"programs": long_programs(1, start=1)})
            assert (reply.status, daemon.metric("batches_total")) == (429, batches)
            assert receive(unread).status == 200


@pytest.mark.threads
def test_a_reply_that_was_given_room_is_sent_whatever_came_since():
    with GatedDaemon("--max-buffered-bytes", MIB) as daemon:
        client = daemon.enqueue(long_programs(3), pooling="tokens")
        with daemon.enqueue(PROGRAM), connect(daemon) as slow:
            slow.sendall(
                b"POST /v1/embed HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\na"
            )
            daemon.gate.open()
            reply = receive(client)
    assert reply.status == 200 and len(reply.body) > MIB


def test_connections_are_fitted_to_the_limit_on_open_files():
    def confine():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with (
        Daemon("--header-seconds", 10 * PATIENCE, preexec_fn=confine) as daemon,
        contextlib.ExitStack() as stack,
    ):
        assert "64 open files leaves room for 24 connections, not 512" in daemon.log
        for _ in range(60):
            stack.enter_context(connect(daemon))
        assert daemon.get("/healthz").status == 200
        assert "cannot accept" not in daemon.log


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer maps terabytes")
def test_too_little_address_space_is_reported():
    def confine():
        resource.setrlimit(resource.RLIMIT_STACK, (8 * MIB, 8 * MIB))
        resource.setrlimit(resource.RLIMIT_AS, (100 * MIB, 100 * MIB))

    run = subprocess.run(
        COMMAND, env=clean_environment(), preexec_fn=confine, capture_output=True, timeout=PATIENCE
    )
    assert run.returncode == 1 and b"cannot start" in run.stderr


def test_more_threads_than_cores_get_a_warning():
    def confine():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    for threads in 1, 2:
        with Daemon("--threads", threads, preexec_fn=confine) as daemon:
            assert (f"--threads {threads} is more than" in daemon.log) == (threads > 1)


def test_the_reply_is_true_when_the_folder_cannot_be_flushed(tmp_path):
    file = (CLASSIFIERS / "stage1.safetensors").read_bytes()
    with GatedDaemon(*admin_flags(tmp_path), holds=["folders"]) as daemon:
        for method, body, stored in ("PUT", file, 1), ("DELETE", None, 0):
            assert daemon.request(method, "/v1/classifiers/a", body, ADMIN_KEY).status == 200
            assert len(os.listdir(tmp_path / "classifiers")) == stored
            assert len(daemon.get("/v1/classifiers").json["classifiers"]) == stored
        assert daemon.log.count("a power cut may undo the change") == 2
