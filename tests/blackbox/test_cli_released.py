"""What each release saved goes on with the command that made it, or is refused by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import CLASSIFIERS, DATA, TINY
from mock_server import run_cli
from saved import lines_of, refusal, write_programs

PROGRAMS = {"a": "sync()\n", "b": "r0 = dup(0x1)\nclose(r0)\n", "new": "close(0x3)\n" * 9}
CLASSIFIER = "--classifier", CLASSIFIERS / "stage1.safetensors"

# Each made its file from the programs a and b, with the tiny model.
COMMANDS = {
    "tokenize.jsonl": ("tokenize",),
    "classify.jsonl": ("classify", *CLASSIFIER),
    "attribute.jsonl": ("attribute", *CLASSIFIER),
    "tolerance.jsonl": ("attribute", *CLASSIFIER, "--tolerance=0.01"),
    "embed.npy": ("embed",),
    "int8.npy": ("embed", "--precision=int8"),
}


@pytest.fixture(autouse=True, params=[1, 3])
def stored(request, tmp_path, monkeypatch):
    stored = DATA / f"results/version{request.param}"
    monkeypatch.chdir(tmp_path)
    write_programs("in", PROGRAMS)
    Path("model").mkdir()
    for source, target in (stored, tmp_path), (TINY, tmp_path / "model"):
        for path in source.iterdir():
            shutil.copyfile(path, target / path.name)
    return stored


def command(name, *flags, out=None):
    return *COMMANDS[name], "in", "--model=model", "-o", out or name, *flags


def lines_in(out):
    path = Path(f"{out}.ids.jsonl" if out.endswith(".npy") else out)
    return [json.loads(line) for line in path.read_text().splitlines()]


def header_of(out):
    return json.loads(Path(f"{out}.state").read_text().splitlines()[0])


def files_of(out, folder=Path()):
    return {path.name.removeprefix(out): path.read_bytes() for path in folder.glob(f"{out}*")}


@pytest.mark.parametrize(
    "out", ["tokenize.jsonl", "classify.jsonl", "attribute.jsonl", "embed.npy"]
)
def test_the_same_command_upgrades_it_and_goes_on(stored, out):
    Path(f"{out}.state").chmod(0o600)
    for _ in range(2):
        lines_of(*command(out))
        assert lines_in(out)[:2] == lines_in(str(stored / out))
        assert [line["id"] for line in lines_in(out)] == list(PROGRAMS)
        assert header_of(out)["version"] == 4
    assert Path(f"{out}.state").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("out", ["tolerance.jsonl", "int8.npy"])
def test_results_that_are_now_computed_differently_start_again(stored, out):
    shutil.copytree(stored.parent / "version3", "3")
    folder = stored if (stored / out).exists() else Path("3")
    for path in folder.glob(f"{out}*"):
        shutil.copyfile(path, path.name)
    Path(f"old1-{out}").write_text("taken")
    assert "starts again" in run_cli(*command(out)).stderr
    assert "starts again" not in run_cli(*command(out)).stderr
    lines_of(*command(out, out=f"new-{out}"))
    assert files_of(out) == files_of(f"new-{out}")
    assert files_of(f"old2-{out}") == files_of(out, folder)
    assert Path(f"old1-{out}").read_text() == "taken"


def test_old_int8_vectors_are_read_and_not_displaced_by_a_slip():
    old = DATA / "results/version3"
    for path in old.glob("int8.npy*"):
        shutil.copyfile(path, path.name)
    found = lines_of("similar", "in", "int8.npy", "--model=model", "--precision=int8", "--top=1")
    assert [line["id"] for line in found[:2]] == ["a", "b"]
    assert 'precision "int8", not "f32"' in refusal(*command("embed.npy", out="int8.npy"))
    assert files_of("int8.npy") == files_of("int8.npy", old)


def test_the_journal_has_the_steps_in_force():
    lines_of(*command("tolerance.jsonl", out="new"))
    assert "steps 9, not 50" in refusal(*command("tolerance.jsonl", "--steps=50", out="new"))


def test_another_length_than_the_models_must_be_given():
    Path("model/tokenizer_config.json").write_text('{"model_max_length": 16}')
    assert "max-tokens 1024, not 16" in refusal(*command("embed.npy"))
    for flags in [], ["--update"]:
        lines_of(*command("embed.npy", "--max-tokens=1024", *flags))
        assert lines_in("embed.npy")[-1]["token_count"] > 16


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


def test_unit_rows_are_not_mixed_with_others(stored):
    Path("model/1_Pooling").mkdir()
    for name in "modules.json", "1_Pooling/config.json":
        shutil.copyfile(DATA / "sentence-transformers" / name, Path("model", name))
    for flags in [], ["--update"]:
        assert "normalize false, not true" in refusal(*command("embed.npy", *flags))
    assert Path("embed.npy").read_bytes() == (stored / "embed.npy").read_bytes()
    assert len(lines_of("similar", "in", "embed.npy", "--model=model")) == 3 * 2

    lines_of(*command("embed.npy", "--overwrite"))
    assert header_of("embed.npy")["settings"]["normalize"] is True
    assert np.linalg.norm(np.load("embed.npy"), axis=1) == pytest.approx(1, abs=1e-5)
