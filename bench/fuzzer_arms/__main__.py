"""Runs arms of a real syz-manager side by side, each on one core, and compares their coverage."""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

from configuration import Arm, ArmError, Json, Setup, merge
from guest import Guest, build_guest
from picture import draw
from running import Plan, Record, run_arms

ARM_HELP = """NAME[,KEY=VALUE]... The keys are core; syzkaller, in place of --syzkaller; corpus, a
corpus.db to start from; settings, a JSON file to merge into the configuration, such as a
focus.json; config, a whole configuration to use as it is; and daemon, a command that runs at the
arm's cost. Arms take the cores in turn"""


def parse_arm(text: str, core: int) -> Arm:
    name, *pairs = text.split(",")
    paths: dict[str, Path] = {}
    settings: Json = {}
    daemon: list[str] = []
    for key, _, value in (pair.partition("=") for pair in pairs):
        if key == "core":
            core = int(value)
        elif key == "settings":
            settings = merge(settings, json.loads(Path(value).read_text()))
        elif key == "daemon":
            daemon = ["sh", "-c", f"exec {value}"]
        elif key in ("syzkaller", "corpus", "config"):
            paths[key] = Path(value)
        else:
            raise ArmError(f"arm {name} has an unknown key, {key}")
    if "config" in paths and (settings or "syzkaller" in paths):
        raise ArmError(f"arm {name} has a whole config, so it takes no settings or syzkaller")
    return Arm(
        name,
        core,
        syzkaller=paths.get("syzkaller"),
        corpus=paths.get("corpus"),
        settings=settings,
        config=paths.get("config"),
        daemon=daemon,
    )


def print_table(records: list[Record], watched: list[str]) -> None:
    titles = ["Arm", "CPU seconds", "Executions", "Coverage", "Signal", "Executions in triage"]
    titles += [f"Executions to {name}" for name in watched]
    rows = [titles, ["---"] + ["---:"] * (len(titles) - 1)]
    for record in records:
        last = record.samples[-1]
        totals = last.cpu_seconds, last.executions, last.coverage, last.signal
        moments = [record.triaged, *map(record.covered.get, watched)]
        rows.append(
            [record.name]
            + [f"{total:,.0f}" for total in totals]
            + [f"{moment.executions:,}" if moment else "not reached" for moment in moments]
        )
    for row in rows:
        print("|", " | ".join(row), "|")


def guest_command(options: argparse.Namespace) -> None:
    build_guest(options.linux, options.guest)


def run_command(options: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))
    arms = [parse_arm(text, cores[index % len(cores)]) for index, text in enumerate(options.arms)]
    plan = Plan(
        seconds=options.seconds,
        seconds_after_triage=options.seconds_after_triage,
        cpu_seconds_after_triage=options.cpu_seconds_after_triage,
        executions=options.executions,
        watch=options.watch,
        until_covered=options.until_covered,
        period=options.period,
    )
    if plan.until_covered and not plan.watch:
        raise ArmError("--until-covered needs --watch")
    if plan == Plan(watch=plan.watch, period=plan.period):
        raise ArmError("nothing would stop the arms: give a limit, such as --seconds")
    setup = Setup(Guest(options.guest), options.syzkaller, options.kvm)
    records = run_arms(setup, arms, plan, options.out)
    print_table(records, options.watch)
    draw(records, options.out / "coverage.svg")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/fuzzer", description=__doc__)
    commands = parser.add_subparsers(required=True)

    guest = commands.add_parser("guest", help="build the kernel and the disk")
    guest.set_defaults(command=guest_command)
    guest.add_argument("linux", type=Path, help="Linux 6.12's source tarball, or a built tree")
    guest.add_argument("guest", type=Path, help="the folder to build in")

    run = commands.add_parser("run", help="run arms until the first limit")
    run.set_defaults(command=run_command)
    run.add_argument("arms", nargs="+", metavar="ARM", help=ARM_HELP)
    run.add_argument("--guest", type=Path, required=True, help="the folder that `guest` built")
    run.add_argument("--syzkaller", type=Path, required=True, help="a built syzkaller's folder")
    run.add_argument("-o", "--out", type=Path, required=True, help="gets a folder for each arm")
    for limit in "seconds", "seconds-after-triage", "cpu-seconds-after-triage", "executions":
        run.add_argument(f"--{limit}", type=float, default=math.inf, metavar="N")
    run.add_argument(
        "--watch",
        action="append",
        default=[],
        metavar="FUNCTION",
        help="record when the corpus first covers it",
    )
    run.add_argument("--until-covered", action="store_true", help="stop once all watched are")
    run.add_argument("--period", type=float, default=Plan.period, help="seconds between samples")
    run.add_argument("--kvm", action="store_true", help="in place of emulation")

    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.command(options)
    except (ArmError, OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"{parser.prog}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{parser.prog}: interrupted")


if __name__ == "__main__":
    main()
