"""Makes each allocation fail in turn, in builds of the programs that are linked to allow it."""

import contextlib
import itertools
import json
import mmap
import os
import re
import shutil
import signal
import struct
import subprocess

import pytest
from harness import (
    BUILD,
    CLASSIFIERS,
    PATIENCE,
    REACH,
    ROOT,
    TINY,
    TINY_ROBERTA,
    Daemon,
    clean_environment,
    pack_tensors,
    read_tensors,
    receive,
    wait_until,
)
from mock_manager import small_manager
from pressure import ADMIN_KEY, PROGRAM, admin_flags, begin, descriptors
from saved import lines_of, write_programs
from training import PROGRAMS as LABELLED
from training import STAGE3, command_line, files_in

FAILING_DAEMON = "tests/unit/failing_daemon"
FOR_EVER = 1 << 62
TWO_LABELS = (CLASSIFIERS / "stage1.safetensors").read_bytes()
THREE_LABELS = (CLASSIFIERS / "stage2.safetensors").read_bytes()
PROGRAMS = [PROGRAM, "a()\nnot a call \u00e9\nb()\n"]

REQUESTS = {
    "plain": ("POST /v1/embed?pooling=calls&normalize=1", PROGRAM),
    "utf-16": ("POST /v1/tokenize", PROGRAM.encode("utf-16")),
    "windows": ("POST /v1/embed", {"programs": PROGRAMS, "overflow": "window", "max_tokens": 12}),
    "tokenize": ("POST /v1/tokenize", {"programs": PROGRAMS[1]}),
    "detokenize": ("POST /v1/detokenize", {"ids": [[9, 200, 30], [40]]}),
    "classify": ("POST /v1/classify", {"programs": PROGRAMS, "classifier": "reach"}),
    "several": ("POST /v1/classify?classifiers=reach,by-call", "r0 = a(0x1)\nb(r0)"),
    "by call": ("POST /v1/attribute?classifier=by-call", "r0 = a(0x1)\nb(r0)"),
    "predictions": ("POST /predictions/reach", PROGRAM),
    "openai": (
        "POST /v1/embeddings?native_ids=true",
        {"input": [PROGRAM, [9, 10]], "encoding_format": "base64"},
    ),
    "gradients": ("POST /v1/attribute?classifier=reach&steps=2&max_tokens=8", PROGRAM),
    "projection": ("POST /v1/attribute?method=projection", {"programs": "a()", "reference": "b()"}),
    # A string and a number that each end just where jansson's lexer has to grow its buffer.
    "long string": ("POST /v1/tokenize", '{"programs": "abcdefghijkl()"}'),
    "long number": ("POST /v1/tokenize", '{"max_tokens": 8.0000000000000, "programs": "a()"}'),
    "refused": ("POST /v1/embed", {"programs": PROGRAM, "unknown": 1}),
    "info": ("GET /v1/info", None),
    "models": ("GET /v1/models", None),
    "classifiers": ("GET /v1/classifiers", None),
}
UPLOAD = "PUT /v1/classifiers/reach", TWO_LABELS


class Plan:
    """The test's side of tests/unit/failing_allocator.c."""

    def __init__(self, path):
        path.write_bytes(bytes(32))
        with path.open("r+b") as file:
            self.shared = mmap.mmap(file.fileno(), 0)
        self.env = {"FAILURE_PLAN": str(path)}

    def aim_at_onednn(self):
        self.env |= {"FAIL_ONEDNN": "1", "SYZENCODER_PRODUCTS": "onednn"}

    def arm(self, first=0, count=0, fatal=False):
        self.shared[:] = struct.pack("4Q", 0, first, first + count, fatal)

    def disarm(self):
        """Returns how many calls there have been."""
        (calls,) = struct.unpack_from("Q", self.shared)
        self.arm()
        return calls


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path / "plan")


@pytest.fixture
def flags(tmp_path):
    flags = admin_flags(tmp_path)
    (tmp_path / "classifiers/reach.safetensors").write_bytes(TWO_LABELS)
    return *flags, "--threads", 2, "--cache-mb", 0


def failing(plan, *flags):
    return Daemon(*flags, program=FAILING_DAEMON, env=plan.env)


def ask(daemon, line, body):
    """A daemon with no memory for a connection answers and closes it without reading."""
    body = json.dumps(body) if isinstance(body, dict) else body or ""
    body = body.encode() if isinstance(body, str) else body
    client = begin(
        daemon, line, f"Authorization: Bearer {ADMIN_KEY}", f"Content-Length: {len(body)}"
    )
    with contextlib.suppress(ConnectionError):
        client.sendall(body)
    reply = receive(client)
    return reply.status, reply.json


