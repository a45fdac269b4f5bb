"""Streams that change, explore or overflow, and labels that are wrong."""

import random

import pytest
from harness import REACH, wait_until
from learning import REACHING, Learner, Replica, events, examples, padded
from test_openapi import OPERATIONS, assert_fields

UNSEEN = examples(64, start=30000)


@pytest.fixture
def learner(tmp_path):
    with Learner(tmp_path, "--round-no-encoder") as daemon:
        yield daemon


def two_ways(count, start, reaching):
    """One program in 8 has REACHING and another has bpf. Those with a `reaching` call do reach."""
    batch = examples(count, start, every=4)
    for example in batch[4::8]:
        example["program"] = example["program"].replace(REACHING, "bpf")
    return [e | {"label": int(any(call in e["program"] for call in reaching))} for e in batch]


def fuzz(learner, batch, draw, weighs=True):
    """Obeys skip, but for one program in ten. Returns the examples, with `skip` and `ran`."""
    for example, answer in zip(batch, learner.classify(batch), strict=True):
        example |= {"skip": answer["skip"], "ran": not answer["skip"] or draw.random() < 0.1}
        if answer["skip"] and weighs:
            example["weight"] = 10
    learner.learn([example for example in batch if example["ran"]])
    return batch


def share(batch, field):
    return sum(example[field] for example in batch) / len(batch)


def positives(batch):
    return [example for example in batch if example["label"]]


@pytest.mark.parametrize("weighs", [False, True])
@pytest.mark.parametrize("reaching", [["bpf"], ["bpf", REACHING]], ids=["another way", "one more"])
def test_after_a_new_kernel_old_examples_give_way(learner, reaching, weighs):
    for start in 0, 2000:
        learner.learn(two_ways(2000, start, [REACHING]))
    draw = random.Random(1)
    steps = [fuzz(learner, two_ways(80, s, reaching), draw, weighs) for s in range(4000, 6400, 80)]
    everything = [example for step in steps for example in step]
    late = everything[-800:]
    assert share(positives(everything), "ran") > 0.85
    assert share(positives(late), "skip") == 0 and share(late, "skip") > 0.6
    assert learner.is_right(two_ways(64, 30000, reaching))
    assert learner.status()["examples"] == 4000 + sum(example["ran"] for example in everything)


def test_a_version_that_fails_stops_skipping_everywhere_until_it_does_well_again(tmp_path):
    def skips(daemon):
        return any(answer["skip"] for answer in daemon.classify(UNSEEN))

    with Learner(tmp_path) as learner, Replica(tmp_path, learner.port) as replica:
        good = learner.learn(two_ways(800, 0, [REACHING]))
        wait_until(replica.versions)
        assert skips(learner) and skips(replica) and not good["skip_suspended"]
        # Under a name that has too few examples for a round, the version cannot change.
        learner.upload(learner.get("/v1/classifiers/a/file").body, "b")
        status = learner.learn(two_ways(72, 800, ["bpf"]), "b")
        assert (status["version"], status["skip_suspended"]) == (good["version"], True)

        status = learner.learn(two_ways(32, 800, ["bpf"]))
        assert status["skip_suspended"] and "skips nothing" in status["reason"]
        assert status["metrics"]["recall"] < 0.8 < good["metrics"]["recall"]
        assert status["metrics"]["skip"] == {"share": 0, "recall": 1} and not skips(learner)
        assert learner.metric('classifier_recall{classifier="a"}') < 0.8
        assert learner.metric('classifier_skip_suspended{classifier="a"}') == 1
        wait_until(lambda: not skips(replica))
        recall = 'classifier_recall{classifier="a"}'
        wait_until(lambda: replica.metric(recall) == pytest.approx(learner.metric(recall)))
        assert replica.status()["metrics"]["skip"] == {"share": 0, "recall": 1}
    with Replica(tmp_path, 1) as replica:
        assert not skips(replica)
    with Learner(tmp_path) as learner, Replica(tmp_path, learner.port) as replica:
        assert not skips(learner) and learner.delete("b").status == 200
        listed = OPERATIONS["GET", "/v1/classifiers"]["responses"]["200"]
        assert_fields(listed, [learner.get("/v1/classifiers")])
        assert not learner.learn(two_ways(400, 832, [REACHING]))["skip_suspended"]
        assert skips(learner)
        wait_until(lambda: skips(replica))
    assert not list(tmp_path.glob("state/*.no-skip"))


def test_an_upload_that_is_no_better_than_guessing_here_skips_nothing(learner):
    learner.upload(REACH.read_bytes())
    assert learner.learn(examples(72))["skip_suspended"]
    assert not any(answer["skip"] for answer in learner.classify(UNSEEN))


def test_metrics_count_an_explored_example_for_those_that_were_skipped(learner):
    learner.learn(examples(800, every=16))
    draw = random.Random(0)
    ran = [fuzz(learner, examples(400, start, every=16), draw) for start in (800, 1200, 1600)]
    shown = learner.status()["metrics"]["skip"]
    assert shown["share"] == pytest.approx(share(ran[-1], "skip"), abs=0.05)
    assert shown["share"] > 0.85


