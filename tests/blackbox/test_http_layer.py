"""The HTTP layer without a model, through tests/unit/http_fixture.c."""

import contextlib
import http.client
import itertools
import json
import os
import random
import re
import resource
import select
import signal
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, PATIENCE, frozen, wait_until

FIXTURE = BUILD / "tests/unit/http_fixture"
HUGE = 30_000_000  # more than a socket's buffers hold
GRACE = 0.5  # seconds that a stopping server keeps an idle connection

# A deadline that a test does not set neither fails it nor ends a wait for it.
NO_DEADLINES = dict.fromkeys(["header_seconds", "body_seconds", "drain_seconds"], 10 * PATIENCE)


def environment(settings):
    ours = {name: value for name, value in os.environ.items() if re.match("LD_|.*SAN_", name)}
    return ours | {name.upper(): str(value) for name, value in settings.items()}


def head(method, path, headers=None):
    lines = [f"{name}: {value}\r\n" for name, value in (headers or {}).items()]
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{''.join(lines)}\r\n".encode()


def post(path, body=b"", length=None):
    return head("POST", path, {"Content-Length": length or len(body)}) + body


def read_reply(sock):
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    reply.body = reply.read()
    return reply


def error_of(reply, status):
    assert reply.status == status
    assert reply.headers["Content-Type"] == "application/json"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["X-Request-Id"]
    assert ("Retry-After" in reply.headers) == (status in (429, 503))
    assert ("WWW-Authenticate" in reply.headers) == (status == 401)
    error = json.loads(reply.body.decode())["error"]
    assert list(error) == ["message", "type", "param", "code"]
    return error


def drip_until_answered(sock, text):
    deadline = time.monotonic() + PATIENCE
    while not select.select([sock], [], [], 0.02)[0]:
        assert time.monotonic() < deadline
        with contextlib.suppress(ConnectionError):  # it has just been answered and closed
            sock.sendall(text)
    return read_reply(sock)


class Server:
    def __init__(self, log_path, settings):
        self.log_path = log_path
        self.sockets = []
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                [FIXTURE],
                env=environment(NO_DEADLINES | settings),
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[settings["inherited_fd"]] if "inherited_fd" in settings else [],
            )
        with self.process.stdout as output:
            self.address = output.readline().decode().strip()
        assert self.address, self.log()

    def log(self):
        return self.log_path.read_text()

    def send(self, data=b""):
        if self.address.startswith("unix:"):
            sock = socket.socket(socket.AF_UNIX)
            sock.connect(self.address.removeprefix("unix:"))
        else:
            host, port = self.address.rsplit(":", 1)
            sock = socket.create_connection((host.strip("[]"), int(port)))
        self.sockets.append(sock)
        sock.settimeout(PATIENCE)
        sock.sendall(data)
        return sock

    def send_at_once(self, data):
        """No deadline can pass between the connection and its first bytes."""
        with frozen(self.process):
            return self.send(data)

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as client:
            client.sock = self.send()
            client.request(method, path, body, headers or {})
            reply = client.getresponse()
            reply.body = reply.read()
        return reply

    def wait_for(self, **state):
        wait_until(lambda: state.items() <= json.loads(self.request("GET", "/state").body).items())

    def begin_stop(self):
        self.process.terminate()
        wait_until(lambda: "stopping" in self.log())

    def wait_for_exit(self):
        assert self.process.wait(PATIENCE) == 0, self.log()

    def close(self):
        for sock in self.sockets:
            sock.close()
        try:
            if self.process.returncode is None:
                self.process.terminate()
                self.wait_for_exit()
        finally:
            self.process.kill()


