"""Runs what `focus` writes beside the whole corpus with focus_areas on a function and its file."""

import argparse
import json
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from breakpoint import Breakpoint
from configuration import Arm, ArmError, Json, Setup, configuration, free_port
from guest import Guest
from running import Plan, Record, run_arm
from symbols import read_functions
from trials import HEADER, Campaign, Trial, write_corpus

BUILD = Path(os.environ.get("BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
ARMS = "baseline", "focus", "narrow", "no-approach", "no-files", "unmarked"
COMPLAINT = re.compile(r"broken programs in the corpus: [1-9].*|deleted [1-9]\d* broken.*")


@dataclass(frozen=True)
class Proof:
    setup: Setup
    symbols: dict[str, list[range]]
    campaign: Campaign
    trial: Trial
    is_cold: bool
    out: Path
    cancelled: threading.Event = field(default_factory=threading.Event)
    watches: list[Breakpoint] = field(default_factory=list)

    def baseline(self, target: str, config: Json) -> Json:
        file, programs = self.campaign.files[target], self.trial.programs
        if not self.is_cold:  # Triage would drop the others, and it is not timed.
            programs = self.campaign.touching(programs, file)
        write_corpus(programs, Path(config["workdir"], "corpus.db"))
        areas = [
            {"name": "function", "weight": 100, "filter": {"functions": [rf"^{target}(\.|$)"]}},
            {"name": "file", "weight": 1, "filter": {"files": [f"^{re.escape(file)}$"]}},
        ]
        return config | {"experimental": {"focus_areas": areas}}

    def focus(self, name: str, target: str, config: Json) -> Json:
        """The arm no-RUNG lacks that rung, and `unmarked` has seeds that are not to be smashed."""
        folder, wanted = Path(config["workdir"]), f"{self.campaign.files[target]}:{target}"
        (folder / "plain.cfg").write_text(json.dumps(config))
        inputs = self.out / "programs.db", "--coverage", self.out / "known.jsonl", "--for", wanted
        outputs = "-o", folder, "--manager-config", folder / "plain.cfg"
        flags = ["--narrow-calls"] if name == "narrow" else []
        subprocess.run([BUILD / "syzencoder", "focus", *inputs, *outputs, *flags], check=True)
        focused: Json = json.loads((folder / "manager.cfg").read_text())
        areas = focused["experimental"]["focus_areas"]
        areas[:] = [area for area in areas if f"no-{area['name']}" != name]
        if name == "unmarked":
            with (folder / "corpus.db").open("r+b") as corpus:
                corpus.write(HEADER)
        return focused

    def run_arm(self, name: str, target: str, core: int, plan: Plan) -> None:
        folder, port = self.out / target / name, free_port()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        config = configuration(self.setup, Arm(name), folder)
        config["vm"]["qemu_args"] += f" -gdb tcp:127.0.0.1:{port}"
        config = (
            self.baseline(target, config)
            if name == "baseline"
            else self.focus(name, target, config)
        )
        (folder / "run.cfg").write_text(json.dumps(config))

        addresses = [part.start for part in self.symbols[target]]
        watch = Breakpoint(port, addresses, config, ends_run=not self.is_cold)
        self.watches.append(watch)
        watch.start()
        try:
            arm = Arm(name, core, config=folder / "run.cfg")
            record = run_arm(
                self.setup, arm, replace(plan, watch=[target]), folder.parent, watch.ended
            )
        finally:
            watch.ended.set()
        if complaint := COMPLAINT.search((folder / "manager.log").read_text(errors="replace")):
            raise ArmError(f"{folder}: {complaint[0]}")
        if not self.cancelled.is_set():
            result = self.summarize(record, target, watch.total, config["procs"])
            (folder / "result.json").write_text(json.dumps(result))

    def summarize(self, record: Record, target: str, hit: int | None, procs: int) -> Json:
        """Counts from the first candidate if the manager is cold, else from the end of triage."""
        if not self.is_cold and (
            not record.triaged or (hit and hit <= record.triaged.counters["exec total"])
        ):
            return {"reached": hit and 0, "covered": None, "all": 0}
        first = record.samples[0] if self.is_cold or not record.triaged else record.triaged
        start = first.counters["exec total"] - (first.executions if self.is_cold else 0)
        covered = record.covered.get(target)
        return {
            # The program that hits has not been counted yet, nor have those that run beside it.
            "reached": hit and max(hit - start, 0) + procs,
            "covered": covered and covered.counters["exec total"] - start,
            "all": record.samples[-1].counters["exec total"] - start,
        }

    def run(self, target: str, names: list[str], plan: Plan) -> list[Json]:
        """Side by side, as far as there are cores. An arm that has run before is not run again."""
        results = {name: self.out / target / name / "result.json" for name in names}
        waiting = [name for name in names if not results[name].exists()]
        cores = sorted(os.sched_getaffinity(0))
        with ThreadPoolExecutor(len(cores)) as pool:
            try:
                for first in range(0, len(waiting), len(cores)):
                    pairs = zip(waiting[first:], cores, strict=False)
                    list(pool.map(lambda pair: self.run_arm(pair[0], target, pair[1], plan), pairs))
            except BaseException:
                self.cancelled.set()
                for watch in self.watches:
                    watch.ended.set()
                raise
        return [json.loads(path.read_text()) for path in results.values()]


def print_row(title: str, cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, [title, *cells])), "|", flush=True)


