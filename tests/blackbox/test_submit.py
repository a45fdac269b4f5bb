"""`syzencoder submit`, and replicas that follow a learner."""

import fcntl
import gzip
import json
import lzma
import signal
import socket
import sqlite3
import subprocess
import termios
from contextlib import closing

import pytest
from harness import (
    BUILD,
    CLASSIFIERS,
    DATA,
    PATIENCE,
    TINY,
    TINY_ROBERTA,
    Daemon,
    clean_environment,
    run_daemon,
    wait_until,
)
from learning import KEY, Learner, Learning, examples
from mock_server import serving
from test_learning import with_coverage

UNSEEN = examples(64, start=30000)
POOLED = (CLASSIFIERS / "stage1.safetensors").read_bytes()


@pytest.fixture
def learner(tmp_path):
    with Learner(tmp_path) as daemon:
        yield daemon


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def start(folder, server, *arguments, key="admin.key", command="submit"):
    keys = ["--admin-key-file", key] if key else []
    return subprocess.Popen(
        [BUILD / "syzencoder", command, "--server", server, *keys, *arguments],
        cwd=folder,
        env=clean_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def submit(*arguments, text="", status=0, **options):
    with start(*arguments, **options) as process:
        out, log = process.communicate(text, PATIENCE)
    assert process.returncode == status, log
    return (json.loads(out) if status == 0 else None), log


def manage(command, *arguments, status=0, **options):
    with start(*arguments, command=command, **options) as process:
        out, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, log
    return [json.loads(line) for line in out.splitlines()] if status == 0 else log


def rows(folder, name):
    with closing(sqlite3.connect(folder / "state/learning.db")) as db:
        return db.execute(
            "SELECT program, label, call_labels FROM examples WHERE classifier = "
            "(SELECT id FROM classifiers WHERE name = ?) ORDER BY id",
            [name],
        ).fetchall()


@pytest.mark.parametrize("limit", [("--max-programs", 50), ("--max-body-bytes", 8000)])
def test_a_file_is_cut_to_the_daemons_limits_and_keeps_its_order(tmp_path, limit):
    batch = examples(1200)
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(lines(batch).encode()))
    with Learner(tmp_path, *limit) as learner:
        report, _ = submit(tmp_path, learner.url, "a", "in.jsonl.gz")
        assert report == {"accepted": 1200, "positives": 150, "added": 1200, "total": 1200}
        assert submit(tmp_path, learner.url, "a", "in.jsonl.gz")[0] == report | {"added": 0}
        assert learner.settled()["version"] and learner.is_right(UNSEEN[:32])
    assert rows(tmp_path, "a") == [(e["program"].encode(), e["label"], None) for e in batch]


def test_a_spreadsheet_gives_what_json_lines_give(learner, tmp_path):
    batch = examples(40)
    table = "".join(f'"{e["program"]}",{"Reachable" if e["label"] else 0}\n' for e in batch)
    (tmp_path / "in.csv").write_text("program,label\n" + table, "utf-8-sig", newline="\r\n")
    submit(tmp_path, learner.url, "csv", "in.csv")
    submit(tmp_path, learner.url, "lines", "-", text=lines(batch))
    assert rows(tmp_path, "csv") == rows(tmp_path, "lines") != []


@pytest.mark.parametrize("form", ["functions", "call_functions", "coverage"])
def test_coverage_gives_the_examples_that_the_route_would_make(learner, tmp_path, form):
    batch = [with_coverage(example, form) for example in examples(60)]
    _, log = submit(tmp_path, learner.url, "a", "-", text=lines(batch), status=1)
    assert "stdin:1" in log and "--reach" in log
    submit(tmp_path, learner.url, "a", "-", "--reach", "near, far", text=lines(batch[:30]))
    submit(tmp_path, learner.url, "a", "-", text=lines(batch[30:]))
    learner.add(batch, "direct", reach=["near", "far"])
    assert rows(tmp_path, "a") == rows(tmp_path, "direct")
    assert {label for _, label, _ in rows(tmp_path, "a")} == {0, 1, 2}
    assert learner.status()["targets"] == ["near", "far"]