@pytest.fixture
def start(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start_one(**settings):
            server = Server(tmp_path / f"log{next(numbers)}", settings)
            stack.callback(server.close)
            return server

        yield start_one


@pytest.fixture(params=["tcp", "unix"])
def listen(request, tmp_path):
    return "127.0.0.1:0" if request.param == "tcp" else f"unix:{tmp_path}/s"


def refusal_to_start(pass_fds=(), **settings):
    result = subprocess.run(
        [FIXTURE],
        env=environment(settings),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        pass_fds=pass_fds,
    )
    assert result.returncode == 2, result.stderr
    return result.stderr


class TestListening:
    @pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
    def test_port_zero_becomes_a_real_port(self, start, host):
        if host == "[::1]":
            try:
                socket.create_server(("::1", 0), family=socket.AF_INET6).close()
            except OSError:
                pytest.skip("no IPv6 loopback")
        assert start(listen=f"{host}:0").request("GET", "/").status == 200

    @pytest.mark.parametrize(
        "address", ["", "8470", ":8470", "localhost:", "localhost:65536", "::1:80", "[]:80", "a:-1"]
    )
    def test_malformed_address(self, address):
        assert "expected HOST:PORT" in refusal_to_start(listen=address)

    def test_address_in_use(self, start, listen):
        first = start(listen=listen)
        assert "already in use" in refusal_to_start(listen=first.address)
        assert first.request("GET", "/").status == 200

    def test_stale_socket_is_replaced_and_ours_removed(self, start, tmp_path):
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(f"{tmp_path}/s")
        server = start(listen=f"unix:{tmp_path}/s")
        assert server.request("GET", "/", headers={"Host": "anything"}).status == 200
        server.close()
        assert not (tmp_path / "s").exists()

    def test_a_successors_socket_is_left(self, start, tmp_path):
        first = start(listen=f"unix:{tmp_path}/s")
        (tmp_path / "s").unlink()
        second = start(listen=first.address)
        first.close()
        assert second.request("GET", "/").status == 200

    def test_unusable_socket_path(self, tmp_path):
        (tmp_path / "s").write_text("precious")
        assert "not a socket" in refusal_to_start(listen=f"unix:{tmp_path}/s")
        assert (tmp_path / "s").read_text() == "precious"
        assert "1 to 107 bytes" in refusal_to_start(listen=f"unix:{tmp_path}/{'s' * 108}")

    def test_inherited_socket_outlives_the_server(self, start):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            first = start(inherited_fd=listener.fileno())
            first.close()
            between_servers = first.send(post("/echo", b"waited"))
            start(inherited_fd=listener.fileno())
            assert read_reply(between_servers).body == b"waited"

    def test_inherited_socket_must_listen(self):
        with socket.socket() as sock:
            message = refusal_to_start([sock.fileno()], inherited_fd=sock.fileno())
        assert "not a listening socket" in message

    def test_every_address_needs_a_key_or_consent(self, start):
        with socket.create_server(("0.0.0.0", 0)) as sock:
            inherited = refusal_to_start([sock.fileno()], inherited_fd=sock.fileno())
        for message in inherited, refusal_to_start(listen="0.0.0.0:0", admin_key="admin"):
            assert "--api-key-file" in message and "--allow-anonymous" in message
        start(listen="0.0.0.0:0", api_key="key").close()
        start(listen="0.0.0.0:0", allow_anonymous=1).close()

    def test_empty_key(self):
        assert "API key is empty" in refusal_to_start(api_key="")
        assert "admin key is empty" in refusal_to_start(admin_key="")


class TestRequests:
    def test_bodies_arrive_untouched(self, start, listen):
        server = start(listen=listen)
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        for body in b"", b"a=%41+b&c\0", random.Random(1).randbytes(1_000_000):
            assert server.request("POST", "/echo", body, form).body == body
            assert server.request("POST", "/echo", iter([body[:3], body[3:]])).body == body
        server.wait_for(buffered=0, connections=1)

    def test_connection_is_kept_through_errors_and_waits(self, start):
        server = start()
        sock = server.send()
        for request, status in [(head("GET", "/none"), 404), (post("/error/1", b"no"), 400)] * 2:
            sock.sendall(request)
            assert read_reply(sock).status == status
            sock.sendall(post("/hold", b"later"))
            server.wait_for(held=1)
            server.request("POST", "/release")
            assert read_reply(sock).body == b"later"

    def test_pipelined_requests_then_half_close(self, start, listen):
        sock = start(listen=listen).send(b"".join(post("/echo", b"<%d>" % n) for n in range(9)))
        sock.shutdown(socket.SHUT_WR)
        with sock.makefile("rb") as replies:
            assert b"".join(re.findall(rb"<(\d)>", replies.read())) == b"012345678"

    @pytest.mark.parametrize("size", [4, HUGE])
    def test_a_half_closed_client_is_probed_and_gets_its_whole_answer(self, start, listen, size):
        server = start(listen=listen, body_bytes=HUGE)
        body = random.Random(1).randbytes(size)
        sock = server.send(post("/hold", body))
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(1, socket.MSG_PEEK) == b"H"
        server.request("POST", "/release")
        reply = read_reply(sock)
        assert (reply.status, reply.body == body, sock.recv(1)) == (200, True, b"")
        server.wait_for(abandoned=0, buffered=0, connections=1)

    def test_a_target_may_be_a_whole_url(self, start):
        server = start()
        for target, status in {
            "http://localhost/things/a?b=c": 200,
            "HTTPS://127.0.0.1:1": 200,
            "http://[::1]?b": 200,
            "http://other.example/": 403,
            "http://localhost:x@other.example/": 404,
            "ftp://localhost/": 404,
        }.items():
            assert read_reply(server.send(head("GET", target))).status == status, target

    def test_expect_continue(self, start):
        server = start(body_bytes=5)
        sock = server.send(head("POST", "/echo", {"Expect": "100-continue", "Content-Length": 5}))
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"hello")
        assert read_reply(sock).body == b"hello"
        sock.sendall(head("POST", "/echo", {"Expect": "100-continue", "Content-Length": 6}))
        assert sock.recv(12) == b"HTTP/1.1 413"

    def test_head(self, start):
        sock = start().send(head("HEAD", "/bytes/7", {"Connection": "close"}))
        with sock.makefile("rb") as stream:
            reply = stream.read()
        assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\n")
        assert b"Content-Length: 7\r\n" in reply

    def test_routing(self, start):
        server = start()
        for path in "/none", "/echo/", "/things", "/things/", "/things/a/b", "/things%2Fa":
            assert path in error_of(server.request("GET", path), 404)["message"]
        for method, path, allow in [
            ("GET", "/echo", "POST"),
            ("DELETE", "/things/a", "GET, HEAD, PUT"),
        ]:
            reply = server.request(method, path)
            assert error_of(reply, 405)["code"] == "method_not_allowed"
            assert reply.headers["Allow"] == allow

    def test_name_and_query_are_decoded(self, start):
        server = start()
        reply = server.request("GET", "/things/a%2Fb+%C3%A9?x=1&&y=a+b%26%2B=&x=&flag")
        assert reply.body.decode().splitlines() == ["a/b+é", "0", "x:1", "y:a b&+=", "x:", "flag:"]
        for path in "/things/a%00b", "/things/a?b%00=c", "/things/a?b=c%00":
            assert server.request("GET", path).status == 400

    def test_content_types(self, start):
        server = start()
        for content_type, expected in {
            "application/json": b"1",
            "Application/JSON ; charset=utf-8": b"1",
            "application/problem+json": b"1",
            "application/jsonl": b"0",
            "text/plain; note=a+json": b"0",
            "Multipart/form-data; boundary=b": b"2",
        }.items():
            reply = server.request("GET", "/things/a", headers={"Content-Type": content_type})
            assert reply.body.split()[1] == expected

    def test_every_kind_of_error(self, start):
        server = start()
        statuses = [400, 401, 403, 404, 405, 408, 413, 429, 503, 504, 499, 500, 500, 415]
        errors = [
            error_of(server.request("POST", f"/error/{kind}"), status)
            for kind, status in enumerate(statuses, 1)
        ]
        assert len({error["code"] for error in errors}) == len(statuses)
        assert {error["param"] for error in errors} == {None}

    def test_error_text_stays_text(self, start):
        server = start()
        message = b'"quoted"\\\n\x01 \xff\xe2\x82 \xc3\xa9'
        error = error_of(server.request("POST", "/error/1?param=a%FF", message), 400)
        assert error["message"] == message.decode(errors="replace")
        assert error["param"] == "a\ufffd"

    def test_malformed_http(self, start):
        server = start()
        for headers in [
            {"Content-Length": "many"},
            {"Content-Length": "9" * 30},
            {"Transfer-Encoding": "chunked", "Content-Length": 4},
            {"Transfer-Encoding": "chunked"},
            {"Padding": "x" * 100_000},
        ]:
            with server.send(head("POST", "/echo", headers) + b"zz\r\n") as sock:
                assert sock.recv(10) == b"HTTP/1.1 4"
        server.wait_for(buffered=0, connections=1)

    @pytest.mark.parametrize(
        "headers",
        [
            {"Content-Length": 0, "content-length": 5},
            {"Transfer-Encoding": "chunked", "transfer-encoding": "identity"},
        ],
    )
    def test_a_body_with_two_ends_is_refused_and_ends_the_connection(self, start, headers):
        sock = start().send(head("POST", "/echo", headers) + b"0\r\n\r\n" + head("GET", "/"))
        reply = read_reply(sock)
        # From version 1.0, libmicrohttpd may refuse it first, and in HTML.
        assert reply.status == 400 and (b"only once" in reply.body or b"<html>" in reply.body)
        assert sock.recv(1) == b""

    def test_a_refusal_by_libmicrohttpd_is_logged(self, start):
        server = start()
        server.send(head("POST", "/echo", {"Content-Length": "many"}))
        wait_until(lambda: re.search("/echo 400 .* not valid HTTP", server.log()))

    def test_request_ids_and_log_lines(self, start):
        server = start()
        for path, name in ("/echo?secret", "ok-1"), ("/error/1", "bad-1"), ("/error/13", "ours-1"):
            reply = server.request("POST", path, b"why\nforged", {"X-Request-Id": name})
            assert reply.headers["X-Request-Id"] == name
        made = {
            server.request("GET", "/", headers={"X-Request-Id": name}).headers["X-Request-Id"]
            for name in ("", "a b", "x" * 65)
        }
        assert len(made) == 3 and all(re.fullmatch("[0-9a-f]{16}", name) for name in made)
        for line in [
            r"debug request ok-1: POST /echo 200 [\d.]+ ms",
            r"info request bad-1: POST /error/1 400 [\d.]+ ms: why\\x0aforged",
            r"error request ours-1: POST /error/13 500 [\d.]+ ms: why\\x0aforged",
        ]:
            assert len(re.findall(f"Z {line}\n", server.log())) == 1

    @pytest.mark.parametrize("failures", [1, 3, 6])
    @pytest.mark.parametrize(("path", "status"), [("/echo?a=b", 200), ("/error/1?a=b", 400)])
    def test_out_of_memory_at_every_allocation(self, start, path, status, failures):
        for passes in itertools.count():
            server = start()
            server.request("POST", f"/starve/{passes}", str(failures))
            reply = read_reply(server.send(post(path, b"text")))
            if reply.status == status:
                assert b"text" in reply.body
                break
            assert error_of(reply, 500)["code"] == "out_of_memory"
            statuses = [read_reply(server.send(post("/echo"))).status for _ in range(failures + 1)]
            assert statuses[-1] == 200
            server.close()
        assert passes >= 5