def compare(options: argparse.Namespace) -> None:
    setup = Setup(Guest(options.guest), options.syzkaller)
    symbols = read_functions(setup.guest.kernel / "vmlinux")
    campaign = Campaign(options.campaign, symbols)
    is_cold = options.trial == "cold"
    trial = campaign.cold(options.seed) if is_cold else campaign.unreached(options.seed)
    options.out.mkdir(parents=True, exist_ok=True)
    write_corpus(trial.programs, options.out / "programs.db")
    (options.out / "known.jsonl").write_text("".join(json.dumps(r) + "\n" for r in trial.known))
    proof = Proof(setup, symbols, campaign, trial, is_cold, options.out)
    plan = Plan(
        cpu_seconds_after_triage=options.cpu_seconds_after_triage, until_covered=True, period=1
    )

    events = ["reached", "covered"] if is_cold else ["reached"]
    titles = [f"{name}, {event}" for event in events for name in options.arms]
    print_row("Executions until", titles)
    print_row("---", ["---:"] * len(titles))
    rows: list[list[float]] = []
    for target in trial.targets[options.skip :]:
        if len(rows) == options.targets:
            break
        if not is_cold and proof.run(target, ["baseline"], plan)[0]["reached"] == 0:
            print(f"{target} is passed over, as triage reaches it", file=sys.stderr)
            continue
        results = proof.run(target, options.arms, plan)
        cells = [(result[event], result["all"]) for event in events for result in results]
        rows.append([math.inf if count is None else count for count, _ in cells])
        print_row(target, (f"not in {run:,}" if n is None else f"{n:,}" for n, run in cells))
    columns = list(zip(*rows, strict=True))
    print_row("Targets", (sum(count < math.inf for count in column) for column in columns))
    print_row("Median", (f"{statistics.median(column):,.0f}" for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/focus", description=__doc__)
    parser.add_argument(
        "trial",
        choices=["cold", "unreached"],
        help="rare targets that some of 5,000 programs reach, counted from the start; or targets "
        "that no seed reaches, counted from the end of triage",
    )
    parser.add_argument("campaign", type=Path, help="as for bench/reach")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS[:2]))
    parser.add_argument("--targets", type=int, default=10, help="how many to draw")
    parser.add_argument(
        "--skip", type=int, default=0, help="for choosing settings on other targets"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-seconds-after-triage", type=float, default=90, metavar="N")
    parser.add_argument("--guest", type=Path, required=True, help="as bench/fuzzer builds it")
    parser.add_argument("--syzkaller", type=Path, required=True, help="a built syzkaller's folder")
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="gets a folder for each target"
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        compare(parser.parse_args())
    except (ArmError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
