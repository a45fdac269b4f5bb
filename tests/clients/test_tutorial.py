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

ORDINARY_BUILD = pytest.mark.skipif(BUILD != ROOT / "build", reason="the page names build/")


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@ORDINARY_BUILD
def test_the_tutorial_runs_as_written(tmp_path: Path) -> None:
    page = (ROOT / "docs/tutorial.md").read_text()
    address = free_address()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    output = subprocess.check_output(
        ["bash", "-eo", "pipefail", "-c", script.replace("localhost:8470", address)],
        cwd=ROOT,
        env=clean_environment({"SYZENCODER_LISTEN": address, "TMPDIR": str(tmp_path)}),
        text=True,
        timeout=5 * PATIENCE,
    )
    lines = map(json.loads, output.splitlines()[1:])
    target, _, from_export, _, from_executions, whole, without_mount, ranked, enabled = lines
    assert (target["function"], target["programs"]) == ("__fs_parse", 19)
    assert from_executions["average_precision"] > from_export["average_precision"] > 0.6
    assert from_export["skip"]["share"] == 0
    assert from_executions["skip"]["share"] > 0.85 and from_executions["skip"]["recall"] > 0.85
    assert whole["results"][0]["label"] == "Reachable" and not whole["results"][0]["skip"]
    assert without_mount["results"][0]["skip"]
    table = re.findall(r"^\| `(.*)` \| [\d.]+ \|", page, re.MULTILINE)
    assert len(table) == 5 and set(table) == {call["name"] for call in ranked[:5]}
    assert {*table, "openat$fuse"} <= set(enabled)
    assert len(list(tmp_path.glob("*/corpus.db"))) == 1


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
