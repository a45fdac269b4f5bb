import fcntl
import json
import os
import re
import shutil
import signal

import numpy as np
import pytest
from harness import TINY, TINY_ROBERTA, Daemon, overflow_at, read_tensors, rewrite_weights
from training import (
    LONG_RUN,
    PROGRAMS,
    RECORDS,
    STAGE3,
    STORED,
    STORED_VERSIONS,
    TRAINING,
    assert_close_tensors,
    assert_steps_as_in_pytorch,
    files_in,
    refusal,
    report,
    run,
    stop_at,
    validations,
    waiting_for_input,
    write_records,
)

FINETUNE = "finetune", "--model", TINY, "--patience=0", "--validation=0.1", "--warmup=0.05"
BRIEFLY = "--layers=0", "--steps=2", "--batch=2", "--learning-rate=0.01", "--max-tokens=8"
BRIEFLY += ("--validate-every=2",)
STAGE3_LABELS = ["Unreachable", "Reach_Func1", "Reach_Func4", "Reach_Other"]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out/reach.safetensors"


def labelled(folder, labels):
    """Programs of one call, whose name gives the label away."""
    calls = {label: "abcdef"[i] * 2 for i, label in enumerate(dict.fromkeys(labels))}
    records = [{"program": f"{calls[x]}({i})", "label": x} for i, x in enumerate(labels)]
    return write_records(folder / "labelled.jsonl", records)


def labels_of(classifier):
    return [label["name"] for label in json.loads(read_tensors(classifier)[1]["labels"])]


def levels_of(tensors):
    return {re.match(r"encoder\.layer\.\d|\w+", name)[0].split(".")[-1] for name in tensors}


def judge(classifier, data, model=TINY):
    return report("evaluate", data, "--model", model, "--classifier", classifier)


@pytest.mark.parametrize("layers", ["0", "2", "all"])
def test_twenty_steps_agree_with_pytorch(output, layers):
    arguments = *FINETUNE, PROGRAMS, "--layers", layers, "-o", output
    assert not assert_steps_as_in_pytorch(f"new-{layers}", arguments, output)


@pytest.mark.parametrize("products", ["own", "onednn"])
def test_either_source_of_products_agrees_with_pytorch(output, products):
    arguments = *FINETUNE, PROGRAMS, "--layers=2", "--products", products, "-o", output
    assert not assert_steps_as_in_pytorch("new-2", arguments, output)


def test_continuing_agrees_with_pytorch(output):
    arguments = *FINETUNE, PROGRAMS, "--classifier", STAGE3, "--layers=all", "-o", output
    assert not assert_steps_as_in_pytorch("stage3-all", arguments, output)
    labels = json.loads(read_tensors(output)[1]["labels"])
    assert labels[-1] == {"name": "Reach_Other", "classes": [2, 3, 5], "reduce": "max"}


def test_continuing_with_fewer_layers_keeps_the_others_as_they_were(output):
    arguments = *FINETUNE, PROGRAMS, "--classifier", STAGE3, "--layers=1", "-o", output
    kept, earlier = assert_steps_as_in_pytorch("stage3-1", arguments, output), read_tensors(STAGE3)
    assert len(kept) == 16 and levels_of(kept) == {"1"}
    assert all(np.array_equal(kept[name], earlier[0][name]) for name in kept)


def test_the_seed_decides_the_result(tmp_path):
    for name, seed in ("first", 1), ("again", 1), ("other", 2):
        run(*FINETUNE, PROGRAMS, *BRIEFLY, "--layers=1", "--seed", seed, "-o", tmp_path / name)
    made = files_in(tmp_path)
    assert len(made) == 3 and made["first"] == made["again"] != made["other"]


@pytest.mark.parametrize(
    ("model", "layers", "levels"),
    [(TINY, 3, {"0", "1", "2"}), (TINY_ROBERTA, "all", {"embeddings", "0", "1"})],
)
def test_the_daemon_serves_the_output_as_evaluate_counts_it(output, model, layers, levels):
    recipe = "--steps=10", "--batch=4", "--learning-rate=0.003", "--max-tokens=24"
    run(*FINETUNE, PROGRAMS, *recipe, "--model", model, "--layers", layers, "-o", output)
    assert levels_of(read_tensors(output)[0]) == levels | {"classifier"}
    with Daemon("--classifier-dir", output.parent, model=model) as daemon:
        results = daemon.results("classify", [r["program"] for r in RECORDS], classifier="reach")

    figures = judge(output, PROGRAMS, model)
    matrix, losses = np.zeros((4, 4), int), []
    for record, result in zip(RECORDS, results, strict=True):
        matrix[tuple(figures["labels"].index(each["label"]) for each in (record, result))] += 1
        losses.append(-np.log(result["probabilities"][record["label"]]))
    assert figures["confusion_matrix"] == matrix.tolist()
    assert figures["loss"] == pytest.approx(np.mean(losses), abs=1e-5)


