"""--syzpilot-listen, against a mock fuzzer that follows docs/internals/syzpilot.md."""

import itertools
import json
import os
import random
import re
import resource
import select
import shutil
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from gate import GatedDaemon
from harness import BUILD, CLASSIFIERS, DATA, PATIENCE, TINY, Daemon, run_daemon, wait_until
from mock_server import slow_link
from test_allocation import FAILING_DAEMON, Plan

grpc = pytest.importorskip("grpc")

from mock_fuzzer import (  # noqa: E402
    TRAINING,
    Fuzzer,
    Manager,
    batch,
    example,
    field,
    loopback_address,
    post,
    prediction,
)

pytestmark = pytest.mark.threads

Status = grpc.StatusCode
PORT = 30999
FIRST_MODEL = "syzpilot-kvm-1"
FIXTURE = DATA / "syzpilot/version1"
NO_OPINION = {"Unreachable": 0.5, "Reachable": 0.5}
CHAIN = {
    "openat$kvm": "r0 = openat$kvm(0xffffffffffffff9c, 0x0, 0x0, 0x0)",
    "ioctl$KVM_CREATE_VM": "r1 = ioctl$KVM_CREATE_VM(r0, 0xae01, 0x0)",
    "ioctl$KVM_CREATE_VCPU": "r2 = ioctl$KVM_CREATE_VCPU(r1, 0xae41, 0x0)",
}


def program(depth, seed=0):
    """The first `depth` calls of the chain, among others that do not matter."""
    chance = random.Random(seed)
    first, last = (chance.choice(["close", "dup", "fsync", "alarm"]) for _ in range(2))
    calls = [
        f"{first}(0x{seed % 64:x})",
        *list(CHAIN.values())[:depth],
        f"{last}(0x{seed // 64:x})",
    ]
    return "\n".join(calls) + "\n"


def campaign(labels=(0, 0, 0, 1), start=0, count=200):
    """`labels` says what each depth reaches."""
    return [(program(i % 4, i), labels[i % 4]) for i in range(start, start + count)]


