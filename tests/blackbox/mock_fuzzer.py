"""SyzPilot's fuzzer as the daemon sees it: a manager's HTTP port, and grpcio as the client.

The messages are packed here by hand, so they share nothing with the daemon's .proto files.
"""

import hashlib
import http.client
import json
import queue
import random
from contextlib import ExitStack, closing
from urllib.parse import quote

import grpc
from harness import PATIENCE
from mock_server import serving

PREDICTIONS = "/org.pytorch.serve.grpc.inference.InferenceAPIsService/Predictions"
TRAINING = "/proto.MLTrainingDataService/StreamTrainingData"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def unpack(message):
    """A message of integers and strings, by field number."""
    rest, fields = iter(message), {}

    def number(first):
        return first if first < 128 else first - 128 + (number(next(rest)) << 7)

    for key in rest:
        value = number(next(rest))
        fields[key >> 3] = bytes(next(rest) for _ in range(value)) if key & 7 == 2 else value
    return fields


def example(program, label, waypoints=1, signature=None, labels=None):
    program = program.encode() if isinstance(program, str) else program
    labels = [i == label for i in range(waypoints + 1)] if labels is None else labels
    signature = signature or hashlib.sha1(program).hexdigest()
    return field(1, signature) + field(2, program) + field(3, bytes(labels))


def batch(number, examples):
    return field(1, number) + b"".join(field(2, one) for one in examples)


def prediction(model, program, key="data"):
    return field(1, model) + field(2, "1.0") + field(3, field(1, key) + field(2, program))


def loopback_address():
    """One for each test, so that no two share a port, even across suites that run at once."""
    return "127." + ".".join(str(random.SystemRandom().randrange(1, 255)) for _ in range(3))


def post(host, port, path, body=b"", source="127.0.0.1", headers=None):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    with closing(http.client.HTTPConnection(host, port, PATIENCE, (source, 0))) as connection:
        connection.request(
            "POST", path, body, {"Content-Type": "application/json"} | (headers or {})
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())


class Manager:
    """Takes guidance by the real one's rules, after giving the answers that are in `faults`."""

    def __init__(self, stack, host="127.0.0.1"):
        self.host = host
        self.faults = []
        self.requests = []
        self.applied = []
        self.port = stack.enter_context(serving(self.answer, host))

    def answer(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        self.requests.append(body)
        assert request.path == "/guidance"
        request.reply(*(self.faults.pop(0) if self.faults else [self.apply(json.loads(body))]))

    def apply(self, guidance):
        if self.applied and guidance["version"] <= self.applied[-1]["version"]:
            return 200 if guidance == self.applied[-1] else 409
        self.applied.append(guidance)
        return 200

    def registration(self, **changes):
        return {
            "uuid": "5f0c9d1e",
            "task_name": "kvm",
            "mode": "direct",
            "host_ip": self.host,
            "http_port": self.port,
            "target_os": "linux",
            "target_arch": "amd64",
            "target_revision": "475a4c2",
            "producer_revision": "de0b253",
            "descriptions_mode": "manual",
        } | changes


class Fuzzer:
    """What a manager does with the answer to its registration, `task`."""

    def __init__(self, stack, host, task, manager):
        self.host, self.task, self.manager = host, task, manager
        self.model = task["model_name"]
        self.unregister_path = "/unregister/" + quote(task["task_id"], safe="")
        self.batches = 0
        self.channels = stack.enter_context(ExitStack())
        self.connect()

    def connect(self):
        """grpcio would otherwise pause for a second after the daemon has restarted."""
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channels.close()
        self.predictor, self.receiver = (
            self.channels.enter_context(
                grpc.insecure_channel(f"{self.host}:{self.task[port]}", options)
            )
            for port in ("torchserve_port", "receiver_port")
        )
        self.predictions = self.predictor.unary_unary(PREDICTIONS)

    def predict(self, program):
        reply = self.predictions(prediction(self.model, program), timeout=PATIENCE)
        return json.loads(unpack(reply)[1])

    def deliver(self, message):
        """Awaits the reply with the stream still open, and then cancels it."""
        outbox = queue.SimpleQueue()
        outbox.put(message)
        with ExitStack() as stack:
            stack.callback(outbox.put, None)
            call = self.receiver.stream_stream(TRAINING)(iter(outbox.get, None), timeout=PATIENCE)
            stack.callback(call.cancel)
            reply = unpack(next(call))
        return reply.get(1, 0), reply[2].decode(), reply.get(4, 0), reply.get(3, b"").decode()

    def send(self, labelled, waypoints=1):
        self.batches += 1
        message = batch(self.batches, [example(*pair, waypoints) for pair in labelled])
        assert self.deliver(message) == (self.batches, "success", len(labelled), "")
