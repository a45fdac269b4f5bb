"""Explains a classifier trained on coverage, by `tolerance` and by occlusion, beside Captum."""

import hashlib
import json
import lzma
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import daemon
from .daemon import Daemon
from .model import Model, Program, tokenize
from .process import Remote, progress, wait_until_idle
from .report import Row, Table

NAME = "reach"
LABEL = "yes"
TOLERANCE = 0.02
USUAL_STEPS = 50
DOUBLING = (8, 16, 32, 64, 128, 256, 512)
MOST_CALLS = 12
MOST_TOKENS = 256  # keeps Captum's turns to minutes
BATCH_TOKENS = 512
TRAINING_SHARE = 0.7
PER_LABEL = 150
JUDGED = 40


@dataclass(frozen=True)
class Execution:
    program: Program
    reached: list[bool]  # by each call
    later: bool  # than those that are trained on


def read_executions(path: Path, model: Model, target: str) -> list[Execution]:
    texts, reached = [], []
    with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
        for record in map(json.loads, file):
            if "call_functions" not in record:
                raise RuntimeError(f"explanation needs call_functions in every line of {path}")
            texts.append(record["program"])
            reached.append([target in functions for functions in record["call_functions"]])
    return [
        Execution(program, calls, index >= TRAINING_SHARE * len(texts))
        for index, (program, calls) in enumerate(zip(tokenize(texts, model), reached, strict=True))
        if len(calls) <= MOST_CALLS and len(program.ids) <= MOST_TOKENS
    ]


def evenly(executions: list[Execution], most: int) -> list[Execution]:
    count = min(most, len(executions))
    return [executions[index * len(executions) // count] for index in range(count)]


def train(build: Path, cache: Path, model: Model, executions: list[Execution]) -> Path:
    """A pooled classifier, as SyzPilot's are. Gives its folder, which later runs use again."""
    lines = ""
    for label, positive in ("no", False), (LABEL, True):
        earlier = [e for e in executions if not e.later and any(e.reached) == positive]
        for execution in evenly(earlier, PER_LABEL):
            lines += json.dumps({"program": execution.program.text, "label": label}) + "\n"
    stamp = (model.folder / "model.safetensors").stat().st_mtime_ns
    key = hashlib.sha256(f"{model.folder} {stamp} {lines}".encode()).hexdigest()
    folder = cache / f"classifier-{key[:16]}"
    output, labelled = folder / f"{NAME}.safetensors", folder / "labelled.jsonl"
    if not output.exists():
        progress(f"training {output}")
        folder.mkdir(parents=True, exist_ok=True)
        labelled.write_text(lines)
        command: list[Path | str] = [
            build / "syzencoder",
            "finetune",
            labelled,
            "--model",
            model.folder,
        ]
        subprocess.run([*command, "-o", output], stdout=subprocess.DEVNULL, check=True)
    return folder


def ask(ours: Daemon, program: Program, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    (result,) = ours.post("/v1/attribute", [program], classifier=NAME, label=LABEL, **options)
    seconds = time.perf_counter() - start
    wait_until_idle(ours.process.pid)
    return seconds, result


def ask_captum(captum: Remote, program: Program, steps: int) -> tuple[float, float]:
    """Gives the seconds and the delta."""
    seconds, delta = captum.call("explain", program.ids, steps, BATCH_TOKENS // len(program.ids))
    return seconds, delta


def row(contender: str, setting: str, turns: list[tuple[float, int, float]]) -> Row:
    seconds, steps, deltas = zip(*turns, strict=True)
    return {
        "contender": contender,
        "setting": setting,
        "turns": turns,
        "seconds": statistics.fmean(seconds),
        "steps": statistics.fmean(steps),
        "delta": statistics.fmean(map(abs, deltas)) if any(deltas) else None,
    }


def take_turns(ours: Daemon, captum: Remote, programs: list[Program]) -> list[Row]:
    adaptive, doubling, occlusion, usual = [], [], [], []
    for program in programs:
        progress(f"explanation of {len(program.ids)} tokens")
        seconds, result = ask(ours, program, tolerance=TOLERANCE)
        adaptive.append((seconds, result["steps"], result["delta"]))
        spent, taken = 0.0, 0
        for steps in DOUBLING:
            seconds, delta = ask_captum(captum, program, steps)
            spent, taken = spent + seconds, taken + steps
            if abs(delta) < TOLERANCE:
                break
        doubling.append((spent, taken, delta))
        seconds, result = ask(ours, program, method="occlusion")
        occlusion.append((seconds, len(result["calls"]), 0.0))
        seconds, delta = ask_captum(captum, program, USUAL_STEPS)
        usual.append((seconds, USUAL_STEPS, delta))
    rows = [
        row(daemon.NAME, f"tolerance {TOLERANCE}", adaptive),
        row("captum", f"doubling from {DOUBLING[0]} steps to at most {DOUBLING[-1]}", doubling),
        row(daemon.NAME, "occlusion", occlusion),
        row("captum", f"{USUAL_STEPS} steps", usual),
    ]
    for own, peer in zip(rows[::2], rows[1::2], strict=True):
        own["ratio"] = peer["seconds"] / own["seconds"]
    return rows


def top_call_reached(ours: Daemon, execution: Execution) -> bool:
    calls = ask(ours, execution.program, method="occlusion")[1]["calls"]
    return execution.reached[max(range(len(calls)), key=lambda index: calls[index]["score"])]


def measure(ours: Daemon, captum: Remote, executions: list[Execution], count: int) -> Table:
    positives = [e for e in executions if e.later and any(e.reached) and len(e.reached) > 1]
    if not positives:
        raise RuntimeError("no later program reached --target")
    programs = [execution.program for execution in evenly(positives, count)]
    ask(ours, programs[0], steps=1)
    ask_captum(captum, programs[0], 2)
    rows = take_turns(ours, captum, programs)
    judged = evenly(positives, JUDGED)
    right = statistics.fmean(top_call_reached(ours, execution) for execution in judged)
    chance = statistics.fmean(statistics.fmean(execution.reached) for execution in judged)
    tokens = statistics.fmean(len(program.ids) for program in programs)
    note = (
        f"Means over {len(programs)} later programs that reached the target, of {tokens:.0f} "
        f"tokens on average and 2 to {MOST_CALLS} calls. Of {len(judged)} such programs, "
        f"occlusion's top call had reached it in {right:.0%}, and a random call in {chance:.0%}."
    )
    return Table("explanation", note, rows)
