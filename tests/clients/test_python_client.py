"""clients/python against the real daemon, and against PyTorch's answers."""

# mypy: allow-untyped-decorators
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import DATA, ROOT, Daemon, distinct_programs, wait_until
from syzencoder import Client, Error, InputWarning

pytestmark = pytest.mark.filterwarnings("error::syzencoder.InputWarning")


@pytest.fixture
def client(daemon: Daemon) -> Client:
    return Client(daemon.url + "/", batch_size=2)


@pytest.fixture
def texts(expected: Any) -> list[str]:
    return [program["text"] for program in expected["programs"][:5]]


def test_embed(client: Client, texts: list[str], expected: Any) -> None:
    wanted = np.array([program["vector"] for program in expected["programs"][:5]])
    vectors = client.embed(text.encode() for text in texts)
    assert vectors.dtype == np.float32 and vectors.flags.writeable
    np.testing.assert_allclose(vectors, wanted, atol=1e-4)

    unit = wanted[:1] / np.linalg.norm(wanted[0])
    np.testing.assert_allclose(client.embed(texts[0], normalize=True), unit, atol=1e-5)
    assert client.embed([]).shape == (0, 40)


def test_calls_and_tokens(client: Client, texts: list[str], expected: Any) -> None:
    calls = client.embed_calls(texts)
    assert [matrix.shape for matrix in calls] == [(text.count("\n"), 40) for text in texts]
    np.testing.assert_allclose(calls[1][0], expected["programs"][1]["vector"], atol=1e-4)
    ids = [program["ids"] for program in expected["programs"][:5]]
    assert [row.tolist() for row in client.tokenize(texts)] == ids


def test_coverage() -> None:
    wanted = json.loads((DATA / "scout-head.json").read_text())[0]
    text, likeliest = wanted["text"], dict(list(wanted["likeliest"].items())[:3])
    with Daemon(model="scout") as scout:
        client = Client(scout.url, batch_size=2)
        assert client.coverage([text] * 3, top=3) == [pytest.approx(likeliest, rel=1e-3)] * 3
        assert list(client.coverage(text, functions="fdget")[0]) == ["fdget"]
        with pytest.raises(Error, match="no_such"):
            client.coverage(text, functions={"no_such"})


def test_classify(client: Client, texts: list[str], expected: Any) -> None:
    wanted = expected["classifiers"]["stage3"]["probabilities"][:5]
    answer = client.classify("stage3", texts)
    rows = [[row[label] for label in answer.labels] for row in wanted]
    assert len(answer.labels) == len(wanted[0])
    np.testing.assert_allclose(answer.probabilities, rows, atol=1e-4)
    assert answer.skip.tolist() == [False] * 5


def test_attribute_slices_bytes(client: Client, texts: list[str], expected: Any) -> None:
    wanted = expected["classifiers"]["stage1"]["third_by_label"]["Reachable"]
    answer = client.attribute("# é\n" + texts[2], classifier="stage1", label="Reachable")
    assert (answer.label, answer.calls) == ("Reachable", texts[2].splitlines())
    assert answer.score == pytest.approx(wanted["score"], abs=1e-4)
    assert answer.call_scores.sum() == pytest.approx(sum(wanted["scores"]), abs=1e-3)


def test_a_cut_or_a_stray_line_is_a_warning(client: Client, expected: Any) -> None:
    with pytest.warns(InputWarning, match="cut.*program 2") as caught:
        client.embed(["sync()", "sync()", expected["programs"][5]["text"]])
    assert caught[0].filename == __file__
    with pytest.warns(InputWarning, match="program 1: line 2 is not a call"):
        client.embed(["sync()", "sync()\nhello"])


def test_an_error_says_which_program(client: Client) -> None:
    with pytest.raises(Error, match=r"starts at program 2: programs\[1\]") as caught:
        client.embed(["sync()"] * 3 + [""])
    assert (caught.value.status, caught.value.code) == (400, "invalid_request")


def test_large_programs_go_in_small_batches() -> None:
    with Daemon("--max-body-bytes", 2 << 20) as daemon:
        assert len(Client(daemon.url).embed(["sync()\n#" + "-" * 600_000] * 4)) == 4


def test_it_waits_for_the_model(slow_model: Any) -> None:
    model, finish_loading = slow_model
    with (
        Daemon("--log-level", "debug", model=model, wait=False) as daemon,
        ThreadPoolExecutor() as pool,
    ):
        vectors = pool.submit(Client(daemon.url).embed, "sync()")
        daemon.wait_for_log(r"/v1/embed 503")
        finish_loading()
        assert vectors.result().shape == (1, 40)


def test_a_key_is_trimmed_and_never_shown(tmp_path: Path) -> None:
    (tmp_path / "api.key").write_text("s3cret\n")
    with Daemon("--api-key-file", tmp_path / "api.key") as daemon:
        for key in "s3cret\n", "\ufeff s3cret\r\n":
            assert Client(daemon.url, key=key).info()
    for url, key in [
        (daemon.url, "s3cret\nx"),
        (daemon.url, "s3cret\u20ac"),
        ("http://a:s3cret@b", ""),
    ]:
        with pytest.raises(ValueError) as caught:
            Client(url, key=key)
        assert "s3cret" not in repr(caught.value)


def test_learning(tmp_path: Path, key_file: Path) -> None:
    reached = np.arange(200) % 5 == 0
    programs = [
        text + "pipe2(0x0, 0x0)\n" * int(hit)
        for text, hit in zip(distinct_programs(200), reached, strict=True)
    ]
    with Daemon("--state-dir", tmp_path / "state", "--admin-key-file", key_file) as daemon:
        with pytest.raises(Error) as caught:
            Client(daemon.url).submit("pipes", programs, reached)
        assert caught.value.status == 401

        client = Client(daemon.url, key=key_file.read_text())
        with pytest.raises(ValueError):
            client.submit("pipes", programs, reached[1:])
        assert client.submit("pipes", programs, reached, reach=["do_pipe2"]) == 200
        wait_until(lambda: client.status("pipes")["state"] == "idle")
        answer, status = client.classify("pipes", programs), client.status("pipes")
    assert (status["examples"], status["targets"]) == (200, ["do_pipe2"])
    assert answer.skip.tolist() == (~reached).tolist()
    assert set(answer.versions) == {status["version"]}


def test_the_installed_package_is_typed(tmp_path: Path) -> None:
    """Unlike scripts/lint, this sees NumPy's types."""
    source, site = ROOT / "clients/python", tmp_path / "site"
    strict = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", str(tmp_path / "cache")]
    subprocess.run([*strict, "syzencoder"], cwd=source, check=True)

    copy = shutil.copytree(source, tmp_path / "source")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", str(site)]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, copy], check=True)
    assert (site / "syzencoder/py.typed").exists()
    use = [sys.executable, "-c", "from syzencoder import Client"]
    subprocess.run(use, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
