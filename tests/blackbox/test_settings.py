"""The daemon's flags, variables and file, and the page that documents them."""

import os
import re
import sqlite3
from contextlib import closing

import pytest
from harness import ROOT, TINY, Daemon, run_daemon


def test_flags_win_then_variables_then_the_file(tmp_path):
    config = tmp_path / "conf"
    config.write_text("cache-mb = 1\nmax_programs = 1\nthreads = 1\n")
    env = {"SYZENCODER_CACHE_MB": "2", "SYZENCODER_MAX_PROGRAMS": "2"}
    with Daemon("--cache-mb", 3, env=env | {"SYZENCODER_CONFIG": str(config)}) as daemon:
        info = daemon.get("/v1/info").json
    assert (info["cache_mb"], info["limits"]["max_programs"], info["threads"]) == (3, 2, 1)


def test_check_config_accepts_the_shipped_file_without_loading_a_model():
    run = run_daemon("--check-config", "--config", ROOT / "conf/syzencoderd.conf")
    assert (run.returncode, run.stdout) == (0, "The configuration is valid.\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--precision", "f16"], "f32"),
        (["--threads", "-1"], "--threads"),
        (["--listen", "nonsense"], "nonsense"),
        (["--listen", "unix:"], "a socket path needs"),
        (["--listen", "0.0.0.0:0"], "--allow-anonymous"),
        (["--config", "/absent/conf"], "/absent/conf"),
        (["--api-key-file", "/dev/null"], "must hold one key"),
        (["--classifier-dir", "/absent"], "classifier folder /absent"),
        (["--model", "mini", "--state-dir", ROOT / "README.md"], "Not a directory"),
        (["--model", "mini", "--state-dir", ROOT / "README.md/x"], "Not a directory"),
        (["--listen", "127.0.0.1:1", "--syzpilot-listen", "127.0.0.1:1"], "are both"),
        (["--listen", "unix:/absent/socket"], "/absent/socket: No such file"),
        (["--listen", "unix:/"], "not a socket"),
        (["--model", "/absent"], "'/absent' is not a hub name"),
        (["--model", ROOT / "docs"], "config.json"),
        (["--revision", "../x"], "not a branch"),
    ],
)
@pytest.mark.parametrize("mode", [[], ["--check-config"], ["--check-config", "--print-config"]])
def test_bad_settings_are_named(flags, words, mode):
    run = run_daemon(*mode, *flags)
    assert run.returncode in (1, 2) and words in run.stderr and not run.stdout


def test_check_config_reads_the_state_and_changes_nothing(tmp_path):
    state = tmp_path / "state"
    flags = "--check-config", "--model", TINY, "--state-dir", state
    assert run_daemon(*flags).returncode == 0 and not state.exists()
    state.mkdir()
    for version, status in (1, 0), (1000, 1):
        with closing(sqlite3.connect(state / "learning.db")) as db:
            db.execute(f"PRAGMA user_version = {version}")
        run = run_daemon(*flags)
        assert run.returncode == status == ("has version 1000" in run.stderr)
    (state / "learning.db").write_text("junk")
    assert "not a database" in run_daemon(*flags).stderr
    assert os.listdir(state) == ["learning.db"]


def test_the_unit_gives_up_on_a_mistake_and_not_on_what_may_pass():
    unit = (ROOT / "systemd/syzencoderd.service").read_text()
    final = re.search(r"^RestartPreventExitStatus=(.*)", unit, re.MULTILINE)[1].split()
    env = dict(re.findall(r"^Environment=(\w+)=([^%\n]*)$", unit, re.MULTILINE))
    for mistake in ["--listen", "nonsense"], ["--model", "/absent"], ["--threads", "-1"]:
        assert str(run_daemon(*mistake, env=env).returncode) in final
    with Daemon() as daemon:
        taken = "--model", TINY, "--listen", f"127.0.0.1:{daemon.port}"
        assert run_daemon(*taken, "--check-config").returncode == 0
        assert run_daemon(*taken).returncode == 1
        assert run_daemon(*taken, env=env).returncode == os.EX_TEMPFAIL
    assert str(os.EX_TEMPFAIL) not in final
