"""clients/go, and the benchmark that is built on it, against the real daemon."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from harness import BUILD, CLASSIFIERS, ROOT, Daemon, clean_environment


def go(folder: str, *arguments: str, **variables: str) -> str:
    run = subprocess.run(
        ["go", *arguments],
        cwd=ROOT / folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert run.returncode == 0, run.stdout
    return run.stdout


def test_its_own_tests(tmp_path: Path, key_file: Path, expected: Any) -> None:
    reference = {
        "program": expected["programs"][2]["text"],
        "reachable": expected["classifiers"]["stage1"]["third_by_label"]["Reachable"]["score"],
    }
    (tmp_path / "user").write_text("another")
    keys = ("--api-key-file", tmp_path / "user", "--admin-key-file", key_file)
    with Daemon("--state-dir", tmp_path / "state", *keys) as daemon:
        key, file = key_file.read_text(), (CLASSIFIERS / "stage1.safetensors").read_bytes()
        assert daemon.request("PUT", "/v1/classifiers/stage1", file, key=key).status == 200
        variables = {"URL": daemon.url, "KEY": key, "REFERENCE": json.dumps(reference)}
        variables = {f"DAEMON_{name}": value for name, value in variables.items()}
        output = go("clients/go", "test", "-v", "-count=1", **variables)
    assert "PASS: TestDaemon" in output and "SKIP" not in output


def test_every_row_of_the_replay_runs(tmp_path: Path) -> None:
    (tmp_path / "executions.jsonl.xz").symlink_to(ROOT / "data/examples/campaign/later.jsonl.xz")
    (tmp_path / "targets.json").write_text('["proc_lookup", "proc_get_inode"]')
    replay, picture = tmp_path / "replay", tmp_path / "picture.svg"
    go("bench/campaign", "test")
    go("bench/campaign", "build", "-buildvcs=false", "-o", str(replay))

    rows = ["first", "round", "latency", "quality", "drift", "soak"]
    command = [replay, "--build", BUILD, "--campaign", tmp_path, "--model", ROOT / "data/scout"]
    command += [
        "--rows",
        ",".join(rows),
        "--programs",
        "1200",
        "--soak",
        "1s",
        "--picture",
        picture,
    ]
    report = subprocess.check_output(command, env=clean_environment(), text=True)
    assert [line[3:] for line in report.splitlines() if line.startswith("## ")] == rows
    assert "NaN" not in report
    curves = ElementTree.parse(picture).findall("{*}polyline")
    assert len(curves) == 2 and all(curve.get("points") for curve in curves)
