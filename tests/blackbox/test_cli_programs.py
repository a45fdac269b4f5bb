"""The commands that run a model: each gives what the daemon's route gives."""

import gzip
import json
import re
import struct
import subprocess
import zlib

import numpy as np
import pytest
from harness import CLASSIFIERS, TINY, TINY_ROBERTA, distinct_programs, write_certain_classifier
from mock_server import run_cli, shown_on_terminal

PROGRAMS = [
    "r0 = openat$kvm(0xffffffffffffff9c, &(0x7f0000000000), 0x0, 0x0)\nclose(r0)\n",
    "# a comment\r\nr0 = socket(0x2, 0x1, 0x0)\r\nstray words\r\nlisten(r0, 0x5)",
    *distinct_programs(2, calls=60),
    *distinct_programs(4, calls=2),
]
STAGE = CLASSIFIERS / "stage2.safetensors"


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [json.dumps({"id": i, "program": text}) for i, text in enumerate(PROGRAMS)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    (tmp_path / "first.syz").write_text(PROGRAMS[0])


def cli(command, *arguments, **options):
    return run_cli(command, "--model", TINY, *arguments, **options)


def lines_of(result, status=0):
    assert result.returncode == status, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def on_terminal(stream, command, *arguments, **options):
    return shown_on_terminal(stream, command, "--model", TINY, *arguments, **options)


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("tokenize", {}),
        ("tokenize", {"raw": True, "max_tokens": 9}),
        ("embed", {}),
        ("embed", {"overflow": "window", "max_tokens": 64, "normalize": True}),
        ("embed", {"pooling": "calls", "encoding": "base64"}),
        ("embed", {"pooling": "tokens", "max_tokens": 8}),
        ("classify", {"classifier": "stage2"}),
        ("attribute", {"classifier": "stage2", "steps": 4, "max_tokens": 40}),
        ("attribute", {"reference": PROGRAMS[0], "method": "projection"}),
    ],
)
def test_a_command_equals_its_route(daemon, command, fields):
    files = {"classifier": STAGE, "reference": "first.syz"}
    flags = [f"--{k.replace('_', '-')}={str(files.get(k, v))}" for k, v in fields.items()]
    flags = [flag.removesuffix("=True") for flag in flags]
    expected = daemon.results(command, PROGRAMS, **fields)
    assert lines_of(cli(command, "in.jsonl", *flags)) == [
        {"id": i, "source": "in.jsonl"} | result for i, result in enumerate(expected)
    ]


def test_syscalls_are_ranked_as_by_the_route(daemon):
    reply = daemon.post("/v1/attribute", {"programs": PROGRAMS, "method": "projection"})
    result = cli("attribute", "in.jsonl", "--method", "projection", "--format", "syscalls")
    assert lines_of(result) == [reply.json["syscalls"]] != [[]]


def test_every_kind_of_input_has_its_ids(daemon, tmp_path):
    text = PROGRAMS[0].encode()
    packed = zlib.compress(text)[2:-4]
    database = struct.pack("<IIQII3sQI", 0xBADDB, 2, 0, 0xFEE1BAD, 3, b"key", 0, len(packed))
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a").write_bytes(database + packed + b"\xad\x1b")
    (tmp_path / "d/b").write_bytes(gzip.compress(b"noise\n1s ago: executing program 0:\n" + text))
    (tmp_path / "d/c").write_bytes(PROGRAMS[0].replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "d/d").write_bytes(b"# caf\xe9\n" + text[:-1])
    with open("first.syz") as stdin:
        lines = lines_of(cli("embed", "d", "-", stdin=stdin))
    assert [line["id"] for line in lines] == ["key", "d/b:2", "d/c", "d/d", "stdin"]
    assert [line["embedding"] for line in lines] == daemon.vectors(PROGRAMS[:1] * 5).tolist()


def test_utf16_has_the_same_offsets_over_http(daemon, tmp_path):
    body = PROGRAMS[0].encode("utf-16")
    (tmp_path / "wide").write_bytes(body)
    (result,) = daemon.post("/v1/tokenize", body).json["results"]
    assert lines_of(cli("tokenize", "wide")) == [{"id": "wide", "source": "wide"} | result]
    assert b"".join(body[start:end] for start, end in result["offsets"]) == body[2:]


