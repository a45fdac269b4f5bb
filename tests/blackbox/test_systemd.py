"""The daemon's side of systemd's protocols, with the test in systemd's place."""

import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from harness import (
    BUILD,
    CLASSIFIERS,
    PATIENCE,
    TINY,
    Daemon,
    clean_environment,
    receive,
    run_daemon,
)
from mock_server import serving

needs_libsystemd = pytest.mark.skipif(
    "#define HAVE_SYSTEMD" not in (BUILD / "config.h").read_text(),
    reason="built without libsystemd",
)

# systemd names the process that its variables are meant for, and passes sockets from descriptor 3.
LAUNCHER = f"""#!/bin/sh
export SYSTEMD_EXEC_PID=$$ LISTEN_PID=$$
exec '{BUILD.resolve()}/syzencoderd' "$@" 3<&0 4<&0 </dev/null
"""


class Manager(socket.socket):
    """Receives notifications."""

    def __init__(self, path):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.bind(str(path))
        self.settimeout(PATIENCE)
        self.env = {"NOTIFY_SOCKET": str(path)}

    def next_state(self):
        while True:
            for line in self.recv(4096).decode().splitlines():
                if not line.startswith("STATUS="):
                    return line


@pytest.fixture
def manager(tmp_path_factory):
    with Manager(tmp_path_factory.mktemp("run") / "notify") as receiver:
        yield receiver


@pytest.fixture
def launcher(tmp_path):
    path = tmp_path / "launcher"
    path.write_text(LAUNCHER)
    path.chmod(0o755)
    return path


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@contextmanager
def hub(before_answer=lambda: None):
    """Gives the environment in which any model name is the tiny BERT, but for its cache."""

    def answer(request):
        before_answer()
        file = TINY / request.path.rpartition("/")[2]
        return request.reply(200, body=file.read_bytes()) if file.exists() else request.reply(404)

    with serving(answer) as port:
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}


