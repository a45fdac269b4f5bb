"""A peer as a contender: for each workload, the process with the setting that did best at it."""

from pathlib import Path

from .load import Timing, Vector
from .model import Model, Program, count_tokens
from .process import Footprint, Remote, footprint, progress
from .settings import Setting, candidates
from .workloads import Workload

TRIALS = 2  # the first warms up, so a setting with no rival gets that one too


class Peer:
    def __init__(self, name: str, precision: str, model: Model, converted: Path) -> None:
        self.name = name
        self.precision = precision
        self.model = model
        self.converted = converted
        self.remotes: dict[Setting, Remote] = {}
        self.best: dict[str, Setting] = {}

    def prepare(self, workloads: list[Workload]) -> None:
        for setting in candidates(self.name, self.precision):
            if any(suits(setting, workload) for workload in workloads):
                self.remotes[setting] = Remote("worker.Worker", self.model, self.converted, setting)
        for workload in workloads:
            self.best[workload.name] = self.tune(workload)
        for setting in self.remotes.keys() - self.best.values():
            self.remotes.pop(setting).close()

    def tune(self, workload: Workload) -> Setting:
        speeds = {setting: 0.0 for setting in self.remotes if suits(setting, workload)}
        if len(speeds) == 1:
            (only,) = speeds
            self.run(only, workload, workload.trial)
            return only
        for _ in range(TRIALS):
            for setting, speed in speeds.items():
                timing, _vectors = self.run(setting, workload, workload.trial)
                speeds[setting] = max(speed, count_tokens(workload.trial) / timing.seconds)
        tried = "; ".join(f"{setting}: {speed:.0f}" for setting, speed in speeds.items())
        progress(f"trial of {self.name} {self.precision} on {workload.name}, tokens/s: {tried}")
        return max(speeds, key=speeds.__getitem__)

    def run(
        self, setting: Setting, workload: Workload, programs: list[Program]
    ) -> tuple[Timing, list[Vector]]:
        clients = workload.clients or setting.workers
        timing, vectors = self.remotes[setting].call("embed", programs, clients)
        return timing, vectors

    def embed(self, workload: Workload, programs: list[Program]) -> tuple[Timing, list[Vector]]:
        return self.run(self.best[workload.name], workload, programs)

    def setting(self, workload: Workload) -> str:
        return str(self.best[workload.name])

    def padding(self, workload: Workload) -> float | None:
        return None

    def footprints(self) -> dict[str, Footprint]:
        return {
            str(setting): footprint(remote.pid, remote.ready_seconds)
            for setting, remote in self.remotes.items()
        }

    def close(self) -> None:
        for remote in self.remotes.values():
            remote.close()


def suits(setting: Setting, workload: Workload) -> bool:
    """A lone request would leave all workers but one idle."""
    return workload.clients != 1 or setting.workers == 1
