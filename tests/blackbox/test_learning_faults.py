"""Learning under kills, a full disk, a slow one, its bounds and a lack of memory."""

import hashlib
import http.client
import itertools
import json
import random
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from harness import CLASSIFIERS, TINY, receive, run_daemon, wait_until
from learning import KEY, Learner, database, events, examples, learner_flags, padded
from pressure import begin, descriptors
from test_allocation import FAILING_DAEMON, Plan

UNSEEN = examples(64, start=30000)
MIB = 1 << 20


def stored_programs(folder):
    with database(folder) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {program.decode() for (program,) in db.execute("SELECT program FROM examples")}


def programs_of(batch):
    return {example["program"] for example in batch}


def check_whole(learner):
    """The file, the history and the answers are all of one good version."""
    status = learner.settled()
    served = [entry for entry in status["history"] if entry["event"] != "rejected"]
    file = learner.get("/v1/classifiers/a/file").body
    assert status["version"] == served[-1]["version"] == hashlib.sha256(file).hexdigest()[:16]
    assert "withdrawn" not in events(status) and "refused" not in learner.log
    assert learner.is_right(UNSEEN)


def test_kills_at_random_moments_lose_nothing_that_was_acknowledged(tmp_path):
    acknowledged, starts = set(), itertools.count(400, 16)
    draw = random.Random(0)

    def keep_adding(learner):
        with suppress(OSError, http.client.HTTPException):
            while True:
                batch = examples(16, next(starts))
                learner.add(batch)
                acknowledged.update(programs_of(batch))
                time.sleep(0.005)

    with Learner(tmp_path) as learner:
        learner.learn(examples(400))
    for _ in range(12):
        with Learner(tmp_path, "--round-examples", 400) as learner, ThreadPoolExecutor(2) as pool:
            assert learner.status()["examples"] >= 400 + len(acknowledged)
            assert learner.is_right(UNSEEN)
            count = len(acknowledged)
            clients = [pool.submit(keep_adding, learner) for _ in range(2)]
            wait_until(lambda count=count: len(acknowledged) > count)
            time.sleep(draw.uniform(0, 0.15))
            learner.kill()
            for client in clients:
                client.result()
    with Learner(tmp_path, "--round-examples", 400) as learner:
        check_whole(learner)
        assert learner.status()["examples"] % 16 == 0
    assert acknowledged <= stored_programs(tmp_path)


@pytest.mark.parametrize("change", ["promotion", "rollback"])
def test_a_kill_at_any_stage_of_a_change_leaves_a_whole_version(tmp_path, change):
    """The daemon kills itself at some allocation. Halving finds those next to the file's change."""
    plan, outcomes = Plan(tmp_path / "plan"), set()
    prepared = tmp_path / "prepared"
    prepared.mkdir()
    with Learner(prepared, "--round-no-encoder") as learner:
        learner.learn(examples(160))
        learner.learn(examples(160, start=160))

    def attempt(first, count):
        folder = shutil.copytree(prepared, tmp_path / f"at{first}")
        with Learner(folder, "--round-no-encoder", program=FAILING_DAEMON, env=plan.env) as learner:
            plan.arm(first, count, fatal=True)
            with suppress(OSError, http.client.HTTPException):
                learner.roll_back() if change == "rollback" else learner.add(examples(160, 320))
                wait_until(lambda: learner.log.count("serving the") > 1 or learner.process.poll())
                learner.settled()
            learner.kill()
        return folder, plan.disarm()

    def file_in(folder):
        return (folder / "state/a.safetensors").read_bytes()

    low, high = 0, attempt(0, 0)[1]
    while high - low > 1:
        middle = (low + high) // 2
        folder, _ = attempt(middle, 1)
        replaced = file_in(folder) != file_in(prepared)
        outcomes.add(replaced)
        low, high = (low, middle) if replaced else (middle, high)
        with Learner(folder, "--round-no-encoder") as learner:
            check_whole(learner)
    assert outcomes == {False, True}


def test_a_rollback_that_is_not_committed_changes_nothing(tmp_path):
    with Learner(tmp_path, "--round-no-encoder") as learner, database(tmp_path) as db:
        first = learner.learn(examples(160))["version"]
        second = learner.learn(examples(160, start=160))["version"]
        db.executescript(
            "CREATE TABLE snag (entry REFERENCES history DEFERRABLE INITIALLY DEFERRED);"
            "CREATE TRIGGER fail_commit AFTER INSERT ON history"
            " BEGIN INSERT INTO snag VALUES (-1); END"
        )
        assert learner.roll_back().status == 500
        check_whole(learner)
        assert learner.status()["version"] == second != first
        db.execute("DROP TRIGGER fail_commit")
        assert learner.roll_back().json["version"] == first


