"""The examples in docs/clients.md, with nothing changed but the daemon's address."""

# mypy: allow-untyped-decorators
import json
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import CLASSIFIERS, PATIENCE, ROOT, Daemon

PAGE = (ROOT / "docs/clients.md").read_text()
EXAMPLES = dict(re.findall(r"^## ([^\n]+)\n.*?^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
WITH_REACH = ("--classifier-dir", ".")


@pytest.fixture(autouse=True)
def program(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, expected: Any) -> Any:
    """Moves to a folder with the files that the page names, and returns PyTorch's answers."""
    answers = expected["classifiers"]["stage1"]
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(CLASSIFIERS / "stage1.safetensors", "reach.safetensors")
    Path("repro.syz").write_text(expected["programs"][2]["text"])
    return expected["programs"][2] | answers["third_by_label"]["Reachable"]


@pytest.fixture
def daemon(program: Any) -> Iterator[Daemon]:
    with Daemon(*WITH_REACH) as running:
        yield running


def example(heading: str, daemon: Daemon) -> str:
    return str(EXAMPLES[heading].replace("http://localhost:8470", daemon.url))


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def start_go(daemon: Daemon) -> "subprocess.Popen[str]":
    Path("main.go").write_text(example("Go", daemon))
    output_of("go", "build", "-o", "example", "main.go")
    return subprocess.Popen("./example", stdout=subprocess.PIPE, text=True)


def test_no_example_is_left_out() -> None:
    assert list(EXAMPLES) == ["curl", "Python", "The openai package", "Go"]
    assert PAGE.count("```") == 2 * len(EXAMPLES)


def test_curl(daemon: Daemon, program: Any, expected: Any) -> None:
    lines = output_of("sh", "-ec", example("curl", daemon)).splitlines()
    embedded, classified, attributed, tokenized = (json.loads(x)["results"][0] for x in lines)
    unit = program["vector"] / np.linalg.norm(program["vector"])
    assert embedded["embedding"] == pytest.approx(unit, abs=1e-5)
    assert classified["probabilities"]["Reachable"] == pytest.approx(program["score"], abs=1e-4)
    assert attributed["score"] == pytest.approx(program["score"], abs=1e-4)
    assert tokenized["ids"] == expected["programs"][1]["ids"]


def test_python(daemon: Daemon, program: Any) -> None:
    lines = output_of(sys.executable, "-c", example("Python", daemon)).splitlines()
    scores, calls = zip(*(line.split(" ", 1) for line in lines), strict=True)
    assert list(calls) == program["text"].splitlines()
    assert sum(map(float, scores)) == pytest.approx(sum(program["scores"]), abs=1e-3)


def test_openai(daemon: Daemon, program: Any, expected: Any) -> None:
    a, b = program["vector"], expected["programs"][1]["vector"]
    cosine = np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
    printed = output_of(sys.executable, "-c", example("The openai package", daemon))
    assert float(printed) == pytest.approx(cosine, abs=1e-5)


def test_go_waits_for_the_model(slow_model: Any, program: Any) -> None:
    model, finish_loading = slow_model
    flags = (*WITH_REACH, "--log-level", "debug")
    with Daemon(*flags, model=model, wait=False) as daemon, start_go(daemon) as go:
        daemon.wait_for_log(r"/predictions/.*\b503\b")
        finish_loading()
        assert float(go.communicate()[0]) == pytest.approx(program["score"], abs=1e-4)


def test_go_waits_for_room(program: Any) -> None:
    with (
        Daemon(*WITH_REACH, "--log-level", "debug", "--max-connections", 1) as daemon,
        socket.create_connection(("127.0.0.1", daemon.port)) as occupant,
        start_go(daemon) as go,
    ):
        daemon.wait_for_log(r"/predictions/.*\b429\b")
        occupant.close()
        assert float(go.communicate()[0]) == pytest.approx(program["score"], abs=1e-4)
