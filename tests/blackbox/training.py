"""Runs the training commands, and reads what PyTorch made of the same work."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
from harness import (
    BUILD,
    CLASSIFIERS,
    DATA,
    PATIENCE,
    TINY,
    clean_environment,
    overriding,
    pack_tensors,
    read_tensors,
)

TRAINING = DATA / "training"
PROGRAMS = TRAINING / "programs.jsonl"
STAGE3 = CLASSIFIERS / "stage3.safetensors"
RECORDS = [json.loads(line) for line in PROGRAMS.read_text().splitlines()]
STORED = TRAINING / "version1"
STORED_VERSIONS = STORED, TRAINING / "version2"

# Steps that cost next to nothing, and enough of them for stop_at().
LONG_RUN = "--steps=120", "--batch=2", "--max-tokens=8", "--validate-every=30"
LONG_RUN += ("--learning-rate=0.003",)


def command_line(command, *arguments):
    return overriding(BUILD / "syzencoder", command, "--threads", "1", *map(str, arguments))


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


def report(*arguments):
    return json.loads(run(*arguments).stdout)


def refusal(*arguments):
    return run(*arguments, status=1).stderr.splitlines()[-1]


def stop_at(step, signal, *arguments):
    """Signals a run after that step. A small pipe keeps it from getting 60 steps further."""
    ours, theirs = os.pipe()
    fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, 4096)
    command = command_line(*arguments, "--log-level=debug")
    with (
        subprocess.Popen(command, env=clean_environment(), stderr=theirs) as process,
        os.fdopen(ours, "rb", buffering=0) as log,
    ):
        os.close(theirs)
        assert any(f"step {step}: loss".encode() in line for line in log)
        process.send_signal(signal)
        rest = log.read().decode()
    assert process.returncode == -signal, rest
    return rest


@contextmanager
def waiting_for_input(*arguments):
    """A run that has begun to read standard input, as it took more than a pipe holds."""
    command = command_line(*arguments, "-")
    with subprocess.Popen(command, env=clean_environment(), stdin=subprocess.PIPE) as process:
        try:
            process.stdin.write(json.dumps(RECORDS[0] | {"filler": "x" * 2**20}).encode())
            process.stdin.flush()
            yield
        finally:
            process.kill()


def validations(log):
    """Each step's validation loss, and its perplexity or macro-F1."""
    found = re.findall(r"step (\d+) of \d+: validation loss (\S+), \S+ ([\d.]+)", log)
    return {int(step): (float(loss), float(figure)) for step, loss, figure in found}


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_close_tensors(path, expected_path):
    actual, expected = read_tensors(path)[0], read_tensors(expected_path)[0]
    assert actual.keys() == expected.keys()
    for name in actual:
        if not is_only_rounding(name):
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)


def is_only_rounding(name):
    """Softmax ignores the keys' bias, so its gradient is rounding error, which Adam magnifies."""
    return name.endswith("key.bias")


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
        if not is_only_rounding(tensor):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, err_msg=tensor)
    return trained
