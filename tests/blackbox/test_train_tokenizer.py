"""Expected values are from `tokenizers`: see tests/reference/make_trained_tokenizers.py."""

import gzip
import hashlib
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gate import GATED_CLI, Gate
from harness import DATA, PATIENCE, Daemon, pack_tensors, read_tensors, wait_until
from mock_server import finish, run_cli, start_cli
from training import STORED_VERSIONS

PROGRAMS = DATA / "trained/programs.jsonl"
LINES = PROGRAMS.read_text().splitlines(keepends=True)
EXPECTED = json.loads((DATA / "trained/expected.json").read_text())
SPLITS = ["calls", "digits", "arguments"]
RESULT = Path("out/tokenizer.json")
CHECKPOINT = Path("out/.tokenizer.checkpoint")
EVERY_PAIR = ("--min-frequency", "1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(*flags, source=PROGRAMS, out="out"):
    return run_cli("train-tokenizer", source, "-o", out, *map(str, flags))


def trained(*flags, source=PROGRAMS, out="out"):
    run = train(*flags, source=source, out=out)
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    return Path(out, "tokenizer.json").read_bytes()


def model_of(program):
    """What is learnt from one program when every pair merges, so that words become tokens."""
    Path("in").write_text(program)
    return json.loads(trained(*EVERY_PAIR, source="in"))["model"]


def digest(lines):
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def widen(model, rows):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"vocab_size": rows}))
    tensors, _ = read_tensors(model / "model.safetensors")
    (name,) = (name for name in tensors if "word_embeddings" in name)
    tensors[name] = np.resize(tensors[name], (rows, config["hidden_size"]))
    (model / "model.safetensors").write_bytes(pack_tensors(tensors))


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("split", SPLITS)
def test_tokens_and_merges_are_hugging_faces(split, index):
    run = EXPECTED[split]["runs"][index]
    flags = ("--vocabulary", run["vocabulary"], "--min-frequency", run["min_frequency"])
    model = json.loads(trained("--split", split, *flags))["model"]
    assert list(model["vocab"].values()) == list(range(run["size"] - 1))
    assert digest(model["merges"]) == run["merges_sha256"]
    assert digest(model["vocab"]) == run["tokens_sha256"]
    assert os.listdir("out") == ["tokenizer.json"]


@pytest.mark.parametrize("split", SPLITS)
def test_ids_are_hugging_faces_at_every_limit(split, model_copy):
    file = json.loads(trained("--split", split, "--vocabulary", 600, "--overwrite", out=model_copy))
    for key in ("pre_tokenizer", "added_tokens"):
        assert file[key] == EXPECTED[split][key]
    probes, ids = EXPECTED["probes"], EXPECTED[split]["ids"]
    widen(model_copy, 600)
    with Daemon(model=model_copy) as daemon:
        for limit in [{}, *({"max_tokens": count} for count in range(1, 40))]:
            results = daemon.results("tokenize", probes, raw=True, **limit)
            assert [r["ids"] for r in results] == [each[: limit.get("max_tokens")] for each in ids]
        results = daemon.post("/v1/detokenize", {"ids": ids}).json["results"]
        assert [result["text"] for result in results] == probes


def test_bytes_that_training_never_saw_have_tokens(model_copy):
    trained("--vocabulary", 276, "--overwrite", out=model_copy)
    with Daemon(model=model_copy) as daemon:
        (result,) = daemon.post("/v1/tokenize?raw=true", bytes(range(256))).json["results"]
    assert sorted(result["ids"]) == list(range(19, 275))


@pytest.mark.parametrize(
    ("argument", "word"),
    [
        ("z" * 32, "z" * 32),
        ("z" * 33, "z" * 32),
        ("é" * 33, "Ã©" * 32),
        ("12345678", "12345678"),
        ("12345678aBc", "12345678"),
        ("0x123456789abcdef01", "0x123456789abcdef01"),
        ("0X123456789abcdef01", "0X123456789abcdef01"),
        ("0x" + "f" * 40, "0x" + "f" * 32),
    ],
)
def test_runs_are_shortened(argument, word):
    tokens = list(model_of(f"a({argument}<mask>)")["vocab"])
    assert max(tokens[19:], key=len) == word


