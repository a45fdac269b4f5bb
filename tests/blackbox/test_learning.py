"""Examples, rounds, the gate and the history. test_learning_faults.py has what can go wrong."""

import hashlib
import json
import math
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gate import GatedDaemon
from harness import (
    CLASSIFIERS,
    DATA,
    REACH,
    Daemon,
    read_tensors,
    run_daemon,
    wait_until,
)
from learning import KEY, REACHING, Learner, Learning, events, examples, learner_flags, shuffled
from test_openapi import OPERATIONS, assert_fields

URL = "/v1/classifiers/a"
UNSEEN = examples(64, start=30000)
POOLED = (CLASSIFIERS / "stage1.safetensors").read_bytes()


class GatedLearner(Learning, GatedDaemon):
    pass


@pytest.fixture
def learner(tmp_path):
    with Learner(tmp_path) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that keep to a name of their own."""
    with Learner(tmp_path_factory.mktemp("learner")) as daemon:
        yield daemon


def version_of(file):
    return hashlib.sha256(file).hexdigest()[:16]


def test_a_classifier_waits_for_examples_and_then_serves(learner):
    assert learner.get("/v1/classifiers/a").status == 404
    waiting = learner.learn(examples(72))
    assert (waiting["state"], waiting["version"], waiting["history"]) == ("waiting", None, [])
    assert "9 positives and 63 negatives" in waiting["reason"]
    assert learner.post("/v1/classify", {"programs": "a()", "classifier": "a"}).status == 404

    before = time.time()
    status = learner.learn(examples(328, start=72))
    assert (status["state"], status["examples"], status["positives"]) == ("idle", 400, 50)
    assert (events(status), status["promotions"], status["rejections"]) == (["promoted"], 1, 0)
    assert status["labels"] == ["Unreachable", "Reachable"]
    assert before - 0.001 <= status["trained_at"] <= time.time()
    assert status["top_calls"][0]["name"] == REACHING
    assert learner.is_right(UNSEEN)

    assert events(learner.learn(examples(200, start=400))) == ["promoted"] * 2
    assert_fields(
        OPERATIONS["GET", "/v1/classifiers/{name}"]["responses"]["200"], [learner.get(URL)]
    )


def test_the_metrics_are_those_of_its_answers_on_the_newest_examples(learner):
    batch = examples(600)
    for example in batch[5::45]:
        example["label"] ^= 1
    metrics = learner.learn(batch)["metrics"]
    newest = batch[-metrics["programs"] :]
    answers = learner.classify(newest)
    truth = [example["label"] for example in newest]
    chances = [answer["probabilities"]["Reachable"] for answer in answers]
    said = [answer["label"] == "Reachable" for answer in answers]
    positives = [i for i, label in enumerate(truth) if label]

    def precision_at(chance):
        above = [label for label, own in zip(truth, chances, strict=True) if own >= chance]
        return sum(above) / len(above)

    right = sum(said[i] for i in positives)
    losses = [-math.log(c if label else 1 - c) for label, c in zip(truth, chances, strict=True)]
    assert metrics.pop("skip") == pytest.approx(
        {
            "share": sum(answer["skip"] for answer in answers) / len(newest),
            "recall": sum(not answers[i]["skip"] for i in positives) / len(positives),
        }
    )
    assert metrics == pytest.approx(
        {
            "programs": len(newest),
            "positives": len(positives),
            "average_precision": sum(precision_at(chances[i]) for i in positives) / len(positives),
            "loss": sum(losses) / len(newest),
            "precision": right / sum(said),
            "recall": right / len(positives),
        },
        rel=1e-3,
    )
    assert metrics["average_precision"] < 1


def test_a_program_counts_once_with_its_deepest_label(shared):
    def add(program, label):
        receipt = shared.add([{"program": program, "label": label}], "once")
        return receipt, shared.status("once")["positives"]

    assert add("a()\nb()\n", "Unreachable") == ({"accepted": 1, "added": 1, "total": 1}, 0)
    again = {"accepted": 1, "added": 0, "total": 1}
    assert add("\ufeff# a comment\r\n  a()\r\n\r\nb()", " Reach_Func2\r") == (again, 1)
    assert add("a()\nb()\n", False) == (again, 1)
    assert shared.status("once")["labels"] == ["Unreachable", "Reach_Func1", "Reach_Func2"]


def test_a_label_that_is_raised_later_is_learnt(learner):
    batch = examples(400)
    late = [example for example in batch if "flock" in example["program"] and not example["label"]]
    learner.learn(batch)
    probe = [{"program": "flock(0x1)\n", "label": 1}]
    assert not learner.is_right(probe)
    fresh = [e | {"label": e["label"] or "flock" in e["program"]} for e in examples(60, start=400)]
    learner.learn([example | {"label": 1} for example in late] + fresh)
    assert learner.is_right(probe)


def test_rounds_rest_when_every_positive_is_a_raised_label(learner):
    learner.upload(POOLED)
    batch = examples(40, every=0)
    learner.add(batch)
    status = learner.learn([example | {"label": 1} for example in batch[:10]])
    assert (status["state"], status["positives"]) == ("idle", 10)
    assert "takes 1 more positive" in status["reason"]


def with_coverage(example, form):
    by_call = [
        ["entry", "near", "far"] if REACHING in call else ["entry"] + ["near"] * ("dup" in call)
        for call in example["program"].splitlines()
    ]
    functions = sorted({name for names in by_call for name in names})
    blocks = [{"hit_count": 1, "from_line": 1, "to_line": 2}]
    file = {
        "file_path": "a.c",
        "functions": [{"func_name": f, "blocks": blocks} for f in functions],
    }
    coverage = {"call_functions": by_call, "functions": functions, "coverage": [file]}[form]
    return {"program": example["program"], form: coverage}


@pytest.mark.parametrize("form", ["functions", "call_functions", "coverage"])
def test_coverage_is_labelled_by_the_waypoints_that_came_first(shared, form):
    batch = [with_coverage(example, form) for example in examples(400)]
    assert '"reach"' in shared.offer(batch, form).error["message"]
    shared.add(batch[:1], form, reach=["near", "far"])
    status = shared.learn(batch, form)
    assert status["targets"] == ["near", "far"]
    assert status["positives"] == sum("near" in json.dumps(example) for example in batch)
    probes = [{"program": f"{call}(0x1)"} for call in ("close", "dup", REACHING)]
    assert [answer["label"] for answer in shared.classify(probes, form)] == status["labels"]

    refusal = shared.offer(batch, form, reach=["far"])
    assert refusal.status == 400 and "learns to reach near,far" in refusal.error["message"]
    assert "deepest" in shared.offer([{"program": "a()", "label": 3}], form).error["message"]


GOOD = {"program": "a()\nb()", "label": 1}


@pytest.mark.parametrize(
    ("example", "words"),
    [
        ("a()", '"program" is a string'),
        ({"label": 1}, '"program" is a string'),
        ({"program": "a()"}, "neither"),
        ({"program": "", "label": 0}, "call"),
        ({"program": "no program", "functions": []}, "call"),
        *[(GOOD | {"label": label}, "label") for label in ("yes", "1\0", 17, -1, 0.5, [1])],
        (GOOD | {"call_labels": [1]}, "each of the 2 calls"),
        (GOOD | {"call_labels": [0, 2]}, "deeper"),
        (GOOD | {"call_labels": [0, "x"]}, "call_labels[1]"),
        ({"program": "a()\nb()", "call_functions": [["f"]]}, "call_functions"),
    ],
)
def test_a_batch_with_a_bad_example_names_it_and_stores_nothing(shared, example, words):
    error = shared.offer([GOOD, example], "bad", reach=["f"]).error
    assert (error["code"], error["param"]) == ("invalid_request", "examples")
    assert error["message"].startswith("examples[1]: ") and words in error["message"]
    assert shared.get("/v1/classifiers/bad").status == 404


@pytest.mark.parametrize(
    "reach", [[], [""], ["f", "f"], ["f\ng"], ["f\0"], "f", list("abcdefghijklmnopq")]
)
def test_bad_waypoints_are_refused(shared, reach):
    reply = shared.offer([GOOD], "bad", reach=reach)
    assert (reply.status, reply.error["param"]) == (400, "reach")


def test_what_is_no_program_can_be_left_out(shared):
    batch = [{"program": "", "label": 1}, GOOD, {"program": "?", "call_functions": [[]]}]
    receipt = shared.offer(batch, "lenient", reach=["f"], skip_bad=True)
    assert receipt.json == {"accepted": 1, "added": 1, "total": 1}
    assert_fields(
        OPERATIONS["POST", "/v1/classifiers/{name}/examples"]["responses"]["200"], [receipt]
    )


def test_noise_never_serves(learner):
    for step in range(6):
        status = learner.learn(shuffled(examples(160, start=160 * step), step))
    assert (status["version"], set(events(status))) == (None, {"rejected"})
    assert "guessing" in status["history"][-1]["reason"]


@pytest.mark.parametrize("first", [0, 400], ids=["the same programs", "new programs"])
def test_shuffled_labels_never_displace_a_good_classifier(learner, first):
    good = learner.learn(examples(400))
    for step in range(5):
        batch = examples(400, start=first and first * (step + 1))
        status = learner.learn(shuffled(batch, step))
        assert status["version"] == good["version"]
    assert status["rejections"] == 5
    status = learner.learn(examples(400, start=4000))
    assert (events(status)[-1], status["version"]) == ("rejected", good["version"])
    assert learner.is_right(UNSEEN)


def test_a_candidate_that_is_worse_than_its_predecessor_is_rejected(learner):
    good = learner.learn(examples(400))
    learner.add(shuffled(examples(1200, start=400, every=2)) + examples(800, start=2000))
    status = learner.settled()
    last = status["history"][-1]
    assert (last["event"], status["version"]) == ("rejected", good["version"])
    assert "predecessor" in last["reason"] and "rejected" in status["reason"]
    assert last["metrics"]["programs"] == last["predecessor"]["programs"]


def test_a_classifier_follows_a_change_in_what_reaches(learner):
    learner.learn(examples(400))
    for step in range(1, 4):
        batch = examples(200, start=400 * step)
        learner.learn([e | {"program": e["program"].replace(REACHING, "bpf")} for e in batch])
    assert learner.is_right([{"program": "close(0x1)\nbpf(0x2)", "label": 1}, *UNSEEN])


@pytest.mark.parametrize("positives_first", [False, True])
def test_examples_that_are_sorted_by_label_are_still_learnt(learner, positives_first):
    batch = sorted(examples(960), key=lambda example: example["label"], reverse=positives_first)
    for start in range(0, len(batch), 30):
        status = learner.learn(batch[start : start + 30])
    promoted = [entry for entry in status["history"] if entry["event"] == "promoted"]
    assert promoted[-1]["examples"] >= 700 and promoted[-1]["positives"] >= 90
    assert learner.is_right(UNSEEN)


def test_a_round_keeps_old_positives_when_its_window_slides(tmp_path):
    old = [e | {"program": e["program"].replace(REACHING, "bpf")} for e in examples(240)]
    with Learner(tmp_path, "--round-examples", 800) as learner:
        learner.learn(old)
        for step in range(1, 5):
            status = learner.learn(examples(480, start=480 * step, every=16))
        assert status["history"][-1]["event"] == "promoted"
        assert learner.is_right([{"program": "bpf(0x1)", "label": 1}, *UNSEEN])


def test_no_call_is_encoded_twice(tmp_path):
    """Not by a later round, another classifier, a later daemon, or a prediction."""
    batch = examples(800)
    calls = {call for example in batch for call in example["program"].splitlines()}
    # Top calls come from attributions, which are other work on the positives' calls.
    explained = {c for e in batch if e["label"] for c in e["program"].splitlines()}
    with Learner(tmp_path) as learner:
        learner.learn(batch[:400])
        learner.learn(batch[400:])
        learner.learn(batch, "b")
        computed = learner.metric("batch_sequences_total")
        assert len(calls) <= computed <= len(calls) + len(explained)
        learner.classify(batch)
        assert learner.metric("batch_sequences_total") == computed
    with Learner(tmp_path) as learner:
        assert learner.learn(batch, "c")["version"]
        assert learner.metric("batch_sequences_total") <= len(explained) < len(calls)


@pytest.mark.threads
def test_classifiers_take_turns(tmp_path):
    with GatedLearner(*learner_flags(tmp_path)) as learner:
        learner.add(examples(400), "a")
        wait_until(lambda: learner.metric("busy_workers"))
        learner.add(examples(400, start=400), "a")
        learner.add(examples(400), "b")
        assert learner.status("b")["state"] == "training"
        assert learner.metric('classifier_training{classifier="b"}') == 1
        learner.gate.open()
        first, second = learner.settled("a")["history"]
        assert first["at"] < learner.settled("b")["trained_at"] < second["at"]


@pytest.mark.threads
@pytest.mark.parametrize("change", ["upload", "delete", "stop"])
def test_a_round_gives_way_to_a_change(tmp_path, change):
    with GatedLearner(*learner_flags(tmp_path)) as learner:
        learner.add(examples(400))
        wait_until(lambda: learner.metric("busy_workers"))
        if change == "stop":
            assert learner.stop() == 0
            return
        version = learner.upload(POOLED) if change == "upload" else learner.delete().json
        learner.gate.open()
        learner.learn(examples(400), "next-in-turn")
        if change == "upload":
            assert learner.settled()["version"] == version
        else:
            assert learner.get(URL).status == learner.get(URL + "/file").status == 404


@pytest.mark.threads
def test_everything_at_once_leaves_the_history_and_the_file_agreeing(learner):
    def report(name):
        for start in range(200, 1000, 40):
            learner.add(examples(40, start), name)

    def ask():
        assert len(learner.classify(UNSEEN[:4])) == 4
        assert learner.get("/metrics").status == learner.get(URL + "/file").status == 200
        assert learner.status()["version"]

    def meddle():
        learner.upload(REACH.read_bytes())
        assert learner.roll_back().status in (200, 400)
        learner.process.send_signal(signal.SIGHUP)
        assert learner.delete("b").status in (200, 404)

    learner.learn(examples(200))
    with ThreadPoolExecutor(4) as pool:
        reports = [pool.submit(report, name) for name in "ab"]
        others = [pool.submit(work) for work in ([ask] * 9 + [meddle]) * 3]
        for work in reports + others:
            work.result()
    status = learner.settled()
    assert (status["examples"], status["positives"]) == (1000, 125)
    served = [entry for entry in status["history"] if entry["event"] != "rejected"]
    assert served[-1]["version"] == status["version"] == version_of(learner.get(URL + "/file").body)


def test_rollback_goes_back_version_by_version(learner):
    assert learner.roll_back().status == 404
    files = []
    for step in range(3):
        learner.learn(examples(400, start=400 * step))
        files.append(learner.get(URL + "/file").body)
    assert len(set(files)) == 3
    for file in files[1], files[0]:
        assert learner.roll_back().json["version"] == version_of(file)
        assert learner.get(URL + "/file").body == file
        assert learner.settled()["version"] == version_of(file)
    assert "no earlier version" in learner.roll_back().error["message"]
    assert events(learner.status()) == ["promoted"] * 3 + ["rolled_back"] * 2
    assert events(learner.learn(examples(400, start=1200)))[-1] == "promoted"


def test_negatives_alone_do_not_undo_a_rollback(learner):
    first = learner.learn(examples(400))
    learner.learn(examples(400, start=400))
    assert learner.roll_back().status == 200
    status = learner.learn(examples(340, start=800, every=0))
    assert (status["version"], events(status)[-1]) == (first["version"], "rolled_back")
    assert "have 0 positives" in status["reason"]
    assert events(learner.learn(examples(400, start=1200)))[-1] == "promoted"


def test_a_useless_upload_shows_and_can_be_undone_or_outlearnt(learner):
    good = learner.learn(examples(400))
    version = learner.upload(POOLED)
    status = learner.settled()
    assert (status["version"], events(status)) == (version, ["promoted", "uploaded"])
    assert status["metrics"]["average_precision"] < 0.5 < good["metrics"]["average_precision"]
    assert f"version {version} of a may be useless" in learner.wait_for_log(".*useless.*")[0]
    assert learner.roll_back().json["version"] == good["version"]

    learner.upload(POOLED)
    last = learner.learn(examples(400, start=400))["history"][-1]
    assert last["event"] == "promoted" and last["predecessor"]["average_precision"] < 0.5


def test_a_slow_predecessor_is_judged_on_a_sample(learner):
    learner.upload(POOLED)
    learner.settled()
    learner.add(examples(2000, every=100))
    last = learner.settled()["history"][-1]
    assert last["event"] == "promoted" and last["metrics"]["positives"] == 10
    assert 200 < last["metrics"]["programs"] == last["predecessor"]["programs"] < 600


@pytest.mark.threads
def test_the_history_follows_the_folder(learner, tmp_path):
    learnt = learner.learn(examples(400))["version"]
    file = tmp_path / "state/a.safetensors"
    (tmp_path / "new").write_bytes(POOLED)
    (tmp_path / "new").replace(file)
    learner.process.send_signal(signal.SIGHUP)
    wait_until(lambda: events(learner.status()) == ["promoted", "uploaded"])
    file.unlink()
    learner.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "withdrawn" in events(learner.status()))
    assert learner.settled()["version"] == learnt


def test_deleting_forgets_the_examples_too(learner, tmp_path):
    learner.add(examples(8), "unborn")
    learner.learn(examples(400))
    assert learner.delete().status == learner.delete("unborn").status == 200
    assert learner.delete().status == learner.get(URL).status == 404
    assert not list(tmp_path.glob("state/*.safetensors"))
    assert b'classifier="' not in learner.get("/metrics").body
    assert learner.add(examples(8))["total"] == 8 and learner.status()["history"] == []


def test_the_history_and_the_versions_are_bounded(learner):
    files = POOLED, REACH.read_bytes()
    for step in range(230):
        learner.upload(files[step % 2])
    assert 190 <= len(learner.status()["history"]) <= 200
    assert [learner.roll_back().status for _ in range(10)] == [200] * 9 + [400]


def test_the_file_has_its_version_as_etag(daemon):
    reply = daemon.get("/v1/classifiers/stage1/file")
    etag = f'"{version_of(POOLED)}"'
    assert (reply.body, reply.headers["ETag"]) == (POOLED, etag)
    for known, status in (etag, 304), (f'"old", W/{etag}', 304), ("*", 304), ('"old"', 200):
        reply = daemon.get("/v1/classifiers/stage1/file", headers={"If-None-Match": known})
        assert (reply.status, reply.headers["ETag"]) == (status, etag)
        assert reply.body == (POOLED if status == 200 else b"")
    assert "ETag" not in daemon.get("/v1/classifiers/absent/file").headers


def test_metrics_say_what_the_api_says(learner):
    learner.add(examples(8), "unborn")
    status = learner.learn(examples(400))
    own = status["metrics"]
    wanted = {name: status[name] for name in ("examples", "positives")}
    wanted |= {name: own[name] for name in ("average_precision", "precision", "recall", "loss")}
    wanted |= {f"skip_{name}": value for name, value in own["skip"].items()}
    wanted |= {"promotions_total": 1}
    found = {name: learner.metric(f'classifier_{name}{{classifier="a"}}') for name in wanted}
    assert found == pytest.approx(wanted)
    assert learner.metric(f'classifier_info{{classifier="a",version="{status["version"]}"}}') == 1
    assert learner.metric('classifier_age_seconds{classifier="a"}') >= status["age_seconds"]
    assert learner.metric('classifier_examples{classifier="unborn"}') == 8
    assert b'seconds{classifier="unborn"}' not in learner.get("/metrics").body


@pytest.mark.parametrize("learns", [False, True])
def test_any_classifier_shows_its_version_age_and_metrics(tmp_path, learns):
    folder = tmp_path / "classifiers"
    folder.mkdir()
    file = shutil.copy(REACH, folder)
    os.utime(file, (1e9, 1e9))
    own = json.loads(read_tensors(REACH)[1]["metrics"])
    flags = learner_flags(tmp_path)[0 if learns else 2 :]
    with Daemon("--classifier-dir", folder, *flags) as daemon:
        status = daemon.get("/v1/classifiers/reach").json
        assert (status["version"], status["trained_at"]) == (version_of(REACH.read_bytes()), 1e9)
        assert status["metrics"]["loss"] == pytest.approx(own["loss"])
        assert daemon.metric('classifier_loss{classifier="reach"}') == pytest.approx(own["loss"])
        age = daemon.metric('classifier_age_seconds{classifier="reach"}')
        assert status["age_seconds"] - 1 <= age <= time.time() - 1e9 + 1
        if not learns:
            for route in "examples", "rollback":
                reply = daemon.post(f"/v1/classifiers/reach/{route}", {"examples": GOOD}, key=KEY)
                assert reply.status == 403 and "--state-dir" in reply.error["message"]
    assert os.listdir(folder) == ["reach.safetensors"]


def test_a_restart_keeps_everything(tmp_path):
    with Learner(tmp_path) as learner:
        first = learner.learn(examples(400))
        before = learner.learn(examples(400, start=400))
    with Learner(tmp_path) as learner:
        assert learner.status() | {"age_seconds": 0} == before | {"age_seconds": 0}
        assert learner.roll_back().json["version"] == first["version"]


def test_a_state_folder_has_one_daemon(learner, tmp_path):
    run = run_daemon("--model", DATA / "tiny", "--state-dir", tmp_path / "state")
    assert run.returncode == 1 and "another daemon is using the state folder" in run.stderr


def test_a_state_of_version_1_opens_and_goes_on(tmp_path):
    """It was given examples(400) and examples(400, start=400) as "a", with reach = ["far"]."""
    shutil.copytree(DATA / "state/version1", tmp_path / "state")
    stored = (tmp_path / "state/a.safetensors").read_bytes()
    with Learner(tmp_path) as learner:
        status = learner.status()
        assert (status["examples"], status["positives"], status["targets"]) == (800, 100, ["far"])
        assert (status["version"], events(status)) == (version_of(stored), ["promoted"] * 2)
        assert status["top_calls"][0]["name"] == REACHING and learner.is_right(UNSEEN)
        assert learner.add(examples(800))["added"] == 0
        assert learner.roll_back().json["version"] == status["history"][0]["version"]
        assert events(learner.learn(examples(400, start=800)))[-1] == "promoted"
