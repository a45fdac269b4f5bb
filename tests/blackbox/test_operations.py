"""The daemon unattended: starting, stopping, crashes, bad arithmetic, keys, metrics and threads."""

import itertools
import os
import re
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gate import GatedDaemon
from harness import (
    CLASSIFIERS,
    HUGE,
    PATIENCE,
    TINY,
    Daemon,
    distinct_programs,
    overflow_at,
    receive,
    rewrite_weights,
    run_daemon,
    wait_until,
)
from numpy.testing import assert_allclose
from pressure import (
    ADMIN_KEY,
    PROGRAM,
    admin_flags,
    begin,
    connect,
    long_programs,
)

TWO_LABELS = (CLASSIFIERS / "stage1.safetensors").read_bytes()
THREE_LABELS = (CLASSIFIERS / "stage2.safetensors").read_bytes()


def put(daemon, file):
    return daemon.request("PUT", "/v1/classifiers/reach", file, ADMIN_KEY)


def served(daemon):
    """How many labels each classifier has."""
    return {c["name"]: len(c["labels"]) for c in daemon.get("/v1/classifiers").json["classifiers"]}


@pytest.fixture
def loading(model_copy):
    """A daemon whose load waits for `finish_loading`, as its config.json is a pipe."""
    config = model_copy / "config.json"
    text = config.read_text()
    config.unlink()
    os.mkfifo(config)
    with Daemon(model=model_copy, wait=False) as daemon:
        daemon.finish_loading = lambda: config.write_text(text)
        yield daemon


@pytest.mark.threads
def test_while_loading_it_is_healthy_but_not_ready(loading):
    assert loading.get("/healthz").status == 200
    assert b"\nsyzencoder_model_loaded 0\n" in loading.get("/metrics").body
    for reply in loading.get("/readyz"), loading.get("/v1/info"), loading.post("/v1/embed", "a()"):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "loading" in reply.error["message"]
    loading.process.send_signal(signal.SIGHUP)
    loading.finish_loading()
    wait_until(lambda: loading.get("/readyz").status == 200)
    assert loading.post("/v1/embed", PROGRAM).status == 200


@pytest.mark.threads
def test_a_stop_while_loading_is_clean(loading):
    loading.process.terminate()
    loading.wait_for_log("stopping")
    loading.finish_loading()
    assert loading.process.wait(PATIENCE) == 0
    assert "ready" not in loading.log


@pytest.mark.threads
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_under_load_loses_nothing(stop):
    with GatedDaemon() as daemon:
        blocker = daemon.enqueue(long_programs(400))
        clients = [daemon.send("/v1/embed", {"programs": p}) for p in distinct_programs(30, 3)]
        clients.append(daemon.send("/v1/attribute", {"programs": "a()", "steps": 1}))
        unfinished = begin(daemon, "POST /v1/embed", f"Content-Length: {len(PROGRAM)}")
        daemon.process.send_signal(stop)
        daemon.wait_for_log("stopping")
        unfinished.sendall(PROGRAM.encode())
        blocker.close()
        daemon.gate.open()
        assert [receive(client).status for client in [*clients, unfinished]] == [200] * 32
        with pytest.raises(ConnectionRefusedError):
            connect(daemon)
        assert daemon.process.wait(PATIENCE) == 0


@pytest.mark.threads
@pytest.mark.parametrize(("patience", "signals"), [(0.2, 1), (1000, 2)])
def test_what_is_left_at_the_deadline_or_a_second_signal_gets_503(patience, signals):
    with GatedDaemon("--drain-seconds", patience, holds=["batches", "attributions"]) as daemon:
        clients = [daemon.enqueue(long_programs(400))]
        clients.append(daemon.send("/v1/attribute", {"programs": long_programs(50)}))
        wait_until(lambda: daemon.metric("queue_attributions") == 1)
        for _ in range(signals):
            daemon.process.terminate()
            daemon.wait_for_log("stopping")
        for reply in map(receive, clients):
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert daemon.process.wait(PATIENCE) == 0