class TestLimits:
    def test_body(self, start, listen):
        server = start(listen=listen, body_bytes=1000, upload_bytes=2000, admin_key="k")
        key = {"Authorization": "Bearer k"}
        for method, path, limit in ("POST", "/echo", 1000), ("PUT", "/things/a", 2000):
            for framed in bytes, lambda size: iter([bytes(size)]):
                assert server.request(method, path, framed(limit), key).status == 200
                for size in limit + 1, HUGE:
                    reply = server.request(method, path, framed(size), key)
                    assert f"{limit} bytes" in error_of(reply, 413)["message"]
        server.wait_for(buffered=0, connections=1)

    def test_any_refusal_reaches_a_client_that_is_still_sending(self, start):
        server = start(api_key="k")
        error_of(server.request("POST", "/echo", bytes(HUGE)), 401)
        error_of(server.request("POST", "/none", bytes(HUGE)), 404)

    def test_refused_client_cannot_send_forever(self, start):
        sock = start(body_seconds=0.1).send(post("/none", length=HUGE))
        with pytest.raises(ConnectionError):
            wait_until(lambda: sock.sendall(b"x"))

    def test_only_bytes_that_arrived_are_counted(self, start):
        server = start(buffered_bytes=1000)
        slow = server.send(post("/echo", bytes(100), length=1000))
        server.wait_for(buffered=100)
        assert server.request("POST", "/echo", bytes(900)).status == 200
        error_of(server.request("POST", "/echo", bytes(901)), 429)
        error_of(server.request("POST", "/echo", iter([bytes(901)])), 429)
        slow.sendall(bytes(900))
        assert read_reply(slow).status == 200
        assert len(server.request("POST", "/echo", bytes(500_000)).body) == 500_000

    def test_unsent_replies_are_counted(self, start):
        server = start(buffered_bytes=1_000_000)
        slow = server.send(head("GET", f"/bytes/{HUGE}"))
        server.wait_for(buffered=HUGE)
        error_of(server.request("GET", "/bytes/100000"), 429)
        assert read_reply(slow).body == b"x" * HUGE
        assert server.request("GET", "/bytes/100000").status == 200

    def test_connections(self, start):
        server = start(connections=2)
        seated = [server.send(), server.send()]
        reply = server.request("POST", "/echo", b"text")
        assert "2 connections" in error_of(reply, 429)["message"]
        assert server.request("GET", "/").headers["Connection"] == "close"
        seated[0].sendall(post("/echo"))
        assert read_reply(seated[0]).status == 200
        seated[1].close()
        wait_until(lambda: server.request("POST", "/echo").status == 200)

    def test_a_crowd_past_the_connection_limit_waits_its_turn(self, start):
        server = start(connections=1)
        crowd = [server.send() for _ in range(100)]
        last = server.send(head("GET", "/"))
        for sock in crowd:
            sock.close()
        assert read_reply(last).status == 200

    def test_silent_connections_give_way_to_those_that_wait(self, start):
        server = start(connections=1)
        seated, spare, *_ = [server.send() for _ in range(200)]
        assert server.request("GET", "/").status == 200
        assert "silent" in error_of(read_reply(spare), 429)["message"]
        seated.sendall(post("/echo"))
        assert read_reply(seated).status == 200

    def test_out_of_descriptors(self, start):
        server = start()
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (30, 30))
        crowd = [server.send() for _ in range(30)]
        wait_until(lambda: "cannot accept" in server.log())
        assert server.request("GET", "/").status == 200
        for sock in crowd:
            sock.close()
        assert server.request("GET", "/").status == 200


