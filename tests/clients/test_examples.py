"""The examples in docs/clients.md and docs/hook.md, changed only in the daemon's address."""

# mypy: allow-untyped-decorators
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import CLASSIFIERS, PATIENCE, ROOT, Daemon

PAGE = (ROOT / "docs/clients.md").read_text()
HOOK = (ROOT / "docs/hook.md").read_text()
EXAMPLES = dict(re.findall(r"^## ([^\n]+)\n.*?^```\w+\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
EMBEDDERS = ["The openai package", "Hugging Face's client", "LangChain", "LlamaIndex"]


@pytest.fixture(autouse=True)
def program(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, expected: Any) -> Any:
    """Moves to a folder with the files that the page names, and returns PyTorch's answers."""
    answers = expected["classifiers"]["stage1"]
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(CLASSIFIERS / "stage1.safetensors", "reach.safetensors")
    Path("repro.syz").write_text(expected["programs"][2]["text"])
    return expected["programs"][2] | answers["third_by_label"]["Reachable"]


@pytest.fixture
def cosine(program: Any, expected: Any) -> float:
    """Of repro.syz and sync()."""
    a, b = program["vector"], expected["programs"][1]["vector"]
    return float(np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


@pytest.fixture
def daemon(program: Any) -> Iterator[Daemon]:
    with Daemon("--classifier-dir", ".") as running:
        yield running


def example(heading: str, daemon: Daemon) -> str:
    return str(EXAMPLES[heading].replace("http://localhost:8470", daemon.url))


def output_of(*command: str, **variables: str) -> str:
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=PATIENCE)


def run_python(heading: str, daemon: Daemon) -> list[str]:
    code, package = example(heading, daemon), str(ROOT / "clients/python")
    return output_of(sys.executable, "-c", code, PYTHONPATH=package).splitlines()


def test_no_example_is_left_out() -> None:
    assert list(EXAMPLES) == ["Python", *EMBEDDERS]
    assert PAGE.count("```") == 2 * len(EXAMPLES)


def test_python(daemon: Daemon, program: Any, cosine: float) -> None:
    similarity, probability, *lines = run_python("Python", daemon)
    assert float(similarity) == pytest.approx(cosine, abs=1e-5)
    assert float(probability) == pytest.approx(program["score"], abs=1e-4)
    scores, calls = zip(*(line.split(" ", 1) for line in lines), strict=True)
    assert list(calls) == program["text"].splitlines()
    assert sum(map(float, scores)) == pytest.approx(sum(program["scores"]), abs=1e-3)


@pytest.mark.parametrize(
    ("heading", "count"), [("The openai package", 1), ("LangChain", 1), ("LlamaIndex", 2)]
)
def test_embedders(daemon: Daemon, cosine: float, heading: str, count: int) -> None:
    printed = [float(line) for line in run_python(heading, daemon)]
    assert printed == pytest.approx([cosine] * count, abs=1e-5)


def test_hugging_face(daemon: Daemon, cosine: float, expected: Any) -> None:
    *cosines, likeliest = run_python("Hugging Face's client", daemon)
    assert [float(line) for line in cosines] == pytest.approx([cosine] * 2, abs=1e-5)
    label, score = likeliest.split()
    assert float(score) > 0.5
    wanted = expected["classifiers"]["stage1"]["probabilities"][2][label]
    assert float(score) == pytest.approx(wanted, abs=1e-4)


def test_go(key_file: Path) -> None:
    edit = re.search(r"`(go mod edit -require [^`]*)`", HOOK)
    code = re.search(r"^```go\n(.*?)^```", HOOK, re.MULTILINE | re.DOTALL)
    assert edit and code
    output_of("go", "mod", "init", "fuzzer")
    output_of(*(word.replace("PATH", str(ROOT)) for word in edit[1].split()))
    with Daemon("--state-dir", "state", "--admin-key-file", key_file) as daemon:
        Path("main.go").write_text(code[1].replace("http://localhost:8470", daemon.url))
        printed = output_of("go", "run", ".", "repro.syz", ADMIN_KEY=key_file.read_text())
        assert daemon.get("/v1/classifiers/accept").json["examples"] == 1
    assert "Decided:1 Skipped:0 Explored:0 Failed:1 Reported:1" in printed