def failure(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code(), caught.value.details()


def first_prediction(fuzzer, text):
    wait_until(lambda: fuzzer.predict(program(3)) != NO_OPINION)
    return fuzzer.predict(text)


class Site:
    """A state folder and an address, at which one daemon after another may run."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.host = stack, folder, loopback_address()
        self.flags = ["--state-dir", folder, "--syzpilot-listen", f"{self.host}:{PORT}"]
        self.flags += ["--syzpilot-work-seconds", "0", "--threads", "2"]
        self.fuzzers = []

    def start(self, *flags, kind=Daemon, **options):
        self.daemon = self.stack.enter_context(kind(*self.flags, *flags, **options))
        for fuzzer in self.fuzzers:
            fuzzer.connect()
        return self.daemon

    def post(self, path, body=b"", **options):
        return post(self.host, PORT, path, body, **options)

    def register(self, manager=None, **changes):
        manager = manager or Manager(self.stack)
        status, task = self.post("/register", manager.registration(**changes), source=manager.host)
        assert status == 200, task
        self.fuzzers.append(Fuzzer(self.stack, self.host, task, manager))
        return self.fuzzers[-1]

    def add_classifier(self, name=FIRST_MODEL):
        shutil.copyfile(CLASSIFIERS / "stage1.safetensors", self.folder / f"{name}.safetensors")

    def status(self, fuzzer):
        return self.daemon.get(f"/v1/classifiers/{fuzzer.model}").json

    def count(self, name, result):
        return self.daemon.metric(f'syzpilot_{name}_total{{result="{result}"}}')

    def is_open(self, port):
        with socket.socket() as client:
            return client.connect_ex((self.host, port)) == 0


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(stack, tmp_path)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with ExitStack() as stack:
        site = Site(stack, tmp_path_factory.mktemp("state"))
        site.start()
        yield site


def test_a_fuzzer_from_registration_to_exit(site):
    daemon = site.start()
    fuzzer = site.register()
    assert fuzzer.task == {
        "task_id": "5f0c9d1e@kvm@1",
        "receiver_port": 31001,
        "torchserve_port": 31000,
        "model_name": FIRST_MODEL,
        "model_version": "1.0",
    }
    assert fuzzer.predict("getpid()") == NO_OPINION

    fuzzer.send(campaign())
    reaching = first_prediction(fuzzer, program(3, 900))
    assert reaching["Reachable"] > 0.5 > fuzzer.predict(program(2, 900))["Reachable"]
    assert reaching == daemon.post(f"/predictions/{fuzzer.model}", program(3, 900)).json

    (guidance,) = wait_until(lambda: fuzzer.manager.applied)
    weights = guidance["syscall_weights"]
    assert guidance["version"] == 1 and re.fullmatch(r"[\d-]{10}T[\d:]{8}Z", guidance["timestamp"])
    assert max(weights, key=weights.get) == "ioctl$KVM_CREATE_VCPU" and min(weights.values()) > 0
    assert guidance["mutation_templates"] == [
        {"type": "sequence", "syscalls": list(CHAIN), "priority": 1, "insert_mode": "prefix"}
    ]

    assert guidance["generation_hints"]["preferred_syscalls"] == list(weights)
    assert 0 < guidance["generation_hints"]["preferred_ratio"] <= 1

    wait_until(lambda: site.count("guidance", "delivered") == 1)
    assert site.count("registrations", "accepted") == site.count("batches", "stored") == 1
    assert daemon.metric("syzpilot_examples_total") == 200 and daemon.metric("syzpilot_tasks") == 1
    answered = 'syzpilot_calls_total{method="Predictions",status="OK"}'
    before = daemon.metric(answered)
    fuzzer.predict("getpid()")
    assert daemon.metric(answered) == before + 1

    assert site.post(fuzzer.unregister_path)[0] == 200
    assert site.post(fuzzer.unregister_path)[0] == 404
    assert not site.is_open(31001) and daemon.metric("syzpilot_tasks") == 0
    assert failure(fuzzer.predict, "getpid()")[0] == Status.NOT_FOUND
    assert site.status(fuzzer)["examples"] == 200


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ((0, 1, 2, 3), ["Unreachable", "Reach_Func1", "Reach_Func2", "Reach_Func3"]),
        ((0, 0, 10, 11), ["Unreachable", "Unreachable", "Reach_Shallow", "Reach_Deep"]),
    ],
)
def test_waypoints_get_keys_that_the_fuzzer_accepts(shared_site, labels, keys):
    fuzzer = shared_site.register()
    fuzzer.send(campaign(labels), waypoints=3 if labels[-1] == 3 else 21)
    for depth, key in enumerate(keys):
        answer = first_prediction(fuzzer, program(depth, 900))
        assert set(answer) == set(keys) and max(answer, key=answer.get) == key
        assert min(answer.values()) >= 0 and sum(answer.values()) == pytest.approx(1, abs=1e-3)


def test_a_program_in_doubt_is_never_answered_so_that_it_is_skipped(shared_site):
    fuzzer = shared_site.register()
    fuzzer.send(campaign())
    miss, hit = program(1, 900), program(3, 900)
    assert first_prediction(fuzzer, miss)["Unreachable"] > 0.5
    for doubt in "bpf$NEVER_SEEN(0x0)\n", "0x5, 0x1)\n":
        assert fuzzer.predict(miss + doubt) == NO_OPINION
        assert fuzzer.predict(hit + doubt)["Reachable"] > 0.5


def test_an_uploaded_classifier_keeps_its_labels_among_many_targets(site):
    file = (CLASSIFIERS / "stage2.safetensors").read_bytes()
    for old, new in (b"Unreachable", b"?"), (b"Reach_Deep", b"Unreachable"), (b"?", b"Reach_Deep"):
        file = file.replace(b'\\"%s\\"' % old, b'\\"%s\\"' % new, 1)
    (site.folder / f"{FIRST_MODEL}.safetensors").write_bytes(file)
    daemon = site.start()
    fuzzer = site.register()
    fuzzer.send(campaign(count=3), waypoints=21)
    own = daemon.results("classify", [program(3)], classifier=FIRST_MODEL)[0]["probabilities"]
    assert list(own) == ["Reach_Deep", "Reach_Shallow", "Unreachable"]
    assert fuzzer.predict(program(3)) == pytest.approx(own, abs=1e-5)


def test_a_target_that_nothing_has_reached_yet_has_its_key(shared_site):
    fuzzer = shared_site.register()
    fuzzer.send(campaign(), waypoints=2)
    answer = first_prediction(fuzzer, program(3, 900))
    assert list(answer) == ["Unreachable", "Reach_Func1", "Reach_Func2"]
    guidance = wait_until(lambda: fuzzer.manager.applied)[0]
    assert guidance["mutation_templates"][0]["syscalls"] == list(CHAIN)


def test_predictions_are_pytorchs_and_only_from_a_tasks_classifier(site, expected):
    site.add_classifier()
    site.add_classifier("private")
    site.start()
    fuzzer = site.register()
    text = expected["programs"][2]["text"]
    score = expected["classifiers"]["stage1"]["third_by_label"]["Reachable"]["score"]
    with ThreadPoolExecutor(16) as pool:
        for answer in pool.map(fuzzer.predict, [text] * 32):
            assert answer == pytest.approx({"Unreachable": 1 - score, "Reachable": score}, abs=1e-4)

    for message, code, words in [
        (prediction("private", text), Status.NOT_FOUND, "no task has"),
        (prediction(b"\xff", text), Status.NOT_FOUND, "no task has"),
        (prediction(fuzzer.model, text, key="body"), Status.INVALID_ARGUMENT, '"data"'),
        (prediction(fuzzer.model, ""), Status.INVALID_ARGUMENT, "program"),
        (b"\x0a\x7f", Status.INVALID_ARGUMENT, "not a PredictionsRequest"),
        (field(3, b"") * 1_000_000, Status.RESOURCE_EXHAUSTED, "too many fields"),
    ]:
        found = failure(fuzzer.predictions, message)
        assert found[0] == code and words in found[1]
    assert failure(fuzzer.predictor.unary_unary(TRAINING), b"")[0] == Status.UNIMPLEMENTED


@pytest.mark.parametrize("limit", ["--syzpilot-max-calls", "--queue-tokens"])
def test_overload_fails_at_once_and_a_stop_answers_what_was_accepted(site, limit):
    site.add_classifier()
    daemon = site.start(limit, 1, kind=GatedDaemon)
    fuzzer = site.register()
    held = fuzzer.predictions.future(prediction(fuzzer.model, "getpid()"))
    wait_until(lambda: daemon.metric("busy_workers"))
    assert failure(fuzzer.predict, "sync()")[0] == Status.RESOURCE_EXHAUSTED

    daemon.process.send_signal(signal.SIGTERM)
    wait_until(lambda: not site.is_open(31000))
    daemon.gate.open()
    assert b"Reachable" in held.result() and daemon.process.wait(PATIENCE) == 0


def test_a_second_signal_does_not_wait_for_a_prediction(site):
    site.add_classifier()
    daemon = site.start("--drain-seconds", 1000, kind=GatedDaemon)
    fuzzer = site.register()
    held = fuzzer.predictions.future(prediction(fuzzer.model, "getpid()"))
    wait_until(lambda: daemon.metric("busy_workers"))
    daemon.process.send_signal(signal.SIGTERM)
    wait_until(lambda: not site.is_open(31000))
    assert daemon.stop() == 0 and failure(held.result)[0] == Status.UNAVAILABLE


def test_a_slow_prediction_fails_and_its_work_is_dropped(site):
    site.add_classifier()
    daemon = site.start("--syzpilot-work-seconds", 0.05, kind=GatedDaemon)
    code, message = failure(site.register().predict, "getpid()")
    assert code == Status.DEADLINE_EXCEEDED and "too busy" in message
    wait_until(lambda: daemon.metric("queue_tokens") + daemon.metric("syzpilot_open_calls") == 0)


GOOD = example("sync()\n", 0)
BAD_BATCHES = {
    "batch_id must be": batch(-2, [GOOD]),
    "1 to 10000": batch(2, []),
    "to 10000 examples": batch(2, [GOOD] * 10_001),
    "example 1: the program is larger": batch(2, [GOOD, example("a" * (4 * 2**20 + 1), 0)]),
    "not UTF-8": batch(2, [GOOD, example(b"a('\xff')", 0)]),
    "SHA-1": batch(2, [GOOD, example("a()", 0, signature="0" * 40)]),
    "not one-hot": batch(2, [GOOD, example("a()", 0, labels=[1, 1])]),
    "labels are not": batch(2, [GOOD, example("a()", 0, labels=[0, 0])]),
    "at least 2 labels": batch(2, [example("a()", 0, labels=[1])]),
    "the first has 2": batch(2, [GOOD, example("a()", 0, waypoints=2)]),
    "earlier ones had 2": batch(2, [example("a()", 0, waypoints=2)]),
    "with other content": batch(1, [GOOD]),
}


def test_a_bad_batch_is_rejected_whole(shared_site):
    fuzzer = shared_site.register()
    fuzzer.send([("getpid()\n", 0)])
    for words, message in BAD_BATCHES.items():
        number, status, processed, text = fuzzer.deliver(message)
        assert (status, processed) == ("rejected", 0) and words in text
        assert number in (1, 2, 2**64 - 2)
    assert failure(fuzzer.deliver, b"\x12\x7f")[0] == Status.INVALID_ARGUMENT
    assert shared_site.status(fuzzer)["examples"] == 1

    fuzzer.send([("sync()\n", 0), ("sync()\n", 1), ("", 0), ("# no call\n", 1)])
    assert shared_site.status(fuzzer)["examples"] == 2


def test_a_program_too_long_to_store_is_rejected_by_name(shared_site):
    fuzzer = shared_site.register()
    reply = fuzzer.deliver(batch(1, [GOOD, example("sync()\n" * 4097, 1)]))
    assert reply[:3] == (1, "rejected", 0) and re.search(r"\[1\].* 4096 calls", reply[3])


def test_a_large_batch_crosses_a_slow_link_in_few_round_trips(site):
    """A window of 64 KiB would need over 300."""
    site.start()
    near = site.register()
    texts = [f'write(0x{i:x}, &(0x7f0000000000)="{"ab" * 500_000}")\n' for i in range(20)]
    with slow_link(site.host, near.task["receiver_port"], 0.05) as (port, bursts):
        far = Fuzzer(site.stack, site.host, near.task | {"receiver_port": port}, near.manager)
        far.send([(text, 0) for text in texts])
    assert len(bursts) < 200 and site.status(near)["examples"] == 20


def test_a_batch_that_is_cut_off_is_logged(site):
    h2 = pytest.importorskip("test_grpc_layer")
    daemon = site.start()
    raw = h2.Raw(site.register().task["receiver_port"], site.host)
    with raw.socket:
        raw.call(TRAINING, h2.framed(b"start", size=10**6))
        raw.sync()
    daemon.wait_for_log("kvm@1: a stream of batches failed: the client left in the middle")


def test_one_stream_may_carry_many_batches(shared_site):
    fuzzer = shared_site.register()
    batches = [batch(i + 1, [example(program(0, i), 0)]) for i in range(5)]
    replies = list(fuzzer.receiver.stream_stream(TRAINING)(iter(batches), timeout=PATIENCE))
    assert replies == [field(1, i + 1) + field(2, "success") + field(4, 1) for i in range(5)]


def test_a_batch_past_the_limit_is_not_read(site):
    site.start("--syzpilot-max-batch-bytes", 1000)
    code, message = failure(site.register().send, campaign())
    assert code == Status.RESOURCE_EXHAUSTED and "limit of 1000" in message
    site.daemon.wait_for_log("kvm@1: a stream of batches failed")


def test_a_fault_of_the_daemons_asks_for_the_batch_again(site):
    daemon = site.start()
    fuzzer = site.register()
    message = batch(1, [example(*pair) for pair in campaign()])
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert fuzzer.deliver(message)[:3] == (1, "retry", 0)
    assert site.post("/register", fuzzer.manager.registration())[0] == 500
    assert not site.is_open(31002) and daemon.metric("syzpilot_tasks") == 1

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    assert fuzzer.deliver(message)[:3] == (1, "success", 200)
    assert site.status(fuzzer)["examples"] == 200


def test_tasks_batches_and_guidance_survive_a_kill(site):
    site.start()
    ended, fuzzer = site.register(), site.register()
    fuzzer.manager.faults += [[503]] * 100
    assert site.post(ended.unregister_path)[0] == 200
    fuzzer.send(campaign())
    before = first_prediction(fuzzer, program(3))
    wait_until(lambda: fuzzer.manager.requests)
    site.daemon.kill()
    fuzzer.manager.faults.clear()

    site.start("--syzpilot-ports", "31001-31100")
    assert fuzzer.predict(program(3)) == before and not site.is_open(ended.task["receiver_port"])
    fuzzer.batches = 0
    fuzzer.send(campaign())
    assert site.count("batches", "resent") == 1 and site.status(fuzzer)["examples"] == 200
    assert fuzzer.deliver(batch(1, [GOOD]))[1] == "rejected"
    wait_until(lambda: fuzzer.manager.applied)
    assert len(set(fuzzer.manager.requests)) == 1

    newcomer = site.register().task
    assert (newcomer["receiver_port"], newcomer["torchserve_port"]) == (31003, 31000)


def test_an_ended_tasks_port_is_not_the_next_to_be_given(site):
    site.start()
    assert site.post(site.register().unregister_path)[0] == 200
    assert site.daemon.stop() == 0
    site.start()
    task = site.register().task
    assert (task["receiver_port"], task["torchserve_port"]) == (31002, 31000)
    assert task["task_id"].endswith("@2")


def test_ports_that_another_program_has(site):
    with socket.create_server((site.host, 31001)):
        site.start()
        fuzzer = site.register()
        assert fuzzer.task["receiver_port"] == 31002 and site.daemon.stop() == 0
    with socket.create_server((site.host, 31000)):
        run = run_daemon("--model", TINY, *site.flags, env={"USE_EX_TEMPFAIL": "1"})
        assert run.returncode == 75 and "expect predictions on the port" in run.stderr
    with socket.create_server((site.host, PORT)):
        run = run_daemon("--model", TINY, *site.flags)
        assert run.returncode == 1 and "--syzpilot-listen: " in run.stderr
    with socket.create_server((site.host, 31002)):
        site.start().wait_for_log("trying again until it is free")
    wait_until(lambda: site.is_open(31002))
    fuzzer.send([("sync()\n", 0)])


def test_the_first_stored_format_opens_and_a_later_one_is_left_alone(site):
    """The file has an ended task, and one with a batch whose guidance was not yet delivered."""
    path = shutil.copyfile(FIXTURE / "syzpilot.db", site.folder / "syzpilot.db")
    manager = Manager(site.stack)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE tasks SET callback_port = ?", [manager.port])
    site.start()
    task = json.loads((FIXTURE / "task.json").read_text())
    fuzzer = Fuzzer(site.stack, site.host, task, manager)
    assert fuzzer.deliver(batch(1, [GOOD]))[1] == "rejected"
    assert fuzzer.deliver(batch(2, [GOOD]))[1] == "success"
    assert fuzzer.predict("sync()") == NO_OPINION
    assert wait_until(lambda: manager.applied)[0]["mutation_templates"][0]["syscalls"] == list(
        CHAIN
    )
    assert site.register().task["task_id"].endswith("@3") and site.daemon.stop() == 0

    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA user_version = 1000")
    run = run_daemon("--model", TINY, *site.flags)
    assert run.returncode == 1 and "syzpilot.db has version 1000" in run.stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"mode": "isolated", "public_key": "ssh-ed25519 AAAA"}, 'set network_mode to "direct"'),
        ({"mode": None}, "mode must be"),
        ({"uuid": 1}, "the strings uuid"),
        ({"task_name": ""}, "must not be empty"),
        ({"task_name": "x" * 400}, "under 400 bytes"),
        ({"http_port": "80"}, "the integer http_port"),
        ({"http_port": 65536}, "from 1 to 65535"),
    ],
)
def test_a_refused_registration_says_why(shared_site, changes, words):
    tasks = shared_site.daemon.metric("syzpilot_tasks")
    status, reply = shared_site.post(
        "/register", Manager(shared_site.stack).registration(**changes)
    )
    assert status == 400 and words in reply["detail"]
    assert shared_site.daemon.metric("syzpilot_tasks") == tasks


def test_any_task_name_will_do(shared_site):
    name = "../CVE 2026/é%41?" + "x" * 200
    fuzzer = shared_site.register(task_name=name, report_path="/r", enable_online_guidance=None)
    assert re.fullmatch(r"syzpilot-\.\._CVE_2026____41_x+-\d+", fuzzer.model)
    fuzzer.send([("sync()\n", 0)])
    assert shared_site.post(fuzzer.unregister_path)[0] == 200


def test_a_web_page_cannot_register(shared_site):
    body = Manager(shared_site.stack).registration()
    for headers in {"Origin": "http://page.example"}, {"Host": "page.example"}:
        assert shared_site.post("/register", body, headers=headers)[0] == 403


def test_at_the_limit_only_a_dead_task_gives_way(site):
    limits = "--syzpilot-max-tasks", 2, "--syzpilot-ports", "31000-31003"
    site.start(*limits)
    first, second = site.register(), site.register()
    status, reply = site.post("/register", Manager(site.stack).registration())
    assert status == 503 and "--syzpilot-max-tasks" in reply["detail"]

    for _ in range(3):
        before, second = second, site.register(second.manager)
        assert site.post(before.unregister_path)[0] == 404
    first.send([("sync()\n", 0)])
    assert site.daemon.stop() == 0

    site.start(*limits, "--syzpilot-idle-seconds", 0)
    first.send([("getpid()\n", 0)])
    site.register()
    assert [site.post(fuzzer.unregister_path)[0] for fuzzer in (first, second)] == [200, 404]


def test_a_task_with_no_data_gives_way_first(site):
    site.start("--syzpilot-max-tasks", 2, "--syzpilot-idle-seconds", 0)
    older = site.register()
    older.send([("sync()\n", 0)])
    empty = site.register()
    site.register()
    assert [site.post(fuzzer.unregister_path)[0] for fuzzer in (older, empty)] == [200, 404]


def test_no_ended_task_loses_its_classifier(site):
    site.add_classifier()
    daemon = site.start("--syzpilot-max-tasks", 1)
    manager = Manager(site.stack)
    for sends in False, True, True:
        fuzzer = site.register(manager)
        if sends:
            fuzzer.send([("sync()\n", 0)])
        assert site.post(fuzzer.unregister_path)[0] == 200
    for _ in range(70):
        task = site.post("/register", manager.registration())[1]
        assert site.post(f"/unregister/{task['task_id']}")[0] == 200
    assert daemon.get(f"/v1/classifiers/{FIRST_MODEL}/file").status == 200
    assert [site.status(fuzzer)["examples"] for fuzzer in site.fuzzers] == [0, 1, 1]
    with closing(sqlite3.connect(site.folder / "syzpilot.db")) as db:
        assert db.execute("SELECT count(*) FROM tasks").fetchone() == (64,)


def test_the_database_has_one_connection(site):
    daemon = site.start()
    fuzzer = site.register()
    fuzzer.send(campaign())
    wait_until(lambda: site.count("guidance", "delivered"))
    descriptors = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    assert [os.path.realpath(fd) for fd in descriptors].count(f"{site.folder}/syzpilot.db") == 1


def test_other_networks_get_no_connection_on_any_port(site):
    daemon = site.start("--syzpilot-allow", "127.0.0.0/24")
    site.register()
    for port in PORT, 31000, 31001:
        with socket.create_connection((site.host, port), PATIENCE, ("127.0.1.1", 0)) as client:
            assert client.recv(1) == b""
    assert daemon.metric("syzpilot_refused_connections_total") == 3


def test_guidance_goes_only_to_the_address_that_registered(site):
    other = Manager(site.stack, loopback_address())
    manager = Manager(site.stack, loopback_address())
    elsewhere = f"http://{other.host}:{other.port}"
    manager.faults.append([307, {"Location": f"{elsewhere}/guidance"}])
    site.start(env={"http_proxy": elsewhere, "no_proxy": "", "NO_PROXY": ""})
    site.register(manager, host_ip=other.host).send(campaign())
    site.daemon.wait_for_log("callback_ip is not the address(.|\n)*is dropped: HTTP 307")
    assert len(manager.requests) == 1 and not other.requests


def test_a_network_that_is_no_longer_allowed_gets_no_guidance(site):
    site.start()
    outside, inside = site.register(Manager(site.stack, "127.0.1.1")), site.register()
    assert site.daemon.stop() == 0
    site.start("--syzpilot-allow", "127.0.0.1", "--round-no-encoder")
    outside.send(campaign())
    first_prediction(outside, "sync()")
    inside.send(campaign())
    wait_until(lambda: inside.manager.applied)
    assert not outside.manager.requests


def test_guidance_follows_the_managers_wishes_and_spares_its_successor(site):
    site.start("--round-no-encoder")
    none = site.register(enable_online_guidance=False)
    replaced = site.register()
    weights = site.register(replaced.manager, enable_sequence_guidance=False)
    templates = site.register(enable_attribution_guidance=False)
    for fuzzer in site.fuzzers:
        fuzzer.send(campaign())
        first_prediction(fuzzer, "sync()")
    for fuzzer, wanted in (templates, [False, True]), (weights, [True, False]):
        guidance = wait_until(lambda manager=fuzzer.manager: manager.applied)[0]
        assert [bool(guidance[key]) for key in ("syscall_weights", "mutation_templates")] == wanted
    assert not none.manager.requests and len(weights.manager.requests) == 1


def test_a_warm_start_brings_guidance_with_the_first_positives(site):
    (site.folder / "admin.key").write_text("admin")
    daemon = site.start("--admin-key-file", site.folder / "admin.key", "--round-no-encoder")
    warm, teacher = site.register(), site.register()
    teacher.send(campaign())
    first_prediction(teacher, "sync()")
    file = daemon.get(f"/v1/classifiers/{teacher.model}/file").body
    assert daemon.request("PUT", f"/v1/classifiers/{warm.model}", file, key="admin").status == 200
    # Tasks are guided in order, so the first has been looked at once a later one has guidance.
    later = site.register()
    later.send(campaign())
    wait_until(lambda: later.manager.applied)

    warm.send(campaign(count=8))
    guidance = wait_until(lambda: warm.manager.applied)[0]
    assert guidance["version"] == 1 and guidance["syscall_weights"]
    assert wait_until(lambda: site.status(warm)["top_calls"])[0]["name"] in CHAIN


def test_each_version_that_serves_brings_newer_guidance(site):
    (site.folder / "admin.key").write_text("admin")
    daemon = site.start("--admin-key-file", site.folder / "admin.key")
    fuzzer = site.register()
    applied = fuzzer.manager.applied
    fuzzer.send(campaign())
    wait_until(lambda: applied)
    fuzzer.send([(f"alarm(0x{i:x})\n" + "bpf(0x5)\n" * (i % 2), i % 2) for i in range(400)])
    wait_until(lambda: len(applied) == 2)
    assert daemon.post(f"/v1/classifiers/{fuzzer.model}/rollback", b"", key="admin").status == 200
    wait_until(lambda: len(applied) == 3)
    assert [guidance["version"] for guidance in applied] == [1, 2, 3]
    assert [g["mutation_templates"][0]["syscalls"] == ["bpf"] for g in applied[:2]] == [False, True]


def test_guidance_leaves_out_calls_that_the_fuzzer_cannot_generate(shared_site):
    mount = "r0 = syz_mount_image$ext4(0x0, 0x0, 0x0)\n"
    kinds = [("", 0), (mount, 0), ("fchdir(0x3)\n", 0), (mount + "fchdir(r0)\n", 1)]
    kinds.append(("syz_mount_image$xfs(0x0, 0x0, 0x0)\n", 1))
    fuzzer = shared_site.register()
    fuzzer.send([(program(0, i) + kinds[i % 5][0], kinds[i % 5][1]) for i in range(200)])
    guidance = wait_until(lambda: fuzzer.manager.applied)[0]
    assert guidance["mutation_templates"][0]["syscalls"] == ["fchdir"]
    assert "syz_mount_image$xfs" in guidance.pop("generation_hints")["preferred_syscalls"]
    assert "syz_mount_image" not in json.dumps(guidance)


def test_what_a_manager_rejects_of_guidance_is_logged(shared_site):
    fuzzer = shared_site.register()
    counts = {"status": "applied", "rejected_weights": 2, "rejected_templates": 1}
    fuzzer.manager.faults.append([200, {}, json.dumps(counts).encode()])
    fuzzer.send(campaign())
    shared_site.daemon.wait_for_log("warning .* rejected 2 weights and 1 templates")


def test_silent_managers_hold_up_no_other(site):
    """In turn, all four would have failed before the healthy one was called."""
    site.start("--round-no-encoder")
    servers = [site.stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
    for server in servers:
        site.register(http_port=server.getsockname()[1]).send(campaign())
    healthy = site.register()
    healthy.send(campaign())
    wait_until(lambda: healthy.manager.applied)
    wait_until(lambda: len(select.select(servers, [], [], 0)[0]) == 4)
    assert site.count("guidance", "failed") < 4


def test_a_stop_does_not_wait_for_a_silent_manager(site):
    daemon = site.start()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.register(http_port=silent.getsockname()[1]).send(campaign())
        silent.settimeout(PATIENCE)
        with silent.accept()[0]:
            assert daemon.stop() == 0


def test_systemds_state_folder_will_do_but_not_one_that_is_taken(site):
    launcher = site.folder / "launcher"
    launcher.write_text(f'#!/bin/sh\nSYSTEMD_EXEC_PID=$$ exec "{BUILD}/syzencoderd" "$@"\n')
    launcher.chmod(0o755)
    start = {"program": launcher, "env": {"STATE_DIRECTORY": str(site.folder)}}
    del site.flags[:2]
    site.start(**start)
    site.register().send([("sync()\n", 0)])
    second = site.start(wait=False, **start)
    assert second.process.wait(PATIENCE) == 1 and "another daemon is using" in second.log


def test_each_allocation_may_fail(site, tmp_path_factory):
    plan = Plan(tmp_path_factory.mktemp("plan") / "plan")
    site.add_classifier()
    daemon = site.start(program=FAILING_DAEMON, env=plan.env)
    fuzzer = site.register()

    def register():
        status, task = site.post("/register", fuzzer.manager.registration())
        return status == 200 and site.post(f"/unregister/{task['task_id']}")[0] == 200

    def deliver():
        fuzzer.batches += 1
        status = fuzzer.deliver(batch(fuzzer.batches, [GOOD]))[1]
        assert status != "rejected"
        return status == "success"

    for request in lambda: fuzzer.predict("sync()"), deliver, register:
        for first in itertools.count():
            plan.arm(first, 1)
            with suppress(grpc.RpcError, ConnectionError):
                request()
            calls = plan.disarm()
            fuzzer.connect()
            assert request()
            if calls <= first:
                break
        assert first > 3
    wait_until(lambda: daemon.metric("syzpilot_buffered_bytes") == 0)


LISTEN = "--state-dir", "/nonexistent/state", "--syzpilot-listen"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--syzpilot-listen", "127.0.0.1:0"], "needs a state folder"),
        ([*LISTEN, "0.0.0.0:0"], "--syzpilot-allow"),
        ([*LISTEN, "0.0.0.0:0", "--syzpilot-allow", " , "], "--syzpilot-allow"),
        ([*LISTEN, "unix:syzpilot.socket"], "needs HOST:PORT"),
        ([*LISTEN, "48000"], "--syzpilot-listen: "),
        (["--syzpilot-allow", "127.0.0.1/8"], "bits set"),
        (["--syzpilot-allow", "localhost"], "not an IP address"),
        (["--syzpilot-ports", "31000"], "expected a range"),
        (["--syzpilot-ports", "2-1"], "expected a range"),
        (["--syzpilot-ports", "1-65536"], "expected a range"),
        (["--syzpilot-ports", "31000-31032"], "take 34 ports"),
    ],
)
def test_check_config_names_a_bad_setting(flags, words):
    run = run_daemon("--model", TINY, "--check-config", *flags)
    assert run.returncode == 1 and words in run.stderr


def test_check_config_leaves_a_running_daemon_alone(shared_site):
    assert run_daemon("--model", TINY, "--check-config", *shared_site.flags).returncode == 0
    open_to_all = *LISTEN, "0.0.0.0:0", "--syzpilot-allow", "127.0.0.1"
    assert run_daemon("--model", TINY, "--check-config", *open_to_all).returncode == 0


def test_it_is_off_by_default(daemon):
    assert b"syzpilot" not in daemon.get("/metrics").body
    assert daemon.post("/register", {}).status == 404
