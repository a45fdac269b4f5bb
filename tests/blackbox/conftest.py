import shutil

import pytest
from harness import CLASSIFIERS, TINY, TINY_ROBERTA, Daemon, expected_answers


@pytest.fixture(scope="session")
def expected():
    return expected_answers(TINY)


@pytest.fixture(scope="session")
def daemon():
    """The tiny BERT with its three classifiers, and no cache to hide a second computation."""
    with Daemon("--classifier-dir", CLASSIFIERS, "--cache-mb", 0, "--threads", 3) as running:
        yield running


@pytest.fixture(scope="session")
def roberta():
    with Daemon("--cache-mb", 0, model=TINY_ROBERTA) as running:
        yield running


@pytest.fixture
def model_copy(tmp_path):
    """A copy of the tiny BERT's folder that a test may change."""
    folder = tmp_path / "model"
    folder.mkdir()
    for file in TINY.iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder
