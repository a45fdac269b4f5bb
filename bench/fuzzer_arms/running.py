"""Runs arms until they stop, and records what they did."""

import json
import math
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, field
from pathlib import Path

from configuration import Arm, ArmError, Setup
from manager import Sample, start_manager
from symbols import is_covered, read_functions

SECONDS_TO_BOOT = 900


@dataclass(frozen=True)
class Plan:
    """An arm stops at the first limit that it meets."""

    seconds: float = math.inf
    seconds_after_triage: float = math.inf
    cpu_seconds_after_triage: float = math.inf
    executions: float = math.inf
    watch: Sequence[str] = ()  # functions with a symbol, so not inlined ones
    until_covered: bool = False
    period: float = 2  # seconds between samples


@dataclass
class Record:
    name: str
    samples: list[Sample] = field(default_factory=list)
    triaged: Sample | None = None  # the first with no candidate left
    covered: dict[str, Sample] = field(default_factory=dict)  # the first with each watched function

    def is_done(self, plan: Plan) -> bool:
        last = self.samples[-1]
        triaged = self.triaged or last
        return (
            last.seconds >= plan.seconds
            or last.executions >= plan.executions
            or (plan.until_covered and self.covered.keys() >= set(plan.watch))
            or (
                self.triaged is not None
                and (
                    last.seconds - triaged.seconds >= plan.seconds_after_triage
                    or last.cpu_seconds - triaged.cpu_seconds >= plan.cpu_seconds_after_triage
                )
            )
        )

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n")

    @staticmethod
    def load(path: Path) -> "Record":
        saved = json.loads(path.read_text())
        return Record(
            saved["name"],
            [Sample(**sample) for sample in saved["samples"]],
            saved["triaged"] and Sample(**saved["triaged"]),
            {name: Sample(**sample) for name, sample in saved["covered"].items()},
        )


def run_arm(
    setup: Setup, arm: Arm, plan: Plan, out: Path, cancelled: threading.Event | None = None
) -> Record:
    """Leaves `out/NAME/record.json`, even if it fails, beside the manager's log and corpus."""
    cancelled = cancelled or threading.Event()
    record = Record(arm.name)
    with start_manager(setup, arm, out / arm.name) as manager:
        vmlinux = Path(manager.config["kernel_obj"], "vmlinux")
        functions = read_functions(vmlinux) if plan.watch else {}
        if unknown := [name for name in plan.watch if name not in functions]:
            raise ArmError(f"{vmlinux} has no symbol for {', '.join(unknown)}")
        silent_seconds = 0.0
        try:
            while not cancelled.wait(plan.period):
                sample = manager.sample()
                silent_seconds = 0 if sample else silent_seconds + plan.period
                if silent_seconds > SECONDS_TO_BOOT:
                    raise ArmError(f"{arm.name} runs no programs: see {out / arm.name}/manager.log")
                if not sample:
                    continue
                waiting = [name for name in plan.watch if name not in record.covered]
                grew = not record.samples or sample.coverage != record.samples[-1].coverage
                if waiting and grew:
                    pcs = sorted(manager.covered_pcs())
                    found = [name for name in waiting if is_covered(functions[name], pcs)]
                    record.covered |= dict.fromkeys(found, sample)
                record.samples.append(sample)
                if not record.triaged and not sample.candidates:
                    record.triaged = sample
                if record.is_done(plan):
                    break
        finally:
            record.save(out / arm.name / "record.json")
    return record


def run_arms(setup: Setup, arms: Sequence[Arm], plan: Plan, out: Path) -> list[Record]:
    """Side by side. When one fails, or on an interrupt, all stop."""
    if len({arm.name for arm in arms}) < len(arms):
        raise ArmError("two arms have one name")
    cancelled = threading.Event()
    with ThreadPoolExecutor(len(arms)) as pool:
        try:
            runs = [pool.submit(run_arm, setup, arm, plan, out, cancelled) for arm in arms]
            wait(runs, return_when=FIRST_EXCEPTION)
        finally:
            cancelled.set()
    return [run.result() for run in runs]
