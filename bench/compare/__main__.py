"""Starts the contenders, runs the chosen workloads, and reports."""

import lzma
import signal
import statistics
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

from . import (
    attribution,
    cache,
    daemon,
    explanation,
    lengths,
    machine,
    mini,
    options,
    report,
    tokenizing,
    training,
    workloads,
)
from .daemon import Daemon
from .embedding import Contender, Contest
from .model import Model, Program, read_all_programs, read_programs
from .peers import Peer
from .process import Remote, progress
from .report import Table

PACKAGES = ("torch", "transformers", "tokenizers", "onnxruntime", "openvino", "nncf", "captum")
READING = (
    "figures are medians, and a ratio is the median over turns; the spread is how much slower the "
    "worst round was; a peer's setting ends in workers x threads; peers are given token ids"
)


def make_contender(
    args: Namespace, model: Model, programs: list[Program], name: str, precision: str
) -> Contender:
    if name == daemon.NAME:
        return Daemon(args.build, model, precision, args.daemon_flags)
    if name == daemon.BASELINE:
        return Daemon(args.baseline, model, precision, args.daemon_flags, name)
    return Peer(name, precision, model, cache.converted(args.cache, name, model, programs))


def measure_embedding(
    args: Namespace, model: Model, programs: list[Program], facts: dict[str, str]
) -> list[Table]:
    chosen = workloads.choose(args.workloads, programs, args.count, args.requests)
    if not chosen:
        return []
    measured = {program for workload in chosen for program in workload.programs}
    calibration = [program for program in programs if program not in measured] or programs
    names = [*args.contenders, daemon.BASELINE] if args.baseline else args.contenders
    with ExitStack() as stack:
        contenders = []
        for precision in args.precisions:
            for name in names:
                if (name, precision) == ("onnxruntime", "bf16"):
                    continue  # it has none on x86
                progress(f"starting {name} {precision}")
                contender = make_contender(args, model, calibration, name, precision)
                stack.callback(contender.close)
                contender.prepare(chosen)
                contenders.append(contender)
        contest = Contest(model, contenders, chosen)
        limits = [machine.measure_limits(args.build)]
        for index in range(args.rounds):
            contest.play_round(index)
            limits.append(machine.measure_limits(args.build))
        peaks = {name: max(each.peaks[name] for each in limits) for name in args.precisions}
        cached = statistics.mean(each.cached_product for each in limits)
        known = [f"{peak:.0f} in {name}" for name, peak in peaks.items() if peak]
        facts["Limit, in G operations a second on all cores"] = ", ".join(known) or "unknown"
        facts["A product that never leaves the first-level cache"] = f"{cached:.0f} GFLOP/s"
        return contest.tables(peaks)


def measure_attribution(args: Namespace, model: Model, programs: list[Program]) -> list[Table]:
    with ExitStack() as stack:
        ours = None
        if daemon.NAME in args.contenders:
            ours = stack.enter_context(closing(Daemon(args.build, model, "f32", args.daemon_flags)))
        captum = stack.enter_context(closing(Remote("peer_captum.Attributor", model)))
        return attribution.measure(ours, captum, model, programs, args.steps, args.rounds)


def measure_explanation(args: Namespace, model: Model) -> Table:
    executions = explanation.read_executions(args.programs, model, args.target)
    folder = explanation.train(args.build, args.cache, model, executions)
    flags = [*args.daemon_flags, "--classifier-dir", str(folder)]
    classifier = folder / f"{explanation.NAME}.safetensors"
    with (
        closing(Daemon(args.build, model, "f32", flags)) as ours,
        closing(Remote("peer_captum.Explainer", model, classifier, explanation.LABEL)) as captum,
    ):
        return explanation.measure(ours, captum, executions, args.rounds)


def measure_lengths(args: Namespace, model: Model, programs: list[Program]) -> Table:
    rows = []
    for precision in args.precisions:
        with closing(Daemon(args.build, model, precision, args.daemon_flags)) as ours:
            rows.append(lengths.measure(ours, model, programs))
    return lengths.table(rows)


def measure_training(args: Namespace, model: Model) -> Table:
    programs = read_all_programs(args.programs, model, args.batch * args.training_steps)
    course = training.Course(programs, args.batch, args.dropout)
    return training.measure(args.build, model, course, args.rounds)


def measure_mini(args: Namespace, full: Model) -> Table:
    small = Model((args.mini or args.build / "bundled/mini").resolve())
    with closing(Daemon(args.build, small, "f32", args.daemon_flags)) as ours:
        return mini.measure(
            ours, small, full, args.programs, args.count, args.requests, args.rounds
        )


def revision() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "outside git"


def run(args: Namespace) -> None:
    model = Model(args.model.resolve())
    programs = read_programs(args.programs, model, max(args.count, args.requests))
    versions = [f"{daemon.NAME} {revision()}", *(f"{name} {version(name)}" for name in PACKAGES)]
    facts = {
        "Hardware": machine.describe(),
        "Versions": ", ".join(versions),
        "Model": f"{model.folder.name}, {model.layers} layers of width {model.hidden}",
        "Programs": args.programs.name,
        "Rounds": f"{args.rounds}; {READING}",
    }
    tables = []
    # What has been measured is reported even if a later workload fails.
    try:
        tables += measure_embedding(args, model, programs, facts)
        if "tokenizer" in args.workloads:
            tables.append(tokenizing.measure(args.build, model, programs, args.rounds))
        if "attribution" in args.workloads:
            tables += measure_attribution(args, model, programs)
        if "explanation" in args.workloads:
            tables.append(measure_explanation(args, model))
        if "lengths" in args.workloads:
            tables.append(measure_lengths(args, model, programs))
        if "training" in args.workloads:
            tables.append(measure_training(args, model))
        if "mini" in args.workloads:
            tables.append(measure_mini(args, model))
    finally:
        if tables:
            report.write(facts, tables, args.json or args.build / "bench.json")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(options.parse())
    except (OSError, RuntimeError, lzma.LZMAError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/run: interrupted")
