"""select, on made-up coverage for its rules and on a real campaign for its predictions."""

import json
import lzma
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import ROOT
from mock_manager import key_of, small_manager
from mock_server import run_cli
from saved import lines_of, read_corpus, refusal, write_corpus, write_programs

CAMPAIGN = ROOT / "data/examples/campaign"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_covered(path, functions_by_id):
    write_lines(
        path,
        (
            {"id": name, "program": f"call_{name}(0x0)\n", "functions": functions}
            for name, functions in functions_by_id.items()
        ),
    )


def ids(*arguments, **options):
    return [line["id"] for line in lines_of("select", *arguments, **options)]


def for_each(functions):
    return [f"--for={function}" for function in functions]


def read_campaign(name):
    with lzma.open(CAMPAIGN / f"{name}.jsonl.xz") as file:
        return [json.loads(line) for line in file]


def reached(record):
    if "coverage" in record:
        return {f["func_name"] for source in record["coverage"] for f in source["functions"]}
    return {function for call in record["call_functions"] for function in call}


@pytest.fixture(scope="module")
def campaign():
    return read_campaign("earlier")[-1500:], read_campaign("later")[:1000]


def test_the_picks_are_spread_over_the_targets():
    common = {f"c{i}": ["common"] for i in range(20)}
    write_covered("in", common | {"rare": ["rare"], "both": ["common", "other"], "no": ["idle"]})
    wanted = for_each(["common", "other", "rare"])
    assert sorted(ids("in", *wanted, "--top=2")) == ["both", "rare"]
    assert len(ids("in", *wanted)) == 11
    assert sorted(ids("in", *wanted, "--top=99")) == sorted([*common, "both", "rare"])


def test_it_says_what_is_known_and_what_stays_uncovered():
    write_covered("in", {"a": ["first"], "b": ["second"], "c": ["idle"]})
    done = run_cli("select", "in", *for_each(["first", "second", "no_such_thing"]), "--top=1")
    [line] = map(json.loads, done.stdout.splitlines())
    assert line == {
        "id": "a",
        "source": "in",
        "score": 1,
        "known": True,
        "targets": [{"name": "first", "score": 1, "evidence": "coverage"}],
    }
    about = {name: text for text in done.stderr.splitlines() for name in text.split()[2:3]}
    assert "known" in about["first:"] and "uncovered" not in about["first:"]
    assert "known" in about["second:"] and "uncovered" in about["second:"]
    assert "unknown" in about["no_such_thing:"] and "uncovered" in about["no_such_thing:"]


def test_nothing_is_chosen_for_a_hopeless_target(campaign):
    write_programs("in", [record["program"] for record in campaign[1][:200]])
    assert "no program" in refusal("select", "in", "--for=amdgpu_ring_commit", "-o", "out.db")
    assert not Path("out.db").exists()


def test_a_program_is_known_by_its_text_and_chosen_once():
    write_covered("known", {"a": ["f"], "b": ["f"], "c": ["g"]})
    write_programs("in", {"x": "# a comment\r\ncall_a(0x0)\r\n", "copy": "call_a(0x0)"})
    found = lines_of("select", "in", "--coverage=known", "--for=f")
    assert [(line["id"], line["known"]) for line in found] == [("x", True)]


def test_namesakes_are_told_apart():
    write_covered("in", {"one": ["fs/a.c:check"], "two": ["net/b.c:check.isra.0"]})
    assert ids("in", "--for=net/b.c:check") == ["two"]
    assert sorted(ids("in", "--for=check")) == sorted(ids("in")) == ["one", "two"]


@pytest.mark.threads
@pytest.mark.parametrize(
    ("evidence", "positives"), [("head", 0), ("nearest_calls", 2), ("classifier", 30)]
)
def test_predictions_find_what_later_programs_really_reached(campaign, evidence, positives):
    earlier, later = campaign
    counts = Counter(function for record in later for function in reached(record))
    target = "sctp_sched_set_sched"
    assert counts[target] < len(later) / 20
    hits = [record for record in earlier if target in reached(record)][:positives]
    misses = [record for record in earlier if target not in reached(record)][:400]
    # The head must not know the function, if other evidence is to be tested.
    name = target if evidence == "head" else "renamed"
    Path("known").write_text(
        "".join(json.dumps(r) + "\n" for r in hits + misses).replace(target, name)
    )
    write_programs("in", [record["program"] for record in later])

    found = lines_of("select", "in", "--coverage=known", f"--for={name}", "--top=5", "--threads=3")
    assert {line["targets"][0]["evidence"] for line in found} == {evidence}
    assert sum(target in reached(later[line["id"]]) for line in found) >= 4
    assert not any(line["known"] for line in found)
    scores = [line["score"] for line in found]
    assert scores == sorted(scores, reverse=True) and 0 < scores[-1] < 1


def test_without_coverage_a_system_call_is_found_under_its_wrapper():
    write_programs("in", ["sync()\n", "r0 = eventfd(0x0)\ndup3(r0, 0xffffffffffffffff, 0x0)\n"])
    [line] = lines_of("select", "in", "--for=__do_sys_dup3", "--top=1")
    [target] = line["targets"]
    assert (line["id"], target["name"], target["evidence"]) == (1, "__x64_sys_dup3", "head")


def test_known_coverage_comes_before_prediction(campaign):
    write_programs("in", [record["program"] for record in campaign[1][:500]])
    write_covered("covered", {"sure": ["sctp_sched_set_sched"]})
    found = lines_of("select", "in", "covered", "--for=sctp_sched_set_sched", "--top=3")
    assert [line["known"] for line in found] == [True, False, False]
    assert found[0]["id"] == "sure"


