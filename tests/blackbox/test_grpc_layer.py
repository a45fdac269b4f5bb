"""The gRPC layer without a model, through tests/unit/grpc_fixture.c.

grpcio is the client wherever it can be. What it will not do is done frame by frame, with h2.
"""

import queue
import random
import signal
import socket
import struct
import subprocess
from contextlib import ExitStack

import pytest
from harness import BUILD, PATIENCE, clean_environment, wait_until

grpc = pytest.importorskip("grpc")
h2_connection = pytest.importorskip("h2.connection")
events = pytest.importorskip("h2.events")

Status = grpc.StatusCode
ONE, MANY = "/test.Test/One", "/test.Test/Many"
WINDOW = 65535
CANCEL = 8


def framed(message, flags=0, size=None):
    return struct.pack(">BI", flags, size or len(message)) + message


def failure(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code(), caught.value.details()


class Raw:
    """A connection that takes no reply beyond the first window."""

    def __init__(self, port, host="127.0.0.1"):
        self.socket = socket.create_connection((host, port), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2 = h2_connection.H2Connection()
        self.h2.initiate_connection()
        self.events = []
        self.wait_for(events.SettingsAcknowledged)

    def wait_for(self, kind):
        while not (found := [event for event in self.events if isinstance(event, kind)]):
            self.socket.sendall(self.h2.data_to_send())
            data = self.socket.recv(1 << 16)
            assert data, self.events
            self.events += self.h2.receive_data(data)
        self.events.remove(found[0])
        return found[0]

    def sync(self):
        """Returns once the server has acted on all that was sent."""
        for _ in range(2):  # an acknowledgement may overtake other frames
            self.h2.ping(bytes(8))
            self.wait_for(events.PingAckReceived)

    def call(self, path, data=b"", end=False, headers=None):
        stream = self.h2.get_next_available_stream_id()
        usual = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        usual["content-type"] = "application/grpc"
        self.h2.send_headers(stream, list((usual | (headers or {})).items()))
        self.send(stream, data, end)
        return stream

    def send(self, stream, data, end=False):
        for start in range(0, len(data), 16384):
            self.h2.send_data(stream, data[start : start + 16384])
        if end:
            self.h2.end_stream(stream)

    def status(self, kind=events.ResponseReceived):
        """From the response's first headers by default, as an error before any reply has it."""
        fields = {name.decode(): value.decode() for name, value in self.wait_for(kind).headers}
        code = next(code for code in Status if code.value[0] == int(fields["grpc-status"]))
        return code, fields


class Server:
    def __init__(self, stack, **limits):
        self.stack = stack
        self.process = subprocess.Popen(
            [BUILD / "tests/unit/grpc_fixture"],
            env=clean_environment({name.upper(): str(value) for name, value in limits.items()}),
            stdout=subprocess.PIPE,
        )
        stack.enter_context(self.process)
        stack.callback(self.finish)
        self.port = int(self.process.stdout.readline())
        self.channel = stack.enter_context(
            grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.enable_http_proxy", 0)])
        )
        self.one = self.channel.unary_unary(ONE)

    def finish(self):
        """The fixture fails if any connection, call or byte is still counted."""
        try:
            self.release()
            self.process.send_signal(signal.SIGINT)
            assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()

    def release(self):
        self.process.send_signal(signal.SIGUSR1)

    def raw(self):
        raw = Raw(self.port)
        self.stack.enter_context(raw.socket)
        return raw

    def stream(self):
        """A queue of messages to send, which None ends, and an iterator of the replies."""
        outbox = queue.SimpleQueue()
        self.stack.callback(outbox.put, None)
        return outbox, self.channel.stream_stream(MANY)(iter(outbox.get, None), timeout=PATIENCE)

    def count(self, name):
        pairs = (pair.split("=") for pair in self.one(b"count").decode().split())
        return int(dict(pairs)[name])

    def hold(self, message=b"hold"):
        before = self.count("held")
        future = self.one.future(message)
        wait_until(lambda: self.count("held") > before)
        return future


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda **limits: Server(stack, **limits)


def test_messages_of_any_size_come_back_whole(start):
    server = start()
    sizes = [0, 1, 16379, 16380, WINDOW, 3_000_000] + [100] * 300
    messages = [random.Random(i).randbytes(size) for i, size in enumerate(sizes)]
    futures = [server.one.future(message) for message in messages]
    assert [future.result() for future in futures] == messages
    assert list(server.channel.stream_stream(MANY)(iter(messages))) == messages
    assert failure(server.one, bytes(4 * 2**20 + 1))[0] == Status.RESOURCE_EXHAUSTED


def test_a_stream_is_answered_before_it_is_closed_and_can_fail_later(start):
    outbox, replies = start().stream()
    outbox.put(b"first")
    assert next(replies) == b"first"
    outbox.put("fail 100% wrong\né ".encode())
    assert failure(next, replies) == (Status.NOT_FOUND, " 100% wrong\né ")


def test_what_is_not_supported_is_refused(start):
    server = start()
    assert failure(server.channel.unary_unary("/test.Test/On"), b"")[0] == Status.UNIMPLEMENTED
    assert failure(server.one, bytes(1000), compression=grpc.Compression.Gzip) == (
        Status.UNIMPLEMENTED,
        "compressed messages are not supported",
    )


@pytest.mark.parametrize(
    ("path", "data", "headers", "http", "words"),
    [
        (ONE, framed(b"a"), {":method": "PUT"}, "405", "POST"),
        (ONE, framed(b"a"), {"content-type": "application/grpc-web"}, "415", "application/grpc"),
        (ONE, framed(b"a"), {"grpc-timeout": "123456789S"}, "200", "grpc-timeout"),
        (ONE, framed(b"a"), {"grpc-timeout": "1"}, "200", "grpc-timeout"),
        (ONE, framed(b"a", flags=1), {}, "200", "no encoding"),
        (ONE, framed(b"a") * 2, {}, "200", "more came"),
        (ONE, b"", {}, "200", "without a whole message"),
        (MANY, framed(b"abc")[:-1], {}, "200", "without a whole message"),
        (MANY, framed(b"abc")[:3], {}, "200", "without a whole message"),
        (MANY, framed(b"", size=2**32 - 1), {}, "200", "past the limit"),
    ],
)
def test_a_malformed_call_gets_only_trailers(start, path, data, headers, http, words):
    raw = start().raw()
    raw.call(path, data, end=True, headers=headers)
    code, fields = raw.status()
    assert code != Status.OK and fields[":status"] == http and words in fields["grpc-message"]
    assert fields["grpc-accept-encoding"] == "identity"


def test_frames_may_split_messages_anywhere(start):
    raw = start().raw()
    stream = raw.call(MANY)
    for byte in framed(b"ab") + framed(b""):
        raw.send(stream, bytes([byte]))
        raw.sync()
    raw.send(stream, b"", end=True)
    assert raw.status(events.TrailersReceived)[0] == Status.OK
    assert [raw.wait_for(events.DataReceived).data for _ in "12"] == [framed(b"ab"), framed(b"")]


def test_the_method_hears_of_a_cancel_a_deadline_and_a_lost_connection(start):
    server = start()
    server.hold().cancel()
    wait_until(lambda: server.count("abandoned") == 1)

    raw = server.raw()
    raw.call(ONE, framed(b"hold"), end=True, headers={"grpc-timeout": "20m"})
    assert raw.status()[0] == Status.DEADLINE_EXCEEDED
    raw.call(MANY, framed(b"hold"))
    raw.sync()
    raw.socket.close()
    wait_until(lambda: server.count("connections") == 0)
    assert server.count("abandoned") == server.count("held") == server.count("calls") >= 2

    server.release()
    wait_until(lambda: server.count("calls") == server.count("bytes") == 0)


def test_a_busy_stream_gets_no_credit_and_holds_up_no_other(start):
    server = start()
    raw = server.raw()
    first = framed(b"hold")
    stream = raw.call(MANY, first + framed(bytes(WINDOW - len(first) - 5), size=10**6))
    raw.call(ONE, framed(b"other"), end=True)
    assert raw.wait_for(events.DataReceived).data == framed(b"other")
    raw.sync()
    assert raw.h2.local_flow_control_window(stream) == 0

    server.release()
    assert raw.wait_for(events.DataReceived).data == first
    raw.sync()
    assert raw.h2.local_flow_control_window(stream) > 0


def test_the_window_opens_for_a_large_message_and_no_further(start):
    raw = start().raw()
    message = framed(b"hold" + bytes(10**6))
    stream = raw.call(MANY, message[:5])
    raw.sync()
    assert raw.h2.local_flow_control_window(stream) == len(message) - 5 + WINDOW
    raw.send(stream, message[5:] + bytes(WINDOW))
    raw.sync()
    assert raw.h2.local_flow_control_window(stream) == 0


def test_past_each_limit_a_call_fails_at_once(start):
    server = start(calls=3, connections=2, buffered_bytes=100_000)
    held = [server.hold(b"hold" + bytes(100_000))]
    assert "buffers" in failure(server.one, bytes(70_000))[1]
    assert server.one(bytes(60_000)) == bytes(60_000)

    counted, surplus = server.raw(), server.raw()
    surplus.call(ONE, framed(b""), end=True)
    assert "2 connections" in surplus.status()[1]["grpc-message"]

    counted.call(MANY), counted.call(MANY), counted.sync()
    assert failure(server.one, b"") == (
        Status.RESOURCE_EXHAUSTED,
        "the server is at its limit of 3 calls",
    )

    counted.socket.close()
    server.release()
    assert len(held[0].result()) == 100_004
    wait_until(lambda: server.count("connections") == 1)
    surplus.call(ONE, framed(b"now"), end=True)
    assert surplus.wait_for(events.DataReceived).data == framed(b"now")


def test_idle_and_slow_peers_are_dropped(start):
    server = start(idle_seconds=0.05)
    with socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE) as silent:
        while silent.recv(1 << 16):
            pass

    raw = start(transfer_seconds=0.05).raw()
    raw.call(MANY, framed(b"slow")[:-1])
    assert raw.status()[0] == Status.DEADLINE_EXCEEDED


def test_a_reply_that_is_not_taken_is_dropped(start):
    server = start(transfer_seconds=0.2)
    raw = server.raw()
    raw.h2.update_settings({4: 0})  # no window for replies
    raw.call(ONE, framed(b"unread"), end=True)
    assert raw.wait_for(events.StreamReset).error_code == CANCEL


def test_a_stop_answers_what_has_begun(start):
    server = start()
    held = server.hold()
    outbox, replies = server.stream()
    outbox.put(b"first")
    next(replies)

    server.process.send_signal(signal.SIGTERM)
    assert failure(next, replies) == (Status.UNAVAILABLE, "the server is stopping")
    assert failure(server.one, b"late")[0] == Status.UNAVAILABLE
    server.release()
    assert held.result() == b"hold"
    assert server.process.wait(PATIENCE) == 0


def test_a_stop_gives_up_at_its_deadline(start):
    server = start()
    held = server.hold()
    server.process.send_signal(signal.SIGINT)
    assert failure(held.result) == (Status.UNAVAILABLE, "the server is stopping")
    server.release()
    assert server.process.wait(PATIENCE) == 0
