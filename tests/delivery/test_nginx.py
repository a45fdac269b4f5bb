"""conf/nginx.conf in a real nginx, with nothing changed but its addresses."""

import http.client
import json
import signal
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from harness import (
    CLASSIFIERS,
    PATIENCE,
    ROOT,
    TINY,
    Daemon,
    Reply,
    expected_answers,
    freeze,
    wait_until,
)
from learning import KEY, examples, learner_flags
from mock_server import Handler, serving
from numpy.testing import assert_allclose

NAME = "encoder.test"
MIB = 1 << 20
PROGRAM = b"sync()\n"

MAIN_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    include syzencoder.conf;
}
"""


class Proxy:
    def __init__(self, folder: Path, port: int) -> None:
        self.port = port
        self.tls = ssl.create_default_context(cafile=folder / "syzencoder.crt")

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def request(self, path: str, body: bytes, method: str = "POST", **headers: str) -> Any:
        with closing(
            http.client.HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE, context=self.tls)
        ) as connection:
            connection.request(method, path, body, {"Host": f"{NAME}:{self.port}", **headers})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())


def write_config(folder: Path, port: int, first: int, second: int) -> None:
    site = (ROOT / "conf/nginx.conf").read_text()
    for shipped, ours in {
        "listen 443 ": f"listen 127.0.0.1:{port} ",
        "server 127.0.0.1:8470 ": f"server 127.0.0.1:{first} ",
        "server 127.0.0.1:8470;": f"server 127.0.0.1:{first};",
        "server 127.0.0.1:8471 ": f"server 127.0.0.1:{second} ",
    }.items():
        assert site.count(shipped) == 1
        site = site.replace(shipped, ours)
    (folder / "syzencoder.conf").write_text(site)
    (folder / "nginx.conf").write_text(MAIN_CONFIG)
    certify = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -keyout syzencoder.key -out syzencoder.crt"
    )
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)


@contextmanager
def nginx(folder: Path, first: int, second: int) -> Iterator[Proxy]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    write_config(folder, port, first, second)
    proxy = Proxy(folder, port)
    command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or proxy.is_listening())
            yield proxy
        finally:
            process.kill()


@contextmanager
def refusing(status: int) -> Iterator[tuple[int, list[str]]]:
    """A replica that refuses everything. Gives its port and the paths that it was asked for."""
    asked: list[str] = []

    def answer(request: Any) -> None:
        request.rfile.read(int(request.headers["Content-Length"]))
        asked.append(request.path)
        request.reply(status, {"Retry-After": 7})

    with patch.object(Handler, "do_POST", answer, create=True), serving(None) as port:
        yield port, asked


def replica(*flags: object) -> Any:
    return Daemon("--allowed-hosts", NAME, "--threads", 1, "--cache-mb", 0, *flags)


def check_classification(proxy: Proxy, answers: dict[str, Any]) -> None:
    fields = {"programs": answers["programs"][0]["text"], "classifier": "stage1"}
    reply = proxy.request("/v1/classify", json.dumps(fields).encode())
    assert reply.status == 200, reply.body
    found = reply.json["results"][0]["probabilities"]
    wanted = answers["classifiers"]["stage1"]["probabilities"][0]
    assert_allclose([found[label] for label in wanted], list(wanted.values()), atol=1e-4)


def has_unread_request(port: int) -> bool:
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return any(
        local.endswith(f":{port:04X}") and state == "01" and int(queues.split(":")[1], 16) > 0
        for _, local, _, state, queues, *_ in sockets
    )


def test_no_request_fails_when_a_replica_is_killed(tmp_path: Path) -> None:
    (tmp_path / "key").write_text("admin")
    flags = "--classifier-dir", tmp_path, "--admin-key-file", tmp_path / "key"
    answers = expected_answers(TINY)
    answered = threading.Semaphore(0)
    enough = threading.Event()

    def keep_asking(proxy: Proxy) -> None:
        while not enough.is_set():
            check_classification(proxy, answers)
            answered.release()

    def let_pass(count: int) -> None:
        for _ in range(count):
            assert answered.acquire(timeout=PATIENCE)

    with (
        replica(*flags) as victim,
        replica(*flags) as survivor,
        nginx(tmp_path, victim.port, survivor.port) as proxy,
        ThreadPoolExecutor(8) as pool,
    ):
        upload = (CLASSIFIERS / "stage1.safetensors").read_bytes()
        reply = proxy.request("/v1/classifiers/stage1", upload, "PUT", Authorization="Bearer admin")
        assert reply.status == 200, reply.body
        for daemon in victim, survivor:
            daemon.process.send_signal(signal.SIGHUP)
            daemon.wait_for_log("serving the classifier stage1")

        clients = [pool.submit(keep_asking, proxy) for _ in range(8)]
        try:
            let_pass(100)
            # Frozen first, so that it is sure to die with requests in hand.
            freeze(victim.process)
            let_pass(100)
            wait_until(lambda: has_unread_request(victim.port))
            victim.kill()
            while answered.acquire(blocking=False):
                pass
            let_pass(100)
        finally:
            enough.set()
            victim.kill()
            for client in clients:
                client.result()
    assert "while reading response header from upstream" in (tmp_path / "error.log").read_text()


def test_one_daemon_learns_and_both_serve_what_it_learnt(tmp_path: Path) -> None:
    (tmp_path / "fetched").mkdir()
    following = "--classifier-dir", tmp_path / "fetched", "--follow-seconds", 0.02
    admin = {"Authorization": f"Bearer {KEY}"}
    unseen = examples(16, start=30000)
    question = json.dumps({"programs": [e["program"] for e in unseen], "classifier": "a"}).encode()
    answered = 'requests_total{method="POST",route="/v1/classify",status="200"}'

    def learn(proxy: Proxy, start: int) -> Any:
        body = json.dumps({"examples": examples(400, start)}).encode()
        for _ in range(4):
            reply = proxy.request("/v1/classifiers/a/examples", body, "POST", **admin)
            assert reply.json["total"] == start + 400
        wait_until(lambda: proxy.request("/v1/classifiers/a", b"", "GET").json["state"] == "idle")
        return proxy.request("/v1/classifiers/a", b"", "GET").json["version"]

    def check_serving(proxy: Proxy, version: str) -> None:
        wait_until(lambda: follower.get("/v1/classifiers/a").json.get("version") == version)
        for _ in range(6):
            reply = proxy.request("/v1/classify", question).json
            found = [int(result["label"] == "Reachable") for result in reply["results"]]
            assert (reply["version"], found) == (version, [e["label"] for e in unseen])

    with (
        replica(*learner_flags(tmp_path)) as learner,
        replica("--follow", learner.url, *following) as follower,
        nginx(tmp_path, learner.port, follower.port) as proxy,
    ):
        first = learn(proxy, 0)
        check_serving(proxy, first)
        second = learn(proxy, 400)
        assert second != first
        check_serving(proxy, second)
        assert learner.metric(answered) > 0 and follower.metric(answered) > 0

        earlier = proxy.request("/v1/classifiers/a/rollback", b"", "POST", **admin).json["version"]
        assert earlier != second
        check_serving(proxy, earlier)
        learner.kill()
        check_serving(proxy, earlier)
        assert proxy.request("/v1/classifiers/a", b"", "GET").status == 502


def test_a_refused_post_goes_to_the_other_replica(tmp_path: Path) -> None:
    with replica() as daemon:
        for status in 429, 503:
            with refusing(status) as (port, asked), nginx(tmp_path, port, daemon.port) as proxy:
                assert [proxy.request("/v1/embed", PROGRAM).status for _ in range(4)] == [200] * 4
                assert asked


def test_the_client_is_told_to_wait_when_every_replica_is_busy(tmp_path: Path) -> None:
    with refusing(429) as (port, _), nginx(tmp_path, port, port) as proxy:
        for _ in range(4):
            reply = proxy.request("/v1/embed", PROGRAM)
            assert (reply.status, reply.headers["Retry-After"]) == (429, "7")


def test_the_daemon_sees_the_host_that_the_client_named(tmp_path: Path) -> None:
    with replica() as daemon, nginx(tmp_path, daemon.port, daemon.port) as proxy:
        own = f"https://{NAME}:{proxy.port}"
        assert proxy.request("/v1/embed", PROGRAM, Origin=own).status == 200
        assert proxy.request("/v1/embed", PROGRAM, Origin="https://other.test").status == 403
        assert proxy.request("/v1/embed", PROGRAM, Host="other.test").status == 403


def test_bodies_as_large_as_the_daemon_takes_get_through(tmp_path: Path) -> None:
    (tmp_path / "key").write_text("admin")
    flags = "--classifier-dir", tmp_path, "--admin-key-file", tmp_path / "key"
    with replica(*flags) as daemon, nginx(tmp_path, daemon.port, daemon.port) as proxy:
        assert proxy.request("/v1/embed", PROGRAM.ljust(16 * MIB)).status == 200
        junk = bytes(17 * MIB)
        reply = proxy.request("/v1/classifiers/a", junk, "PUT", Authorization="Bearer admin")
        assert reply.status == 400 and "a.safetensors" in reply.error["message"]
