"""cluster, held to the plain algorithm in NumPy and to a campaign's coverage."""

import json
import lzma
import random
import re
import shutil
from hashlib import sha1
from pathlib import Path

import numpy as np
import pytest
from harness import CLASSIFIERS, DATA, ROOT, TINY, distinct_programs
from mock_server import run_cli, shown_on_terminal
from saved import lines_of, read_corpus, refusal, save, unit, write_corpus, write_programs

MODEL = "--model", TINY
TOP = "--top=99", "--classifier", CLASSIFIERS / "stage1.safetensors", *MODEL
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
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


def plain_clusters(vectors, lengths, kinds, threshold):
    """Each row's representative, and its cosine with that."""
    vectors, found = unit(vectors), {}
    kept, count, rows = np.empty_like(vectors), 0, []
    for row in np.argsort(lengths, kind="stable").tolist():
        cosines = np.einsum("ij,j", kept[:count], vectors[row])
        cosines[kinds[rows] != kinds[row]] = -2
        if count and cosines.max() >= threshold:
            found[row] = rows[cosines.argmax()], cosines.max()
        else:
            found[row], kept[count], count = (row, 1), vectors[row], count + 1
            rows.append(row)
    return zip(*(found[row] for row in range(len(vectors))), strict=True)


@pytest.mark.threads
@pytest.mark.parametrize("kind_count", [1, 40])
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
def test_it_equals_the_plain_algorithm(count, width, rank, threshold, sketched, kind_count):
    """Many pairs lie near the threshold, where a screen that was too strict would show."""
    generator = np.random.default_rng(width)
    centres = generator.normal(size=(count // 5 + 1, rank))
    noise = generator.normal(size=(count, rank)) * (1 - threshold) ** 0.5
    vectors = (generator.choice(centres, count) + noise) @ generator.normal(size=(rank, width))
    lengths = generator.integers(1, 50, count)
    kinds = generator.geometric(1 / kind_count**0.5, count)
    save("v.npy", vectors, lengths, kinds if kind_count > 1 else None)
    flags = f"--threshold={threshold}", "--threads=3", "--log-level=debug"
    result = run_cli("cluster", "v.npy", *flags)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    screen = re.search(r"screened by (\d+)", result.stderr)
    assert bool(screen and int(screen[1]) < width) == (sketched and kind_count == 1)

    representatives, similarities = plain_clusters(vectors, lengths, kinds, threshold)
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
    Path("lfs.db").write_text(LFS_POINTER)
    lines_of("embed", "kept.db", "-o", "kept.npy", "--model=scout")
    for arguments, words in [
        (["one"], "--overwrite replaces it"),
        (["kept.db", "--overwrite"], "both an input and the output"),
        (["one", "typo", "--overwrite"], "kept.db is kept"),
        (["one", "lfs.db", "--overwrite"], "kept.db is kept"),
        (["kept.npy", "--overwrite"], "both an input and the output"),
        (["v.npy", "--overwrite"], "is not where it was"),
    ]:
        result = run_cli("cluster", *arguments, "--keep=kept.db")
        assert result.returncode == 1 and words in result.stderr
        assert Path("kept.db").read_bytes() == before
    top = "classify", "one", "lfs.db", *TOP, "-o", "kept.db", "--overwrite"
    assert "kept.db is kept" in refusal(*top)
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


def test_programs_that_were_cut_are_not_judged_by_their_starts():
    write_programs("in", ["sync()\n" * 20 + f"a({n})\n" for n in (1, 2, 1)])
    assert run_cli("cluster", "in").stderr == ""
    result = run_cli("cluster", "in", "--max-tokens=16", *MODEL)
    assert "3 of 3 programs were cut" in result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["representative"], line["truncated"]) for line in lines] == [
        (0, True),
        (1, True),
        (0, True),
    ]


def test_another_model_than_scout_drops_only_what_it_cannot_tell_apart():
    vectors = [[1, 0], [1, 0.01], [2, 0]]
    save("calls.npy", vectors)
    save("text.npy", vectors, form="text")
    assert [line["representative"] for line in lines_of("cluster", "calls.npy")] == [0, 0, 0]
    assert [line["representative"] for line in lines_of("cluster", "text.npy")] == [0, 1, 0]


@pytest.mark.parametrize("out", ["version1.npy", "version1.jsonl"])
def test_vectors_of_version_1(out):
    shutil.copytree(DATA / "vectors", ".", dirs_exist_ok=True)
    result = run_cli("cluster", out, "--threshold=-1")
    assert "--update records it" in result.stderr
    lines = map(json.loads, result.stdout.splitlines())
    assert [(line["source"], line["representative"]) for line in lines] == [(out, "a")] * 2
    assert "does not say where" in run_cli("cluster", out, "--keep=kept.db").stderr


