"""Nothing in a state folder is lost or shown to others, whatever happens to its files."""

import json
import math
import shutil
import signal
import socket
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CLASSIFIERS, DATA, REACH, TINY, TINY_ROBERTA, run_daemon, wait_until
from learning import Learner, Replica, database, events, examples, learner_flags, padded

UNSEEN = examples(64, start=30000)
STAGES = [(CLASSIFIERS / f"stage{n}.safetensors").read_bytes() for n in (1, 2, 3)]
MIB = 1 << 20


def timeless(status):
    return status | {"age_seconds": 0}


def classifier_files(folder):
    return {file.name: file.read_bytes() for file in folder.glob("state/*.safetensors*")}


def start_with(model, folder, *flags):
    return run_daemon("--model", model, *map(str, learner_flags(folder)), *flags)


@pytest.mark.parametrize("stored", ["learnt", "uploaded", "version1"])
def test_another_model_is_refused_and_changes_nothing(tmp_path, stored):
    if stored == "version1":
        shutil.copytree(DATA / "state/version1", tmp_path / "state")
    else:
        with Learner(tmp_path) as learner:
            learner.learn(examples(400)) if stored == "learnt" else learner.upload(STAGES[0])
    files = classifier_files(tmp_path)
    store = (tmp_path / "state/learning.db").read_bytes()
    for flags in ["--check-config"], []:
        run = start_with(TINY_ROBERTA, tmp_path, *flags)
        assert run.returncode == 1 and "--change-model" in run.stderr
    assert start_with(TINY_ROBERTA, tmp_path, "--check-config", "--change-model").returncode == 0
    assert start_with(TINY, tmp_path, "--check-config").returncode == 0
    assert classifier_files(tmp_path) == files
    assert (tmp_path / "state/learning.db").read_bytes() == store
    with Learner(tmp_path) as learner:
        status = learner.settled()
        assert status["version"] and set(events(status)) <= {"promoted", "uploaded"}


def test_a_change_of_model_learns_again_and_keeps_the_old_files(tmp_path):
    with Learner(tmp_path) as learner:
        learner.learn(examples(400))
        learner.upload(STAGES[0], "plain")
    old = set(classifier_files(tmp_path).values())
    for flags in ["--change-model"], []:
        with Learner(tmp_path, "--round-no-encoder", *flags, model=TINY_ROBERTA) as learner:
            assert events(learner.settled()) == ["promoted", "withdrawn", "promoted"]
            assert events(learner.status("plain")) == ["uploaded", "withdrawn"]
            assert learner.is_right(UNSEEN) and learner.metric("batches_total") == 0
    assert old < set(classifier_files(tmp_path).values())


def test_a_folder_with_nothing_in_it_takes_any_model(tmp_path):
    with Learner(tmp_path):
        pass
    with Learner(tmp_path, model=TINY_ROBERTA):
        pass


@pytest.mark.parametrize("left", [None, 0, 100, -1], ids=["gone", "empty", "header", "last byte"])
def test_a_file_that_is_damaged_while_the_learner_is_down_is_restored(tmp_path, left):
    file = tmp_path / "state/a.safetensors"
    with Learner(tmp_path) as learner:
        first, _ = map(learner.upload, STAGES[:2])
        before = learner.status()
    file.unlink() if left is None else file.write_bytes(STAGES[1][:left])
    with Learner(tmp_path) as learner:
        assert timeless(learner.status()) == timeless(before)
        kept = {STAGES[1]} if left is None else {STAGES[1], STAGES[1][:left]}
        assert file.read_bytes() == STAGES[1] and set(classifier_files(tmp_path).values()) == kept
        assert learner.roll_back().json["version"] == first


@pytest.mark.parametrize("damage", ["cut", "one bit"])
@pytest.mark.parametrize("how", ["rollback", "start"])
def test_a_damaged_version_is_passed_over(tmp_path, damage, how):
    bad = STAGES[1][:-8] + (b"" if damage == "cut" else bytes([STAGES[1][-8] ^ 1]) + STAGES[1][-7:])
    with Learner(tmp_path) as learner, database(tmp_path) as db:
        first, *_ = map(learner.upload, STAGES if how == "rollback" else STAGES[:2])
        assert db.execute("UPDATE versions SET file = ? WHERE file = ?", [bad, STAGES[1]]).rowcount
        if how == "rollback":
            assert learner.roll_back().json["version"] == first
        else:
            (tmp_path / "state/a.safetensors").unlink()
    with Learner(tmp_path) as learner:
        assert (learner.status()["version"], events(learner.status())[-1]) == (first, "rolled_back")


