"""A reach classifier in NumPy, from the formulas and the file format in docs/internals/."""

import hashlib
import json
import shutil

import numpy as np
from harness import TINY_ROBERTA, pack_tensors, read_tensors

NAME, FAMILY, VALUE, MAKER = 1, 2, 3, 10
WORD = 2**64


def mix(state, value):
    state = (state * 0x9E3779B97F4A7C15 + value + 1) % WORD
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % WORD
    state = (state ^ state >> 27) * 0x94D049BB133111EB % WORD
    return state ^ state >> 31


def fnv(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % WORD
    return state


def feature(fact, name, place=0, value=0):
    """Of the call `name`, with `value` as its top-level argument at `place`, from 1."""
    return mix(mix(fact, fnv(name)), mix(place, value))


def features_of_name(name):
    """All that a call without arguments has."""
    base, _, variant = name.partition("$")
    family = f"{base}${variant.partition('_')[0]}" if variant else base
    return [
        feature(NAME, name),
        mix(mix(NAME, mix(NAME, fnv(base))), mix(0, 0)),
        mix(mix(FAMILY, mix(FAMILY, fnv(family))), 0),
    ]


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def probabilities(call_logits, calibration):
    """From [..., calls, steps] to [..., steps + 1]."""
    pooled = np.logaddexp.reduce(call_logits, axis=-2)
    logits = calibration[:, 0] * pooled + calibration[:, 1]
    one = np.ones((*logits.shape[:-1], 1))
    came = np.concatenate([one, np.cumprod(sigmoid(logits), -1)], -1)
    return came * np.concatenate([sigmoid(-logits), one], -1)


def average_precision(labels, scores):
    """scikit-learn's: the sum over distinct thresholds of precision times the recall gained."""
    labels, scores = np.array(labels), np.array(scores)
    gains = (labels[scores == t].sum() * labels[scores >= t].mean() for t in set(scores))
    return sum(gains) / labels.sum()


def pack_checked(tensors, metadata):
    """With a checksum where the format wants it, which needs a header without blanks there."""
    prefix = b'{"__metadata__":{"checksum":"'
    rest = pack_tensors(tensors, {"checksum": "0" * 64} | metadata)
    size, rest = int.from_bytes(rest[:8], "little") - 2, rest[8 + len(prefix) + 2 + 64 :]
    return size.to_bytes(8, "little") + prefix + hashlib.sha256(rest).hexdigest().encode() + rest


def describe(model, labels, **more):
    weights = (model / "model.safetensors").read_bytes()
    return {
        "format": "syzencoder-classifier",
        "format_version": "2",
        "kind": "reach",
        "form": "calls-1",
        "features_version": "1",
        "base_sha256": hashlib.sha256(weights).hexdigest(),
        "labels": json.dumps(labels),
        "threshold": "0.2",
        "recall": "0.9",
    } | more


def model_of_calls(folder, head=None):
    """The tiny RoBERTa, set to read calls apart. `head` is (names, weights, bias)."""
    shutil.copytree(TINY_ROBERTA, folder, copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"syzencoder_form": "calls-1"}))
    if head:
        tensors, metadata = read_tensors(folder / "model.safetensors")
        tensors |= {"coverage.weight": np.float32(head[1]), "coverage.bias": np.float32(head[2])}
        metadata["syzencoder_coverage_version"] = "1"
        metadata["syzencoder_coverage_functions"] = json.dumps(head[0])
        (folder / "model.safetensors").write_bytes(pack_tensors(tensors, metadata))
    return folder