def test_call_labels_and_nulls_mean_what_they_do_to_the_route(learner, tmp_path):
    batch = [
        {"program": "a()\nb()", "label": 1, "call_labels": [0, "Reachable"]},
        {"program": "c()", "label": None, "call_functions": [["f"]]},
        {"program": "d()", "label": 0, "call_labels": None},
    ]
    learner.add(batch[2:], reach=["f"])
    submit(tmp_path, learner.url, "a", "-", text=lines(batch))
    assert [row[1:] for row in rows(tmp_path, "a")] == [(0, None), (1, b"\0\1"), (1, b"\1")]


def test_a_packed_pipe_is_read(learner, tmp_path):
    for count, pack in (8, gzip.compress), (16, lzma.compress):
        with start(tmp_path, learner.url, "a", "-") as process:
            process.stdin.buffer.write(pack(lines(examples(count)).encode()))
            assert json.loads(process.communicate(timeout=PATIENCE)[0])["total"] == count


def test_a_slow_gzip_pipe_flows(learner, tmp_path):
    with start(tmp_path, learner.url, "a", "-") as process:
        with gzip.GzipFile(fileobj=process.stdin.buffer, mode="wb") as packed:
            packed.write(lines(examples(1)).encode())
            packed.flush()
            wait_until(lambda: learner.get("/v1/classifiers/a").json.get("examples") == 1)
        assert json.loads(process.communicate(timeout=PATIENCE)[0])["total"] == 1


def test_a_pipe_is_sent_when_it_goes_quiet_and_at_ctrl_c(learner, tmp_path):
    def write(text):
        process.stdin.write(text)
        process.stdin.flush()

    def is_drained():
        return fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4)) == bytes(4)

    with start(tmp_path, learner.url, "a", "-") as process:
        for count in 1, 3:
            write(lines(examples(count)))
            wait_until(lambda n=count: learner.get("/v1/classifiers/a").json.get("examples") == n)
        # It reads the start of a line only when it is done with those before.
        for text in lines(examples(5)), "{":
            write(text)
            wait_until(is_drained)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
        assert "the first 9 programs are stored" in process.stderr.read()
    assert learner.status()["examples"] == 5


def test_a_misspelt_function_gets_a_warning_and_binds_nothing(learner, tmp_path):
    text = lines(with_coverage(example, "functions") for example in examples(16))
    report, log = submit(tmp_path, learner.url, "a", "-", "--reach", "neer", text=text)
    assert report["positives"] == 0 and "neer" in log and "near" in log
    for name in "a", "fresh":
        submit(tmp_path, learner.url, name, "-", "--reach", "near", text=text)
    assert rows(tmp_path, "a") == rows(tmp_path, "fresh")
    assert learner.status()["targets"] == ["near"]


def test_replace_lowers_a_label(learner, tmp_path):
    for label, flags, stored in (1, [], 1), (0, [], 1), (0, ["--replace"], 0):
        text = lines([{"program": "a()", "label": label}])
        submit(tmp_path, learner.url, "a", "-", *flags, text=text)
        assert [row[1] for row in rows(tmp_path, "a")] == [stored]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"program": "b()", "label": "so-so"}, "how far"),
        ({"program": "b()"}, '"label"'),
        ({"program": "b()", "label": 0, "call_labels": [1]}, "deeper"),
    ],
)
def test_a_bad_line_ends_the_run_after_those_before_it(learner, tmp_path, bad, words):
    text = lines([*examples(5), bad, *examples(5, start=5)])
    _, log = submit(tmp_path, learner.url, "a", "-", text=text, status=1)
    assert "stdin:6" in log and words in log and "the first 5 programs are stored" in log
    assert learner.status()["examples"] == 5


