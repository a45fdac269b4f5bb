"""Integrated gradients: /v1/attribute beside Captum."""

import statistics
import time

import numpy as np

from . import report
from .daemon import Daemon
from .model import Model, Program, nearest
from .process import Remote, progress, wait_until_idle
from .report import Row, Table

LENGTHS = (64, 256)
BATCHES = (1, 2, 4, 8, 16)
MOST_BATCH_TOKENS = 1024
FEW_STEPS = 2


def run_ours(daemon: Daemon, program: Program, steps: int) -> tuple[float, list[float]]:
    start = time.perf_counter()
    (result,) = daemon.post("/v1/attribute", [program], steps=steps)
    seconds = time.perf_counter() - start
    wait_until_idle(daemon.process.pid)
    return seconds, [token["score"] for token in result["tokens"]]


def best_batch(captum: Remote, program: Program, steps: int) -> int:
    length = len(program.ids)
    largest = max(1, min(steps, MOST_BATCH_TOKENS // length))
    step_ms = {}
    for batch in (batch for batch in BATCHES if batch <= largest):
        tried = max(batch, min(steps, 2 * FEW_STEPS))
        _, seconds, _ = captum.call("attribute", program.ids, length, tried, batch)
        step_ms[batch] = round(1000 * seconds / tried)
    progress(f"trial of captum at {length} tokens, ms a step by batch size: {step_ms}")
    return min(step_ms, key=step_ms.__getitem__)


def padded_row(captum: Remote, model: Model, program: Program) -> Row:
    """Its cost is the same for any program. The steps alone are timed, since they are so few."""
    progress("attribution: captum, padded")
    _, seconds, _ = captum.call("attribute", program.ids, model.max_tokens, FEW_STEPS, 1)
    return row("captum", f"padded to {model.max_tokens:,}", [seconds], FEW_STEPS)


def row(contender: str, setting: str, seconds: list[float], steps: int) -> Row:
    return {
        "contender": contender,
        "setting": setting,
        "round_seconds": seconds,
        "step_ms": 1000 * statistics.median(seconds) / steps,
        "spread": report.spread(seconds),
    }


def compare(
    daemon: Daemon | None, captum: Remote, program: Program, steps: int, rounds: int
) -> list[Row]:
    length = len(program.ids)
    batch = best_batch(captum, program, steps)
    ours, theirs = [], []
    for index in range(rounds):
        progress(f"round {index + 1}: attribution at {length} tokens")
        seconds, _, expected = captum.call("attribute", program.ids, length, steps, batch)
        theirs.append(seconds)
        if daemon:
            seconds, scores = run_ours(daemon, program, steps)
            ours.append(seconds)
    peer = row("captum", f"unpadded, batches of {batch}", theirs, steps)
    if not daemon:
        return [peer]
    difference = np.abs(np.subtract(scores, expected)).max() / np.abs(expected).max()
    own = row(daemon.name, daemon.flags, ours, steps) | report.lead(ours, theirs)
    return [own | {"difference": difference}, peer]


def measure(
    daemon: Daemon | None,
    captum: Remote,
    model: Model,
    programs: list[Program],
    steps: int,
    rounds: int,
) -> list[Table]:
    chosen = {length: nearest(programs, length, 1)[0] for length in LENGTHS}
    shortest = chosen[LENGTHS[0]]
    captum.call("attribute", shortest.ids, len(shortest.ids), FEW_STEPS, 1)
    if daemon:
        run_ours(daemon, shortest, FEW_STEPS)
    padded = padded_row(captum, model, shortest)
    tables = []
    for length, program in chosen.items():
        rows = [*compare(daemon, captum, program, steps, rounds), dict(padded)]
        if daemon:
            rows[-1]["our_ratio"] = padded["step_ms"] / rows[0]["step_ms"]
        note = (
            f"{steps} steps on a program of {len(program.ids)} tokens, in f32. The difference is "
            "the largest from Captum's token scores, over the largest score."
        )
        tables.append(Table(f"attribution-{length}", note, rows))
    return tables