def test_a_stopping_daemon_is_not_ready():
    with Daemon() as daemon:
        probe = connect(daemon)
        probe.sendall(b"GET /readyz HTTP/1.1\r\n")
        assert daemon.get("/readyz").status == 200
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
        probe.sendall(b"Host: localhost\r\n\r\n")
        reply = receive(probe)
        assert (reply.status, reply.error["message"]) == (503, "the daemon is stopping")
        assert daemon.process.wait(PATIENCE) == 0


def test_a_kill_during_an_upload_keeps_the_old_classifier(tmp_path):
    with Daemon(*admin_flags(tmp_path)) as daemon:
        assert put(daemon, TWO_LABELS).status == 200
        headers = f"Authorization: Bearer {ADMIN_KEY}", f"Content-Length: {len(THREE_LABELS)}"
        with begin(daemon, "PUT /v1/classifiers/reach", *headers) as client:
            client.sendall(THREE_LABELS[:-1])
            wait_until(lambda: daemon.metric("buffered_bytes") == len(THREE_LABELS) - 1)
            daemon.kill()
    with Daemon(*admin_flags(tmp_path)) as daemon:
        assert served(daemon) == {"reach": 2}


def test_what_a_crash_left_is_never_served_and_goes_once_stale(tmp_path):
    flags = admin_flags(tmp_path)
    recent, stale = (tmp_path / f"classifiers/a.safetensors.partial-{c * 6}" for c in "xy")
    for file in recent, stale:
        file.write_bytes(TWO_LABELS)
    os.utime(stale, (0, time.time() - 3600))
    with Daemon(*flags) as daemon:
        assert served(daemon) == {}
    assert recent.exists() and not stale.exists()


def test_a_full_disk_changes_nothing(tmp_path):
    with Daemon(*admin_flags(tmp_path)) as daemon:
        assert put(daemon, TWO_LABELS).status == 200
        usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (50_000, usual[1]))
        reply = put(daemon, THREE_LABELS)
        assert reply.status == 500 and "cannot write" in reply.error["message"]
        assert served(daemon) == {"reach": 2}
        assert [file.read_bytes() for file in (tmp_path / "classifiers").iterdir()] == [TWO_LABELS]
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, usual)
        assert put(daemon, THREE_LABELS).status == 200


def test_a_folder_that_has_gone_is_not_the_clients_fault(tmp_path):
    with Daemon(*admin_flags(tmp_path)) as daemon:
        shutil.rmtree(tmp_path / "classifiers")
        assert put(daemon, TWO_LABELS).status == 500


def test_a_scan_that_fails_leaves_the_classifiers_serving(tmp_path):
    with Daemon(*admin_flags(tmp_path)) as daemon:
        assert put(daemon, TWO_LABELS).status == 200
        (tmp_path / "classifiers/dangling.safetensors").symlink_to("nowhere")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("the classifier dangling is gone")
        assert "cannot open dangling.safetensors" in daemon.log
        shutil.rmtree(tmp_path / "classifiers")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("cannot read the classifier folder")
        assert served(daemon) == {"reach": 2}


@pytest.mark.threads
def test_classifiers_change_under_load(tmp_path):
    def ask(index):
        route, fields = [("classify", {}), ("attribute", {"steps": 2})][index % 2]
        return daemon.results(route, distinct_programs(2, 2, index), classifier="reach", **fields)

    with Daemon(*admin_flags(tmp_path), "--threads", 3) as daemon, ThreadPoolExecutor(6) as pool:
        assert put(daemon, TWO_LABELS).status == 200
        answers = [pool.submit(ask, index) for index in range(100)]
        files = itertools.cycle([THREE_LABELS, TWO_LABELS])
        while not answers[-1].done():
            assert put(daemon, next(files)).status == 200
            daemon.process.send_signal(signal.SIGHUP)
        assert all(len(answer.result()) == 2 for answer in answers)


def test_a_nan_fails_every_request_that_shares_the_sequence(model_copy):
    rewrite_weights(model_copy, overflow_at(3))
    with GatedDaemon("--threads", 1, model=model_copy) as daemon:
        with daemon.enqueue(long_programs(1)):
            coalesced = [daemon.enqueue("sync(0x1)") for _ in range(2)]
        daemon.gate.open()
        assert [receive(client).status for client in coalesced] == [500, 500]