def test_a_new_version_does_not_hide_the_misses_that_exploring_found(learner):
    batch = examples(800)
    batch[400]["weight"] = 10
    status = learner.learn(batch)
    assert status["history"][0]["metrics"]["skip"]["recall"] == 1
    assert status["metrics"]["skip"]["recall"] == pytest.approx(99 / 109)


@pytest.mark.parametrize("weight", [0, 0.5, -1, 1e7, "10", [10]])
def test_a_bad_weight_is_refused(learner, weight):
    error = learner.offer([examples(1)[0] | {"weight": weight}]).error
    assert error["param"] == "examples" and "weight" in error["message"]


def test_a_full_store_keeps_probabilities_and_metrics_true(tmp_path):
    """One program in 8 has REACHING, and half of those reach."""
    draw = random.Random(0)

    def stream(count, start):
        batch = padded(examples(count, start))
        for pair in zip(batch[::16], batch[8::16], strict=True):
            draw.choice(pair)["label"] = 0
        return batch

    flags = "--state-mb", 2, "--round-no-encoder"
    with Learner(tmp_path, *flags, "--round-growth", 1) as learner:
        for start in range(0, 12000, 480):
            learner.learn(stream(480, start))
    with Learner(tmp_path, *flags) as learner:
        for start in range(12000, 13440, 480):
            status = learner.learn(stream(480, start))
        probes = stream(208, 30000)
        answers = learner.classify(probes)
    chances = [answer["probabilities"]["Reachable"] for answer in answers[::8]]
    assert status["examples"] < 1500 and status["positives"] > 0.2 * status["examples"]
    assert sum(chances) / len(chances) == pytest.approx(0.5, abs=0.1)
    assert status["metrics"]["skip"]["share"] == pytest.approx(share(answers, "skip"), abs=0.1)
    assert not any(answer["skip"] and answer["label"] == "Reachable" for answer in answers)


def test_replace_corrects_labels_and_those_start_a_round(learner):
    wrong, right = two_ways(400, 0, ["bpf"]), two_ways(400, 0, [REACHING])
    learner.learn(wrong)
    assert learner.learn(right)["positives"] == 100
    status = learner.learn(right, replace=True)
    assert (status["examples"], status["positives"]) == (400, 50)
    assert learner.is_right(two_ways(64, 30000, [REACHING]))
    assert learner.learn(right, replace=True)["history"] == status["history"]


def test_replace_takes_back_a_depth(learner):
    learner.add([{"program": "a()", "label": 2}])
    learner.add([{"program": "a()", "label": 1}], replace=True)
    assert learner.status()["labels"] == ["Unreachable", "Reachable"]


def test_known_programs_that_turn_positive_start_a_round(learner):
    learner.learn(two_ways(400, 0, [REACHING]))
    status = learner.learn(positives(two_ways(400, 0, ["bpf"])))
    assert events(status) == ["promoted"] * 2
    assert learner.is_right(two_ways(64, 30000, [REACHING, "bpf"]))


@pytest.mark.parametrize("first", [0, 400], ids=["sent again", "other programs"])
def test_only_a_positive_fixes_the_functions(learner, first):
    learner.add([example | {"label": 0} for example in examples(400)], reach=["__fs_prase", "x"])
    status = learner.learn(examples(400, first), reach=["__fs_parse"])
    assert (status["targets"], status["positives"]) == (["__fs_parse"], 50)
    assert status["examples"] == 400 + first
    assert learner.classify(UNSEEN[:1])[0]["probabilities"]["Reachable"] > 0.8
    assert learner.offer(examples(8), reach=["__fs_prase"]).status == 400


@pytest.mark.parametrize("label", ["Reachable", True])
def test_reachable_is_the_deepest_waypoint(learner, label):
    learner.add([{"program": "a()", "label": 1}], reach=["near", "far"])
    learner.add([example | {"label": example["label"] and label} for example in examples(200)])
    learner.settled()
    assert learner.classify(UNSEEN[:1])[0]["label"] == "Reach_Func2"


@pytest.mark.parametrize("known", [0, 400])
@pytest.mark.parametrize("label", [3, 11, "Reach_Func16"])
def test_a_stray_deep_label_is_refused(learner, known, label):
    learner.add(examples(8 + known))
    error = learner.offer([*examples(8, start=500), {"program": "a()", "label": label}]).error
    assert error["param"] == "examples" and error["message"].startswith("examples[8]: ")
    assert learner.status()["labels"] == ["Unreachable", "Reachable"]
    learner.add([{"program": f"a({depth})", "label": depth} for depth in (3, 2)])


def test_a_classifier_that_waits_says_why_and_logs_it_once(learner):
    reason = learner.learn(examples(16))["reason"]
    for _ in range(3):
        reply = learner.post("/v1/classify", {"programs": "a()", "classifier": "a"})
        assert reply.status == 404 and reason in reply.error["message"]
    assert learner.stop() == 0 and learner.log.count(reason) == 1
