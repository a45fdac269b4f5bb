"""Runs the training commands, and reads what PyTorch made of the same work."""

import json
import re
import shutil
import subprocess

import numpy as np
from harness import (
    BUILD,
    CLASSIFIERS,
    DATA,
    PATIENCE,
    TINY,
    clean_environment,
    pack_tensors,
    read_tensors,
)

TRAINING = DATA / "training"
PROGRAMS = TRAINING / "programs.jsonl"
STAGE3 = CLASSIFIERS / "stage3.safetensors"


def command_line(command, *arguments):
    return [BUILD / "syzencoder", command, "--threads", "1", *map(str, arguments)]


def run(*arguments, status=0):
    done = subprocess.run(
        command_line(*arguments),
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == status, done.stderr
    return done


def tiny_with_predictor(folder):
    shutil.copytree(TINY, folder)
    tensors = read_tensors(TINY / "model.safetensors")[0]
    tensors |= read_tensors(TRAINING / "predictor.safetensors")[0]
    (folder / "model.safetensors").write_bytes(pack_tensors(tensors))
    return folder


def assert_steps_as_in_pytorch(name, arguments, result):
    """Returns the tensors of `result` that PyTorch did not train."""
    samples, metadata = read_tensors(TRAINING / f"steps-{name}.safetensors")
    case = json.loads(metadata["case"])
    flags = [f"--{flag}={value}" for flag, value in case["flags"].items()]
    log = run(*arguments, *flags, "--no-dropout", "--validation=0", "--log-level=debug").stderr
    losses = [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", log)]
    np.testing.assert_allclose(losses, case["losses"], rtol=1e-5)

    trained = read_tensors(result)[0]
    for tensor, expected in samples.items():
        actual = trained.pop(tensor).ravel()[:: case["stride"]][: len(expected)]
        # Softmax ignores the keys' bias, so its gradient is only rounding, which Adam magnifies.
        if not tensor.endswith("key.bias"):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, err_msg=tensor)
    return trained