def assert_never_200(daemon, program):
    for route, fields in [
        ("embed", {}),
        ("embed", {"pooling": "tokens", "encoding": "base64", "normalize": True}),
        ("attribute", {"steps": 2}),
        ("attribute", {"method": "projection"}),
    ]:
        reply = daemon.post(f"/v1/{route}", {"programs": program, **fields})
        assert reply.status == 500, (route, fields, reply.body[:200])
        assert "NaN" in reply.error["message"]


@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_a_nan_fails_its_own_request_alone(model_copy, precision, kernels):
    """Only programs that reach position 1000 overflow."""
    rewrite_weights(model_copy, overflow_at(1000))
    flags = "--precision", precision, "--kernels", kernels, "--threads", 1, "--cache-mb", 0
    (overflowing,), sound = long_programs(1), {"programs": long_programs(1), "max_tokens": 999}
    with GatedDaemon(*flags, "--batch-tokens", 4096, model=model_copy) as daemon:
        daemon.gate.allow(1)
        before = daemon.vectors(**sound)
        with daemon.enqueue(PROGRAM):
            clients = [daemon.enqueue(overflowing), daemon.enqueue(**sound)]
            daemon.gate.open()
            failed, mate = map(receive, clients)
        assert (failed.status, mate.status, daemon.metric("batches_total")) == (500, 200, 3)
        assert_allclose([mate.json["results"][0]["embedding"]], before, atol=1e-5)
        assert_never_200(daemon, overflowing)
        assert daemon.post("/v1/attribute?steps=2", PROGRAM).status == 200


@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize(
    "parts",
    [
        ["attention.self.query", "attention.self.key"],
        ["attention.self.value"],
        ["attention.output.dense"],
        ["intermediate.dense"],
        ["output.LayerNorm"],
    ],
    ids="+".join,
)
def test_an_overflow_in_any_part_of_a_layer_is_an_error(model_copy, precision, parts):
    def change(tensors):
        for part in parts:
            name = f"encoder.layer.1.{part}.weight"
            tensors[name] = np.sign(tensors[name]) * HUGE

    rewrite_weights(model_copy, change)
    daemon = Daemon("--precision", precision, model=model_copy, wait=False)
    with daemon:
        daemon.wait_for_log("ready after|NaN")
        if "ready after" in daemon.log:
            assert_never_200(daemon, PROGRAM)
            assert daemon.metric("cache_bytes") == 0
        else:
            assert precision == "int8" and daemon.process.wait(PATIENCE) == 1


@pytest.mark.parametrize("source", ["flags", "credentials"])
def test_keys_from_files_are_enforced_and_never_shown(tmp_path, source):
    keys = {"api": "api-5ecret", "admin": "admin-5ecret"}
    flags, env = [], {"CREDENTIALS_DIRECTORY": str(tmp_path)}
    for name, key in keys.items():
        (tmp_path / f"{name}-key").write_text(f"\ufeff{key}\r\n")
        if source == "flags":
            flags, env = [*flags, f"--{name}-key-file", tmp_path / f"{name}-key"], None

    with Daemon(*flags, "--log-level", "debug", "--classifier-dir", tmp_path, env=env) as daemon:
        shown = ""
        for method, path, body, statuses in [
            ("GET", "/readyz", None, [200, 200, 200, 200]),
            ("GET", "/metrics", None, [401, 401, 200, 200]),
            ("GET", "/v1/info", None, [401, 401, 200, 200]),
            ("POST", "/v1/embed", PROGRAM, [401, 401, 200, 200]),
            ("PUT", "/v1/classifiers/a", TWO_LABELS, [401, 401, 403, 200]),
            ("DELETE", "/v1/classifiers/a", None, [401, 401, 403, 200]),
        ]:
            tried = None, "wrong-5ecret", *keys.values()
            replies = [daemon.request(method, path, body, key) for key in tried]
            assert [reply.status for reply in replies] == statuses, path
            shown += repr([reply.body for reply in replies])
        assert daemon.stop() == 0
        assert "PUT /v1/classifiers/a 403" in daemon.log
        assert "5ecret" not in shown + daemon.log