def test_a_file_removed_before_a_sighup_stops_serving_and_can_come_back(tmp_path):
    with Learner(tmp_path) as learner:
        version = learner.upload(STAGES[0])
        (tmp_path / "state/a.safetensors").unlink()
        learner.process.send_signal(signal.SIGHUP)
        wait_until(lambda: events(learner.status()) == ["uploaded", "withdrawn"])
    with Learner(tmp_path) as learner:
        assert learner.status()["version"] is None
        assert learner.get("/v1/classifiers").json["deleted"] == []
        assert learner.roll_back().json["version"] == version


def test_a_start_with_another_classifier_folder_copies_and_loses_nothing(tmp_path):
    (tmp_path / "other").mkdir()
    with Learner(tmp_path) as learner:
        first, second = map(learner.upload, STAGES[:2])
    with Learner(tmp_path, "--classifier-dir", tmp_path / "other") as learner:
        assert learner.status()["version"] is None and not list(tmp_path.glob("other/*"))
    with Learner(tmp_path) as learner:
        assert learner.status()["version"] == second
        assert learner.roll_back().json["version"] == first


def test_a_round_does_not_overwrite_a_file_that_was_just_put_in_the_folder(tmp_path):
    with Learner(tmp_path) as learner:
        learner.learn(examples(400))
        (tmp_path / "new").write_bytes(STAGES[0])
        (tmp_path / "new").replace(tmp_path / "state/a.safetensors")
        assert events(learner.learn(examples(400, start=400))) == ["promoted", "uploaded"]


def test_rounds_never_push_an_upload_out_of_the_stored_versions(tmp_path):
    with Learner(tmp_path, "--round-no-encoder") as learner:
        uploaded = learner.upload(STAGES[0])
        for step in range(40):
            if learner.learn(examples(160, start=160 * step))["promotions"] == 11:
                break
        assert [learner.roll_back().json["version"] for _ in range(10)][-1] == uploaded