@pytest.mark.parametrize("layers", ["0", "1"])
def test_a_model_of_calls_is_validated_on_frozen_layers_as_it_serves(tmp_path, output, layers):
    """Each label has five copies of two programs, so one of those is held out."""
    texts = ["a()\nb(0x1)\nc()", "d()", "e(0x2)\nf()", "g()\nh()"]
    records = [{"program": texts[i % 4], "label": i % 2} for i in range(20)]
    data = write_records(tmp_path / "calls.jsonl", records)
    flags = "--model=scout", "--kind=pooled", f"--layers={layers}", "--steps=3"
    flags += ("--validate-every=3",)
    loss = report("finetune", data, *flags, "-o", output)["validation_loss"]
    alone = [judge(output, write_records(data, [r]), "scout")["loss"] for r in records[:4]]
    means = [(alone[zero] + alone[one]) / 2 for zero in (0, 2) for one in (1, 3)]
    assert pytest.approx(loss, abs=1e-5) in means and len(set(alone)) == 4


def test_a_rare_label_is_learned_though_none_of_it_can_be_spared(tmp_path, output):
    data = labelled(tmp_path, ["common"] * 60 + ["rare"] * 2)
    recipe = "--layers=all", "--steps=40", "--batch=8", "--learning-rate=0.005"
    result = report(*FINETUNE, data, *recipe, "--validate-every=40", "-o", output)
    assert (result["programs"], result["held_out"]) == (62, 6)
    assert judge(output, data)["confusion_matrix"] == [[60, 0], [0, 2]]


def test_it_stops_early_and_keeps_the_best(output):
    """Eight tokens seldom give the label away, so progress soon ends."""
    recipe = "--layers=0", "--batch=4", "--steps=1000", "--validate-every=5", "--warmup=0"
    arguments = *FINETUNE, PROGRAMS, *recipe, "--max-tokens=8", "--learning-rate=0.3"
    done = run(*arguments, "--patience=3", "--validation=0.3", "-o", output)
    result, seen = json.loads(done.stdout), validations(done.stderr)
    best = max(seen, key=lambda step: (seen[step][1], -seen[step][0]))
    assert result["best_step"] == best
    assert result["steps"] == max(best, min(seen, key=seen.get)) + 3 * 5 < 1000
    assert result["validation_macro_f1"] == pytest.approx(seen[best][1], abs=1e-4)


def test_an_earlier_classifier_that_is_not_bettered_stays(tmp_path, output):
    """The labels are its own predictions, and the rate is ruinous."""
    predicted = json.loads((TRAINING / "evaluations.json").read_text())["stage3"]["predicted"]
    records = [r | {"label": STAGE3_LABELS[i]} for r, i in zip(RECORDS, predicted, strict=True)]
    data = write_records(tmp_path / "agreeable.jsonl", records)
    ruinous = "--layers=2", "--learning-rate=10", "--max-tokens=1024"
    result = report(*FINETUNE, data, *BRIEFLY, *ruinous, "--classifier", STAGE3, "-o", output)
    assert (result["best_step"], result["steps"]) == (0, 2)
    assert_close_tensors(output, STAGE3)


def test_labels_are_numbers_or_names(tmp_path, output):
    data = labelled(tmp_path, ["b", 10, "10", 9.0, -1, "a"])
    run(*FINETUNE, data, *BRIEFLY, "-o", output)
    assert labels_of(output) == ["-1", "9", "10", "a", "b"]
    assert [sum(row) for row in judge(output, data)["confusion_matrix"]] == [1, 1, 2, 1, 1]


def test_true_and_false_are_names(tmp_path, output):
    run(*FINETUNE, labelled(tmp_path, [True, False, "true"]), *BRIEFLY, "-o", output)
    assert labels_of(output) == ["false", "true"]


