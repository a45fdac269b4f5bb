"""focus, held to how a manager reads its corpus, its areas and its configuration."""

import json
import lzma
import os
import pty
import re
import stat
from pathlib import Path

import pytest
from harness import ROOT
from mock_server import run_cli
from saved import read_corpus, refusal

CAMPAIGN = ROOT / "data/examples/campaign"
EXPORT = CAMPAIGN / "coverprogs.jsonl.xz"
IN_EVERY_KERNEL = {"functions": "emergency_sync", "files": "init/main.c"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """All programs reach `entry`, three reach `parse`, and one of those reaches `deep`."""
    monkeypatch.chdir(tmp_path)
    reached = {f"idle({i})\n": [f"fs/idle.c:idle{i}"] for i in range(40)}
    reached |= {f"send$x({i})\n": ["net/x/in.c:parse", "lib/copy.c:copy"] for i in range(2)}
    deep = "net/x/in.c:parse", "net/x/deep+.c:deep", "lib/copy.c:copy"
    reached["r0 = socket$inet(0x2)\nsend$x(r0)\n"] = deep
    records = ({"program": p, "functions": ["net/sys.c:entry", *f]} for p, f in reached.items())
    Path("in").write_text("".join(json.dumps(record) + "\n" for record in records))


def focus(*arguments):
    done = run_cli("focus", *arguments, "-o", "out")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return json.loads(Path("out/focus.json").read_text())["experimental"]["focus_areas"]


def matches(area, names):
    [expressions] = area["filter"].values()
    return [name for name in names if any(re.search(e, name) for e in expressions)]


def configured(config, *arguments):
    Path("manager.cfg").write_text(config)
    areas = focus("in", *arguments, "--manager-config=manager.cfg")
    written = json.loads(Path("out/manager.cfg").read_text())
    assert written["experimental"].pop("focus_areas") == areas
    assert written.pop("workdir") == str(Path("out").resolve())
    return written


def test_the_ladder_goes_from_the_target_to_its_file():
    targets, approach, files = focus("in", "--for=deep", "--for=entry")
    symbols = ["deep", "deep.isra.0", "deeper", "a_deep", "parse", "copy", "entry", "idle1"]
    assert matches(targets, symbols) == ["deep", "deep.isra.0"]
    assert matches(approach, symbols) == ["parse"]
    assert matches(files, ["net/x/deep+.c", "net/x/deep.c", "net/sys.c"]) == ["net/x/deep+.c"]
    assert targets["weight"] >= 10 * approach["weight"] >= 100 * files["weight"] > 0


def test_the_seeds_are_marked_to_be_smashed():
    focus("in", "--for=deep")
    assert read_corpus("out/corpus.db") == (0, ["r0 = socket$inet(0x2)\nsend$x(r0)\n"])


def test_a_common_function_is_kept_if_it_is_the_only_target():
    assert matches(focus("in", "--for=entry")[0], ["entry"])


def test_a_common_target_does_not_bring_seeds_of_its_own():
    focus("in", "--for=deep", "--for=entry")
    assert len(read_corpus("out/corpus.db")[1]) == 1


@pytest.mark.parametrize("wanted", ["net/x/in.c:not_built", "parse", "deep"])
def test_no_expression_can_match_nothing(wanted):
    areas = focus("in", f"--for={wanted}", "--for=net/y/new.c:new_function")
    assert len({area["name"] for area in areas}) == len(areas)
    for area in areas:
        [(kind, [expression])] = area["filter"].items()
        assert re.search(expression, IN_EVERY_KERNEL[kind])


def test_the_top_of_a_crash_is_the_target_and_its_callers_lead_there():
    targets, approach, files = focus(EXPORT, "--for", CAMPAIGN / "crash.txt")
    names = "kasan_report", "sctp_sched_set_sched", "__sctp_connect", "do_syscall_64"
    assert matches(targets, names) == ["sctp_sched_set_sched"]
    assert matches(approach, names) == ["__sctp_connect"]
    assert matches(files, ["net/sctp/stream_sched.c", "net/socket.c"]) == [
        "net/sctp/stream_sched.c"
    ]
    with lzma.open(EXPORT, "rt") as file:
        reaching = {
            json.loads(line)["program"] for line in file if '"sctp_sched_set_sched"' in line
        }
    seeds = set(read_corpus("out/corpus.db")[1])
    assert reaching <= seeds and len(seeds) < 2 * len(reaching)


def test_a_terminal_shows_the_ladder_and_the_calls():
    leader, follower = pty.openpty()
    assert run_cli("focus", "in", "--for=deep", "-o", "out", stdout=follower).returncode == 0
    os.close(follower)
    shown = os.read(leader, 4096).decode().split()
    os.close(leader)
    names = "deep", "parse", "net/x/deep+.c", "send$x"
    assert tuple(word for word in shown if word in names) == names


def test_the_call_that_is_named_after_the_target_is_shown_for_a_managers_coverage():
    leader, follower = pty.openpty()
    flags = "--for=sctp_setsockopt_maxseg", "--top=2", "-o", "out"
    assert run_cli("focus", EXPORT, *flags, stdout=follower).returncode == 0
    os.close(follower)
    calls = os.read(leader, 4096).decode().partition("calls:")[2].split()
    os.close(leader)
    assert calls and all(call.endswith("SCTP_MAXSEG") for call in calls)


def test_a_configuration_keeps_all_that_does_not_stand_in_the_way():
    kept = {"target": "linux/amd64", "vm": {"cmdline": "a #b"}, "experimental": {"x": 1}}
    config = kept | {"workdir": "old", "cover": False, "cover_filter": {"files": ["a"]}}
    config["experimental"] = {"x": 1, "focus_areas": [{"weight": 1}]}
    text = json.dumps(config, indent=1).replace("\n", "\r\n  # a comment\r\n", 1)
    assert configured("\ufeff# first\n" + text, "--for=deep") == kept


def test_the_calls_of_the_seeds_are_enabled():
    config = {"target": "linux/amd64", "enable_syscalls": ["send", "sock"]}
    enabled = configured(json.dumps(config), "--for=deep")["enable_syscalls"]
    assert enabled == ["send", "sock", "socket$inet"]


@pytest.mark.parametrize("listed", [{}, {"enable_syscalls": ["idle", "ioctl"]}])
def test_narrowing_keeps_the_families_of_the_calls_that_reach_the_file(listed):
    records = [
        {"program": "ioctl$LOOP_SET_FD(0)\nclose_range(0)\n", "functions": ["net/x/deep+.c:other"]},
        {"program": "ioctl$KVM_RUN(0)\n", "functions": ["virt/kvm.c:run"]},
    ]
    with Path("in").open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    config = json.dumps({"target": "linux/amd64"} | listed)
    enabled = configured(config, "--for=deep", "--top=1", "--narrow-calls")["enable_syscalls"]
    assert set(enabled) >= {"socket$inet*", "send$x*", "ioctl$LOOP*", "close_range"}
    assert not {"idle", "ioctl", "ioctl$KVM*"} & set(enabled)


def test_narrowing_needs_a_configuration():
    flags = "--for=deep", "-o", "out", "--narrow-calls"
    assert "--manager-config" in refusal("focus", "in", *flags, status=2)


def test_a_program_with_a_disabled_call_is_no_seed():
    configured('{"target": "linux/amd64", "disable_syscalls": ["sock*", "sen"]}', "--for=parse")
    assert sorted(read_corpus("out/corpus.db")[1]) == ["send$x(0)\n", "send$x(1)\n"]


def test_a_private_configuration_stays_private():
    Path("manager.cfg").touch(mode=0o600)
    configured('{"target": "linux/amd64", "dashboard_key": "secret"}', "--for=deep")
    assert stat.S_IMODE(Path("out/manager.cfg").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "invalid JSON"), ("[]", "target"), ('{"target": "", "enable_syscalls": [1]}', "enable")],
)
def test_a_bad_configuration_is_refused_before_anything_is_written(text, cause):
    Path("cfg").write_text(text)
    assert cause in refusal("focus", "in", "--for=deep", "-o", "out", "--manager-config=cfg")
    assert not Path("out").exists()


def test_a_workdir_is_not_overwritten_by_a_slip():
    focus("in", "--for=deep")
    before = Path("out/corpus.db").read_bytes()
    assert "--overwrite" in refusal("focus", "in", "--for=parse", "-o", "out")
    assert "both" in refusal("focus", "out/corpus.db", "--for=parse", "-o", "out", "--overwrite")
    assert "both" in refusal("focus", "out", "in", "--for=parse", "-o", "out", "--overwrite")
    assert Path("out/corpus.db").read_bytes() == before


@pytest.mark.parametrize("flags", [("--for=deep",), ("-o", "out")])
def test_it_needs_a_target_and_a_folder(flags):
    assert "expected" in refusal("focus", "in", *flags, status=2)