def test_other_versions_give_up_their_room_before_the_only_copy_of_an_upload(tmp_path):
    """A quarter of --state-mb is for versions. Other uploads leave room for only a few learnt."""
    with Learner(tmp_path, "--round-no-encoder", "--state-mb", 1) as learner:
        uploaded = learner.upload(STAGES[1])
        learner.upload(STAGES[1], "other")
        for name in range((MIB // 4 - 2 * len(STAGES[1]) - 8000) // REACH.stat().st_size):
            learner.upload(REACH.read_bytes(), name)
        for step in range(12):
            learner.learn(examples(160, start=160 * step))
        with database(tmp_path) as db:
            assert db.execute("SELECT count(*) FROM versions WHERE file IS NULL").fetchone()[0]
        learner.upload(STAGES[0], "third")
        learner.upload(STAGES[0], "fourth")
        while (reply := learner.roll_back()).status == 200:
            version = reply.json["version"]
        assert version == uploaded


def test_a_replica_drops_a_classifier_only_after_a_delete(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    listen = "--listen", f"127.0.0.1:{port}"
    empty = tmp_path / "empty"
    empty.mkdir()
    with Replica(tmp_path, port) as replica:
        with Learner(tmp_path, *listen) as learner:
            versions = {name: learner.upload(STAGES[0], name) for name in "abc"}
            wait_until(lambda: replica.versions() == versions)
        with Learner(empty, *listen) as learner:
            versions["new"] = learner.upload(STAGES[1], "new")
            wait_until(lambda: "new" in replica.versions())
            assert replica.versions() == versions
        with Learner(tmp_path, *listen) as learner:
            learner.delete("a")
            wait_until(lambda: "a" not in replica.versions())
            replica.stop()
            learner.upload(STAGES[1], "b")
            learner.delete("b")
    (tmp_path / "replica/a.safetensors").write_bytes(STAGES[0])
    with Learner(tmp_path) as learner, Replica(tmp_path, learner.port) as replica:
        wait_until(lambda: "b" not in replica.versions())
        assert set(replica.versions()) == {"a", "c", "new"}
        learner.upload(STAGES[0], "a")
        assert learner.get("/v1/classifiers").json["deleted"] == ["b"]


@pytest.mark.parametrize("stored", [False, True])
def test_only_its_owner_can_read_a_state_folder(tmp_path, stored):
    state = tmp_path / "state"
    if stored:
        shutil.copytree(DATA / "state/version1", state)
    with Learner(tmp_path, umask=0o022) as learner:
        learner.learn(examples(400, start=800))
        modes = {stat.S_IMODE(file.stat().st_mode) for file in state.iterdir()}
        assert (stat.S_IMODE(state.stat().st_mode), modes) == (0o700, {0o600})


def fill(learner, first, count, name="a"):
    """Adds about that many MiB. Returns the last reply, which may be a refusal."""
    for step in range(first, first + count):
        reply = learner.offer(padded(examples(100, 100 * step, every=0), 10000), name)
        if reply.status != 200:
            break
    return reply


def test_deleting_many_examples_needs_little_room(tmp_path):
    with Learner(tmp_path) as learner, database(tmp_path) as db:
        assert fill(learner, 0, 24).json["total"] == 2400
        learner.add(examples(8), "other")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert learner.delete().status == 200
        assert (tmp_path / "state/learning.db-wal").stat().st_size < 4 * MIB
        assert db.execute("SELECT count(*) FROM examples").fetchone() == (8,)


def test_a_deletion_that_was_cut_short_is_finished_at_the_start(tmp_path):
    with Learner(tmp_path) as learner, database(tmp_path) as db:
        learner.add(examples(600, every=0))
        db.execute("CREATE TRIGGER snag BEFORE DELETE ON examples BEGIN SELECT raise(FAIL,''); END")
        assert learner.delete().status == 200
        assert learner.add(examples(8))["total"] == 8
        db.execute("DROP TRIGGER snag")
    with Learner(tmp_path) as learner, database(tmp_path) as db:
        assert db.execute("SELECT count(*) FROM examples").fetchone() == (8,)


def test_a_reader_or_a_writer_outside_makes_the_daemon_ask_for_patience(tmp_path):
    """Each case waits for five seconds, so they run side by side."""

    def check(reply, learner, db):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        db.execute("ROLLBACK")
        assert fill(learner, 50, 2).status == 200

    def read(folder):
        with Learner(folder, "--state-mb", 4) as learner, database(folder) as db:
            db.execute("BEGIN")
            db.execute("SELECT * FROM examples").fetchall()
            reply = fill(learner, 0, 30)
            assert fill(learner, 30, 1).status == 503
            assert (folder / "state/learning.db-wal").stat().st_size < 10 * MIB
            assert learner.log.count("no examples are taken for now: another program") == 1
            check(reply, learner, db)

    def write(folder):
        with Learner(folder) as learner, database(folder) as db:
            db.execute("BEGIN IMMEDIATE")
            check(learner.offer(examples(8)), learner, db)

    def run(case):
        (tmp_path / case.__name__).mkdir()
        case(tmp_path / case.__name__)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, (read, write)))


def test_a_backup_taken_under_reports_restores_the_classifiers_too(tmp_path):
    restored = tmp_path / "restored"
    (restored / "state").mkdir(parents=True)
    with Learner(tmp_path, "--state-mb", 8) as learner, database(tmp_path) as db:
        version = learner.learn(examples(400))["version"]
        fill(learner, 0, 7, "large")
        with ThreadPoolExecutor() as pool:
            reports = pool.submit(fill, learner, 7, 8, "large")
            db.execute("VACUUM INTO ?", [str(restored / "state/learning.db")])
            assert reports.result().status == 200
    with Learner(restored) as learner:
        assert (learner.status()["version"], learner.status()["examples"]) == (version, 400)
        assert learner.is_right(UNSEEN)


@pytest.mark.parametrize("number", [math.nan, math.inf, 1e30])
def test_a_damaged_vector_is_computed_again(tmp_path, number):
    with Learner(tmp_path) as learner:
        good = learner.learn(examples(400))["version"]
    with database(tmp_path) as db:
        db.execute("ATTACH ? AS cache", [str(tmp_path / "state/vectors.db")])
        for row, vector in db.execute("SELECT id, vector FROM vectors WHERE id % 7 = 0").fetchall():
            damaged = vector[:-4] + struct.pack("<f", number)
            db.execute("UPDATE vectors SET vector = ? WHERE id = ?", [damaged, row])
    with Learner(tmp_path) as learner:
        assert learner.learn(examples(400), "b")["version"] == good


def test_all_of_a_state_of_version_1_is_migrated(tmp_path):
    """statuses.json has what the release that made the folder answered."""
    shutil.copytree(DATA / "state/version1-mixed", tmp_path / "state")
    released = json.loads((tmp_path / "state/statuses.json").read_text())
    with database(tmp_path) as db:
        rows = db.execute("SELECT * FROM examples").fetchall()
    with Learner(tmp_path, "--round-no-encoder") as learner, database(tmp_path) as db:
        for name, old in released.items():
            status = learner.settled(name)
            for reviewed_again in "age_seconds", "metrics", "reason":
                old.pop(reviewed_again)
            assert {field: status[field] for field in old} == old
        assert db.execute("SELECT * FROM examples").fetchall() == [(*row, 1) for row in rows]
        assert learner.offer(examples(8), "learnt", reach=["other"]).status == 400
        assert learner.offer(examples(8), "misspelt", reach=["other"]).status == 200
        assert learner.roll_back("uploaded").status == 200
        assert learner.get("/v1/classifiers/uploaded/file").body == REACH.read_bytes()