@pytest.mark.parametrize("length", [64, 65])
def test_a_token_has_at_most_64_characters(length):
    name = "_".join(f"n{i}" for i in range(30))[: length - 1] + "("
    tokens = model_of(name + ")")["vocab"]
    assert (name in tokens) == (length == 64)
    assert max(map(len, tokens)) <= 64


def test_merges_are_lists_where_a_string_would_pass_for_a_header():
    merges = model_of("a('<mask>#version<mask>#version<mask>#version!<mask>')")["merges"]
    assert ["#version", "!"] in merges


def test_programs_are_cleaned_and_may_come_in_any_form():
    Path("in").mkdir()
    for i, line in enumerate(LINES):
        text = "# a comment\r\n\r\n  " + json.loads(line)["program"].replace("\n", " \r\n")
        Path(f"in/{i}").write_bytes(gzip.compress(text.encode()) if i % 2 else text.encode())
    assert trained(source="in") == trained(out="plain")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"program": "close(0x1)"\n', "in:3"),
        ('{"text": 1}\n', "in:3"),
        ('{"program": "# nothing"}\n', "in:3: the program has no call"),
    ],
)
def test_a_bad_line_is_refused_by_number(line, words):
    Path("in").write_text("".join([*LINES[:2], line, *LINES[2:]]))
    run = train(source="in")
    assert (run.returncode, os.listdir("out")) == (1, [])
    assert words in run.stderr


def test_no_program_is_an_error():
    Path("in").mkdir()
    run = train(source="in")
    assert run.returncode == 1 and "no program" in run.stderr


@pytest.mark.parametrize(
    "flags", [[], ["-o", "out", "--vocabulary", "275"], ["-o", "out", "--min-frequency", "0"]]
)
def test_misuse(flags):
    assert run_cli("train-tokenizer", PROGRAMS, *flags).returncode == 2


def test_an_unwritable_folder_is_found_before_reading():
    Path("out").touch()
    run = train(source="missing")
    assert run.returncode == 1 and "cannot create out/" in run.stderr


def test_a_models_tokenizer_is_replaced_only_when_asked():
    trained("--vocabulary", 300)
    first = trained("--vocabulary", 400)
    Path("out/model.safetensors").touch()
    assert trained("--vocabulary", 400) == first
    for other in (300, 500):
        run = train("--vocabulary", other, "--checkpoint-seconds", 0 if other == 300 else 5)
        warning, error = run.stderr.splitlines()
        assert "belongs to a model" in warning and "--overwrite" in error
        assert (run.returncode, RESULT.read_bytes(), CHECKPOINT.exists()) == (1, first, False)
    assert trained("--vocabulary", 500, "--overwrite") != first


def saved_merges():
    return len(json.loads(CHECKPOINT.read_text())["merges"]) if CHECKPOINT.exists() else 0


def stop_midway(number):
    """Each merge makes a checkpoint, and the run is held after eleven."""
    before = saved_merges()
    flags = (*EVERY_PAIR, "--checkpoint-seconds", "0")
    with Gate("files") as gate:
        gated = {"executable": GATED_CLI, "variables": gate.env, "pass_fds": gate.pass_fds}
        process = start_cli("train-tokenizer", PROGRAMS, "-o", "out", *flags, **gated)
        gate.allow(11)
        wait_until(lambda: saved_merges() == before + 11)
        process.send_signal(number)
    run = finish(process)
    assert (run.returncode, RESULT.exists()) == (-number, False)
    return run.stderr