@pytest.mark.parametrize("text", ["", " \n", "two 5ecret words", "5ecret\nlines"])
def test_a_bad_key_file_stops_the_start_and_is_not_quoted(tmp_path, text):
    (tmp_path / "key").write_text(text)
    result = run_daemon("--model", TINY, "--api-key-file", tmp_path / "key")
    assert result.returncode == 1 and "must hold one key" in result.stderr
    assert "5ecret" not in result.stderr


def test_a_request_is_one_line_of_the_log_under_its_id():
    with Daemon() as daemon:
        reply = daemon.post("/v1/embed", {"programs": PROGRAM, "forged\n\x1b[2J": 1})
        assert daemon.stop() == 0
        lines = daemon.log.splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z info \S", line) for line in lines)
    (line,) = [line for line in lines if reply.headers["X-Request-Id"] in line]
    assert "POST /v1/embed 400" in line and r"forged\x0a\x1b[2J" in line


def scrape(daemon):
    """Reads Prometheus's text format strictly."""
    reply = daemon.get("/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples, families, label = {}, set(), r'\w+="[^"\\\n]*"'
    for block in reply.body.decode().split("# HELP ")[1:]:
        described, typed, *lines, last = block.split("\n")
        family, kind = re.fullmatch(r"# TYPE (\w+) (counter|gauge|histogram)", typed).groups()
        assert described.startswith(f"{family} ") and family not in families and last == ""
        assert family.endswith("_total") == (kind == "counter")
        families.add(family)
        name = family + ("_(?:bucket|sum|count)" if kind == "histogram" else "")
        for line in lines:
            series, value = line.rsplit(" ", 1)
            assert re.fullmatch(rf"{name}(\{{{label}(,{label})*\}})?", series)
            assert series.removeprefix("syzencoder_") not in samples
            samples[series.removeprefix("syzencoder_")] = float(value)
    return samples


def test_metrics_count_what_happened(expected):
    by_length = {len(program["ids"]): program["text"] for program in expected["programs"]}
    short = min(by_length)
    embedding = 'method="POST",route="/v1/embed"'
    with Daemon("--threads", 1) as daemon:
        daemon.results("embed", [by_length[short], by_length[short], by_length[1025]], raw=True)
        daemon.results("embed", by_length[short], raw=True)
        daemon.post("/v1/embed", "{")
        daemon.get('/forged"}%0a1')
        samples = scrape(daemon)

    wanted = {
        f'requests_total{{{embedding},status="200"}}': 2,
        f'requests_total{{{embedding},status="400"}}': 1,
        'requests_total{method="other",route="other",status="404"}': 1,
        f"request_duration_seconds_count{{{embedding}}}": 3,
        "programs_total": 4,
        "tokens_total": 3 * short + 1024,
        "truncated_programs_total": 1,
        "batches_total": 2,
        "batch_sequences_total": 2,
        "batch_tokens_total": short + 1024,
        "batch_capacity_tokens_total": 512 + 1024,
        "cache_hits_total": 1,
        "cache_misses_total": 3,
        "shared_sequences_total": 1,
        "queue_tokens": 0,
        "model_loaded": 1,
    }
    assert {series: samples[series] for series in wanted} == wanted
    assert sum(v for series, v in samples.items() if series.startswith("requests_total")) == 4
    buckets = [value for series, value in samples.items() if f"_bucket{{{embedding}" in series]
    assert buckets == sorted(buckets) and buckets[-1] == 3
    assert samples["cache_bytes"] >= 2 * 40 * 4


def test_threads_follow_affinity_unless_told():
    def confine():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    for flags, threads in ([], 1), (["--threads", 3], 3):
        with Daemon(*flags, preexec_fn=confine) as daemon:
            info = daemon.get("/v1/info").json
        assert (info["threads"], info["workers"]) == (threads, threads)
