# mypy: allow-untyped-decorators
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import CLASSIFIERS, TINY, Daemon, expected_answers

# Every client here talks to loopback, and to nothing in between.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"


@pytest.fixture(scope="session")
def expected() -> Any:
    return expected_answers(TINY)


@pytest.fixture(scope="session")
def daemon() -> Iterator[Daemon]:
    with Daemon("--classifier-dir", CLASSIFIERS) as running:
        yield running


@pytest.fixture
def key_file(tmp_path: Path) -> Path:
    path = tmp_path / "key"
    path.write_text("sesame")
    return path


@pytest.fixture
def slow_model(tmp_path: Path) -> tuple[Path, Callable[[], object]]:
    """A model that is loading until the function is called: its config.json is a pipe."""
    folder = tmp_path / "model"
    folder.mkdir()
    for name in ("model.safetensors", "tokenizer.json"):
        shutil.copyfile(TINY / name, folder / name)
    pipe = folder / "config.json"
    os.mkfifo(pipe)
    return folder, lambda: pipe.write_bytes((TINY / "config.json").read_bytes())
