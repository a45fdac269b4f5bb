"""cluster, held to the plain algorithm in NumPy and to a campaign's coverage."""

import json
import lzma
import re
import shutil
from hashlib import sha1
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from harness import DATA, ROOT, TINY, distinct_programs
from mock_server import run_cli, shown_on_terminal
from saved import lines_of, refusal, save, unit, write_programs

MODEL = "--model", TINY
PROGRAM = """\
r{0} = socket$inet(0x2, 0x1, 0x0)
pipe(&({2})={{<r{1}=>0xffffffffffffffff, 0xffffffffffffffff}})
mmap(&({3}/0x3000)=nil, 0x3000, 0x3, 0x32, r{1}, 0x0)
write(r{0}, &({3})='r0 &(0x7f00) {4}', 0x10)
"""
SHORTEST = PROGRAM.format(0, 1, "0x7f0000000000", "0x7f0000001000", "a" * 200)
TWINS = [
    PROGRAM.format(17, 4, "0x7f0000000c40", "0x7f0000ffc000", "a" * 200),
    SHORTEST,
    "# saved on Windows\r\n" + SHORTEST.replace("\n", "\r\n"),
    PROGRAM.format(1, 0, "0x7f00000a1b00", "0x7f0000002000", "a" * 200),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plain_clusters(vectors, lengths, threshold):
    """Each row's representative, and its cosine with that."""
    vectors, found = unit(vectors), {}
    kept, count, rows = np.empty_like(vectors), 0, []
    for row in np.argsort(lengths, kind="stable").tolist():
        cosines = np.einsum("ij,j", kept[:count], vectors[row])
        if count and cosines.max() >= threshold:
            found[row] = rows[cosines.argmax()], cosines.max()
        else:
            found[row], kept[count], count = (row, 1), vectors[row], count + 1
            rows.append(row)
    return zip(*(found[row] for row in range(len(vectors))), strict=True)


@pytest.mark.threads
@pytest.mark.parametrize(
    ("count", "width", "rank", "threshold", "sketched"),
    [
        (1, 4, 4, 0.9, False),
        (900, 7, 7, 0.9, False),
        (900, 7, 7, -1, False),
        (4500, 64, 64, 0.95, True),
        (4500, 96, 5, 0.98, True),  # fewer dimensions than there are axes
        (4500, 24, 24, 0.3, False),
    ],
)
def test_it_equals_the_plain_algorithm(count, width, rank, threshold, sketched):
    """Many pairs lie near the threshold, where a screen that was too strict would show."""
    generator = np.random.default_rng(width)
    centres = generator.normal(size=(count // 5 + 1, rank))
    noise = generator.normal(size=(count, rank)) * (1 - threshold) ** 0.5
    vectors = (generator.choice(centres, count) + noise) @ generator.normal(size=(rank, width))
    lengths = generator.integers(1, 50, count)
    save("v.npy", vectors, lengths)
    flags = f"--threshold={threshold}", "--threads=3", "--log-level=debug"
    result = run_cli("cluster", "v.npy", *flags)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    screen = re.search(r"screened by (\d+)", result.stderr)
    assert bool(screen and int(screen[1]) < width) == sketched

    representatives, similarities = plain_clusters(vectors, lengths, threshold)
    assert [line["id"] for line in lines] == list(range(count))
    assert tuple(line["representative"] for line in lines) == representatives
    assert np.allclose([line["similarity"] for line in lines], similarities, rtol=0, atol=1e-6)
    numbers = [line["cluster"] for line in lines]
    assert len(set(zip(numbers, representatives, strict=True))) == len(set(representatives))
    sizes = np.bincount(numbers)[1:].tolist()
    assert sizes == sorted(sizes, reverse=True) and len(sizes) == len(set(representatives))


@pytest.mark.parametrize("model", ["scout", "mini", TINY])
@pytest.mark.parametrize("saved", [None, "v.npy", "v.jsonl"])
def test_addresses_and_resource_numbers_never_part_programs(model, saved):
    write_programs("in", TWINS)
    if saved:
        lines_of("embed", "in", "-o", saved, "--model", model)
        Path("in").unlink()
    lines = lines_of("cluster", saved or "in", "--threshold=1", "--model", model)
    assert [(line["representative"], line["similarity"]) for line in lines] == [(1, 1)] * 4


def test_nothing_else_makes_twins():
    others = [
        SHORTEST.replace("write(r0", "write(r1"),
        SHORTEST.replace("'r0", "'r1"),
        SHORTEST.replace("&(0x7f00) ", "&(0x7f01) "),
        SHORTEST.replace("/0x3000", "/0x4000"),
        SHORTEST.replace("aa'", "ab'"),
        SHORTEST.replace("0x10)", "0x10) (async)"),
    ]
    write_programs("in", [SHORTEST, *others])
    lines = lines_of("cluster", "in", "--threshold=1", *MODEL)
    assert [line["representative"] for line in lines] == list(range(7))


@pytest.mark.parametrize("saved", [False, True])
def test_keep_writes_the_shortest_of_two_hosts(saved):
    write_programs("a/corpus", [TWINS[0], "# comment\nsync()"])
    write_programs("b/corpus", ["getpid()\n", TWINS[2], "sync()\n"])
    if saved:
        for host in "ab":
            lines_of("embed", host, "-o", "v.npy", "--model=scout")
    inputs = ["v.npy"] if saved else ["a", "b"]
    lines = lines_of("cluster", *inputs, "--threshold=0.999", "--keep=kept.db")
    fields = "source", "id", "cluster", "representative_source", "representative"
    assert [tuple(line[field] for field in fields) for line in lines] == [
        ("a/corpus", 0, 2, "b/corpus", 1),
        ("a/corpus", 1, 1, "a/corpus", 1),
        ("b/corpus", 0, 3, "b/corpus", 0),
        ("b/corpus", 1, 2, "b/corpus", 1),
        ("b/corpus", 2, 1, "a/corpus", 1),
    ]
    kept = lines_of("similar", "kept.db", "kept.db", "--show", "--top=1", "--model=scout")
    assert [(line["query"], line["query_program"]) for line in kept] == [
        (sha1(text.encode()).hexdigest(), text) for text in ("sync()\n", "getpid()\n", SHORTEST)
    ]


def test_keep_spares_a_database_after_a_slip():
    write_programs("in", distinct_programs(3, calls=2))
    lines_of("embed", "in", "-o", "v.npy", "--model=scout")
    lines_of("cluster", "in", "--keep=kept.db", "--threshold=1")
    before = Path("kept.db").read_bytes()
    Path("one").write_text("sync()")
    Path("in").unlink()
    for arguments, words in [
        (["one"], "--overwrite replaces it"),
        (["kept.db", "--overwrite"], "both an input and the output"),
        (["one", "typo", "--overwrite"], "kept.db is kept"),
        (["v.npy", "--overwrite"], "is not where it was"),
    ]:
        result = run_cli("cluster", *arguments, "--keep=kept.db")
        assert result.returncode == 1 and words in result.stderr
        assert Path("kept.db").read_bytes() == before
    assert "cannot create" in refusal("cluster", "one", "--keep=missing/kept.db")
    assert "--keep" in refusal("cluster", "one", "-o", "kept.db", "--overwrite", status=2)


def test_a_terminal_gets_the_largest_clusters():
    write_programs("in", ["getpid()\n", "sync()\n" * 10, "sync()\n" * 11, *TWINS])
    lines_of("embed", "in", "-o", "v.npy", "--model=scout")
    shown = shown_on_terminal("stdout", "cluster", "v.npy", "--threshold=0.999")
    summary, first, second = shown.split("\n\n")
    assert summary == "programs: 7, clusters: 3, near-duplicates at 0.999 or more: 4 (57.1%)"
    assert first.splitlines() == [
        "cluster 1: 4 programs, at 1.000 or more from 4 in in",
        *(f"    {call[:72]}{'...' * (len(call) > 72)}" for call in SHORTEST.splitlines()),
    ]
    assert second.splitlines()[1:] == ["    sync()"] * 8 + ["    and 2 more"]


def test_it_warns_where_it_may_mislead():
    write_programs("in", ["sync()\n" * 20 + "a()\n", "sync()\n" * 20 + "b()\n"])
    assert run_cli("cluster", "in").stderr == ""
    result = run_cli("cluster", "in", "--max-tokens=16", *MODEL)
    assert "suits scout" in result.stderr and "2 of 2 programs were cut" in result.stderr
    assert result.stdout.count('"truncated":true') == 2


@pytest.mark.parametrize("out", ["version1.npy", "version1.jsonl"])
def test_vectors_of_version_1(out):
    shutil.copytree(DATA / "vectors", ".", dirs_exist_ok=True)
    result = run_cli("cluster", out, "--threshold=-1")
    assert "--update records it" in result.stderr
    lines = map(json.loads, result.stdout.splitlines())
    assert [(line["source"], line["representative"]) for line in lines] == [(out, "a")] * 2
    assert "does not say where" in run_cli("cluster", out, "--keep=kept.db").stderr


def test_by_default_a_representative_does_most_of_what_its_members_do():
    """On programs that scout never saw. The sample lacks the rare functions that bench/ counts."""
    with lzma.open(ROOT / "data/examples/campaign/later.jsonl.xz") as file:
        records = [json.loads(line) for line in islice(file, 1200)]
    write_programs("in", [record["program"] for record in records])
    reached = [{f for call in record["call_functions"] for f in call} for record in records]
    pairs = [(line["id"], line["representative"]) for line in lines_of("cluster", "in")]
    dropped = [(member, kept) for member, kept in pairs if member != kept]
    shared = sum(len(reached[member] & reached[kept]) for member, kept in dropped)
    assert len(dropped) > 50
    assert shared > 0.7 * sum(len(reached[member]) for member, _ in dropped)