def test_a_change_that_was_committed_but_not_published_is_finished_at_the_start(tmp_path):
    file = tmp_path / "state/a.safetensors"
    with Learner(tmp_path, "--round-no-encoder") as learner:
        first, old = learner.learn(examples(160))["version"], file.read_bytes()
        second = learner.learn(examples(160, start=160))["version"]
    file.write_bytes(old)
    with database(tmp_path) as db:
        db.execute("UPDATE classifiers SET published = ?", [first])
    with Learner(tmp_path, "--round-no-encoder") as learner:
        check_whole(learner)
        assert (learner.status()["version"], events(learner.status())) == (second, ["promoted"] * 2)


def test_a_rollback_passes_over_a_version_whose_file_was_not_kept(tmp_path):
    with Learner(tmp_path) as learner, database(tmp_path) as db:
        files = [(CLASSIFIERS / f"stage{n}.safetensors").read_bytes() for n in (1, 2, 3)]
        versions = [learner.upload(file) for file in files]
        assert db.execute("UPDATE versions SET file = NULL WHERE file = ?", [files[1]]).rowcount
        assert learner.roll_back().json["version"] == versions[0]


def limit_files(learner, size):
    """Past that offset no file can be written, as if the disk were full."""
    resource.prlimit(learner.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.threads
def test_a_full_disk_gives_errors_and_serving_goes_on(tmp_path):
    with Learner(tmp_path) as learner:
        learner.upload((CLASSIFIERS / "stage1.safetensors").read_bytes(), "plain")
        learner.learn(examples(400))
        before = learner.learn(examples(400, start=400))
        learner.settled("plain")
        limit_files(learner, 16384)
        for reply in learner.offer(examples(400, 800)), learner.roll_back(), learner.delete():
            assert reply.status == 500 and "learning.db: disk" in reply.error["message"]
        assert learner.status() | {"age_seconds": 0} == before | {"age_seconds": 0}
        assert learner.is_right(UNSEEN) and learner.get("/readyz").status == 200
        assert learner.delete("plain").status == 200
        assert not (tmp_path / "state/plain.safetensors").exists()

        limit_files(learner, resource.RLIM_INFINITY)
        assert learner.learn(examples(400, 800))["version"] != before["version"]
        check_whole(learner)
    assert stored_programs(tmp_path) == programs_of(examples(1200))


def test_a_round_that_fails_says_so_and_is_tried_again(tmp_path):
    folder = tmp_path / "classifiers"
    folder.mkdir()
    with Learner(tmp_path, "--classifier-dir", folder) as learner:
        folder.rmdir()
        status = learner.learn(examples(400))
        assert (status["version"], status["history"]) == (None, [])
        assert "the last round failed" in status["reason"] and str(folder) in status["reason"]
        assert learner.metric('classifier_failing{classifier="a"}') == 1
        folder.mkdir()
        wait_until(lambda: learner.status()["state"] == "idle" and learner.status()["top_calls"])
        check_whole(learner)


@pytest.mark.threads
def test_a_slow_store_does_not_hold_up_predictions(tmp_path):
    """Were every thread of the pool to wait for it, most of these would time out first."""
    with Learner(tmp_path) as learner, database(tmp_path) as db:
        learner.learn(examples(400))
        db.execute("BEGIN IMMEDIATE")
        clients = []
        for number in range(24):
            body = json.dumps({"examples": examples(1, 400 + number, every=0)}).encode()
            headers = f"Authorization: Bearer {KEY}", f"Content-Length: {len(body)}"
            clients.append(begin(learner, "POST /v1/classifiers/a/examples", *headers))
            clients[-1].sendall(body)
        wait_until(lambda: learner.metric("connections") > 24)
        assert learner.is_right(UNSEEN)
        clients.pop().close()
        db.execute("ROLLBACK")
        assert sum(receive(client).status == 200 for client in clients) >= 12


def test_past_the_bound_the_oldest_negatives_go_first(tmp_path):
    batch = padded(examples(2000, every=16))
    with Learner(tmp_path, "--state-mb", 1, "--round-no-encoder") as learner:
        learner.add(padded(examples(16)), "small")
        for start in range(0, len(batch), 100):
            total = learner.add(batch[start : start + 100])["total"]
        assert learner.settled()["version"] and learner.status("small")["examples"] == 16
        assert learner.log.count("has reached --state-mb") == 1
        learner.delete("small")
    kept = stored_programs(tmp_path)
    negatives = [example["program"] in kept for example in batch if not example["label"]]
    assert programs_of(example for example in batch if example["label"]) <= kept
    assert negatives == sorted(negatives) and 200 < sum(negatives) < total < 800
    assert (tmp_path / "state/learning.db").stat().st_size <= MIB


@pytest.mark.parametrize(("every", "share"), [(2, 0.625), (1, 0.9)])
def test_old_positives_take_a_quarter_of_a_full_store_and_negatives_keep_a_tenth(
    tmp_path, every, share
):
    batch = padded(examples(200, every=0) + examples(1800, start=200, every=every))
    with Learner(tmp_path, "--state-mb", 1, "--round-no-encoder") as learner:
        for start in range(0, len(batch), 100):
            learner.add(batch[start : start + 100])
        status = learner.settled()
    assert status["positives"] / status["examples"] == pytest.approx(share, abs=0.05)
    assert programs_of(batch[-20:]) <= stored_programs(tmp_path)


def test_a_round_that_lacks_memory_learns_from_fewer(tmp_path):
    batch = [
        e
        if e["label"]
        else e | {"program": f"mmap{tuple(range(9 * i, 9 * i + 9))}\n{e['program']}"}
        for i, e in enumerate(examples(2000))
    ]
    with Learner(tmp_path, "--round-mb", 1, "--round-no-encoder") as learner:
        assert learner.learn(batch)["version"] and learner.is_right(UNSEEN)
        learner.wait_for_log("within --round-mb, the classifier a learns from")


def test_rounds_leave_no_descriptors_open(tmp_path):
    with Learner(tmp_path) as learner:
        learner.learn(examples(200))
        idle = wait_until(lambda: learner.metric("connections") == 1 and descriptors(learner))
        for step in range(1, 8):
            status = learner.learn(examples(200, start=200 * step))
        assert status["promotions"] > 4
        wait_until(lambda: descriptors(learner) <= idle)


def test_any_failed_allocation_in_a_batch_or_a_round_is_survived(tmp_path):
    plan = Plan(tmp_path / "plan")
    with Learner(tmp_path, program=FAILING_DAEMON, env=plan.env) as learner:

        def attempt(name, first=0, count=0):
            plan.arm(first, count)
            with suppress(OSError, http.client.HTTPException):
                reply = learner.offer(examples(80), name, reach=["f"])
                assert reply.status == 200 or reply.error["code"] == "out_of_memory"
                if reply.status == 200:
                    learner.wait_for_log(rf"version \w+ of {name} | {name} (failed|is out of date)")
            return plan.disarm()

        attempt("warm")
        learner.settled("warm")
        calls = attempt("usual")
        for first in range(0, calls, calls // 40):
            attempt(f"n{first}", first, 1)
        for first in range(0, calls, calls // 40):
            assert learner.add(examples(80), f"n{first}", reach=["f"])["total"] == 80
            wait_until(lambda first=first: learner.status(f"n{first}")["version"])
            assert learner.status(f"n{first}")["version"] == learner.status("usual")["version"]


@pytest.mark.parametrize(
    ("damage", "words"), [("later", "has version 3"), ("junk", "not a database")]
)
def test_a_store_that_cannot_be_read_stops_the_start_and_is_left_alone(tmp_path, damage, words):
    file = tmp_path / "state/learning.db"
    file.parent.mkdir()
    with database(tmp_path) as db:
        db.execute("PRAGMA user_version = 3")
    if damage == "junk":
        file.write_bytes(b"junk" * 4096)
    before = file.read_bytes()
    run = run_daemon("--model", TINY, *map(str, learner_flags(tmp_path)))
    assert run.returncode == 1 and words in run.stderr and str(file) in run.stderr
    assert file.read_bytes() == before


def test_learning_goes_on_without_its_cache_of_vectors(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/vectors.db").write_bytes(b"junk" * 4096)
    with Learner(tmp_path) as learner:
        assert learner.learn(examples(400))["version"]
        learner.wait_for_log("vectors may have to be computed again")