def test_stopped_runs_go_on_to_the_same_file():
    stop_midway(signal.SIGKILL)
    for number in (signal.SIGINT, signal.SIGTERM):
        before = 276 + saved_merges()
        log = stop_midway(number)
        assert f"resuming at {before} tokens" in log
        assert f"interrupted at {276 + saved_merges()} tokens" in log
    assert "resuming at" in train(*EVERY_PAIR, "--overwrite").stderr
    assert RESULT.read_bytes() == trained(*EVERY_PAIR, out="whole")
    assert not CHECKPOINT.exists()


@pytest.mark.parametrize("stored", STORED_VERSIONS)
def test_a_stored_checkpoint_resumes_unless_the_input_has_grown(stored):
    Path("more").write_text("".join([*LINES, LINES[0]]))
    for source, words in (PROGRAMS, "resuming at"), ("more", "starting afresh"):
        Path("out").mkdir(exist_ok=True)
        CHECKPOINT.write_bytes((stored / "tokenizer.checkpoint").read_bytes())
        assert words in train(*EVERY_PAIR, source=source).stderr
        assert RESULT.read_bytes() == trained(*EVERY_PAIR, source=source, out="whole")


def test_the_form_calls_counts_each_distinct_call_once_and_is_recorded():
    Path("in").write_text("r0 = open(0x77)\nread(r0)\n" + "close(0x99)\n" * 3)
    file = json.loads(trained("--form", "calls-1", source="in"))
    assert file["pre_tokenizer"] == EXPECTED["arguments"]["pre_tokenizer"]
    assert file["model"]["syzencoder_form"] == "calls-1"
    assert "open" in file["model"]["vocab"] and "close" not in file["model"]["vocab"]


def test_what_an_old_kill_left_is_swept():
    Path("out").mkdir()
    for name in (f"{CHECKPOINT}.partial-abcdef", "out/notes.partial-abcdef"):
        Path(name).touch()
        os.utime(name, (0, 0))
    trained()
    assert sorted(os.listdir("out")) == ["notes.partial-abcdef", "tokenizer.json"]


def test_ctrl_c_ends_a_wait_for_input():
    process = start_cli("train-tokenizer", "-", "-o", "out", stdin=subprocess.PIPE)
    # Once it has its folder, nothing else puts it into an interruptible sleep.
    wait_until(Path("out").exists)
    wait_until(lambda: ") S " in Path(f"/proc/{process.pid}/stat").read_text())
    process.send_signal(signal.SIGINT)
    process.wait(PATIENCE)
    run = finish(process)
    assert run.returncode == -signal.SIGINT and "interrupted" in run.stderr


def test_a_foreign_or_damaged_checkpoint_is_refused():
    def refusal(*flags, text):
        CHECKPOINT.write_text(text)
        run = train(*EVERY_PAIR, *flags)
        assert (run.returncode, CHECKPOINT.read_text(), RESULT.exists()) == (1, text, False)
        assert str(CHECKPOINT) in run.stderr and "--overwrite" in run.stderr
        return run.stderr

    def changed(**fields):
        return json.dumps(json.loads(good) | fields)

    stop_midway(signal.SIGINT)
    good = CHECKPOINT.read_text()
    for flags in (["--split", "digits"], ["--vocabulary", 999], ["--min-frequency", 2]):
        assert "other flags" in refusal(*flags, text=good)
    assert "version 3" in refusal(text=changed(version=3))
    for damage in ({"merges": json.loads(good)["merges"][:-1] + [[40, 41]]}, {"checksum": None}):
        assert "do not match its checksum" in refusal(text=changed(**damage))
    doubling = [[40, 40], *([token, token] for token in range(275, 281))]
    for merges in ([[40, 275]], [[0, 40]], [[-1, 40]], [[40]], [[40, 41], [40, 41]], doubling):
        assert f"merge {len(merges) - 1}" in refusal(text=changed(merges=merges))
    for text in ("", good[:-9], "[]", changed(merges=None)):
        refusal(text=text)
    CHECKPOINT.write_text(changed(merges=doubling))
    assert trained(*EVERY_PAIR, "--overwrite") == trained(*EVERY_PAIR, out="whole")
    assert not CHECKPOINT.exists()