def is_out_of_memory(answer):
    status, body = answer
    return status == 500 and body["error"]["code"] == "out_of_memory"


def fail_each_in_turn(plan, count, request, usual):
    """Yields after each try, until one makes too few allocations to meet its failure."""
    errors = 0
    for first in itertools.count():
        plan.arm(first, count)
        answer = request()
        calls = plan.disarm()
        assert is_out_of_memory(answer) or answer == usual, f"allocation {first}"
        errors += answer != usual
        yield
        if calls <= first:
            break
    assert errors > first / 2


@pytest.mark.parametrize("count", [1, FOR_EVER], ids=["once", "from then on"])
@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_fails_cleanly_and_the_next_works(plan, flags, tmp_path, name, count):
    shutil.copy(REACH, tmp_path / "classifiers/by-call.safetensors")
    with failing(plan, *flags) as daemon:
        idle = descriptors(daemon)
        usual = ask(daemon, *REQUESTS[name])
        assert usual[0] == (400 if name == "refused" else 200)
        for _ in fail_each_in_turn(plan, count, lambda: ask(daemon, *REQUESTS[name]), usual):
            assert ask(daemon, *REQUESTS[name]) == usual
        wait_until(lambda: descriptors(daemon) == idle)
        assert daemon.metric("queue_tokens") == daemon.metric("buffered_bytes") == 0


@pytest.mark.parametrize("name", ["predictions", "gradients"])
def test_a_failure_of_onednn_fails_one_request(plan, flags, name):
    plan.aim_at_onednn()
    with failing(plan, *flags) as daemon:
        usual = ask(daemon, *REQUESTS[name])
        assert usual[0] == 200
        for _ in fail_each_in_turn(plan, 1, lambda: ask(daemon, *REQUESTS[name]), usual):
            pass
        assert ask(daemon, *REQUESTS[name]) == usual


def test_an_upload_fails_cleanly(plan, flags, tmp_path):
    with failing(plan, *flags) as daemon:
        idle = descriptors(daemon)
        usual, prediction = ask(daemon, *UPLOAD), ask(daemon, *REQUESTS["predictions"])
        for _ in fail_each_in_turn(plan, 1, lambda: ask(daemon, *UPLOAD), usual):
            assert ask(daemon, *REQUESTS["predictions"]) == prediction
            assert os.listdir(tmp_path / "classifiers") == ["reach.safetensors"]
        wait_until(lambda: descriptors(daemon) == idle)


@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_what_is_made_at_first_use_can_be_made_later(plan, flags, precision):
    """Each upload makes new layers, whose backward forms the first attribution then packs."""
    with failing(plan, *flags, "--precision", precision) as daemon:
        usual = ask(daemon, *REQUESTS["gradients"])
        for _ in fail_each_in_turn(plan, 1, lambda: ask(daemon, *REQUESTS["gradients"]), usual):
            assert ask(daemon, *REQUESTS["gradients"]) == usual
            assert ask(daemon, *UPLOAD)[0] == 200


def test_a_result_that_cannot_be_cached_is_still_answered(plan):
    with failing(plan) as daemon:
        uncached = 0
        for first in range(100):
            before = daemon.metric("cache_bytes")
            plan.arm(first, 1)
            answer = ask(daemon, "POST /v1/embed", f"close({first})")
            plan.disarm()
            if not is_out_of_memory(answer):
                uncached += daemon.metric("cache_bytes") == before
                assert answer == ask(daemon, "POST /v1/embed", f"close({first})")
        assert uncached > 0


def test_a_kill_at_any_stage_of_an_upload_leaves_one_whole_classifier(plan, flags, tmp_path):
    """Halving finds the allocations next to the file's change. Their number is not the same in
    each run, since it depends on the pieces in which the body arrives."""
    stored = tmp_path / "classifiers/reach.safetensors"
    after_kills = set()

    def is_replaced(first, count):
        stored.write_bytes(TWO_LABELS)
        with failing(plan, *flags) as daemon:
            assert len(daemon.get("/v1/classifiers").json["classifiers"]) == 1
            plan.arm(first, count, fatal=True)
            try:
                assert ask(daemon, "PUT /v1/classifiers/reach", THREE_LABELS)[0] == 200
                daemon.kill()
            except ConnectionError:
                assert daemon.process.wait(PATIENCE) == -signal.SIGKILL
                after_kills.add(stored.read_bytes())
        return stored.read_bytes() == THREE_LABELS

    assert is_replaced(0, 0)
    low, high = 0, 2 * plan.disarm()
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_replaced(middle, 1) else (middle, high)
        plan.disarm()
    assert after_kills == {TWO_LABELS, THREE_LABELS}
    assert len(list(stored.parent.iterdir())) > 1


