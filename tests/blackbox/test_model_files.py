"""Model folders as they come in the wild, and damaged ones."""

import json
import struct

import numpy as np
import pytest
from harness import TINY, TINY_ROBERTA, Daemon, pack_tensors, read_tensors, run_daemon
from numpy.testing import assert_allclose

WEIGHTS, _ = read_tensors(TINY / "model.safetensors")
GOOD = pack_tensors(WEIGHTS)
KEY = "encoder.layer.1.attention.self.key.weight"


def old_name(name):
    return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")


STORED_FORMS = {
    "F16": {name: value.astype("f2") for name, value in WEIGHTS.items()},
    "BF16": {name: (value.view("u4") >> 16).astype("u2") for name, value in WEIGHTS.items()},
    "old names and extras": {
        "bert.embeddings.position_ids": np.arange(1024).reshape(1, -1),
        "cls.empty": np.zeros(0, "f4"),
        "cls.predictions.bias": np.zeros(3, "f2"),
        **{old_name(name): value for name, value in WEIGHTS.items()},
    },
}


@pytest.mark.parametrize("form", STORED_FORMS)
def test_every_stored_form_gives_the_same_vector(model_copy, expected, form):
    (model_copy / "model.safetensors").write_bytes(pack_tensors(STORED_FORMS[form]))
    first = expected["programs"][0]
    with Daemon(model=model_copy) as daemon:
        assert_allclose(daemon.vectors(first["text"])[0], first["vector"], atol=1e-5)


def assert_refused(folder, file, words):
    run = run_daemon("--model", folder)
    assert run.returncode == 1
    assert str(folder / file) in run.stderr and words in run.stderr, run.stderr


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def tensor(offsets, dtype="F32", shape=(1,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


DAMAGED_WEIGHTS = {
    "it has no header": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "a PyTorch checkpoint": b"PK\3\4" + bytes(99),
    "header size is absurd": b"<!DOCTYPE html>",
    "cut short within its header": GOOD[:100],
    "cut short: 5 bytes are missing": GOOD[:-5],
    "2 bytes follow the last tensor": GOOD + b"..",
    "bad header: invalid JSON": GOOD[:8] + b"?" + GOOD[9:],
    "not a JSON object": with_header([]),
    "entry for a is malformed": with_header({"a": tensor([0, 4], shape=[-1])}, bytes(4)),
    "entry for b is malformed": with_header({"b": tensor([0, 0], shape=[2**62, 8])}),
    "unknown type F33": with_header({"a": tensor([0, 4], "F33")}, bytes(4)),
    "size of a does not match": with_header({"a": tensor([0, 8])}, bytes(8)),
    "overlaps": with_header({"a": tensor([0, 4]), "b": tensor([2, 6])}, bytes(6)),
    f"{KEY} is missing": pack_tensors({k: v for k, v in WEIGHTS.items() if k != KEY}),
    "has shape [1600], but the config calls for [40, 40]": pack_tensors(
        WEIGHTS | {KEY: WEIGHTS[KEY].ravel()}
    ),
    "has shape of 3 dimensions": pack_tensors(WEIGHTS | {KEY: WEIGHTS[KEY][None]}),
    "is F64; only": pack_tensors(WEIGHTS | {KEY: WEIGHTS[KEY].astype("f8")}),
    "holds a NaN": pack_tensors(WEIGHTS | {KEY: np.full((40, 40), np.nan, "f4")}),
    "or an infinity": pack_tensors(WEIGHTS | {KEY: np.full((40, 40), -np.inf, "f2")}),
}


@pytest.mark.parametrize("words", DAMAGED_WEIGHTS)
def test_damaged_weights(model_copy, words):
    (model_copy / "model.safetensors").write_bytes(DAMAGED_WEIGHTS[words])
    assert_refused(model_copy, "model.safetensors", words)


@pytest.mark.parametrize(
    ("change", "file", "words"),
    [
        ({"model_type": "gpt2"}, "config.json", 'model_type "gpt2" is not supported'),
        ({"model_type": None}, "config.json", "no model_type"),
        ({"hidden_act": "gelu_new"}, "config.json", 'hidden_act "gelu_new" is not supported'),
        ({"position_embedding_type": "relative_key"}, "config.json", '"relative_key" is not'),
        ({"is_decoder": True}, "config.json", "is_decoder"),
        ({"hidden_size": "40"}, "config.json", "hidden_size must be a whole number"),
        ({"num_hidden_layers": 0}, "config.json", "num_hidden_layers must be"),
        ({"num_attention_heads": 3}, "config.json", "not a multiple"),
        ({"layer_norm_eps": 0}, "config.json", "layer_norm_eps"),
        (
            {"vocab_size": 300},
            "tokenizer.json",
            "has 340 tokens, but the config's vocab_size is 300",
        ),
        ({"num_hidden_layers": 4}, "model.safetensors", "encoder.layer.3."),
        (
            {"intermediate_size": 80},
            "model.safetensors",
            "[72, 40], but the config calls for [80, 40]",
        ),
        ({"max_position_embeddings": 512}, "model.safetensors", "position_embeddings.weight has"),
    ],
)
def test_configs_that_do_not_fit(model_copy, change, file, words):
    config = json.loads((TINY / "config.json").read_text())
    (model_copy / "config.json").write_text(json.dumps(config | change))
    assert_refused(model_copy, file, words)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_garbled_or_missing(model_copy, file):
    (model_copy / file).write_text("{oops")
    assert_refused(model_copy, file, "JSON" if file.endswith("json") else "not a safetensors file")
    (model_copy / file).unlink()
    assert_refused(model_copy, file, "No such file")


def test_positions_that_the_markers_would_fill(model_copy):
    config = json.loads((TINY_ROBERTA / "config.json").read_text())
    (model_copy / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 4}))
    (model_copy / "tokenizer.json").write_bytes((TINY_ROBERTA / "tokenizer.json").read_bytes())
    assert_refused(model_copy, "tokenizer.json", "adds more tokens than the model has positions")


def test_info_describes_the_model(roberta):
    info = roberta.get("/v1/info").json
    wanted = {"architecture": "roberta", "dimensions": 32, "max_tokens": 128, "precision": "f32"}
    assert info.items() >= (wanted | {"model": str(TINY_ROBERTA)}).items()
