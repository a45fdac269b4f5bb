"""The bundled model. Expected values are from PyTorch: see tests/reference/make_mini.py."""

import hashlib
import json
import shutil

import pytest
from harness import BUILD, DATA, ROOT, TINY, Daemon, run_daemon
from mock_server import run_cli

MINI = ROOT / "data/mini"
EXPECTED = json.loads((DATA / "mini.json").read_text())


def test_it_gives_pytorchs_ids_and_vectors():
    texts = [program["text"] for program in EXPECTED]
    with Daemon(model="mini") as daemon:
        tokenized, vectors = daemon.results("tokenize", texts), daemon.vectors(texts)
    for program, tokens, vector in zip(EXPECTED, tokenized, vectors, strict=True):
        assert tokens["ids"] == program["ids"]
        assert vector == pytest.approx(program["vector"], abs=1e-4)


def test_it_is_small_and_keeps_the_bytes_that_stored_classifiers_name():
    weights = hashlib.sha256((MINI / "model.safetensors").read_bytes()).hexdigest()
    assert weights == "227d7bee3294cd35235d3541f6b644be46582201f95b258e43934c1aa0a1ff7a"
    assert sum(file.stat().st_size for file in MINI.iterdir()) <= 8_000_000


def test_pull_finds_it_without_the_hub():
    run = run_cli("pull", "mini", variables={"HF_HUB_OFFLINE": 1})
    assert (run.returncode, run.stdout) == (0, f"{MINI}\n")


def test_a_model_in_a_folder_of_that_name_comes_first(tmp_path):
    (tmp_path / "mini").mkdir()
    assert run_cli("pull", "mini", cwd=tmp_path).stdout == f"{MINI}\n"
    shutil.copyfile(TINY / "config.json", tmp_path / "mini/config.json")
    assert run_cli("pull", "mini", cwd=tmp_path).stdout == "mini\n"


def test_an_installation_finds_it_after_being_moved(tmp_path):
    (tmp_path / "bin").mkdir()
    program = shutil.copy(BUILD / "syzencoderd", tmp_path / "bin")
    shutil.copytree(TINY, tmp_path / "share/syzencoder/mini")
    with Daemon(model="mini", program=program) as daemon:
        assert daemon.vectors(["sync()"]).shape == (1, 40)


def test_the_daemon_never_falls_back_on_it(tmp_path):
    run = run_daemon(env={"HF_HOME": str(tmp_path)})
    assert run.returncode == 1
    assert "zzra1n/SyzEncoder" in run.stderr


def test_a_new_model_without_a_tokenizer_gets_minis(tmp_path):
    shape = ("--layers", "1", "--hidden", "8", "--epochs", "0", "--validation", "0")
    run = run_cli("pretrain", ROOT / "data/examples/test.jsonl", "-o", tmp_path, *shape)
    assert run.returncode == 0, run.stderr
    assert "gets that of mini" in run.stderr
    assert (tmp_path / "tokenizer.json").read_bytes() == (MINI / "tokenizer.json").read_bytes()
