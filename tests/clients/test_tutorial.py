"""The manual's shell examples and scripts/run, with nothing changed but the daemon's address."""

# mypy: allow-untyped-decorators
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, ROOT, TINY, Daemon, clean_environment

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
ORDINARY_BUILD = pytest.mark.skipif(BUILD != ROOT / "build", reason="the page names build/")


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@ORDINARY_BUILD
def test_the_tutorial_runs_as_written(tmp_path: Path) -> None:
    script = "".join(re.findall(r"^```sh\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL))
    output = subprocess.check_output(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=ROOT,
        env=clean_environment({"TMPDIR": str(tmp_path)}),
        text=True,
        timeout=5 * PATIENCE,
    )
    first, second, *choices = map(json.loads, output.splitlines()[1:])
    counts = {target["function"]: target["programs"] for target in (first, second)}
    assert counts == {"sctp_setsockopt_maxseg": 2, "sctp_sched_set_sched": 7}
    known, predicted = choices[:4], choices[4:]
    assert [choice["known"] for choice in choices] == [True] * 4 + [False] * 4
    for four in known, predicted:
        assert {choice["targets"][0]["name"] for choice in four} == set(counts)
    assert all(choice["score"] >= 0.5 for choice in predicted)

    (work,) = tmp_path.glob("*/focused")
    assert len(list(work.parent.glob("programs/*.syz"))) == 4
    config = json.loads((work / "manager.cfg").read_text())
    assert Path(config["workdir"]) == work and (work / "corpus.db").exists()
    assert config["experimental"]["focus_areas"][0]["name"] == "targets"


def test_the_command_of_the_tutorials_ci_job(tmp_path: Path) -> None:
    arguments = re.search(r"^ +(select ci/.*)", TUTORIAL, re.MULTILINE)
    assert arguments
    sample = ROOT / "data/examples/campaign"
    (tmp_path / "ci").symlink_to(sample)
    (tmp_path / "change.patch").symlink_to(sample / "change.patch")
    command = [BUILD / "syzencoder", *arguments[1].split()]
    subprocess.run(command, cwd=tmp_path, env=clean_environment({}), timeout=PATIENCE, check=True)
    assert 9 <= len(list(tmp_path.glob("programs/*.syz"))) <= 20


def test_the_other_pages_run_as_written(tmp_path: Path) -> None:
    variables = {
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "CHECKOUT": str(ROOT),
        "PYTHON": sys.executable,
        "SYZENCODER_LISTEN": free_address(),
        "TMPDIR": str(tmp_path),
    }
    script = ROOT / "tests/delivery/examples.sh"
    subprocess.run([script], env=clean_environment(variables), timeout=5 * PATIENCE, check=True)


def run_script(tmp_path: Path, *flags: str, **variables: str) -> Daemon:
    """The cache is empty and downloads are forbidden, so SyzEncoder cannot be had."""
    variables["HF_HOME"] = str(tmp_path / "cache")
    return Daemon(*flags, program=ROOT / "scripts/run", model=None, env=variables)


def test_without_a_download_it_says_so_and_serves_scout(tmp_path: Path) -> None:
    with run_script(tmp_path) as daemon:
        assert "SyzEncoder could not be downloaded, so this serves scout" in daemon.log
        assert daemon.post("/v1/embed", "sync()").json["model"] == "scout"


@pytest.mark.parametrize("flag", ["--state-dir", "--classifier-dir"])
def test_it_never_falls_back_beside_what_another_model_may_have_made(
    tmp_path: Path, flag: str
) -> None:
    done = subprocess.run(
        [ROOT / "scripts/run", flag, tmp_path, "--listen", free_address()],
        env=clean_environment({"HF_HOME": str(tmp_path / "cache")}),
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE,
        check=False,
    )
    assert done.returncode != 0 and "--model scout" in done.stderr
    assert "serves scout" not in done.stderr


@pytest.mark.parametrize("way", ["flag", "variable", "file"])
def test_a_chosen_model_is_never_replaced(tmp_path: Path, way: str) -> None:
    config = tmp_path / "conf"
    config.write_text(f"model = {TINY}\n")
    flags = {"flag": [f"--model={TINY}"], "variable": [], "file": ["--config", str(config)]}[way]
    variables = {"SYZENCODER_MODEL": str(TINY)} if way == "variable" else {}
    with run_script(tmp_path, *flags, **variables) as daemon:
        assert "serves scout" not in daemon.log
        assert daemon.post("/v1/embed", "sync()").json["model"] == str(TINY)