@pytest.fixture(params=["programs", "saved", "redirected"])
def through(request):
    """Gives cluster's input for a file of programs."""

    def convert(path):
        if request.param == "saved":
            lines_of("embed", path, "-o", f"{path}.npy", "--model=scout")
            return f"{path}.npy"
        if request.param == "redirected":
            Path(f"{path}.v").write_text(run_cli("embed", path, "--model=scout").stdout)
            return f"{path}.v"
        return path

    return convert


def link(kind, flags=0):
    info = "[@IFLA_LINKINFO={0x20, 0x12, 0x0, 0x1, @" + kind + "={{0xb}, {0x4}}}]"
    message = "&AUTO={&AUTO=@newlink={0x40, 0x10, 0x1, 0x0, 0x0, {}, " + info + "}, 0x40}"
    return f"sendmsg$nl_route(0x3, &AUTO={{0x0, 0x0, {message}}}, {flags:#x})\n"


# Each row's first two programs are of one kind, and the third is of another.
KINDS = [
    ("a(0x1)\nb()\n", "b()\na(0x2)\nb()\n", "a(0x1)\nb$c()\n"),
    (link("bridge"), link("bridge", 0x40), link("vxlan")),
    ("c(@x)\nd(@y)\n", "c(@x=0x1)\nd(@y)\n", "c(@y)\nd(@x)\n"),
    tuple(f'syz_read_part_table({n}, &AUTO="${x}")\n' for n, x in enumerate(["eJw", "eJw", "eJx"])),
    tuple(f'syz_mount_image({n}, [{{&AUTO="{x}"}}])\n' for n, x in enumerate(["00", "00", "01"])),
    tuple(f'syz_kvm_add_vcpu({n}, "{x}")\n' for n, x in enumerate(["0f", "0f", "f4"])),
    tuple(f'e({n}, &AUTO=ANY=[@ANYBLOB="{x}"])\n' for n, x in enumerate(["10", "10", "11"])),
    (r"f('ext4\x00', './file0\x00')", r"f('ext4\x00', './file1\x00')", r"f('xfs\x00', 0x0)"),
    ('g("00")\n', 'g("0102")\n', 'g("00" 0x1 {)\n'),
]


def test_no_kind_of_program_is_lost(through):
    write_programs("in", [text for row in KINDS for text in row])
    lines = lines_of("cluster", through("in"), "--threshold=-1", "--keep=kept.db")
    assert [line["representative"] for line in lines] == [
        i - (i % 3 == 1) for i in range(3 * len(KINDS))
    ]
    kept = [text.strip() for text in read_corpus("kept.db")[1]]
    assert kept == [text.strip() for first, _, third in KINDS for text in (first, third)]


def test_saved_vectors_know_their_kinds_without_their_programs():
    write_programs("in", [link("bridge"), link("vxlan"), link("vxlan", 0x40)])
    lines_of("embed", "in", "-o", "v.npy", "--model=scout")
    Path("in").unlink()
    lines = lines_of("cluster", "v.npy", "--threshold=-1")
    assert [line["representative"] for line in lines] == [0, 1, 1]


def test_older_vectors_get_their_kinds_from_their_programs():
    shutil.copytree(DATA / "results/version3", ".", dirs_exist_ok=True)
    write_programs("in", {"a": "sync()\n", "b": "r0 = dup(0x1)\nclose(r0)\n"})
    lines = lines_of("cluster", "embed.npy", "--threshold=-1")
    assert [line["representative"] for line in lines] == ["a", "b"]


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def exported(text, *places):
    files = [{"file_path": file, "functions": [{"func_name": name}]} for file, name in places]
    return {"program": text, "coverage": files}


def test_coverage_is_kept_by_few_programs(through):
    write_records(
        "in",
        [
            exported("a(0x0)\n", ("x.c", "f")),
            exported("a(0x1)\n", ("x.c", "g")),
            exported("a(0x2)\n", ("x.c", "g"), ("x.c", "h")),
            exported("a(0x3)\n", ("y.c", "f")),
            exported("a(0x4)\n", ("x.c", "f")),
            exported("a(0x0)\n", ("x.c", "by_a_copy")),
            exported("a(0x5)\n" * 41, ("x.c", "i"), ("x.c", "too_long")),
            exported("a(0x6)\n", ("x.c", "i")),
            {"program": "a(0x7)\n", "call_functions": [["j"]]},
            {"program": "a(0x8)\n", "functions": ["j.cold"]},
        ],
    )
    for flags in [], ["--keep=kept.db"]:
        lines = lines_of("cluster", through("in"), "--threshold=-1", *flags)
        leaders = [int(line["representative"].removeprefix("in:")) - 1 for line in lines]
        assert leaders == [0, 0, 2, 3, 0, 0, 6, 7, 8, 9]
    assert read_corpus("kept.db")[1] == [f"a(0x{n})\n" for n in (0, 2, 3, 6, 7, 8)]