def test_commands_list_and_delete_classifiers(learner, tmp_path):
    where = tmp_path, learner.url
    assert manage("classifiers", *where) == []
    learner.upload(POOLED)
    learner.add(examples(1), "b")
    (described,) = learner.get("/v1/classifiers").json["classifiers"]
    assert manage("classifiers", *where, key=None) == [described, {"name": "b", "version": None}]
    assert "--admin-key-file" in manage("delete", *where, "a", key=None, status=1)
    assert manage("delete", *where, "b") == []
    assert "no classifier" in manage("delete", *where, "b", status=1)
    assert manage("classifiers", *where) == [described]


def test_an_ambiguous_function_sends_nothing(learner, tmp_path):
    arguments = tmp_path, learner.url, "a", DATA / "faults/same-name.jsonl", "--reach"
    _, log = submit(*arguments, "copy_opt", status=1)
    assert "net/four.c:copy_opt" in log and "net/six.c:copy_opt" in log
    assert learner.get("/v1/classifiers/a").status == 404
    report, _ = submit(*arguments, "six.c:copy_opt")
    assert report["positives"] == arguments[3].read_text().count("net/six.c")


@pytest.mark.parametrize("known", ["given", "targets", "labels"])
def test_reachable_is_the_deepest_label(learner, tmp_path, known):
    reach = {"reach": ["near", "far"]} if known != "labels" else {}
    learner.add([{"program": "a()", "label": 2}], **reach)
    text = lines([{"program": "b()", "label": "Reachable"}, {"program": "c()", "label": True}])
    submit(tmp_path, learner.url, "a", "-", *["--reach=near,far"] * (known == "given"), text=text)
    assert [label for _, label, _ in rows(tmp_path, "a")] == [2, 2, 2]


def test_refusals_name_their_cause(learner, tmp_path):
    one = {"text": lines(examples(1)), "status": 1}
    assert "--admin-key-file" in submit(tmp_path, learner.url, "a", "-", key=None, **one)[1]
    with Daemon("--admin-key-file", tmp_path / "admin.key") as plain:
        assert "--state-dir" in submit(tmp_path, plain.url, "a", "-", **one)[1]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert f"{address}: Could" in submit(tmp_path, address, "a", "-", **one)[1]
    for arguments in (learner.url, "../a"), (learner.url, "a", "--reach=f,f"), ("nowhere", "a"):
        submit(tmp_path, *arguments, "-", status=2)


def test_a_run_outlasts_a_restart_of_the_daemon(tmp_path):
    with Learner(tmp_path) as learner, start(tmp_path, learner.url, "a", "-") as process:
        process.stdin.write(lines(e | {"filler": "x" * 300} for e in examples(1400, every=0)))
        process.stdin.flush()
        # That takes two batches, so the first has been answered.
        wait_until(lambda: learner.get("/v1/classifiers/a").json.get("examples", 0) > 512)
        learner.kill()
        process.stdin.write(lines(examples(200, start=1400, every=0)))
        process.stdin.close()
        with Learner(tmp_path, "--listen", f"127.0.0.1:{learner.port}"):
            assert json.loads(process.stdout.read())["total"] == 1600


class Replica(Learning, Daemon):
    def __init__(self, folder, learner, *flags, **options):
        own = folder / "replica"
        own.mkdir(exist_ok=True)
        follow = "--follow", learner.url, "--follow-seconds", 0.02
        super().__init__("--classifier-dir", own, *follow, *flags, **options)

    def versions(self):
        return {c["name"]: c["version"] for c in self.get("/v1/classifiers").json["classifiers"]}


FETCHES = 'requests_total{method="GET",route="/v1/classifiers/{name}/file",status="200"}'
LISTS = 'requests_total{method="GET",route="/v1/classifiers",status="200"}'


def let_it_ask(learner):
    asked = learner.metric(LISTS)
    wait_until(lambda: learner.metric(LISTS) > asked + 2)


