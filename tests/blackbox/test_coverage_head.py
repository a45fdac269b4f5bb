"""`coverage` and /v1/coverage. Expected values: see tests/reference/make_scout_head.py."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from harness import DATA, TINY, Daemon
from mock_manager import key_of, small_manager
from saved import lines_of, refusal, write_programs

EXPECTED = json.loads((DATA / "scout-head.json").read_text())
TEXTS = [program["text"] for program in EXPECTED]
SAMPLE = list(EXPECTED[0]["sample"])
KNOWN = 3377


@pytest.fixture(scope="module")
def scout() -> Iterator[Daemon]:
    with Daemon(model="scout") as running:
        yield running


def chances(result: Any) -> dict[str, float]:
    """Checks that the likeliest come first, and each once."""
    listed = {function["name"]: function["probability"] for function in result["functions"]}
    assert len(listed) == len(result["functions"])
    assert list(listed.values()) == sorted(listed.values(), reverse=True)
    return listed


def near(wanted: Any) -> Any:
    return pytest.approx(wanted, rel=1e-3)


def assert_likeliest(results: Any, top: int) -> None:
    """Some functions have equal rows, so the last place may go to either."""
    for result, program in zip(results, EXPECTED, strict=True):
        listed, wanted = chances(result), program["likeliest"]
        assert list(listed.values()) == near(list(wanted.values())[:top])
        assert listed == near({name: wanted[name] for name in listed})


@pytest.mark.parametrize("top", [None, 1, 7])
def test_the_likeliest_are_pytorchs(scout: Daemon, top: int | None) -> None:
    assert_likeliest(scout.results("coverage", TEXTS, top=top), top or 20)


def test_named_functions_and_the_whole_list_are_pytorchs(scout: Daemon) -> None:
    named = scout.results("coverage", TEXTS, functions=SAMPLE)
    whole = scout.results("coverage", TEXTS, top=10**6)
    for program, some, every in zip(EXPECTED, named, map(chances, whole), strict=True):
        assert chances(some) == near(program["sample"])
        assert len(every) == KNOWN
        assert {name: every[name] for name in SAMPLE} == near(program["sample"])


@pytest.mark.parametrize("top", [2, 100, KNOWN // 2, KNOWN // 2 + 1, KNOWN - 1])
def test_a_shorter_list_is_the_start_of_the_whole(scout: Daemon, top: int) -> None:
    (whole,), (start,) = (scout.results("coverage", TEXTS[1], top=n) for n in (KNOWN, top))
    assert start["functions"] == whole["functions"][:top]


def test_a_long_program_has_its_likeliest_call_and_leaves_its_neighbours(scout: Daemon) -> None:
    programs = [TEXTS[1], TEXTS[0] * 60 + TEXTS[2] + TEXTS[0] * 60 + TEXTS[1], *TEXTS * 9]
    samples = [program["sample"] for program in EXPECTED]
    wanted = [samples[1], {name: max(s[name] for s in samples) for name in SAMPLE}, *samples * 9]
    for result, sample in zip(scout.results("coverage", programs, top=KNOWN), wanted, strict=True):
        every = chances(result)
        assert {name: every[name] for name in SAMPLE} == near(sample)


def test_names_may_have_files_and_clones_and_come_in_the_query(scout: Daemon) -> None:
    names = "do_fsync,fs/file.c:fdget,fdget.isra.0"
    wanted = {name: EXPECTED[0]["likeliest"][name] for name in ("fdget", "do_fsync")}
    (result,) = scout.post(f"/v1/coverage?functions={names}", TEXTS[0]).json["results"]
    assert chances(result) == near(wanted)
    (result,) = scout.post(f"/v1/coverage?functions={names}&top=1", TEXTS[0]).json["results"]
    assert list(chances(result)) == ["fdget"]


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("functions", ["fdget", "no_such"], 'does not know the function "no_such"'),
        ("functions", ["fdget\0x"], "does not know"),
        ("functions", [""], "does not know"),
        ("functions", [], "a list"),
        ("functions", [3], "a list"),
        ("top", 0, "whole number"),
    ],
)
def test_a_bad_choice_is_refused(scout: Daemon, field: str, value: Any, words: str) -> None:
    reply = scout.post("/v1/coverage", {"programs": TEXTS, field: value})
    assert (reply.status, reply.error["param"]) == (400, field)
    assert words in reply.error["message"]


def test_a_model_without_a_head_is_refused(daemon: Daemon) -> None:
    for fields in {}, {"functions": ["fdget"]}:
        reply = daemon.post("/v1/coverage", {"programs": TEXTS, **fields})
        assert reply.status == 400 and "no coverage head" in reply.error["message"]
    assert "no coverage head" in refusal("coverage", DATA / "scout.json", "--model", TINY, status=2)


def test_the_first_requests_share_a_head_and_a_reply_keeps_its_limit() -> None:
    with Daemon("--max-reply-bytes", 100_000, model="scout") as fresh, ThreadPoolExecutor() as pool:
        for results in pool.map(lambda _: fresh.results("coverage", TEXTS), range(4)):
            assert_likeliest(results, 20)
        assert fresh.post("/v1/coverage", {"programs": TEXTS[0], "top": KNOWN}).status == 413


def test_the_command_uses_scout(tmp_path: Path) -> None:
    write_programs(programs := tmp_path / "in.jsonl", TEXTS)
    assert_likeliest(lines_of("coverage", programs), 20)
    assert_likeliest(lines_of("coverage", programs, "--top", "3"), 3)
    lines = lines_of("coverage", programs, "--functions", ",".join(SAMPLE))
    assert list(map(chances, lines)) == [near(program["sample"]) for program in EXPECTED]
    assert "no_such" in refusal("coverage", programs, "--functions=fdget,no_such", status=2)
    assert "calls-1" in refusal("coverage", programs, "--canonical=false", status=2)


def test_the_command_resumes_only_the_same_choice(tmp_path: Path) -> None:
    manager, out = small_manager(), tmp_path / "out.jsonl"
    with manager.running() as address:
        command = "coverage", address, "-o", out
        lines_of(*command, "--functions=fdget,do_fsync")
        first = out.read_text()
        manager.corpus["sync()\n"] = None
        assert "made with functions" in refusal(*command, "--functions=fdget,fdget_pos")
        assert "made with top" in refusal(*command, "--functions=fdget,do_fsync", "--top=1")
        lines_of(*command, "--functions=do_fsync,fdget")
    added = json.loads(out.read_text().removeprefix(first))
    assert (added["id"], list(chances(added))) == (key_of("sync()\n"), ["fdget", "do_fsync"])
    assert set(manager.routes) == {"/corpus.db"}