def test_coverage_that_cannot_be_recalled_is_not_dropped():
    write_records("in", [exported(f"a({n})", ("x.c", f"f{n}")) for n in range(2)])
    lines_of("embed", "in", "-o", "v.npy", "--model=scout")
    Path("in").unlink()
    assert [line["cluster"] for line in lines_of("cluster", "v.npy", "--threshold=-1")] == [1, 2]


def test_every_block_that_was_hit_is_kept():
    changes = [{}, {"hit_count": 9}, {"from_line": 2, "hit_count": 0}]
    changes += [{key: 7} for key in ("from_line", "to_line", "from_column", "to_column")]
    records = [exported(f"a({i})", ("x.c", "f")) | {"id": i} for i in range(len(changes))]
    block = {"from_line": 1, "to_line": 9, "from_column": 0, "to_column": -1, "hit_count": 1}
    for record, change in zip(records, changes, strict=True):
        record["coverage"][0]["functions"][0]["blocks"] = [block, block | change]
    write_records("in", records)
    lines = lines_of("cluster", "in", "--threshold=-1")
    assert [line["representative"] for line in lines] == [0, 0, 0, 3, 4, 5, 6]


def test_the_cover_is_whole_and_greedy():
    generator = random.Random(0)
    sets = [set(generator.sample(range(300), generator.randrange(30))) for _ in range(400)]
    records = [
        {"id": i, "program": f"a({i})", "functions": [f"f{n}" for n in reached]}
        for i, reached in enumerate(sets)
    ]
    write_records("in", records)
    kept = {line["representative"] for line in lines_of("cluster", "in", "--threshold=-1")}
    missing, steps = set().union(*sets) - sets[0], 1
    assert not missing.difference(*(sets[i] for i in kept))
    while missing:
        missing, steps = min((missing - reached for reached in sets), key=len), steps + 1
    assert len(kept) <= steps + 2  # ties may fall otherwise


def test_a_real_campaign_loses_no_function_call_or_tag():
    with lzma.open(ROOT / "data/examples/campaign/later.jsonl.xz") as file:
        records = [json.loads(line) for line, _ in zip(file, range(600), strict=False)]
    write_records("in", [record | {"id": i} for i, record in enumerate(records)])
    kept = {line["representative"] for line in lines_of("cluster", "in", "--threshold=-1")}

    def contents(some):
        words = {w for r in some for w in re.findall(r"[\w$]+\(|@\w+", r["program"])}
        return words, {name for r in some for call in r["call_functions"] for name in call}

    assert contents([records[i] for i in kept]) == contents(records)


UNFIT = ["a()\n" * 41, 'b(&AUTO="<<IMAGE>>")\n']
FAULTS = {
    "c(0x1) (fail_nth: 3)\n": "c(0x1)\n",
    "c(0x1) (fail_nth: 4)\n": "c(0x1)\n",
    "r0 = d('fail_nth: 1') (async, fail_nth: 1, rerun: 2)\n": (
        "r0 = d('fail_nth: 1') (async, rerun: 2)\n"
    ),
}
LONGEST = "a(0x123456)\n" * 40


def test_keep_writes_only_what_a_manager_takes(through):
    write_programs("in", [*UNFIT, *FAULTS, LONGEST])
    result = run_cli("cluster", through("in"), "--threshold=-1", "--keep=kept.db")
    assert result.returncode == 0 and "left out 2 programs" in result.stderr
    assert read_corpus("kept.db") == (5, [*dict.fromkeys(FAULTS.values()), LONGEST])


def test_top_writes_only_what_a_manager_takes():
    write_programs("in", [*UNFIT, *FAULTS, LONGEST])
    result = run_cli("classify", "in", *TOP, "-o", "top.db")
    assert result.returncode == 0 and "left out 2 programs" in result.stderr
    assert sorted(read_corpus("top.db")[1]) == sorted({*FAULTS.values(), LONGEST})
    write_programs("in", UNFIT)
    assert "no program to write" in refusal("classify", "in", *TOP, "-o", "top.db", "--overwrite")


@pytest.mark.parametrize("versions", [(3,), (5, 0), (6, 7)])
def test_the_lowest_user_version_is_kept(through, versions):
    names = [f"{version}.db" for version in versions]
    for name, version in zip(names, versions, strict=True):
        write_corpus(name, [f"a{version}()\n"], version)
    lines_of("cluster", *map(through, names), "--keep=kept.db")
    lines_of("classify", *names, *TOP, "-o", "top.db")
    assert read_corpus("kept.db")[0] == read_corpus("top.db")[0] == min(versions)
