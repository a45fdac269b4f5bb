"""Attributions against Captum's, and how they share the daemon with other work."""

import itertools

import numpy as np
import pytest
from harness import (
    CLASSIFIERS,
    TINY,
    TINY_ROBERTA,
    Daemon,
    distinct_programs,
    expected_answers,
    receive,
    wait_until,
    write_certain_classifier,
)
from numpy.testing import assert_allclose


def scores_of(result):
    return np.array([token["score"] for token in result["tokens"]])


def assert_matches(result, reference):
    assert_allclose(
        scores_of(result), reference["scores"], atol=1e-4 * np.abs(reference["scores"]).max()
    )
    for name in reference.keys() - {"scores"}:
        assert result[name] == pytest.approx(reference[name], abs=1e-5)


def text_of(answers, index):
    return answers["programs"][index]["text"]


@pytest.mark.parametrize("stage", ["stage1", "stage2", "stage3"])
def test_every_labels_scores_are_captums(daemon, expected, stage):
    references = expected["classifiers"][stage]["third_by_label"]
    predicted = max(references, key=lambda label: references[label]["score"])
    for label in [*references, None]:
        (result,) = daemon.results("attribute", text_of(expected, 2), classifier=stage, label=label)
        assert (result["label"], result["predicted"]) == (label or predicted, predicted)
        assert_matches(result, references[label or predicted])


@pytest.mark.parametrize("model", [TINY, TINY_ROBERTA], ids=["bert", "roberta"])
@pytest.mark.parametrize(
    "flags", [(), ("--precision", "int8"), ("--kernels", "portable", "--products", "own")]
)
def test_similarity_scores_are_captums_whatever_the_precision(model, flags):
    answers = expected_answers(model)
    first, fourth, long = (text_of(answers, index) for index in (0, 3, 5))
    with Daemon(*flags, model=model) as daemon:
        (own,) = daemon.results("attribute", first)
        (other,) = daemon.results("attribute", first, reference=fourth, steps=7)
        (cut,) = daemon.results("attribute", long, reference=fourth, steps=2)
    assert_matches(own, answers["similarity"]["own"])
    assert_matches(other, answers["similarity"]["to_fourth"])
    assert_matches(cut, answers["similarity"]["long_to_fourth"])
    assert (own["steps"], own["truncated"], cut["truncated"]) == (50, False, True)


def test_an_int8_classifier_attributes_in_f32(expected):
    with Daemon("--precision", "int8", "--classifier-dir", CLASSIFIERS) as daemon:
        (result,) = daemon.results("attribute", text_of(expected, 2), classifier="stage2")
    assert_matches(result, expected["classifiers"]["stage2"]["third_by_label"][result["label"]])


@pytest.mark.parametrize(("stage", "label"), [("stage2", "Reach_Deep"), ("stage3", "Reach_Other")])
def test_projection_splits_the_logit(daemon, expected, stage, label):
    options = {"classifier": stage, "label": label, "method": "projection"}
    (result,) = daemon.results("attribute", text_of(expected, 2), **options)
    reference = expected["classifiers"][stage]["third_projected_on_last_label"]
    constant = reference["score"] - sum(reference["scores"])
    assert_matches(result, reference | {"baseline_score": constant, "delta": 0})


@pytest.mark.parametrize("index", [0, 3])
def test_projection_splits_the_similarity(daemon, expected, index):
    states, other = np.array(expected["first_states"]), expected["programs"][index]["vector"]
    shares = states @ other / len(states) / np.linalg.norm(states.mean(0)) / np.linalg.norm(other)
    options = {"method": "projection", "reference": text_of(expected, index) if index else None}
    for result in daemon.results("attribute", [text_of(expected, 0)] * 2, **options):
        assert_matches(result, {"scores": shares, "score": shares.sum(), "baseline_score": 0})


def without_each_line(text):
    lines = text.splitlines(keepends=True)
    return ["".join(lines[:i] + lines[i + 1 :]) for i in range(len(lines))]


@pytest.mark.parametrize("stage", ["stage1", "stage3"])
def test_occlusion_is_what_a_label_loses_with_each_line(daemon, expected, stage):
    text = text_of(expected, 2)
    sent = "# header\r\n" + text.replace("\n", " # note\r\n")
    reply = daemon.post(
        "/v1/attribute", {"programs": [sent], "classifier": stage, "method": "occlusion"}
    ).json
    (result,) = reply["results"]
    whole = expected["classifiers"][stage]["third_by_label"][result["label"]]["score"]
    rest = daemon.results("classify", without_each_line(text), classifier=stage)
    losses = np.array([whole - one["probabilities"][result["label"]] for one in rest])

    assert result["score"] == pytest.approx(whole, abs=1e-5)
    assert np.abs(losses).min() > 1e-4
    for field in "score", "name_score":
        assert_allclose([call[field] for call in result["calls"]], losses, atol=1e-5)
    assert scores_of(result).sum() == pytest.approx(losses.sum(), abs=1e-5)
    assert result["delta"] == pytest.approx(
        losses.sum() - whole + result["baseline_score"], abs=1e-4
    )
    assert "steps" not in result