class TestDeadlines:
    def test_idle_connection_is_closed(self, start):
        sock = start(header_seconds=0.5).send_at_once(head("GET", "/"))
        assert read_reply(sock).status == 200
        assert sock.recv(1) == b""

    def test_dripping_headers(self, start):
        sock = start(header_seconds=0.5).send_at_once(b"GET / HTTP/1.1\r\nPadding: ")
        assert "headers" in error_of(drip_until_answered(sock, b"x"), 408)["message"]

    def test_dripping_body(self, start, listen):
        server = start(listen=listen, body_seconds=0.2)
        for request, drop in [
            (post("/echo", length=100_000), b"x"),
            (post("/echo", length=100_000), b""),
            (head("POST", "/echo", {"Transfer-Encoding": "chunked"}), b"1\r\nx\r\n"),
        ]:
            reply = drip_until_answered(server.send(request), drop)
            assert "body" in error_of(reply, 408)["message"]
        server.wait_for(buffered=0, status_408=3)

    def test_reply_taken_slowly(self, start):
        server = start(body_seconds=0.3)
        sock = server.send(head("GET", f"/bytes/{HUGE}"))
        wait_until(lambda: sock.recv(1000) and "take the reply" in server.log())
        server.wait_for(buffered=0, connections=1, status_408=1)

    def test_work(self, start):
        server = start(work_seconds=0.1)
        for path in "/never", "/hold":
            assert "0.1 s" in error_of(server.request("POST", path, b"text"), 504)["message"]
        server.wait_for(abandoned=2, status_504=2, held=1, buffered=4)
        server.request("POST", "/release")
        server.wait_for(abandoned=2, status_504=2, buffered=0)