def test_an_unreached_function_gets_the_programs_of_its_file_and_of_its_name():
    write_covered("in", {"near": ["net/x/a.c:zork_open"], "far": ["fs/b.c:quux_open"]})
    write_programs("bare", {"named": "ioctl$ZORK_RESIZE(0x0)\n", "other": "ioctl$QUUX(0x0)\n"})
    found = lines_of("select", "in", "bare", "--for=net/x/a.c:zork_resize")
    assert {line["id"] for line in found} == {"near", "named"}
    assert {(line["known"], line["targets"][0]["evidence"]) for line in found} == {
        (False, "neighbours")
    }


def test_a_function_without_a_file_gets_the_programs_of_one_that_is_named_alike():
    write_covered("in", {"near": ["__zork_resize"], "far": ["quux_open"]})
    assert ids("in", "--for=zork_resize") == ["near"]


def test_without_a_target_every_function_is_kept_and_no_program_is_spare():
    export = read_campaign("coverprogs")
    found = lines_of("select", CAMPAIGN / "coverprogs.jsonl.xz", "--show", "-o", "kept.db")
    by_text = {record["program"]: record for record in export}

    def places(record):
        return {
            (s["file_path"], f["func_name"]) for s in record["coverage"] for f in s["functions"]
        }

    kept = [places(by_text[line["program"]]) for line in found]
    holders = Counter(place for own in kept for place in own)
    assert holders.keys() == {place for record in export for place in places(record)}
    assert all(any(holders[place] == 1 for place in own) for own in kept)
    assert len(read_corpus("kept.db")[1]) == len(found) < len(export) / 2
    assert sum(line["score"] for line in found) == pytest.approx(1, abs=0.01)


def test_without_a_target_a_program_of_unknown_coverage_is_kept():
    write_covered("in", {"small": ["f"], "large": ["f", "g"]})
    write_programs("bare", {"unknown": "getpid()\n"})
    found = lines_of("select", "in", "bare")
    assert [(line["id"], line["known"]) for line in found] == [("large", True), ("unknown", False)]
    assert "coverage" in refusal("select", "bare")


def test_a_corpus_keeps_its_version_and_lacks_what_a_manager_would_delete():
    programs = ["a(0x0) (fail_nth: 1)\n", "b(0x0)\n" * 41]
    write_corpus("in.db", programs, 4)
    write_lines("known", ({"program": program, "functions": ["f"]} for program in programs))
    assert len(ids("in.db", "--coverage=known", "--for=f")) == 2
    assert len(ids("in.db", "--coverage=known", "--for=f", "-o", "out.db")) == 1
    assert read_corpus("out.db") == (4, ["a(0x0)\n"])


def test_a_folder_gets_a_file_for_each_and_loses_only_an_earlier_run():
    write_covered("in", {f"p{i}": ["f"] for i in range(12)})
    first = ids("in", "--for=f", "--top=12", "-o", "out/")
    assert [Path(f"out/{rank:02}.syz").read_text() for rank in range(1, 13)] == [
        f"call_{name}(0x0)\n" for name in first
    ]
    Path("out/notes.txt").write_text("mine")
    assert "--overwrite" in refusal("select", "in", "--for=f", "-o", "out")
    ids("in", "--for=f", "--top=1", "-o", "out", "--overwrite")
    assert sorted(path.name for path in Path("out").iterdir()) == ["1.syz", "notes.txt"]
    assert "both" in refusal("select", "out", "in", "--for=f", "-o", "out/", "--overwrite")
    assert "kept" in refusal("select", "in", "missing", "--for=f", "-o", "out", "--overwrite")
    assert Path("out/1.syz").exists()


@pytest.mark.parametrize("output", ["in.db", "known", "fix.patch"])
def test_no_input_is_replaced(output):
    write_corpus("in.db", ["call_a(0x0)\n"], 5)
    write_covered("known", {"a": ["sctp_sched_set_sched"]})
    Path("fix.patch").write_bytes((CAMPAIGN / "change.patch").read_bytes())
    before = Path(output).read_bytes()
    flags = "--coverage=known", "--for=fix.patch", "-o", output, "--overwrite"
    assert "both" in refusal("select", "in.db", *flags)
    assert Path(output).read_bytes() == before


def test_a_bad_program_is_reported_and_the_rest_are_chosen():
    write_covered("good", {"a": ["f"]})
    Path("in").write_text(
        '{"id": "bad", "program": "a()", "functions": 7}\n' + Path("good").read_text()
    )
    assert ids("in", "--for=f", status=1) == ["a"]
    write_corpus("old.db", ["old()\n"], 5)
    assert "kept" in refusal("select", "in", "--for=f", "-o", "old.db", "--overwrite")
    assert "--coverage" in refusal("select", "good", "--coverage=old.db", "--for=f")


def test_a_pipe_is_read_once():
    write_covered("in", {"a": ["f"], "b": ["g"]})
    with subprocess.Popen(["cat", "in"], stdout=subprocess.PIPE) as cat:
        assert ids("-", "--for=g", stdin=cat.stdout) == ["b"]


@pytest.mark.parametrize("has_export", [True, False])
def test_a_manager_is_an_input_or_what_is_known(has_export):
    closes = "r0 = socket(0x1)\nclose(r0)\n"
    write_programs("in", {"mine": closes})
    with small_manager(has_export=has_export).running() as address:
        assert ids(address, "--for=net/socket.c:70", "--top=1") == [key_of(closes)]
        assert ids(address, "--for=never_reached", "--top=1") == [key_of(closes)]
        [line] = lines_of("select", "in", "--coverage", address, "--for=sock_close")
    assert (line["id"], line["known"]) == ("mine", True)
