"""Saved vectors follow their input, and those of several sources mix."""

import shutil
from pathlib import Path

import pytest
from harness import DATA, TINY, distinct_programs
from mock_server import run_cli
from saved import lines_of, refusal, write_programs

PROGRAMS = distinct_programs(8, calls=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def embed(out, *arguments, status=0, **options):
    result = run_cli("embed", *arguments, "-o", out, "--model", TINY, **options)
    assert result.returncode == status, result.stderr
    return result.stderr


def files_of(out):
    return {path.name.removeprefix(out): path.read_bytes() for path in Path().glob(f"{out}*")}


def assert_as_if_fresh(out, *inputs):
    embed(f"fresh-{out}", *inputs, "--overwrite")
    assert files_of(out) == files_of(f"fresh-{out}")


def origins(out):
    return [(line["source"], line["id"]) for line in lines_of("cluster", out)]


@pytest.mark.parametrize("out", ["v.npy", "v.jsonl"])
def test_an_update_computes_only_new_texts(out):
    write_programs("old", PROGRAMS[:5])
    embed(out, "old")
    Path(out).chmod(0o600)
    write_programs("new", {'a",\\': PROGRAMS[3], 0: PROGRAMS[0], 1: PROGRAMS[6], 9: PROGRAMS[0]})
    assert "had 5 results and now has 4, of which 1 were computed" in embed(out, "new", "--update")
    assert_as_if_fresh(out, "new")
    assert Path(out).stat().st_mode & 0o777 == 0o600
    assert "of which 0 were computed" in embed(out, "new", "--update")
    assert_as_if_fresh(out, "new")


def test_an_update_may_be_the_first_run_and_lie_in_its_input():
    Path("a.syz").write_text(PROGRAMS[0])
    for _ in range(2):
        embed("v.npy", ".", "--update")
    assert origins("v.npy") == [("./a.syz", "./a.syz")]


@pytest.mark.parametrize("out", ["version1.npy", "version1.jsonl"])
def test_an_update_brings_version_1_up_to_date(out):
    for path in (DATA / "vectors").glob(f"{out}*"):
        shutil.copyfile(path, path.name)
    write_programs("in", {"a": "sync()\n"})
    assert "now has 1, of which 0 were computed" in embed(out, "in", "--update")
    assert '"version":4' in Path(f"{out}.state").read_text()
    lines_of("cluster", out, "--keep=kept.db")
    (line,) = lines_of("similar", "kept.db", out, "--show", "--model", TINY)
    assert (line["source"], line["program"]) == ("in", "sync()\n")
    assert line["similarity"] == pytest.approx(1, abs=1e-5)


def test_what_could_not_be_read_is_not_dropped():
    write_programs("a", PROGRAMS[:2])
    write_programs("b", PROGRAMS[2:4])
    Path("empty").mkdir()
    embed("v.npy", "a", "b")
    before = files_of("v.npy")
    assert "kept all the old" in embed("v.npy", "a", "typo", "--update", status=1)
    Path("b").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "kept all the old" in embed("v.npy", "a", "b", "--update", status=1)
    assert "no good program" in embed("v.npy", "empty", "--update", status=1)
    assert files_of("v.npy") == before

    write_programs("b", ["no call here"])
    Path("notes").write_text("never a program")
    assert "2 bad programs" in embed("v.npy", "a", "b", "notes", "--update", status=1)
    assert_as_if_fresh("v.npy", "a")


@pytest.mark.parametrize("flags", [[], ["-o", "v.npy", "--overwrite"]])
def test_an_update_needs_an_output_to_keep(flags):
    assert "--update needs" in refusal("embed", "in", "--update", *flags, status=2)


@pytest.mark.parametrize(("staged", "moved"), [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2)])
def test_a_crash_while_replacing_leaves_the_old_or_the_new(staged, moved):
    write_programs("in", PROGRAMS[:4])
    embed("v.npy", "in")
    write_programs("in", {2: PROGRAMS[2], 3: PROGRAMS[3]})
    embed("new.npy", "in")
    expected = files_of("new.npy" if moved else "v.npy")
    for i, part in enumerate([".ids.jsonl", "", ".state"][:staged]):
        shutil.copy(f"new.npy{part}", f"v.npy{part}" + ("" if i < moved else ".updating"))
    assert "damaged" not in embed("v.npy", "in")
    assert files_of("v.npy") == expected


@pytest.mark.parametrize("out", ["v.npy", "v.jsonl"])
def test_two_hosts_share_ids_and_programs(out):
    write_programs("a/corpus", PROGRAMS[:2])
    write_programs("b/corpus", [PROGRAMS[0], PROGRAMS[5]])
    embed(out, "a")
    embed(out, "b")
    assert_as_if_fresh(out, "a", "b")
    assert "keeps" not in embed(out, "b", Path("a/corpus").resolve())
    assert_as_if_fresh(out, "a", "b")


def test_a_source_that_moved_or_is_piped_is_not_computed_again():
    write_programs("in", PROGRAMS[:2])
    embed("v.npy", "in")
    before = files_of("v.npy")
    with Path("in").open() as pipe:
        embed("v.npy", "-", stdin=pipe)
    Path("in").rename("moved")
    embed("v.npy", "moved")
    assert files_of("v.npy") == before


@pytest.mark.parametrize("version", [3, 4])
def test_stored_vectors_open(version):
    out = DATA / f"vectors/version{version}.npy"
    lines = lines_of("cluster", out, "--threshold=1", "--model", TINY)
    assert [(line["id"], line["representative"]) for line in lines] == [("a", "b"), ("b", "b")]
