"""Which files a command reads, and what its results say of where they came from."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import pytest
from harness import DATA, TINY
from mock_server import run_cli

TITLE = "KASAN: use-after-free Read in f"
CLUTTER = "repro.cprog repro.report repro.stats repro0 strace.log report0 tag0 machineInfo12"
FILES = {
    "crashes/1/description": TITLE + "\n",
    "crashes/1/repro.prog": '# {"repeat":true}\nsync()\n',
    "crashes/1/log0": "noise\nexecuting program 0:\ngetpid()\n",
    **{f"crashes/1/{name}": "no program" for name in CLUTTER.split()},
    "crashes/2/description": "lost connection to test machine\n",
    "crashes/2/log0": "the machine never booted\n",
    "crashes/2/mine.syz": "pause()\n",
    "crashes/log1": "getuid()\n",
}
REPRO, LOG, MINE, LOOSE = (f"crashes/{n}" for n in ("1/repro.prog", "1/log0", "2/mine.syz", "log1"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def lines_of(*arguments):
    result = run_cli(*arguments, "--model", TINY)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("flags", "sources"),
    [
        ([], [REPRO, MINE, LOOSE]),
        (["--crash-logs"], [LOG, REPRO, MINE, LOOSE]),
        (["--include", "log*"], [LOG, LOOSE]),
        (["--include", "*.syz", "--include", "repro*"], [REPRO, MINE]),
        (["--include", "2/*"], [MINE]),
        (["--exclude", "1", "--exclude", "*.syz"], [LOOSE]),
        (["--include", "*.syz", "--exclude", "mine*", LOG], [LOG]),
    ],
)
def test_a_crashes_folder_gives_the_chosen_programs(flags, sources):
    lines = lines_of("tokenize", "crashes", *flags)
    assert [(line["source"], line.get("title")) for line in lines] == [
        (source, TITLE if source in (REPRO, LOG) else None) for source in sources
    ]


def test_what_is_no_program_in_a_crashes_folder_is_passed_over():
    clutter = {
        "mount_0.gz": gzip.compress(bytes(4096)),
        "vmcore": b"\x7fELF",
        "strace.error": b"exit(1)\n",
        "disk.raw.gz": gzip.compress(bytes(17 << 20), 1),
        "bzImage": b"\x7fELF",
        "notes.txt": b"seen twice\n",
        "console": b"executing program 0:\nBUG: x\n",
    }
    for name, data in clutter.items():
        Path("crashes/1", name).write_bytes(data)
    assert [line["source"] for line in lines_of("tokenize", "crashes")] == [REPRO, MINE, LOOSE]
    assert run_cli("tokenize", "crashes/1/notes.txt", "--model", TINY).returncode == 1


def test_a_managers_report_page_gives_its_reproducer(daemon):
    page = (DATA / "faults/report.txt").read_text()
    program = "r0 = socket$inet(0x2, 0x1, 0x0)\nlisten(r0, 0x5)\n"
    (expected,) = daemon.results("tokenize", [program])
    found = lines_of("tokenize", DATA / "faults/report.txt") + daemon.results("tokenize", [page])
    for result in found:
        assert result["ids"] == expected["ids"] and not result.get("warnings")
        assert min(start for start, end in result["offsets"] if end) == page.index("r0 =")
    for text, words in (page * 2, "several reports"), (page.split("Syzkaller rep")[0], "a kernel"):
        Path("page").write_text(text)
        assert words in run_cli("tokenize", "page", "--model", TINY).stderr


@pytest.mark.parametrize("saved", [None, "v.npy", "v.jsonl"])
def test_similar_names_the_crash(saved):
    Path("new").write_text("sync()")
    if saved:
        lines_of("embed", "crashes", "-o", saved)
    (line,) = lines_of("similar", "new", saved or "crashes", "--top", "1")
    assert line == {
        **{"query": "new", "query_source": "new", "rank": 1, "similarity": pytest.approx(1)},
        **{"id": REPRO, "source": REPRO, "title": TITLE},
    }


@pytest.mark.parametrize("out", ["version1.npy", "version1.jsonl"])
def test_results_saved_without_a_source_resume_and_open(out):
    shutil.copytree(DATA / "vectors", ".", dirs_exist_ok=True)
    Path("programs.jsonl").write_text(json.dumps({"id": "a", "program": "sync()\n"}))
    before = Path(out).read_bytes()[128:]
    lines_of("embed", "programs.jsonl", MINE, "-o", out)
    assert Path(out).read_bytes()[128:].startswith(before)
    found = [(line["id"], line["source"]) for line in lines_of("similar", REPRO, out)]
    assert found[0] == ("a", out)
    assert sorted(found[1:], key=str) == [(MINE, MINE), (7, out)]


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8", ","), ("utf-8-sig", ";"), ("utf-16", "\t")]
)
def test_a_labelled_csv_is_judged_as_its_json_lines(encoding, delimiter):
    rows = [(f"r0 = a(0x{i}, \"00\")\nb(r0, ';')\n", i % 2) for i in range(6)]
    Path("in").write_text("\n".join(json.dumps({"program": p, "label": n}) for p, n in rows))
    with open("table", "w", encoding=encoding, newline="") as file:
        indexed = [(i, text, float(label)) for i, (text, label) in enumerate(rows)]
        csv.writer(file, delimiter=delimiter).writerows([("", "Program", "LABEL"), *indexed])
    judge = ("evaluate", "--classifier", DATA / "classifiers/stage2.safetensors")
    assert lines_of(*judge, "table") == lines_of(*judge, "in")


@pytest.mark.parametrize("joint", [" ", ""])
def test_calls_that_lost_their_line_ends_are_split(daemon, joint):
    calls = ["r0 = socket(0x2, 0x1, 0x0)", "listen(r0, 0x5) (async)", "sync()"]
    joined, clean = daemon.results("embed", [joint.join(calls), "\n".join(calls)])
    assert joined["embedding"] == clean["embedding"]
    assert ["several calls" in warning for warning in joined["warnings"]] == [True]


def test_a_comment_that_swallowed_later_calls_gets_a_warning(daemon):
    programs = {
        "sync()# and thenr0 = getpid()": True,
        "sync() getpid() # and then listen(0x3, 0x5) (async)\r\n": True,
        "sync() getpid()\n# and then listen(0x3, 0x5)\n": True,
        "sync() # and then (at last) no call": False,
        "syz_f('# getpid()')": False,
        "sync()\n# getpid()\nsync() # getpid()\n": False,
    }
    results = daemon.results("embed", list(programs))
    warned = [any("holds calls" in w for w in result.get("warnings", [])) for result in results]
    assert warned == list(programs.values())
