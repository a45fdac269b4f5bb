"""`pretrain --objective coverage`. Expected values: see tests/reference/make_coverage.py."""

import json
import re
import shutil
import signal

import numpy as np
import pytest
from harness import TINY, Daemon, pack_tensors, read_tensors
from training import (
    LONG_RUN,
    PROGRAMS,
    TRAINING,
    assert_steps_as_in_pytorch,
    files_in,
    refusal,
    report,
    run,
    stop_at,
    write_records,
)

COVERED = TRAINING / "coverage.jsonl"
RECORDS = [json.loads(line) for line in COVERED.read_text().splitlines()]
PRETRAIN = "pretrain", "--objective=coverage"
NEW = *PRETRAIN, "--tokenizer", TINY, "--layers=1", "--hidden=16"
NAMES_KEY = "syzencoder_coverage_functions"


def head_of(folder):
    """Each function's weights, with its bias behind them."""
    tensors, metadata = read_tensors(folder / "model.safetensors")
    rows = np.column_stack([tensors["coverage.weight"], tensors["coverage.bias"]])
    return dict(zip(json.loads(metadata[NAMES_KEY]), rows, strict=True))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run(*NEW, COVERED, *LONG_RUN, "-o", folder)
    return folder


def test_twenty_steps_on_all_three_forms_agree_with_pytorch(tmp_path):
    arguments = *PRETRAIN, COVERED, "--model", TINY, "-o", tmp_path
    assert not assert_steps_as_in_pytorch("coverage", arguments, tmp_path / "model.safetensors")


def test_the_served_vectors_tell_which_call_reached_a_function_of_the_program(tmp_path):
    """Only whole programs have coverage, and every program has two of the three calls."""
    pairs = [(a, b) for a in "xyz" for b in "xyz" if a != b] * 5
    records = [{"program": f"{a}()\n{b}()", "functions": [f"do_{a}", f"do_{b}"]} for a, b in pairs]
    data, model = write_records(tmp_path / "data.jsonl", records), tmp_path / "model"
    run(*NEW, data, "--steps=200", "--learning-rate=0.02", "--validation=0", "-o", model)
    assert json.loads((model / "config.json").read_text())["syzencoder_form"] == "calls-1"
    with Daemon(model=model) as daemon:
        vectors = daemon.vectors(["x()", "y()", "z()"])
    rows = np.stack([head_of(model)[f"do_{name}"] for name in "xyz"])
    assert np.array_equal(vectors @ rows[:, :-1].T + rows[:, -1] > 0, np.eye(3))


def test_the_last_programs_are_held_out(tmp_path):
    """Only they reach `late`, so training sees no call that does, and starts it at 1 to 19."""
    records = [{"program": f"a({i})", "functions": ["early"]} for i in range(18)]
    records += [{"program": f"b({i})", "functions": ["late"]} for i in range(6)]
    arguments = *NEW, write_records(tmp_path / "data.jsonl", records), "--validation=0.25"
    result = report(*arguments, "--epochs=0", "-o", tmp_path / "out")
    assert (result["programs"], result["held_out"]) == (24, 6)
    assert head_of(tmp_path / "out")["late"][-1] == pytest.approx(np.log(1 / 19))
    # The head is zeros, so this is the least that the two wrong answers cost.
    assert result["validation_loss"] > 2 * np.log(20)


def test_a_killed_run_resumes_to_the_same_bytes(trained, tmp_path):
    arguments = *NEW, COVERED, *LONG_RUN, "-o", tmp_path
    stop_at(40, signal.SIGKILL, *arguments)
    assert "differs in its --vector-weight" in refusal(*arguments, "--vector-weight=1")
    assert re.search("resuming from step [369]0 of 120", run(*arguments).stderr)
    assert files_in(tmp_path) == files_in(trained)


def test_other_coverage_of_the_same_programs_is_another_run(trained, tmp_path):
    records = [RECORDS[0] | {"call_functions": [["schedule", "inet_listen"]]}, *RECORDS[1:]]
    data = write_records(tmp_path / "data.jsonl", records)
    assert "already holds another model" in refusal(*NEW, data, *LONG_RUN, "-o", trained)


def test_going_on_keeps_every_row(trained, tmp_path):
    records = [{"program": "a()", "functions": ["a_new_one", "fput"]}] * 5
    data = write_records(tmp_path / "data.jsonl", records)
    run(*PRETRAIN, data, "--model", trained, "--epochs=0", "-o", tmp_path / "out")
    head, old = head_of(tmp_path / "out"), head_of(trained)
    assert list(head) == ["a_new_one", *old] and not head["a_new_one"][:-1].any()
    assert all(np.array_equal(head[name], old[name]) for name in old)

    run(*PRETRAIN, data, "--model", trained, "--steps=3", "-o", tmp_path / "more")
    head = head_of(tmp_path / "more")
    assert [name for name in old if not np.array_equal(head[name], old[name])] == ["fput"]


@pytest.mark.parametrize("few", [False, True])
def test_data_with_few_of_the_head_s_functions_does_not_pull_the_vectors(trained, tmp_path, few):
    names = list(head_of(trained))[: 2 if few else None]
    records = [{"program": f"a({i})", "functions": names * (i % 2)} for i in range(12)]
    arguments = *PRETRAIN, write_records(tmp_path / "data.jsonl", records), "--model", trained
    losses = [
        report(*arguments, "--steps=2", f"--vector-weight={w}", "-o", tmp_path / w)[
            "validation_loss"
        ]
        for w in ("0", "2")
    ]
    assert (losses[0] == losses[1]) == few


def test_a_program_that_is_longer_than_a_pass_is_cut_with_a_warning(tmp_path):
    record = {"program": "close(0x123456789)\n" * 300, "functions": ["fput"]}
    data = write_records(tmp_path / "data.jsonl", [record] * 5)
    log = run(*NEW, data, "--steps=1", "-o", tmp_path / "out").stderr
    assert "5 programs have more than 1024 tokens" in log


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"syzencoder_coverage_version": "2"}, "head is of version 2"),
        ({NAMES_KEY: '["b", "a"]'}, "out of order"),
        ({NAMES_KEY: "{}"}, "expected a list of names"),
        ({NAMES_KEY: '["a"]'}, "coverage.weight has shape"),
    ],
)
def test_a_damaged_head_is_refused(trained, tmp_path, change, words):
    model = shutil.copytree(trained, tmp_path / "model")
    tensors, metadata = read_tensors(model / "model.safetensors")
    (model / "model.safetensors").write_bytes(pack_tensors(tensors, metadata | change))
    assert words in refusal(*PRETRAIN, COVERED, "--model", model, "-o", tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([COVERED, PROGRAMS], f"{PROGRAMS}:1"),
        ([COVERED, "--min-programs=31"], "no function was reached by 31 of the 30 programs"),
    ],
)
def test_too_little_coverage_is_named_before_anything_is_written(tmp_path, arguments, words):
    assert words in refusal(*NEW, *arguments, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