class TestClientsThatLeave:
    @pytest.mark.parametrize("reset", [False, True])
    def test_during_the_work(self, start, listen, reset):
        server = start(listen=listen)
        leaving, staying = server.send(post("/hold", b"a")), server.send(post("/hold", b"b"))
        server.wait_for(held=2)
        leaving.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        leaving.close()
        server.wait_for(abandoned=1, status_499=1, connections=2)
        server.request("POST", "/release")
        assert read_reply(staying).body == b"b"

    def test_after_shutting_down_and_taking_a_probe(self, start, listen):
        server = start(listen=listen)
        with server.send(post("/never")) as sock:
            sock.shutdown(socket.SHUT_WR)
            assert sock.recv(1) == b"H"
        server.wait_for(abandoned=1, status_499=1, connections=1)

    def test_at_any_byte(self, start, listen):
        server = start(listen=listen)
        request = post("/never", b"text")
        for size in range(len(request) + 1):
            server.send(request[:size]).close()
        server.wait_for(connections=1, buffered=0)

    def test_during_the_reply(self, start, listen):
        server = start(listen=listen)
        with server.send(head("GET", f"/bytes/{HUGE}")) as sock:
            sock.recv(1)
        server.wait_for(status_499=1, connections=1, buffered=0)


class TestAccess:
    @pytest.mark.parametrize(
        ("keys", "authorization", "user", "admin"),
        [
            ({}, "Bearer anything", 200, 403),
            ({"admin_key": "sesame2"}, None, 200, 401),
            ({"api_key": "sesame1"}, "Bearer sesame1", 200, 403),
            *(
                ({"api_key": "sesame1", "admin_key": "sesame2"}, *row)
                for row in [
                    (None, 401, 401),
                    ("Bearer ", 401, 401),
                    ("Bearer sesame", 401, 401),
                    ("Bearer sesame11", 401, 401),
                    ("Basic sesame1", 401, 401),
                    ("bearer  sesame1 ", 200, 403),
                    ("Bearer sesame2", 200, 200),
                ]
            ),
        ],
    )
    def test_keys(self, start, keys, authorization, user, admin):
        server = start(**keys)
        headers = {"Authorization": authorization} if authorization else {}
        assert server.request("GET", "/things/a", headers=headers).status == user
        assert server.request("PUT", "/things/a", b"x", headers).status == admin
        assert server.request("GET", "/", headers=headers).status == 200
        assert "sesame" not in server.log()

    def test_origin(self, start):
        server = start(api_key="k")
        for origin, status in {
            "http://localhost:8470": 200,
            "https://LOCALHOST:8470": 200,
            "http://localhost": 403,
            "http://localhost:84700": 403,
            "http://localhost:8470.example": 403,
            "http://other.example": 403,
            "null": 403,
        }.items():
            headers = {"Host": "localhost:8470", "Origin": origin}
            assert server.request("GET", "/", headers=headers).status == status, origin

    def test_host(self, start):
        server = start(allowed_hosts="one.example, two.example")
        for host in "LocalHost:1", "127.8.9.1", "[::1]:1", "one.example", "Two.Example:1":
            assert server.request("GET", "/", headers={"Host": host}).status == 200, host
        for host in "other.example", "localhost.example", "127.0.0.1.example", "one", "[::2]":
            headers = {"Host": host, "Origin": f"http://{host}"}
            reply = server.request("GET", "/", headers=headers)
            assert "--allowed-hosts" in error_of(reply, 403)["message"]
        assert start(api_key="k").request("GET", "/", headers={"Host": "any"}).status == 200

    def test_pages_are_confined(self, start):
        headers = start().request("GET", "/").headers
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert set(headers["Content-Security-Policy"].split("; ")) >= {
            "default-src 'none'",
            "connect-src 'self'",
            "frame-ancestors 'none'",
        }


