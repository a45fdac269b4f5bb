"""From coverage to targets, and from a classifier to seeds."""

import gzip
import hashlib
import json
import lzma
import shutil
import struct
import subprocess
import zlib
from collections import Counter
from pathlib import Path

import pytest
from harness import (
    BUILD,
    CLASSIFIERS,
    PATIENCE,
    ROOT,
    TINY,
    TINY_ROBERTA,
    clean_environment,
    distinct_programs,
)
from mock_server import run_cli
from test_allocation import Plan

SAMPLE = ROOT / "data/examples/campaign"
REAL_CORPUS = ROOT.parent / "shared/data/campaign/corpus.db"
FAULTS = ROOT / "tests/data/faults"
TRAINING = "--model", TINY, "--no-encoder", "-o", "out"
STAGE = CLASSIFIERS / "stage2.safetensors"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines_of(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def functions_of(record):
    """Names and files. The sample's names have dots only before a clone's suffix."""
    if "coverage" in record:
        files = record["coverage"]
        found = {(f["func_name"], file["file_path"]) for file in files for f in file["functions"]}
    else:
        found = {(name, "") for names in record["call_functions"] for name in names}
    return {(name.split(".")[0], file) for name, file in found}


@pytest.mark.parametrize("name", ["coverprogs", "later"])
def test_targets_counts_programs(name):
    path = SAMPLE / f"{name}.jsonl.xz"
    records = [json.loads(line) for line in lzma.decompress(path.read_bytes()).splitlines()]
    reached = [functions_of(record) for record in records]
    sources = Counter(name for name, file in set().union(*reached) if file.endswith(".c"))
    counts = Counter()
    for found in reached:
        counts.update({name for name, _ in found if sources[name] < 2})
        counts.update(f"{f}:{name}" for name, f in found if sources[name] > 1 and f.endswith(".c"))
    assert lines_of("targets", path) == [
        {"function": function, "programs": count, "share": pytest.approx(count / len(records))}
        for function, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]


def test_a_clone_is_its_function():
    counts = {f["function"]: f["programs"] for f in lines_of("targets", FAULTS / "clones.jsonl")}
    assert counts["demo_bind"] == 12 and not any("." in name for name in counts)
    (report,) = lines_of("finetune", FAULTS / "clones.jsonl", *TRAINING, "--reach", "demo_bind")
    assert report["positives"] == 12


def test_functions_of_one_name_are_told_apart():
    path = FAULTS / "same-name.jsonl"
    refused = run_cli("finetune", path, *TRAINING, "--reach", "copy_opt")
    assert refused.returncode == 1 and not Path("out").exists()
    counts = {f["function"]: f["programs"] for f in lines_of("targets", path)}
    assert "copy_opt" not in counts
    for file in "net/four.c", "net/six.c":
        name, count = f"{file}:copy_opt", path.read_text().count(file)
        assert name in refused.stderr and counts[name] == count
        (report,) = lines_of("finetune", path, *TRAINING, "--reach", name, "--overwrite")
        assert report["positives"] == count


def test_a_kernel_address_in_another_member_is_ignored():
    assert [f["function"] for f in lines_of("targets", FAULTS / "pcs.jsonl")] == ["ksys_sync"]


@pytest.mark.parametrize(("hits", "reached"), [("3", ["f", "g"]), ("0", ["g"]), (None, None)])
def test_a_hit_count_is_read_or_refused(hits, reached):
    functions = [{"func_name": "f", "blocks": [{"hit_count": hits}]}, {"func_name": "g"}]
    Path("in").write_bytes(as_lines([{"program": "a()", "coverage": [{"functions": functions}]}]))
    if reached:
        assert [f["function"] for f in lines_of("targets", "in")] == reached
    else:
        assert 'in:1: "coverage": expected a number' in run_cli("targets", "in").stderr


def zstd_frame(data):
    """Raw blocks, by RFC 8878, with a window of 1 MiB."""
    blocks = [data[at : at + 65536] for at in range(0, len(data), 65536)] + [b""]
    return b"\x28\xb5\x2f\xfd\0\x50" + b"".join(
        (len(block) << 3 | (not block)).to_bytes(3, "little") + block for block in blocks
    )


def in_two(pack):
    return lambda data: pack(data[:9]) + pack(data[9:])


@pytest.mark.parametrize("pack", [bytes, *map(in_two, (gzip.compress, lzma.compress, zstd_frame))])
def test_targets_takes_long_lines_on_standard_input(pack):
    block = {"hit_count": 1, "from_line": 1, "from_column": 0, "to_line": 1, "to_column": -1}
    files = [{"file_path": "a.c", "functions": [{"func_name": "f", "blocks": [block] * 9000}]}]
    records = [{"program": "a()", "coverage": files}, {"program": "b()", "functions": []}]
    Path("in").write_bytes(pack(as_lines(records)))
    with open("in") as stdin:
        assert lines_of("targets", "-", stdin=stdin) == [
            {"function": "f", "programs": 1, "share": 0.5}
        ]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"coverage is not ready, please try again later\n", "/coverprogs?jsonl=1"),
        (b'{"program": "a()", "functions": []}', "none of the 1 programs reached any"),
        (b'{"program": "a()", "call_functions": [[], []]}', 'in:1: "call_functions" has 2'),
        (
            lzma.compress(b'{"program": "a()", "functions": ["f"]}\n')[:-9],
            "packed data is cut short",
        ),
        (lzma.compress(b"a()").replace(b"a()", b"b()"), "packed data is damaged"),
        (gzip.compress(b"a()", 0).replace(b"a()", b"b()"), "packed data is damaged"),
        (zstd_frame(b'{"program": "a()", "functions": ["f"]}\n')[:-3], "packed data is cut short"),
    ],
)
def test_targets_prints_nothing_from_bad_input(data, words):
    Path("in").write_bytes(data)
    result = run_cli("targets", "in")
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_targets_never_replaces_its_input():
    shutil.copy(FAULTS / "clones.jsonl", "in")
    result = run_cli("targets", "in", "-o", "in", "--overwrite")
    assert result.returncode == 1 and "both an input and the output" in result.stderr
    assert Path("in").read_bytes() == (FAULTS / "clones.jsonl").read_bytes()


