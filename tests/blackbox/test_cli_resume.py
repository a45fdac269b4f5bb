"""An output is the same however often, and however rudely, its run was stopped."""

import json
import signal
import subprocess
import zlib
from hashlib import sha256
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from harness import CLASSIFIERS, TINY, TINY_ROBERTA, distinct_programs, wait_until
from mock_server import finish, run_cli, start_cli

PROGRAMS = distinct_programs(1200, calls=2)
LINES = [json.dumps({"id": f"p{i}", "program": text}) + "\n" for i, text in enumerate(PROGRAMS)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def embed(lines, out, *flags, model=TINY, source="in"):
    Path("in").write_text("".join(lines))
    with open("in") as stdin:
        return run_cli("embed", source, "--model", model, "-o", out, *flags, stdin=stdin)


def files_of(out):
    return {path.name.removeprefix(out): path.read_bytes() for path in Path().glob(f"{out}*")}


def assert_as_if_unbroken(lines, out, **options):
    assert embed(lines, f"whole-{out}", **options).returncode == 0
    assert files_of(out) == files_of(f"whole-{out}")


def test_npy_has_the_routes_vectors_and_its_ids_beside_it(daemon):
    assert embed(LINES[:5], "out.npy").returncode == 0
    assert np.array_equal(np.load("out.npy"), daemon.vectors(PROGRAMS[:5]).astype(np.float32))
    lines = Path("out.npy.ids.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == [f"p{i}" for i in range(5)]


@pytest.mark.parametrize("out", ["out.jsonl", "out.npy"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_goes_on(out, stop):
    flags = ("--model", TINY, "--threads", "1", "-o", out)
    process = start_cli("embed", "-", *flags, stdin=subprocess.PIPE)
    process.stdin.write("".join(LINES[:-1]))
    process.stdin.flush()
    wait_until(lambda: files_of(out).get(".state", b"").count(b"\n") > 2)
    assert "another process is writing" in embed(LINES, out).stderr
    process.send_signal(stop)
    assert finish(process).returncode == -stop

    resumed = embed(LINES, out, source="-")
    assert resumed.returncode == 0
    assert "already holds" in resumed.stderr
    assert_as_if_unbroken(LINES, out, source="-")


@pytest.mark.parametrize("part", ["", ".ids.jsonl", ".state"])
@pytest.mark.parametrize("tail", [b"", bytes(999)], ids=["cut", "zeroed"])
def test_a_torn_file_is_mended(part, tail):
    embed(LINES[:9], "out.npy")
    path = Path("out.npy" + part)
    path.write_bytes(path.read_bytes()[:-150] + tail)
    assert embed(LINES[:9], "out.npy").returncode == 0
    assert_as_if_unbroken(LINES[:9], "out.npy")


def test_programs_are_known_by_id_and_text_not_by_order():
    embed([LINES[0], LINES[1], LINES[1], LINES[2]], "out")
    result = embed([LINES[3], LINES[1], LINES[1], LINES[1], LINES[0]], "out")
    assert (result.returncode, "keeps 1 results" in result.stderr) == (0, True)
    assert_as_if_unbroken([LINES[i] for i in (0, 1, 1, 2, 3, 1)], "out")

    changed = embed([LINES[0].replace("close", "sync")], "out")
    assert (changed.returncode, "in:1: it has changed" in changed.stderr) == (1, True)


def replace_in(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (None, ["--normalize"], "normalize false, not true"),
        (None, ["--precision", "int8"], 'precision "f32", not "int8"'),
        (None, ["--model", TINY_ROBERTA], "model.safetensors"),
        (lambda: replace_in("out.state", '"version":4', '"version":5'), [], "version 5"),
        (lambda: replace_in("out", "p0", "q0"), [], "not what out.state describes"),
        (lambda: Path("out.state").unlink(), [], "no out.state"),
    ],
)
def test_outputs_are_not_mixed(change, flags, words):
    embed(LINES[:2], "out")
    if change:
        change()
    before = files_of("out")
    result = embed(LINES[:3], "out", *flags)
    assert (result.returncode, files_of("out")) == (1, before)
    assert words in result.stderr
    assert embed(LINES[5:6], "out", "--overwrite", *flags).returncode == 0
    assert json.loads(Path("out").read_text())["id"] == "p5"


def test_an_output_inside_the_input_folder_is_not_read():
    Path("a.syz").write_text(PROGRAMS[0])
    for _ in range(2):
        assert run_cli("embed", ".", "--model", TINY, "-o", "out.npy").returncode == 0
    assert len(np.load("out.npy")) == 1


def test_a_full_disk_is_a_failure():
    result = embed(LINES[:50], "/dev/full")
    assert (result.returncode, "No space left" in result.stderr) == (1, True)


def test_lines_that_the_journal_does_not_list_are_never_cut():
    embed(LINES[:2], "out.jsonl")
    with Path("out.jsonl").open("a") as file:
        file.writelines(LINES[5:7])
    before = files_of("out.jsonl")
    assert "the last 2 lines of out.jsonl are not listed" in embed(LINES[:3], "out.jsonl").stderr
    assert files_of("out.jsonl") == before


def test_the_ids_of_a_matrix_that_was_moved_are_kept():
    embed(LINES[:2], "out.npy")
    ids = Path("out.npy.ids.jsonl").read_bytes()
    Path("out.npy").rename("kept.npy")
    assert embed(LINES[2:3], "out.npy").returncode == 1
    assert Path("out.npy.ids.jsonl").read_bytes() == ids


@pytest.mark.parametrize("command", [["embed"], ["similar", "in"]])
@pytest.mark.parametrize(("name", "words"), [("./out", "both an input"), ("typo", "out is kept")])
def test_overwrite_spares_the_output_after_a_slip(command, name, words):
    embed(LINES[:2], "out")
    before = files_of("out")
    run = run_cli(*command, name, "--model", TINY, "-o", "out", "--overwrite")
    assert run.returncode == 1 and words in run.stderr
    assert files_of("out") == before


def test_the_default_length_spelled_out_is_the_same_setting():
    embed(LINES[:1], "out")
    assert embed(LINES[:2], "out", "--max-tokens", "1024").returncode == 0


def test_similar_checks_saved_vectors_inside_a_folder():
    Path("saved").mkdir()
    embed(LINES[:2], "saved/out.jsonl", "--precision", "int8")
    run = run_cli("similar", "in", "saved", "--model", TINY)
    assert (run.returncode, run.stdout) == (1, "")
    assert 'made with precision "int8"' in run.stderr


def test_the_labels_of_two_classifiers_are_not_mixed():
    Path("in").write_text(LINES[0])
    command = ("classify", "in", "--model", TINY, "-o", "out", "--classifier")
    one, other, *_ = sorted(CLASSIFIERS.glob("*.safetensors"))
    assert run_cli(*command, one).returncode == 0
    assert "made with classifier" in run_cli(*command, other).stderr


def test_the_journal_is_as_documented():
    embed(LINES[:1], "out.npy")
    header, entry = Path("out.npy.state").read_text().splitlines()
    for name in "config.json", "tokenizer.json":
        assert (
            json.loads(header)["settings"][name] == sha256((TINY / name).read_bytes()).hexdigest()
        )
    result = Path("out.npy.ids.jsonl").read_bytes() + np.load("out.npy").tobytes()
    keys = [sha256(text.encode()).hexdigest()[:16] for text in ("p0", PROGRAMS[0])]
    checksum = zlib.crc32(entry[:-8].encode() + result)
    assert entry.split() == [*keys, ANY, ANY, f"{len(PROGRAMS[0]):08x}", "0", f"{checksum:08x}"]


CLASSIFY = "classify", "--classifier", CLASSIFIERS / "stage1.safetensors"


@pytest.mark.parametrize(
    "arguments",
    [
        (*CLASSIFY, "-o", "all.db"),
        (*CLASSIFY, "--top=1", "-o", "top.npy"),
        ("similar", "in", "-o", "near.db"),
        ("cluster", "-o", "list.csv"),
        ("cluster", "--keep", "kept.jsonl"),
        ("cluster", "--keep", "kept.db.gz"),
        ("tokenize", "--stats", "-o", "stats.yaml"),
        *(("embed", "-o", name) for name in ["x.npz", "x.csv", "x.parquet", "x.NPY", "x.jsonl.gz"]),
    ],
)
def test_a_name_never_promises_another_format(arguments):
    Path("in").write_text(LINES[0])
    assert run_cli(*arguments, "in", "--model", TINY).returncode in (1, 2)
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_compact_results_are_the_same_scores_and_are_not_mixed():
    Path("in").write_text(LINES[0])
    for out, flags, others in ("full", [], ["--compact"]), ("compact", ["--compact"], []):
        command = *CLASSIFY, "in", "--model", TINY, "-o", out
        assert run_cli(*command, *flags).returncode == 0
        assert "made with compact" in run_cli(*command, *others).stderr
    full, compact = (json.loads(Path(out).read_text()) for out in ("full", "compact"))
    assert compact["scores"] == [[*full["probabilities"].values()][-1]]


def test_a_quiet_pipe_gets_its_results():
    process = start_cli("embed", "-", "--model", TINY, stdin=subprocess.PIPE)
    for i in range(3):
        process.stdin.write(LINES[i])
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["id"] == f"p{i}"
    assert finish(process).returncode == 0


@pytest.mark.parametrize("out", ["out.jsonl", "out.npy"])
def test_a_run_that_was_killed_after_writing_its_journal_goes_on(out):
    embed(LINES[:9], out)
    journal = Path(f"{out}.state").read_bytes()
    embed(LINES[:2], out, "--overwrite")
    Path(f"{out}.state").write_bytes(journal)
    assert embed(LINES[:9], out).returncode == 0
    assert_as_if_unbroken(LINES[:9], out)


def test_a_write_that_fails_while_a_pipe_is_quiet_ends_the_run():
    process = start_cli("embed", "-", "--model", TINY, "-o", "/dev/full", stdin=subprocess.PIPE)
    process.stdin.write(LINES[0])
    process.stdin.flush()
    wait_until(lambda: process.poll() is not None)
    assert (process.returncode, "No space left" in process.stderr.read()) == (1, True)