def test_the_label_that_is_one_too_many_is_named(tmp_path, output):
    records = [{"program": "a()", "label": label} for label in range(1025)]
    data = write_records(tmp_path / "labelled.jsonl", records)
    assert f"{data}:1025: there are more than 1024" in refusal(*FINETUNE, data, "-o", output)


@pytest.mark.parametrize(
    ("flags", "recipe"),
    [
        ([], "600 steps of 16 programs at a rate of 0.0005"),
        (["--layers=0"], "600 steps of 16 programs at a rate of 0.01"),
        (["--epochs=2.5", "--batch=1"], "10 steps of 1 programs at a rate of 0.0005"),
    ],
)
def test_a_small_model_gets_the_documented_recipe(tmp_path, output, flags, recipe):
    data = labelled(tmp_path, ["a", "b"] * 2)
    arguments = "finetune", data, "--model", TINY, "--max-tokens=2", "--validation=0", *flags
    assert recipe in run(*arguments, "-o", output).stderr
    frozen = flags == ["--layers=0"]
    assert ("embeddings" in levels_of(read_tensors(output)[0])) != frozen


def test_a_large_model_gets_the_documented_recipe(tmp_path, output):
    data, model = labelled(tmp_path, ["a", "b"]), tmp_path / "model"
    shape = "--layers=5", "--hidden=32", "--intermediate=16000"
    run("pretrain", data, "--tokenizer", TINY, *shape, "--epochs=0", "-o", model)
    log = run("finetune", data, "--model", model, "--max-tokens=2", "-o", output).stderr
    assert "10 steps of 32 programs at a rate of 0.0001" in log
    assert levels_of(read_tensors(output)[0]) == {"3", "4", "classifier"}


def test_continuing_in_place_adds_a_new_label(tmp_path, output):
    output.parent.mkdir()
    shutil.copyfile(STAGE3, output)
    data = labelled(tmp_path, ["Reach_Func4", "Another"] * 2)
    recipe = *BRIEFLY, "--steps=30", "--learning-rate=0.1"
    log = run(*FINETUNE, data, *recipe, "--classifier", output, "-o", output).stderr
    assert 'adding the label "Another"' in log
    assert labels_of(output) == [*STAGE3_LABELS, "Another"]
    assert judge(output, data)["accuracy"] == 1
    assert os.listdir(output.parent) == [output.name]


def test_a_new_number_is_not_taken_for_the_class_of_a_name(tmp_path, output):
    run(*FINETUNE, labelled(tmp_path, [0, 1, "other"]), *BRIEFLY, "-o", output)
    run(*FINETUNE, labelled(tmp_path, [0, 2]), *BRIEFLY, "--classifier", output, "-o", output)
    assert labels_of(output) == ["0", "1", "other", "2"]


@pytest.mark.parametrize(
    ("layers", "stop"), [("0", signal.SIGKILL), ("1", signal.SIGKILL), ("all", signal.SIGINT)]
)
def test_a_stopped_run_resumes_to_the_same_bytes_without_its_frozen_layers(tmp_path, layers, stop):
    arguments = *FINETUNE, PROGRAMS, *LONG_RUN, "--layers", layers, "-o"
    log = run(*arguments, tmp_path / "unbroken").stderr
    assert log.count("computing the frozen layers for 48 programs") == (layers != "all")

    stop_at(40, stop, *arguments, tmp_path / "resumed")
    assert not (tmp_path / "resumed").exists(), "a daemon must find only finished classifiers"
    log = run(*arguments, tmp_path / "resumed").stderr
    assert re.search(r"resuming from step [1-9]", log) and "computing the frozen" not in log
    made = files_in(tmp_path)
    assert len(made) == 2 and made["resumed"] == made["unbroken"]


def test_frozen_layers_are_completed_if_cut_short_and_redone_if_foreign(tmp_path):
    arguments = *FINETUNE, PROGRAMS, *LONG_RUN, "--layers=1", "-o"
    stop_at(1, signal.SIGKILL, *arguments, tmp_path / "cut")
    frozen = (tmp_path / "cut.frozen").read_bytes()
    (tmp_path / "cut.frozen").write_bytes(frozen[:-5])
    assert "frozen layers for 1 programs" in run(*arguments, tmp_path / "cut").stderr

    (tmp_path / "other.frozen").write_bytes(frozen)
    log = run(*arguments, tmp_path / "other", "--classifier", STAGE3, "--steps=1").stderr
    assert "frozen layers for 48 programs" in log
    run(*arguments, tmp_path / "unbroken")
    assert_close_tensors(tmp_path / "cut", tmp_path / "unbroken")