def test_reading_fails_cleanly_at_each_allocation(tmp_path):
    plan = Plan(tmp_path / "plan")
    line = (FAULTS / "same-name.jsonl").read_bytes().splitlines()[0]
    odd = '{"program": "a()", "id": 7, "x": NaN, "call_functions": [["f"]]}'
    Path("d").mkdir()
    Path("d/a").write_bytes(gzip.compress(line))
    Path("d/b").write_bytes(lzma.compress(odd.encode("utf-16")))

    def attempt():
        command = BUILD / "tests/unit/failing_cli", "targets", "d"
        options = {"env": clean_environment(plan.env), "timeout": PATIENCE}
        return subprocess.run(command, capture_output=True, text=True, **options)

    usual = attempt()
    assert usual.returncode == 0, usual.stderr
    for first in range(plan.disarm()):
        plan.arm(first, 1)
        done = attempt()
        failed = done.returncode in (1, 2) and "memory" in done.stderr
        assert "Sanitizer" not in done.stderr, f"allocation {first}: {done.stderr}"
        assert failed or (done.returncode, done.stdout) == (0, usual.stdout), done.stderr


def read_corpus(path):
    """The programs of a corpus.db as a manager writes one, by syzkaller's description of it."""
    with open(path, "rb") as file:
        assert struct.unpack("<IIQ", file.read(16)) == (0xBADDB, 2, 5)
        programs = {}
        while head := file.read(8):
            assert struct.unpack("<II", head) == (0xFEE1BAD, 40)
            key, sequence = struct.unpack("<40sQ", file.read(48))
            if sequence == 2**64 - 1:
                del programs[key]
                continue
            (size,) = struct.unpack("<I", file.read(4))
            text = zlib.decompress(file.read(size), wbits=-15)
            assert (key.decode(), sequence) == (hashlib.sha1(text).hexdigest(), 0)
            assert key not in programs
            programs[key] = text.decode()
    return list(programs.values())


def classifying(top):
    return "--model", TINY, "--classifier", STAGE, "--top", str(top)


@pytest.mark.skipif(not REAL_CORPUS.exists(), reason="there is no manager's own corpus.db")
def test_a_managers_corpus_is_written_again_whole():
    lines_of("classify", REAL_CORPUS, *classifying(9999), "--max-tokens", "8", "-o", "s.db")
    assert sorted(read_corpus("s.db")) == sorted(read_corpus(REAL_CORPUS))


