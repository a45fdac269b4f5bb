"""The bundled model of coverage. Expected values: see tests/reference/make_scout.py."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD, DATA, PATIENCE, ROOT, Daemon, clean_environment, read_tensors
from training import TRAINING, run, write_records

SCOUT = ROOT / "data/scout"
EXPECTED = json.loads((DATA / "scout.json").read_text())


def functions_of(folder):
    metadata = read_tensors(folder / "model.safetensors")[1]
    return json.loads(metadata["syzencoder_coverage_functions"])


def test_it_gives_pytorchs_ids_and_vectors():
    texts = [program["text"] for program in EXPECTED]
    with Daemon(model="scout") as daemon:
        tokenized = daemon.results("tokenize", texts, max_tokens=32)
        vectors = daemon.vectors(texts)
    for program, tokens, vector in zip(EXPECTED, tokenized, vectors, strict=True):
        assert tokens["ids"] == program["ids"]
        assert vector == pytest.approx(np.mean(program["calls"], 0), abs=1e-4)


def test_it_is_small_and_keeps_the_bytes_that_stored_classifiers_name():
    assert sum(file.stat().st_size for file in SCOUT.iterdir()) <= 8_000_000
    weights = hashlib.sha256((SCOUT / "model.safetensors").read_bytes()).hexdigest()
    assert weights == "6ce1bc78f30cebd0be4f37b4d0f3582be21df8f8c1cc8304f65e572a0192f88c"


def test_a_new_model_of_coverage_gets_its_shape_and_tokenizer(tmp_path):
    data = TRAINING / "coverage.jsonl"
    run("pretrain", data, "--objective=coverage", "--epochs=0", "-o", tmp_path)
    for name in "config.json", "tokenizer.json":
        assert (tmp_path / name).read_bytes() == (SCOUT / name).read_bytes()


def test_its_script_shows_a_model_neither_hidden_files_nor_the_last_30_percent(tmp_path):
    early = {"program": "a()", "call_functions": [["pipe_read", "pipe_write", "fput", "sock_poll"]]}
    late = {"program": "b()", "call_functions": [["late"]]}
    campaign = write_records(tmp_path / "campaign.jsonl", [early] * 14 + [late] * 6)
    files = {"fs/pipe.c": ["pipe_read", "pipe_write"], "net/socket.c": ["sock_poll"]}
    coverage = [
        {"file_path": path, "functions": [{"func_name": name} for name in names]}
        for path, names in files.items()
    ]
    export = write_records(tmp_path / "export.jsonl", [{"coverage": coverage}])
    command = sys.executable, ROOT / "scripts/make-scout", campaign, tmp_path / "out"
    subprocess.run(
        [*command, "--export", export, "--hide", "pipe_read", "net/socket.c"],
        env=clean_environment({"BUILD_DIR": str(BUILD)}),
        timeout=PATIENCE,
        check=True,
    )
    assert functions_of(tmp_path / "out") == ["fput"]