class TestStopping:
    def test_accepted_requests_finish(self, start, listen):
        server = start(listen=listen)
        idle = server.send(head("GET", "/"))
        read_reply(idle)
        working = server.send(post("/hold", b"held"))
        sending = server.send(post("/release", b"ha", length=4))
        server.wait_for(held=1, buffered=6)
        server.begin_stop()
        with pytest.raises((ConnectionRefusedError, FileNotFoundError)):
            server.send()
        assert idle.recv(1) == b""
        sending.sendall(b"lf")
        for sock, body in (working, b"held"), (sending, b"half"):
            reply = read_reply(sock)
            assert (reply.body, reply.headers["Connection"]) == (body, "close")
        server.wait_for_exit()

    def test_the_listen_queue_is_served(self, start, listen):
        server = start(listen=listen)
        with frozen(server.process):
            queued = [server.send(post("/echo", b"%d" % n)) for n in range(120)]
            server.process.terminate()
        assert [int(read_reply(sock).body) for sock in queued] == list(range(120))
        server.wait_for_exit()

    def test_busy_connections_lose_nothing(self, start):
        server = start()
        started = time.monotonic()

        def keep_asking(sock):
            last_asked = started
            while True:
                asked = time.monotonic()
                try:
                    sock.sendall(post("/echo", b"text"))
                    reply = read_reply(sock)
                except ConnectionError:
                    # Only a client that was held up for the whole grace counts as idle.
                    assert time.monotonic() - last_asked > 0.9 * GRACE
                    return
                assert reply.body == b"text"
                if reply.will_close:
                    return
                last_asked = asked

        with ThreadPoolExecutor(4) as pool:
            clients = pool.map(keep_asking, [server.send() for _ in range(4)])
            server.wait_for(connections=5)
            server.begin_stop()
            list(clients)
        server.wait_for_exit()

    @pytest.mark.parametrize("drain_seconds", [0.2, 1000])
    def test_drain_deadline(self, start, drain_seconds):
        server = start(drain_seconds=drain_seconds, buffered_bytes=2 * HUGE)
        server.send(head("GET", f"/bytes/{HUGE}"))
        unfinished = [
            server.send(b"GET / HTTP/1.1\r\n"),
            server.send(post("/echo", b"a", length=2)),
            server.send(post("/never", b"b")),
        ]
        server.wait_for(buffered=HUGE + 2)
        server.begin_stop()
        if drain_seconds > PATIENCE:
            server.process.send_signal(signal.SIGINT)
        for sock in unfinished:
            error_of(read_reply(sock), 503)
        server.wait_for_exit()

    def test_server_outlives_a_request_that_a_route_holds(self, start):
        server = start()
        with server.send(post("/hold")):
            server.wait_for(held=1)
        server.wait_for(abandoned=1)
        server.begin_stop()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(0.2)
        server.process.send_signal(signal.SIGUSR1)
        server.wait_for_exit()