@pytest.mark.parametrize(("top", "label"), [(1, -1), (4, 0), (99, -1)])
def test_the_likeliest_programs_become_seeds(daemon, top, label):
    programs = distinct_programs(20, calls=2)
    twins = ["# again\r\n" + text.replace("\n", "\r\n") for text in programs]
    Path("in").write_bytes(as_lines({"program": text} for text in programs + twins * 2))
    answers = [
        r["probabilities"] for r in daemon.results("classify", programs, classifier="stage2")
    ]
    name = list(answers[0])[label]
    best = sorted(range(20), key=lambda i: -answers[i][name])[:top]
    arguments = ("classify", "in", *classifying(top), *(["--label", name] if label == 0 else []))

    assert lines_of(*arguments, "-o", "s.db") == []
    assert read_corpus("s.db") == [programs[i].rstrip("\n") + "\n" for i in best]
    assert [line["id"] for line in lines_of(*arguments)] == [f"in:{i + 1}" for i in best]


def test_a_seed_is_whole_and_holds_only_calls():
    text = distinct_programs(1, calls=39)[0].rstrip("\n") + "\n"
    Path("in").write_text(f"stray words\n{text}  sync() # last")
    lines_of("classify", "in", *classifying(1), "--raw", "--max-tokens", "8", "-o", "s.db")
    assert read_corpus("s.db") == [text + "sync()\n"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["good"], "s.db exists"),
        (["bad", "--overwrite"], "no program to choose from"),
        (["s.db", "--overwrite"], "both an input and the output"),
        (["good", "--overwrite", "--label", "none"], 'no label "none"'),
    ],
)
def test_a_failed_run_keeps_the_old_seeds(arguments, words):
    for name, text in {"good": "sync()", "bad": "words", "s.db": "precious"}.items():
        Path(name).write_text(text)
    result = run_cli("classify", *arguments, *classifying(1), "-o", "s.db")
    assert (result.returncode, Path("s.db").read_text()) == (1, "precious")
    assert words in result.stderr


def test_seeds_never_replace_a_database_in_an_input_folder():
    Path("d").mkdir()
    Path("in").write_bytes(as_lines({"program": text} for text in distinct_programs(3)))
    lines_of("classify", "in", *classifying(3), "-o", "d/corpus.db")
    result = run_cli("classify", "d", *classifying(1), "-o", "d/corpus.db", "--overwrite")
    assert result.returncode == 1 and "both an input and the output" in result.stderr
    assert len(read_corpus("d/corpus.db")) == 3


def cache(model, name, linked):
    """Puts a model folder in ./cache, as Hugging Face's tools do with links and without."""
    snapshot = Path("cache", name, "snapshots", "1" * 40)
    shutil.copytree(model, snapshot)
    if linked:
        weights = snapshot / "model.safetensors"
        blob = Path("cache", name, hashlib.sha256(weights.read_bytes()).hexdigest())
        weights.rename(blob)
        weights.symlink_to(blob.resolve())


@pytest.mark.parametrize("linked", [False, True])
def test_a_classifier_finds_its_model_in_the_cache(linked):
    Path("in").write_text("sync()")
    arguments = ("classify", "in", "--classifier", STAGE)
    options = {"variables": {"HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": 1}}
    cache(TINY_ROBERTA, "models--a--other", linked)
    assert "neither bundled nor cached" in run_cli(*arguments, **options).stderr
    cache(TINY, "models--b--tiny", linked)
    assert lines_of(*arguments, **options) == lines_of(*arguments, "--model", TINY)
    assert "another base model" in run_cli(*arguments, "--model", "mini", **options).stderr


def test_saved_vectors_find_their_bundled_model():
    Path("saved").mkdir()
    Path("a").write_text("sync()")
    Path("b").write_text("getpid()")
    offline = {"variables": {"HF_HUB_OFFLINE": 1}}
    lines_of("embed", "a", "--model", "mini", "-o", "saved/v.npy")
    lines_of("embed", "a", "b", "-o", "saved/v.npy", **offline)
    found = lines_of("similar", "b", "saved", **offline)
    assert found == lines_of("similar", "b", "a", "b", "--model", "mini")
    assert [line["id"] for line in found] == ["b", "a"]