def test_bad_programs_are_reported_and_the_rest_go_on(tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"program": "words"}\n{\n{"program": "a()"}\n')
    (tmp_path / "repro.c").write_text("#include <stdio.h>\nint main(void)\n{\n}\n")
    result = cli("embed", "bad.jsonl", "missing", "repro.c", "first.syz")
    assert [line["id"] for line in lines_of(result, 1)] == ["bad.jsonl:3", "first.syz"]
    for words in ("bad.jsonl:1: the", "bad.jsonl:2: invalid", "missing: No", "a C reproducer"):
        assert words in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["classify"], "--classifier"),
        (["embed", "--pooling", "calls", "-o", "x.npy"], "--pooling mean"),
        (["embed", "--max-tokens", "99999"], "at most"),
        (["attribute", "--classifier", STAGE, "--label", "none"], "no label"),
        (["attribute", "--format", "text", "-o", "x"], "leave out -o"),
        (["similar"], "QUERY INPUT"),
    ],
)
def test_misuse(arguments, words):
    result = cli(*arguments, "in.jsonl")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_stats(daemon, tmp_path):
    programs = [*PROGRAMS, "a('\x01\x01')"]
    (tmp_path / "odd").write_text(programs[-1])
    results = daemon.results("tokenize", programs)
    lengths = sorted(result["token_count"] for result in results)
    stats = json.loads(cli("tokenize", "--stats", "--max-tokens", "100", "in.jsonl", "odd").stdout)
    assert (stats["programs"], stats["tokens"]) == (9, sum(lengths))
    assert [stats["lengths"][rank] for rank in ("min", "median", "max")] == lengths[::4]
    assert stats["truncated"]["programs"] == sum(length > 100 for length in lengths) > 0
    assert stats["dropped"] == {"programs": 1, "bytes": 2, "by_byte": {"0x01": 2}}
    assert stats["programs_with_other_lines"] == 1


def test_attribute_on_a_terminal(daemon):
    arguments = ("stdout", "attribute", "first.syz", "--classifier", STAGE, "--steps", "4")
    shown = on_terminal(*arguments)
    plain = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert shown != plain == on_terminal(*arguments, variables={"NO_COLOR": 1})
    assert PROGRAMS[0] in plain
    (result,) = daemon.results("attribute", PROGRAMS[0], classifier="stage2", steps=4)
    ranked = sorted(result["calls"], key=lambda call: -call["score"])
    rows = [row.split() for row in plain.strip().splitlines()[-2:]]
    assert [(row[0], row[3]) for row in rows] == [(f"{c['score']:+.4f}", c["name"]) for c in ranked]


def test_noise_gets_no_colour_and_no_rank(tmp_path):
    certain = write_certain_classifier(tmp_path / "certain.safetensors")
    arguments = "attribute", "first.syz", "--classifier", certain, "--steps=4"
    shown = on_terminal("stdout", *arguments)
    assert "warning: the score hardly moved" in shown
    assert "\x1b" not in shown and shown.strip().endswith(PROGRAMS[0].strip())
    ranked = cli(*arguments, "--format", "syscalls")
    assert lines_of(ranked) == [[]] and "1 of the programs" in ranked.stderr
    enabled = cli(*arguments, "--format", "enable-syscalls")
    assert (enabled.returncode, enabled.stdout) == (1, "") and "empty list" in enabled.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("attribute", "--method=projection", "--format=syscalls"),
        ("attribute", "--method=projection", "--format=enable-syscalls"),
        ("classify", "--classifier", STAGE, "--top=1", "-o", "seeds.db"),
    ],
)
def test_an_output_that_cannot_show_a_cut_warns_of_it(arguments):
    assert (
        "2 of 8 programs were truncated" in cli(*arguments, "in.jsonl", "--max-tokens=200").stderr
    )