def test_occlusion_of_a_similarity_reads_no_call_past_the_limit(daemon, expected):
    read, other = text_of(expected, 2), expected["programs"][3]
    options = {"reference": other["text"], "max_tokens": len(expected["programs"][2]["ids"])}
    (result,) = daemon.results("attribute", read + "sync()\n", method="occlusion", **options)
    texts = [read, *without_each_line(read)]
    vectors = np.array([one["embedding"] for one in daemon.results("embed", texts, normalize=True)])
    (reference,) = daemon.results(
        "embed", other["text"], normalize=True, max_tokens=options["max_tokens"]
    )
    cosines = vectors @ reference["embedding"]
    assert result["truncated"]
    assert_allclose(
        [call["score"] for call in result["calls"]], cosines[0] - cosines[1:], atol=1e-5
    )


@pytest.mark.parametrize("model", [TINY, TINY_ROBERTA], ids=["bert", "roberta"])
def test_occluding_the_only_call_leaves_the_baseline(model):
    with Daemon("--max-attribution-work", 100, model=model) as daemon:
        (result,) = daemon.results("attribute", "sync()", method="occlusion")
        refused = daemon.post(
            "/v1/attribute", {"programs": ["sync()\n" * 9], "method": "occlusion"}
        )
    assert result["calls"][0]["score"] == pytest.approx(1 - result["baseline_score"], abs=1e-6)
    assert result["baseline_score"] < 0.999
    assert refused.status == 413 and "--max-attribution-work" in refused.json["error"]["message"]


def test_a_reference_that_was_cut_is_reported(daemon):
    options = {"method": "projection", "max_tokens": 8}
    (whole,) = daemon.results("attribute", "a()", reference="a()", **options)
    (cut,) = daemon.results("attribute", "a()", reference="a()\n" * 9, **options)
    assert "reference_truncated" not in whole
    assert (cut["reference_truncated"], cut["truncated"]) == (True, False)


def test_tolerance_adds_steps_up_to_the_cap(expected):
    options = {"classifier": "stage1", "steps": 1}
    with Daemon("--classifier-dir", CLASSIFIERS, "--max-steps", 40) as daemon:
        (rough,) = daemon.results("attribute", text_of(expected, 2), **options)
        (fine,) = daemon.results("attribute", text_of(expected, 2), tolerance=1e-4, **options)
        (capped,) = daemon.results("attribute", text_of(expected, 2), tolerance=1e-30, **options)
    assert abs(rough["delta"]) > 1e-4 >= abs(fine["delta"])
    assert fine["converged"] and 1 < fine["steps"] < capped["steps"]
    assert (capped["converged"], capped["steps"]) == (False, 39)


@pytest.mark.parametrize("stage", ["stage1", "stage3"])
def test_a_tight_tolerance_gives_captums_scores(daemon, expected, stage):
    for label, reference in expected["classifiers"][stage]["third_by_label"].items():
        options = {"classifier": stage, "label": label, "tolerance": 1e-6}
        (result,) = daemon.results("attribute", text_of(expected, 2), **options)
        wanted = np.array(reference["scores"])
        assert_allclose(scores_of(result), wanted, atol=1e-3 * np.abs(wanted).max())


def test_scores_that_do_not_add_up_get_a_warning_and_then_no_weight(daemon, expected):
    seen = set()
    for index, steps in itertools.product(range(5), (1, 20)):
        fields = {"programs": text_of(expected, index), "classifier": "stage3", "steps": steps}
        reply = daemon.post("/v1/attribute", fields | {"label": "Reach_Other"}).json
        (result,) = reply["results"]
        missed = abs(result["delta"] / (result["score"] - result["baseline_score"]))
        warned = any("have not converged" in warning for warning in result["warnings"])
        assert (warned, result["reliable"]) == (missed > 0.1, missed <= 0.5)
        assert result["reliable"] or reply["syscalls"] == []
        seen.add((warned, result["reliable"]))
    assert len(seen) == 3


def test_a_tolerance_that_was_missed_gets_a_warning():
    with Daemon("--max-steps", 60) as daemon:
        (result,) = daemon.results("attribute", "sync()", tolerance=1e-30)
    assert result["reliable"] and "past the tolerance" in result["warnings"][0]