@pytest.mark.threads
def test_a_replica_has_each_change_and_fetches_each_file_once(learner, tmp_path):
    (tmp_path / "replica").mkdir()
    (tmp_path / "replica/own.safetensors").write_bytes(POOLED)
    with Replica(tmp_path, learner, "--admin-key-file", tmp_path / "admin.key") as replica:
        own = replica.versions()
        for step in range(2):
            status = learner.learn(examples(400, start=400 * step))
            wait_until(lambda new=status: replica.versions() == own | {"a": new["version"]})
        assert replica.classify(UNSEEN) == learner.classify(UNSEEN)
        version = learner.roll_back().json["version"]
        wait_until(lambda: replica.versions()["a"] == version)
        let_it_ask(learner)
        assert learner.metric(FETCHES) == 3
        assert "follows another" in replica.offer(examples(1)).error["message"]
        learner.delete()
        wait_until(lambda: replica.versions() == own)


def test_a_replica_serves_on_while_its_learner_is_away(tmp_path):
    with Learner(tmp_path) as learner, Replica(tmp_path, learner) as replica:
        learner.learn(examples(400))
        wait_until(replica.versions)
        learner.kill()
        replica.wait_for_log("cannot follow")
        wait_until(lambda: replica.metric("follow_lag_seconds") >= 1)
    with Replica(tmp_path, learner) as replica:
        assert replica.is_right(UNSEEN)
        replica.wait_for_log("cannot follow")
        with Learner(tmp_path, "--listen", f"127.0.0.1:{learner.port}"):
            replica.wait_for_log("following .* again")


def test_a_replica_sends_its_api_key(tmp_path):
    (tmp_path / "api.key").write_text("user")
    keys = "--api-key-file", tmp_path / "api.key"
    with Learner(tmp_path, *keys) as learner:
        assert learner.request("PUT", "/v1/classifiers/a", POOLED, key=KEY).status == 200
        with Replica(tmp_path, learner) as keyless:
            keyless.wait_for_log("cannot follow .* HTTP 401")
        with Replica(tmp_path, learner, *keys) as replica:
            replica.wait_for_log("serving the classifier a")


def test_a_file_for_another_model_is_refused_once(learner, tmp_path):
    learner.upload(POOLED)
    with Replica(tmp_path, learner, model=TINY_ROBERTA) as replica:
        replica.wait_for_log("cannot follow .*a.safetensors")
        let_it_ask(learner)
        assert (learner.metric(FETCHES), replica.versions()) == (1, {})


@pytest.mark.parametrize(
    ("address", "words"), [("nowhere", "--follow: expected"), ("unix:absent", "--classifier-dir")]
)
def test_a_replica_needs_an_address_and_a_folder(address, words):
    run = run_daemon("--model", TINY, "--follow", address)
    assert run.returncode == 1 and words in run.stderr


@pytest.mark.parametrize("password", ["s3cret", "s3cret/s3cret@s3cret"])
def test_no_password_in_a_url_is_shown(learner, tmp_path, password):
    address = f"user:{password}@127.0.0.1:{learner.port}"
    url = f"http://{address}"
    text = lines(examples(1))
    for server in url, address, f"odd://{address}":
        for command, *arguments in ("submit", "a", "-"), ("delete", "a"):
            with start(tmp_path, server, *arguments, key=None, command=command) as process:
                log = process.communicate(text, PATIENCE)[1]
            assert process.returncode != 0 and "127.0.0.1" in log and "s3cret" not in log
    slips = [("submit", "a", url), ("submit", url, "-"), ("delete", "a", url), (url,)]
    for command, *arguments in slips:
        with start(tmp_path, learner.url, *arguments, command=command) as process:
            log = process.communicate(text, PATIENCE)[1]
        assert process.returncode != 0 and "s3cret" not in log


def test_a_weight_is_passed_on(tmp_path):
    sent = []

    def answer(request):
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        sent.extend(example.get("weight") for example in body["examples"])
        request.reply(200, body=json.dumps({"accepted": len(body["examples"])}).encode())

    (tmp_path / "in.csv").write_text("program,label,weight\na(),0,2.5\nb(),1,\n")
    text = lines([{"program": "c()", "label": 0, "weight": 10}, {"program": "d()", "label": 1}])
    with serving(answer) as port:
        submit(tmp_path, f"127.0.0.1:{port}", "name", "in.csv", "-", text=text, key=None)
    assert sent == [2.5, None, 10, None]