@pytest.mark.parametrize("form", ["text", "syscalls"])
def test_a_reference_that_was_cut_is_reported(form):
    flags = "--reference=first.syz", "--max-tokens=8", "--method=projection", "--format", form
    done = cli("attribute", "first.syz", *flags)
    assert "the reference was truncated" in done.stdout + done.stderr


def test_progress_is_shown_only_on_a_terminal():
    shown = on_terminal("stderr", "embed", "in.jsonl", stdout=subprocess.DEVNULL)
    assert re.search(r"0 of 8 programs.*8 programs, [\d.]+/s", shown, re.DOTALL)
    assert cli("embed", "in.jsonl").stderr == ""


@pytest.mark.parametrize(
    "saving",
    [None, ["-o", "e.npy"], ["-o", "e.jsonl"], ["-o", "e", "--encoding=base64", "--normalize"]],
)
def test_similar(daemon, saving):
    if saving:
        assert cli("embed", "in.jsonl", *saving).returncode == 0
    result = cli("similar", "first.syz", saving[1] if saving else "in.jsonl", "--top", "3")
    vectors = daemon.vectors(PROGRAMS, normalize=True)
    cosines = vectors @ vectors[0]
    nearest = np.argsort(-cosines, kind="stable")[:3]
    assert [line["id"] for line in lines_of(result)] == nearest.tolist()
    assert [line["similarity"] for line in lines_of(result)] == pytest.approx(cosines[nearest])
    (warning,) = result.stderr.splitlines()
    assert "2 of 9 programs were cut" in warning


def test_similar_checks_what_was_saved(tmp_path):
    cli("embed", "in.jsonl", "-o", "e.npy")
    other = run_cli("similar", "--model", TINY_ROBERTA, "first.syz", "e.npy")
    assert (other.returncode, other.stdout) == (1, "")
    assert "made with model.safetensors" in other.stderr
    np.save("e.npy", np.load("e.npy")[::-1].copy())
    assert "row 0 of e.npy" in cli("similar", "first.syz", "e.npy").stderr

    (tmp_path / "piped").write_text(cli("embed", "in.jsonl").stdout)
    piped = cli("similar", "first.syz", "piped")
    assert lines_of(piped)[0]["id"] == 0
    assert piped.stderr.count("on trust") == 1


def test_similar_takes_a_folder_of_saved_vectors(tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/.hidden.npy").touch()
    for out in "saved/a.npy", "saved/b.jsonl":
        assert cli("embed", "first.syz", "-o", out).returncode == 0
    (tmp_path / "saved/c.state").write_text(PROGRAMS[0] + "sync()")
    result = cli("similar", "first.syz", "saved")
    assert [line["id"] for line in lines_of(result)] == ["first.syz", "first.syz", "saved/c.state"]
    assert result.stderr == ""

    result = cli("similar", "first.syz", "missing", "saved/a.npy")
    assert len(lines_of(result, 1)) == result.stderr.count("missing: No such file") == 1


def test_a_summary_replaces_a_file_only_when_told(tmp_path):
    (tmp_path / "out").write_text("precious " * 99)
    arguments = ("tokenize", "--stats", "first.syz", "-o", "out")
    assert "out exists" in cli(*arguments).stderr
    assert (tmp_path / "out").read_text() == "precious " * 99
    assert cli(*arguments, "--overwrite").returncode == 0
    assert json.loads((tmp_path / "out").read_text())["programs"] == 1


def test_a_reference_is_one_program():
    result = cli("attribute", "first.syz", "--reference", "in.jsonl")
    assert (result.returncode, "exactly one program" in result.stderr) == (1, True)


def test_input_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "odd").write_text(json.dumps({"id": "\x1b[2J", "program": "a('\x9b\xe9')"}))
    shown = cli("attribute", "odd", "--format", "text", "--method", "projection").stdout
    assert shown.startswith("?[2J: ") and "a('?\xe9')" in shown
    assert "--reference: ?[2J: No such" in cli("attribute", "odd", "--reference", "\x1b[2J").stderr


def test_only_embed_writes_a_matrix(tmp_path):
    result = cli("tokenize", "first.syz", "-o", "x.npy")
    assert (result.returncode, "only embed" in result.stderr) == (1, True)
    assert not (tmp_path / "x.npy").exists()