def start_and_stop(plan, *flags):
    """Returns the exit status and the log."""
    command = [BUILD / FAILING_DAEMON, "--model", TINY, "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(
        map(str, command), env=clean_environment(plan.env), stderr=subprocess.PIPE, text=True
    ) as process:
        log = ""
        for line in process.stderr:
            log += line
            if "ready after" in line:
                process.terminate()
    return process.returncode, log


@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_a_start_fails_cleanly(plan, flags, precision):
    """A start makes thousands. Set EVERY_ALLOCATION=1 to try them all, which takes minutes."""
    flags = *flags, "--precision", precision
    assert start_and_stop(plan, *flags)[0] == 0
    calls = plan.disarm()
    for first in range(0, calls, 1 if os.environ.get("EVERY_ALLOCATION") else calls // 40):
        plan.arm(first, 1)
        status, log = start_and_stop(plan, *flags)
        assert status in (0, 1, 2), f"allocation {first}: {log}"
        assert not status or re.search("memory|cannot start", log), f"allocation {first}: {log}"


def test_a_failure_of_onednn_stops_a_start(plan):
    plan.aim_at_onednn()
    assert start_and_stop(plan)[0] == 0
    calls = plan.disarm()
    for first in range(0, calls, calls // 8):
        plan.arm(first, 1)
        status, log = start_and_stop(plan)
        assert status == 1 and "oneDNN cannot" in log, f"call {first}: {log}"


BRIEFLY = "--steps=2", "--batch=2", "--learning-rate=1e-3", "--validate-every=2", "-o", "made"
TRAINING_COMMANDS = {
    "pretrain": ("pretrain", "--model", TINY_ROBERTA, *BRIEFLY),
    "coverage": ("pretrain", "--model", TINY, "--objective=coverage", *BRIEFLY),
    "finetune": ("finetune", "--model", TINY, "--classifier", STAGE3, "--layers=1", *BRIEFLY),
    "reach": ("finetune", "--model", TINY, "--reach=f", "-o", "made"),
    "evaluate": ("evaluate", "--model", TINY, "--classifier", STAGE3),
    "perplexity": ("evaluate", "--model", TINY_ROBERTA),
}


@pytest.mark.parametrize("culprit", ["allocator", "onednn"])
@pytest.mark.parametrize("name", TRAINING_COMMANDS)
def test_training_fails_cleanly_or_gives_the_usual_result(plan, tmp_path, name, culprit):
    """A few from the end, where the command's own work is. EVERY_ALLOCATION=1 tries them all."""
    lines = "".join(LABELLED.read_text().splitlines(keepends=True)[:20:4] * 2)
    lines += '{"program": "a()", "label": "Reach_Other"}\n'
    lines = lines.replace('{"program"', '{"functions": ["fput"], "program"')
    _, *arguments = command_line(*TRAINING_COMMANDS[name], "-", "--max-tokens=32")
    if name == "reach":
        lines = '{"program": "a()", "functions": ["f"]}\n{"program": "b()", "functions": []}\n' * 20
        arguments.pop()
    folder = tmp_path / "work"
    if culprit == "onednn":
        plan.aim_at_onednn()

    def attempt():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        done = subprocess.run(
            [BUILD / "tests/unit/failing_cli", *arguments],
            input=lines,
            cwd=folder,
            env=clean_environment(plan.env),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        report = re.sub(r'"tokens_per_second":[^,}]*', "", done.stdout)
        return done, (report, files_in(folder))

    done, usual = attempt()
    assert done.returncode == 0, done.stderr
    calls = plan.disarm()
    some = [calls - 3 * 2**i for i in range(8) if calls >= 3 * 2**i]
    for first in range(calls) if os.environ.get("EVERY_ALLOCATION") else some:
        plan.arm(first, 1)
        done, result = attempt()
        failed = done.returncode in (1, 2) and re.search("memory|cannot start", done.stderr)
        assert "Sanitizer" not in done.stderr, f"allocation {first}: {done.stderr}"
        unharmed = culprit == "allocator" and (done.returncode, result) == (0, usual)
        assert failed or unharmed, f"{first}: {done.stderr}"


SEARCHES = {
    "similar": ("similar", "v.npy", "in", "v.jsonl", "--show", "--exclude-self"),
    "cluster": ("cluster", "in", "v.npy", "--threshold=1", "--keep=kept.db", "--format=text"),
    "select": (
        "select",
        "known",
        "in",
        "--for=f",
        "--for=g_h",
        "--for=a_b",
        "--show",
        "--output=out/",
    ),
    "keep": ("select", "known", "in", "--output=kept.db"),
    "focus": (
        "focus",
        "in",
        "--coverage=known",
        "--for=a.c:f",
        "--output=out",
        "--manager-config=cfg",
    ),
    "update": ("embed", "in", "new", "-o", "v.npy", "--update"),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_fails_cleanly_or_gives_the_usual_result(plan, tmp_path, monkeypatch, name):
    """As for training. No failure may spoil the saved vectors, or drop any."""
    prepared, folder = tmp_path / "prepared", tmp_path / "work"
    write_programs(prepared / "in", [PROGRAM, "a()\nb()\n"])
    (prepared / "new").write_text("c()")
    (prepared / "cfg").write_text('{"target": "linux/amd64", "enable_syscalls": ["c"]}')
    known = [
        {"program": f"a({i})\nb()\n", "call_functions": [["a.c:f"] * (i % 2), ["g_h"] * (i < 2)]}
        for i in range(12)
    ]
    (prepared / "known").write_text("".join(json.dumps(record) + "\n" for record in known))
    monkeypatch.chdir(prepared)
    for out in "v.npy", "v.jsonl":
        lines_of("embed", "in", "-o", out, "--model", TINY)

    def attempt():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(prepared, folder)
        command = BUILD / "tests/unit/failing_cli", *SEARCHES[name], "--model", TINY, "--threads=1"
        options = {"cwd": folder, "env": clean_environment(plan.env), "timeout": PATIENCE}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        return done, (done.returncode, done.stdout, files_in(folder))

    done, usual = attempt()
    assert done.returncode == 0, done.stderr
    calls = plan.disarm()
    for first in range(
        calls - 1, max(calls - 700, 0), -1 if os.environ.get("EVERY_ALLOCATION") else -59
    ):
        plan.arm(first, 1)
        done, result = attempt()
        failed = done.returncode in (1, 2) and re.search("memory|cannot start", done.stderr)
        assert failed or result == usual, f"allocation {first}: {done.stderr}"
        if name == "update":
            assert len(lines_of("cluster", folder / "v.npy")) in (2, 3), f"allocation {first}"


@pytest.fixture
def small_head(tmp_path):
    """scout with three rows of its head, as each name takes allocations."""
    folder = shutil.copytree(ROOT / "data/scout", tmp_path / "small-head")
    tensors, metadata = read_tensors(folder / "model.safetensors")
    tensors |= {name: tensors[name][:3] for name in ("coverage.weight", "coverage.bias")}
    metadata["syzencoder_coverage_functions"] = '["f", "g", "h"]'
    (folder / "model.safetensors").write_bytes(pack_tensors(tensors, metadata))
    return folder


@pytest.mark.parametrize("query", ["top=1", "functions=f,h"])
def test_coverage_fails_cleanly_while_its_head_loads_and_after(plan, small_head, query):
    request = f"POST /v1/coverage?{query}", "r0 = a(0x1)\nb(r0)"
    with Daemon(model=small_head) as daemon:
        usual = ask(daemon, *request)
    assert usual[0] == 200
    with failing(plan, "--model", small_head, "--cache-mb", 0) as daemon:
        for _ in range(2):
            for _ in fail_each_in_turn(plan, 1, lambda: ask(daemon, *request), usual):
                pass


@pytest.mark.parametrize("has_export", [True, False])
def test_reading_a_manager_fails_cleanly_or_gives_the_usual_result(plan, has_export):
    with small_manager(has_export=has_export).running() as address:
        command = BUILD / "tests/unit/failing_cli", "targets", address
        options = {"env": clean_environment(plan.env), "timeout": PATIENCE}
        usual = subprocess.run(command, capture_output=True, text=True, check=True, **options)
        for first in range(0, plan.disarm(), 1 if os.environ.get("EVERY_ALLOCATION") else 7):
            plan.arm(first, 1)
            done = subprocess.run(command, capture_output=True, text=True, **options)
            failed = done.returncode in (1, 2) and "memory" in done.stderr
            assert "Sanitizer" not in done.stderr, f"allocation {first}: {done.stderr}"
            assert failed or done.stdout == usual.stdout, f"allocation {first}: {done.stderr}"
