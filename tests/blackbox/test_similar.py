"""similar, held to NumPy, and what it does with saved vectors that are not as they were saved."""

import fcntl
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import DATA, TINY, distinct_programs
from mock_server import run_cli
from saved import lines_of, refusal, save, unit, write_programs

MODEL = "--model", TINY
PROGRAMS = distinct_programs(6, calls=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_programs("in", PROGRAMS)


def expected_neighbours(queries, rows, top, threshold=-1):
    cosines = unit(queries) @ unit(rows).T
    return [
        (query, rank + 1, row, pytest.approx(cosines[query, row], abs=1e-6))
        for query in range(len(queries))
        for rank, row in enumerate(np.argsort(-cosines[query].round(12), kind="stable")[:top])
        if cosines[query, row] >= threshold
    ]


def neighbours(*arguments):
    found = lines_of("similar", *arguments)
    return [(line["query"], line["rank"], line["id"], line["similarity"]) for line in found]


@pytest.mark.threads
@pytest.mark.parametrize("kernels", ["auto", "portable"])
@pytest.mark.parametrize(
    ("queries", "rows", "width", "top", "threshold"),
    [(1, 1, 3, 5, -1), (7, 70, 5, 100, -1), (203, 3001, 130, 4, -1), (50, 2500, 128, 9, 0.27)],
)
def test_it_finds_what_numpy_finds(kernels, queries, rows, width, top, threshold):
    random = np.random.default_rng(rows)
    probes, vectors = random.normal(size=(queries, width)), random.normal(size=(rows, width))
    vectors[1::3] = vectors[: len(vectors[1::3])].copy()
    vectors[5::50] = 0
    save("q.npy", probes)
    save("v.npy", vectors)
    flags = f"--top={top}", f"--threshold={threshold}", f"--kernels={kernels}", "--threads=3"
    expected = expected_neighbours(probes, vectors, top, threshold)
    assert expected and neighbours("q.npy", "v.npy", *flags) == expected


def test_a_long_list_in_the_worst_order():
    """Each is nearer than all before it, and by less than a float can tell."""
    angles = np.linspace(0.01, 0.001, 20000)
    save("q.npy", [[1, 0]])
    save("v.npy", np.c_[np.ones_like(angles), angles])
    found = lines_of("similar", "q.npy", "v.npy", "--top=15000")
    assert [line["id"] for line in found] == list(range(19999, 4999, -1))


def test_a_threshold_of_one_finds_the_copies():
    vectors = np.random.default_rng(0).normal(size=(40, 128))
    save("v.npy", [*vectors, *vectors])
    found = neighbours("v.npy", "v.npy", "--threshold=1", "--exclude-self")
    assert found == [(i, 1, (i + 40) % 80, 1) for i in range(80)]


@pytest.mark.parametrize("query", ["in", "./in", "v.npy", "v.jsonl"])
def test_only_the_query_itself_is_excluded(query):
    Path("in").write_text("".join(json.dumps({"program": p}) + "\n" for p in PROGRAMS))
    shutil.copy("in", "copy")
    for out in "v.npy", "v.jsonl":
        lines_of("embed", "in", "-o", out, *MODEL)
    found = lines_of("similar", query, "v.npy", "copy", "--exclude-self", "--top=99", *MODEL)
    assert len(found) == 6 * 11
    assert [line["id"] for line in found[::11]] == [f"copy:{i + 1}" for i in range(6)]


@pytest.mark.parametrize("saved", ["in", "v.npy", "v.jsonl", "piped"])
def test_show_gives_the_programs(saved):
    for out in "v.npy", "v.jsonl":
        lines_of("embed", "in", "-o", out, *MODEL)
    Path("piped").write_text(run_cli("embed", "in", *MODEL).stdout)
    found = lines_of("similar", saved, saved, "--show", "--top=2", *MODEL)
    assert len(found) == 12
    for line in found:
        assert line["program"] == PROGRAMS[line["id"]]
        assert line["query_program"] == PROGRAMS[line["query"]]


def test_show_never_gives_another_text():
    lines_of("embed", "in", "-o", "v.npy", *MODEL)
    write_programs("in", ["sync()\n", *PROGRAMS[1:]])
    result = run_cli("similar", "v.npy", "v.npy", "--show", "--top=1")
    assert result.returncode == 1 and "embed --update" in result.stderr
    shown = [json.loads(line).get("program") for line in result.stdout.splitlines()]
    assert shown == [None, *PROGRAMS[1:]]


def test_text_is_safe_for_a_terminal():
    write_programs("in", {"\x1b[2J": "a('\x9b')\nb()\n"})
    shown = run_cli("similar", "in", "in", "--show", "--format=text", *MODEL).stdout
    program = "?[2J in in\n    a('?')\n    b()\n"
    assert shown == f"query: {program}1. 1.0000  {program}\n"


@pytest.mark.parametrize("saved", ["in", "v.npy", "v.jsonl"])
def test_it_says_that_programs_were_cut(saved):
    write_programs("in", ["sync()\n" * 20 + "a()\n", "sync()\n" * 20 + "b()\n", "c()\n"])
    flags = "--max-tokens=16", *MODEL
    for out in "v.npy", "v.jsonl":
        lines_of("embed", "in", "-o", out, *flags)
    result = run_cli("similar", "in", saved, *flags)
    assert "4 of 6 programs were cut" in result.stderr
    for line in map(json.loads, result.stdout.splitlines()):
        assert line.get("query_truncated", False) == (line["query"] < 2)
        assert line.get("truncated", False) == (line["id"] < 2)


def edit_line(number, change):
    def edit(data):
        lines = data.splitlines(keepends=True)
        lines[number] = change(lines[number])
        return b"".join(lines)

    return edit


def other_digit(line):
    return (b"1" if line.startswith(b"0") else b"0") + line[1:]


DAMAGE = {
    "spoilt": edit_line(3, lambda line: b"x" + line[1:]),
    "edited": edit_line(3, lambda line: other_digit(line.replace(b'"id":3', b'"id":9'))),
    "shortened": edit_line(3, lambda line: line[:20] + b"\n"),
    "without a line": edit_line(3, lambda _: b""),
    "without its last line": edit_line(-1, lambda _: b""),
    "cut in a line": lambda data: data[:-9],
    "cut to its first line": lambda data: data[: data.index(b"\n") + 1],
    "with CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "doubled": lambda data: data + data,
}


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    write_programs(folder / "in", PROGRAMS)
    for out in "v.npy", "v.jsonl":
        lines_of("embed", folder / "in", "-o", folder / out, *MODEL)
    return folder


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["v.npy.state", "v.npy.ids.jsonl", "v.jsonl", "v.jsonl.state"])
def test_damage_is_an_error(intact, part, damage):
    shutil.copytree(intact, ".", dirs_exist_ok=True)
    Path(part).write_bytes(DAMAGE[damage](Path(part).read_bytes()))
    out = "v.npy" if ".npy" in part else "v.jsonl"
    assert "not as it was saved" in refusal("similar", intact / "v.npy", out)