@pytest.mark.parametrize("layers", ["0", "1"])
def test_frozen_layers_are_redone_from_any_damage_on_and_after_overwrite(tmp_path, layers):
    arguments = *FINETUNE, PROGRAMS, *LONG_RUN, "--layers", layers, "-o"
    stop_at(1, signal.SIGKILL, *arguments, tmp_path / "damaged")
    frozen = (tmp_path / "damaged.frozen").read_bytes()
    (tmp_path / "damaged.frozen").write_bytes(frozen[: len(frozen) // 2].ljust(len(frozen), b"\0"))
    assert re.search(
        "frozen layers for 2[45] programs", run(*arguments, tmp_path / "damaged").stderr
    )

    (tmp_path / "again.frozen").write_bytes(frozen)
    assert "frozen layers for 48" in run(*arguments, tmp_path / "again", "--overwrite").stderr
    assert_close_tensors(tmp_path / "damaged", tmp_path / "again")


def test_a_stopped_run_whose_input_has_grown_starts_again(tmp_path):
    """The steps follow from the data, and a new line may bring a new label."""
    data = write_records(tmp_path / "data.jsonl", RECORDS)
    arguments = *FINETUNE, data, "--layers=0", "--epochs=5", "--batch=2", "--max-tokens=8", "-o"
    stop_at(1, signal.SIGINT, *arguments, tmp_path / "grown")
    write_records(data, [*RECORDS, {"program": "a()", "label": "Another"}])
    assert "input has changed" in run(*arguments, tmp_path / "grown").stderr
    run(*arguments, tmp_path / "clean")
    assert (tmp_path / "grown").read_bytes() == (tmp_path / "clean").read_bytes()


def test_a_run_that_may_not_replace_its_output_keeps_its_checkpoint(tmp_path):
    output = shutil.copyfile(STAGE3, tmp_path / "c")
    arguments = *FINETUNE, PROGRAMS, *LONG_RUN, "--layers=0", "--validation=0", "-o", output
    stop_at(40, signal.SIGINT, *arguments, "--overwrite")
    assert "move it away" in refusal(*arguments) and output.read_bytes() == STAGE3.read_bytes()
    output.unlink()
    assert re.search(r"resuming from step [1-9]", run(*arguments).stderr)


def test_an_output_is_locked_before_the_input_is_read_and_its_neighbour_is_not(output):
    with waiting_for_input(*FINETUNE, "-o", output):
        assert f"another run is using {output}" in refusal(*FINETUNE, PROGRAMS, "-o", output)
        run(*FINETUNE, PROGRAMS, *BRIEFLY, "-o", output.with_name("other"))
    run(*FINETUNE, PROGRAMS, *BRIEFLY, "-o", output)
    assert sorted(os.listdir(output.parent)) == ["other", output.name]


def test_frozen_layers_that_cannot_be_stored_stop_the_run(tmp_path):
    arguments = *FINETUNE, PROGRAMS, *BRIEFLY, "-o"
    (tmp_path / "blocked.frozen").mkdir()
    assert "cannot create" in refusal(*arguments, tmp_path / "blocked")
    with (tmp_path / "busy.frozen").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another run is using" in refusal(*arguments, tmp_path / "busy")


@pytest.mark.parametrize("layers", ["0", "1"])
def test_frozen_layers_that_overflow_stop_the_run(model_copy, output, layers):
    rewrite_weights(model_copy, overflow_at(3))
    arguments = *FINETUNE, PROGRAMS, *BRIEFLY, "--model", model_copy, "--layers", layers
    assert "computed a NaN" in refusal(*arguments, "-o", output)
    assert not output.exists()


@pytest.mark.parametrize("stored", STORED_VERSIONS)
def test_a_stored_checkpoint_resumes_for_its_own_run_only(tmp_path, stored):
    arguments = *FINETUNE, PROGRAMS, *LONG_RUN, "--model", STORED / "model", "--layers=1"
    arguments += "--weight-decay=0.01", "--clip=1", "-o"
    shutil.copy(stored / "finetune.checkpoint", tmp_path / "resumed.checkpoint")
    # Without its end, so that the run must also add to it.
    (tmp_path / "resumed.frozen").write_bytes((stored / "finetune.frozen").read_bytes()[:-5])
    assert "differs in its --layers" in refusal(*arguments, tmp_path / "resumed", "--layers=0")
    log = run(*arguments, tmp_path / "resumed").stderr
    assert "resuming from step" in log and "frozen layers for 1 programs" in log
    run(*arguments, tmp_path / "unbroken")
    assert_close_tensors(tmp_path / "resumed", tmp_path / "unbroken")


def test_frozen_layers_of_version_1_are_upgraded_whole(tmp_path):
    arguments = *FINETUNE, PROGRAMS, *LONG_RUN, "--model", STORED / "model", "--layers=1"
    frozen = shutil.copyfile(STORED / "finetune.frozen", tmp_path / "c.frozen")
    stop_at(1, signal.SIGINT, *arguments, "-o", tmp_path / "c")
    old, new = (STORED / "finetune.frozen").read_bytes(), frozen.read_bytes()
    assert new.startswith(b"syzencoder-frozen 2\n") and len(new) == len(old) + 4 * len(RECORDS)
    assert new[-36:-4] == old[-32:]
    assert "computing the frozen" not in run(*arguments, "-o", tmp_path / "c").stderr


def test_version_1_is_refused_when_its_length_differs_and_resumes_whatever_the_folder_s(tmp_path):
    model = shutil.copytree(STORED / "model", tmp_path / "model")
    (model / "tokenizer_config.json").write_text('{"model_max_length": 6}')
    flags = [flag for flag in LONG_RUN if "--max-tokens" not in flag]
    arguments = *FINETUNE, PROGRAMS, *flags, "--model", model, "--layers=1", "-o", tmp_path / "c"
    checkpoint = shutil.copyfile(STORED / "finetune.checkpoint", tmp_path / "c.checkpoint")
    assert "differs in its --canonical" in refusal(*arguments, "--canonical")
    assert "--overwrite starts again" in refusal(*arguments, "--max-tokens=5")
    assert checkpoint.read_bytes() == (STORED / "finetune.checkpoint").read_bytes()
    assert "resuming from step 60" in run(*arguments).stderr


@pytest.mark.parametrize(("first", "then"), [("true", "false"), ("false", "true")])
def test_a_run_in_another_form_does_not_replace_a_checkpoint(tmp_path, first, then):
    arguments = (
        *FINETUNE,
        PROGRAMS,
        *LONG_RUN,
        "--max-tokens=64",
        "--layers=0",
        "-o",
        tmp_path / "c",
    )
    stop_at(1, signal.SIGINT, *arguments, f"--canonical={first}")
    before = files_in(tmp_path)
    assert "differs in its --canonical" in refusal(*arguments, f"--canonical={then}")
    assert files_in(tmp_path) == before
    assert "resuming from step" in run(*arguments, f"--canonical={first}").stderr


@pytest.mark.parametrize("name", ["model/model.safetensors", "labelled.jsonl"])
def test_only_a_classifier_is_replaced_without_asking(model_copy, tmp_path, name):
    data = labelled(tmp_path, [0, 1])
    before = files_in(tmp_path)
    message = refusal(*FINETUNE, data, *BRIEFLY, "--model", model_copy, "-o", tmp_path / name)
    assert "is not a classifier" in message and files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"program": "a()"}, '"label"'),
        ({"program": "a()", "label": 0.5}, "whole number"),
        ({"program": "a()", "label": ""}, "1 to 200 bytes"),
        ({"program": "a()", "label": [1]}, "whole number"),
        ({"label": 1}, '"program"'),
    ],
)
def test_a_bad_line_is_named_before_anything_is_written(tmp_path, output, record, words):
    data = write_records(tmp_path / "bad.jsonl", [*RECORDS[:2], record])
    message = refusal(*FINETUNE, data, *BRIEFLY, "-o", output)
    assert f"{data}:3" in message and words in message and not output.parent.exists()


def test_one_label_is_too_few(tmp_path, output):
    assert "needs two" in refusal(*FINETUNE, labelled(tmp_path, [7, 7]), *BRIEFLY, "-o", output)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--layers=4"], 1, "the model has 3"),
        (["--layers=-1"], 2, "a whole number or all"),
        (["--model", TINY_ROBERTA, "--classifier", STAGE3], 1, "stage3.safetensors"),
    ],
)
def test_bad_flags_are_named(output, flags, status, words):
    assert words in run(*FINETUNE, PROGRAMS, *flags, "-o", output, status=status).stderr