@contextmanager
def activated(launcher, listener, *flags, env=None):
    """For a daemon that never gets ready."""
    env = clean_environment({"LISTEN_FDS": "1"} | (env or {}))
    with subprocess.Popen(
        [launcher, *flags], env=env, stdin=listener, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def knock(listener):
    client = socket.create_connection(listener.getsockname(), timeout=PATIENCE)
    client.sendall(
        b"POST /v1/embed HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n\r\nsync()\n"
    )
    return client


def classifier_names(daemon):
    return [entry["name"] for entry in daemon.get("/v1/classifiers").json["classifiers"]]


@needs_libsystemd
@pytest.mark.threads
def test_ready_reloading_and_stopping_are_told(manager, tmp_path):
    with Daemon("--classifier-dir", tmp_path, env=manager.env, wait=False) as daemon:
        assert manager.next_state() == "READY=1"
        assert classifier_names(daemon) == []
        shutil.copy(CLASSIFIERS / "stage1.safetensors", tmp_path)
        asked = time.monotonic_ns() // 1000
        daemon.process.send_signal(signal.SIGHUP)
        told = dict(line.split("=") for line in manager.recv(4096).decode().splitlines())
        assert told["RELOADING"] == "1"
        assert asked <= int(told["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000 + 1
        assert manager.next_state() == "READY=1"
        assert classifier_names(daemon) == ["stage1"]
    assert manager.next_state() == "STOPPING=1"


@needs_libsystemd
def test_a_model_that_does_not_load_is_never_ready(manager, tmp_path):
    assert run_daemon("--model", tmp_path, env=manager.env).returncode == 1
    assert manager.next_state() == "STOPPING=1"


@needs_libsystemd
def test_the_watchdog_is_fed_again_and_again(manager):
    with Daemon(env=manager.env | {"WATCHDOG_USEC": "200000"}, wait=False):
        while manager.next_state() != "READY=1":
            pass
        assert [manager.next_state() for _ in range(3)] == ["WATCHDOG=1"] * 3


@needs_libsystemd
def test_the_request_that_starts_the_daemon_waits_for_the_model(launcher, listener, tmp_path):
    client = knock(listener)
    with hub() as env:
        env |= {"LISTEN_FDS": "1", "HF_HOME": str(tmp_path)}
        with Daemon(model="org/tiny", env=env, program=launcher, stdin=listener) as daemon:
            assert receive(client).status == 200
            assert daemon.port == listener.getsockname()[1]
            assert "the socket from systemd replaces listen = 127.0.0.1:0" in daemon.log


@needs_libsystemd
def test_the_socket_outlives_a_restart(launcher, listener):
    for _ in range(2):
        client = knock(listener)
        with Daemon(env={"LISTEN_FDS": "1"}, program=launcher, stdin=listener):
            assert receive(client).status == 200


@needs_libsystemd
def test_a_failed_start_answers_those_who_wait(launcher, listener, tmp_path):
    client = knock(listener)
    with activated(launcher, listener, "--model", tmp_path) as process:
        assert receive(client).status == 503
        assert process.wait(PATIENCE) == 1
        assert "config.json" in process.stderr.read()


@needs_libsystemd
@pytest.mark.threads
def test_a_stop_during_the_download_is_clean(launcher, listener, tmp_path):
    asked, finished = threading.Event(), threading.Event()
    with hub(lambda: (asked.set(), finished.wait(PATIENCE))) as env:
        env["HF_HOME"] = str(tmp_path)
        with activated(launcher, listener, "--model", "org/tiny", env=env) as process:
            assert asked.wait(PATIENCE)
            process.terminate()
            assert process.wait(PATIENCE) == 0, process.stderr.read()
        finished.set()


@needs_libsystemd
@pytest.mark.parametrize(
    ("kind", "count"), [(socket.SOCK_DGRAM, 1), (socket.SOCK_STREAM, 2)], ids=["datagram", "two"]
)
def test_other_sockets_are_refused(launcher, kind, count):
    with socket.socket(type=kind) as passed:
        passed.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            passed.listen()
        with activated(
            launcher, passed, "--model", TINY, env={"LISTEN_FDS": str(count)}
        ) as process:
            assert process.wait(PATIENCE) == 1
            assert "one listening stream socket" in process.stderr.read()


def test_keys_come_from_credentials_unless_a_file_is_named(tmp_path):
    for name, key in {"api-key": "user", "admin-key": "admin", "named": "other"}.items():
        (tmp_path / name).write_text(key + "\n")
    env = {"CREDENTIALS_DIRECTORY": str(tmp_path)}
    keys = [None, "user", "other", "admin"]
    with Daemon("--classifier-dir", tmp_path, env=env) as daemon:
        assert [daemon.get("/v1/info", key=key).status for key in keys] == [401, 200, 401, 200]
        deletions = [daemon.request("DELETE", "/v1/classifiers/a", key=key) for key in keys]
        assert [reply.status for reply in deletions] == [401, 403, 401, 404]
    with Daemon("--api-key-file", tmp_path / "named", env=env) as daemon:
        assert [daemon.get("/v1/info", key=key).status for key in keys] == [401, 401, 200, 200]


def test_credentials_may_be_absent(tmp_path):
    with Daemon(env={"CREDENTIALS_DIRECTORY": str(tmp_path)}) as daemon:
        assert daemon.get("/v1/info").status == 200


def test_the_state_folder_holds_the_classifiers_unless_another_is_named(launcher, tmp_path):
    start = {"program": launcher, "stdin": subprocess.DEVNULL}
    env = {"STATE_DIRECTORY": str(shutil.copytree(CLASSIFIERS, tmp_path / "state"))}
    with Daemon(env=env, **start) as daemon:
        assert classifier_names(daemon) == ["stage1", "stage2", "stage3"]

    config = tmp_path / "config"
    config.write_text(f"classifier-dir = {tmp_path}\n")
    with Daemon("--config", config, env=env, **start) as daemon:
        assert classifier_names(daemon) == []


def test_the_state_folder_of_another_service_is_left_alone():
    with Daemon(env={"STATE_DIRECTORY": str(CLASSIFIERS), "SYSTEMD_EXEC_PID": "1"}) as daemon:
        assert classifier_names(daemon) == []
