"""What the first release saved goes on with the command that made it, or is refused by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import CLASSIFIERS, DATA, TINY
from saved import lines_of, refusal, write_programs

STORED = DATA / "results/version1"
PROGRAMS = {"a": "sync()\n", "b": "r0 = dup(0x1)\nclose(r0)\n", "new": "close(0x3)\n" * 9}
CLASSIFIER = "--classifier", CLASSIFIERS / "stage1.safetensors"

# Each made its file from the programs a and b, with the tiny model.
COMMANDS = {
    "tokenize.jsonl": ("tokenize",),
    "classify.jsonl": ("classify", *CLASSIFIER),
    "attribute.jsonl": ("attribute", *CLASSIFIER),
    "tolerance.jsonl": ("attribute", *CLASSIFIER, "--tolerance=0.01"),
    "embed.npy": ("embed",),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_programs("in", PROGRAMS)
    Path("model").mkdir()
    for source, target in (STORED, tmp_path), (TINY, tmp_path / "model"):
        for path in source.iterdir():
            shutil.copyfile(path, target / path.name)


def command(name, *flags, out=None):
    return *COMMANDS[name], "in", "--model=model", "-o", out or name, *flags


def lines_in(out):
    path = Path(f"{out}.ids.jsonl" if out.endswith(".npy") else out)
    return [json.loads(line) for line in path.read_text().splitlines()]


def settings_of(out):
    return json.loads(Path(f"{out}.state").read_text().splitlines()[0])["settings"]


@pytest.mark.parametrize("out", COMMANDS)
def test_the_same_command_goes_on(out):
    for _ in range(2):
        lines_of(*command(out))
        assert lines_in(out)[:2] == lines_in(str(STORED / out))
        assert [line["id"] for line in lines_in(out)] == list(PROGRAMS)


def test_the_journal_has_the_steps_in_force():
    assert "steps 50, not 9" in refusal(*command("tolerance.jsonl", "--steps=9"))
    lines_of(*command("tolerance.jsonl", out="new"))
    assert "steps 9, not 50" in refusal(*command("tolerance.jsonl", "--steps=50", out="new"))


def test_the_saved_length_wins_over_one_that_the_release_did_not_read():
    Path("model/tokenizer_config.json").write_text('{"model_max_length": 16}')
    assert "max-tokens 1024, not 16" in refusal(*command("embed.npy", "--max-tokens=16"))
    for flags in [], ["--update"]:
        lines_of(*command("embed.npy", *flags))
        assert lines_in("embed.npy")[-1]["token_count"] > 16
    found = lines_of("similar", "in", "embed.npy", "--model=model", "--top=1")
    assert [(line["id"], line["similarity"]) for line in found] == [
        (name, pytest.approx(1, abs=1e-5)) for name in PROGRAMS
    ]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=["removed", "overwritten"])
def test_a_new_start_has_the_models_length(flags):
    Path("model/tokenizer_config.json").write_text('{"model_max_length": 16}')
    if not flags:
        Path("embed.npy").unlink()
        Path("embed.npy.ids.jsonl").unlink()
    lines_of(*command("embed.npy", *flags))
    assert lines_in("embed.npy")[-1]["token_count"] == 16


def test_several_classifiers_keep_their_own_lengths():
    paths = ",".join(str(CLASSIFIERS / f"stage{i}.safetensors") for i in (1, 2))
    several = "classify", "in", "--model=model", "-o", "out", "--classifiers", paths
    lines_of(*several)
    lines_of(*several)
    assert "max-tokens 0, not 1024" in refusal(*several, "--max-tokens=1024")


def test_unit_rows_are_not_mixed_with_others():
    Path("model/1_Pooling").mkdir()
    for name in "modules.json", "1_Pooling/config.json":
        shutil.copyfile(DATA / "sentence-transformers" / name, Path("model", name))
    for flags in [], ["--update"]:
        assert "normalize false, not true" in refusal(*command("embed.npy", *flags))
    assert Path("embed.npy").read_bytes() == (STORED / "embed.npy").read_bytes()
    assert len(lines_of("similar", "in", "embed.npy", "--model=model")) == 3 * 2

    lines_of(*command("embed.npy", "--overwrite"))
    assert settings_of("embed.npy")["normalize"] is True
    assert np.linalg.norm(np.load("embed.npy"), axis=1) == pytest.approx(1, abs=1e-5)