@pytest.mark.parametrize("method", ["integrated_gradients", "occlusion"])
def test_a_score_that_hardly_moves_gets_a_warning_and_no_weight(tmp_path, expected, method):
    write_certain_classifier(tmp_path / "certain.safetensors")
    fields = {"programs": text_of(expected, 2), "classifier": "certain", "method": method}
    with Daemon("--classifier-dir", tmp_path) as daemon:
        replies = [
            daemon.post("/v1/attribute", fields | {"label": label}).json
            for label in ("Unreachable", "Reachable")
        ]
    for reply in replies:
        (result,) = reply["results"]
        assert any(scores_of(result)) and (result["reliable"], reply["syscalls"]) == (False, [])
        assert "hardly moved" in result["warnings"][0]


def test_tokens_calls_and_names_add_up(daemon, expected):
    sent = "# header\r\n" + text_of(expected, 2).replace("\n", " # note\r\n")
    (result,) = daemon.results("attribute", sent, classifier="stage1", label="Reachable")
    wanted = expected["classifiers"]["stage1"]["third_by_label"]["Reachable"]["scores"]
    assert [token["id"] for token in result["tokens"]] == expected["programs"][2]["ids"]
    assert "".join(token["text"] for token in result["tokens"]) == text_of(expected, 2)
    assert [call["name"] for call in result["calls"]] == ["openat", "write", "write", "close"]

    starts, ends = np.array([(token["start"], token["end"]) for token in result["tokens"]]).T
    for index, call in enumerate(result["calls"]):
        line_end = sent.index("\n", call["start"])
        name = sent.index(call["name"], call["start"])
        in_call = (starts >= call["start"]) & (starts <= line_end)
        in_name = (ends > name) & (starts < name + len(call["name"]))
        assert call["index"] == index
        assert call["score"] == pytest.approx(np.sum(wanted, where=in_call), abs=1e-5)
        assert call["name_score"] == pytest.approx(np.sum(wanted, where=in_name), abs=1e-5)


@pytest.mark.parametrize("only_predicted", [False, True])
def test_syscalls_are_ranked_positive_sums_at_unit_length(daemon, expected, only_predicted):
    texts = [text_of(expected, index) for index in range(5)]
    label = daemon.results("classify", texts[2], classifier="stage3")[0]["label"]
    fields = {"classifier": "stage3", "label": label, "only_predicted": only_predicted}
    reply = daemon.post("/v1/attribute", {"programs": texts, "steps": 8, **fields}).json
    assert len({result["predicted"] for result in reply["results"]}) > 1

    sums = {}
    for result in reply["results"]:
        for call in result["calls"] if result["predicted"] == label or not only_predicted else []:
            sums[call["name"]] = sums.get(call["name"], 0) + call["name_score"]
    ranked = sorted((name for name in sums if sums[name] > 0), key=sums.get, reverse=True)
    weights = np.array([sums[name] for name in ranked])
    assert 0 < len(ranked) < len(sums)
    assert [row["name"] for row in reply["syscalls"]] == ranked
    assert_allclose(
        [row["weight"] for row in reply["syscalls"]], weights / np.linalg.norm(weights), 1e-5
    )


def endless(answers):
    return {"programs": [text_of(answers, 5)] * 4, "steps": 800}


@pytest.mark.threads
def test_it_starves_nothing_and_stops_when_its_client_leaves(expected):
    with Daemon("--threads", 1) as daemon:
        client = daemon.send("/v1/attribute", endless(expected))
        wait_until(lambda: daemon.metric("attribution_slices_total") > 0)

        assert_allclose(
            daemon.vectors(text_of(expected, 0))[0], expected["programs"][0]["vector"], atol=1e-5
        )
        (result,) = daemon.results(
            "attribute", text_of(expected, 0), reference=text_of(expected, 3), steps=7
        )
        assert_matches(result, expected["similarity"]["to_fourth"])
        assert daemon.metric("queue_attributions") == 1

        client.close()
        wait_until(lambda: daemon.metric("queue_attributions") == 0)
        assert daemon.metric("attribution_slices_total") < 800 * 6


def test_it_gets_its_share_while_batches_never_stop(expected):
    with Daemon("--threads", 1) as daemon:
        flood = daemon.send("/v1/embed", {"programs": distinct_programs(2048, calls=60)})
        wait_until(lambda: daemon.metric("batches_total") > 0)
        assert (
            receive(daemon.send("/v1/attribute", {"programs": "sync()", "steps": 3})).status == 200
        )
        assert daemon.metric("queue_tokens") > 0
        flood.close()


def test_weights_that_were_overwritten_are_not_mixed_in(model_copy):
    with Daemon(model=model_copy) as daemon:
        with (model_copy / "model.safetensors").open("ab") as file:
            file.write(b"more")
        reply = daemon.post("/v1/attribute", "sync()")
        assert reply.status == 500 and "overwritten while in use" in reply.error["message"]
        assert daemon.post("/v1/embed", "sync()").status == 200