@pytest.mark.parametrize(
    "change", [lambda m: m[:-1], lambda m: m[:, :-1], lambda m: m.astype(float), lambda m: m.T]
)
def test_a_matrix_that_was_saved_again_is_an_error(intact, change):
    shutil.copytree(intact, ".", dirs_exist_ok=True)
    np.save("v.npy", change(np.load("v.npy")))
    assert "not as it was saved" in refusal("cluster", "v.npy", "--threshold=1")


@pytest.mark.parametrize("out", ["version1.npy", "version1.jsonl"])
def test_an_old_journal_is_checked_too(out):
    shutil.copytree(DATA / "vectors", ".", dirs_exist_ok=True)
    assert [line["id"] for line in lines_of("similar", out, out, "--top=1")] == ["a", 7]
    Path(f"{out}.state").write_bytes(Path(f"{out}.state").read_bytes()[:-43])
    assert "does not list it" in refusal("similar", out, out)


@pytest.mark.parametrize("kept", [9, None], ids=["torn", "whole"])
def test_what_a_killed_run_left_is_refused_with_its_cure(kept):
    embed = "embed", "in", "-o", "v.jsonl", *MODEL
    lines_of(*embed)
    *lines, last = Path("v.jsonl").read_bytes().splitlines(keepends=True)
    Path("v.jsonl").write_bytes(b"".join(lines) + last[:kept])
    journal = Path("v.jsonl.state")
    journal.write_bytes(DAMAGE["without its last line"](journal.read_bytes()))
    assert "the embed command that made it mends it" in refusal("similar", "v.jsonl", "v.jsonl")
    lines_of(*embed)
    found = lines_of("similar", "v.jsonl", "v.jsonl", "--top=1")
    assert [line["id"] for line in found] == list(range(len(PROGRAMS)))


def test_a_store_that_is_being_written_gives_what_it_has(intact):
    shutil.copytree(intact, ".", dirs_exist_ok=True)
    with Path("v.jsonl").open("a") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        print('{"id":6,"sou', end="", file=writer, flush=True)
        result = run_cli("similar", "v.npy", "v.jsonl")
    assert "its first 6 results" in result.stderr and result.stdout.count("\n") == 36


def test_saved_vectors_must_agree_without_a_model():
    save("a.npy", [[1, 0]], precision="f32", normalize=True)
    save("b.npy", [[2, 0]], precision="f32", normalize=False)
    save("c.npy", [[1, 0]], precision="int8")
    save("d.npy", [[1, 0, 0]], precision="f32")
    assert neighbours("a.npy", "b.npy") == [(0, 1, 0, 1)]
    assert 'made with precision "int8", not "f32"' in refusal("similar", "a.npy", "c.npy")
    assert "d.npy: its vector has 3 numbers, not 2" in refusal("similar", "a.npy", "d.npy")
    lines_of("embed", "in", "--pooling=calls", "-o", "calls", *MODEL)
    assert 'made with pooling "calls"' in refusal("similar", "calls", "calls")


def test_redirected_vectors_need_no_model():
    Path("v").write_text(run_cli("embed", "in", "--encoding=base64", *MODEL).stdout)
    expected = neighbours("in", "in", *MODEL)
    assert neighbours("v", "v") == expected
    with Path("v").open() as piped:
        assert len(lines_of("similar", "-", "v", stdin=piped)) == len(expected)
    assert "--model must name" in refusal("similar", "v", "in")


def test_the_default_model_is_scout():
    assert neighbours("in", "in") == neighbours("in", "in", "--model=scout")


@pytest.mark.parametrize(
    "vector", ["[1, null]", "[[1]]", "[1e99]", '"AAA="', '{"a": 1}', "1", "[1"]
)
def test_a_line_whose_embedding_is_no_vector_is_reported(vector):
    Path("v").write_text(f'{{"embedding": [1, 0]}}\n{{"embedding": {vector}}}\n')
    assert [line["id"] for line in lines_of("similar", "v", "v", status=1)] == ["v:1"]
