"""Runs the embedding workloads in turns, and works out the figures."""

import collections
import statistics
from typing import Any

import numpy as np

from . import daemon, report
from .daemon import Daemon
from .load import Vector
from .model import Model, Program, count_tokens
from .peers import Peer
from .process import progress
from .report import Row, Table
from .workloads import Workload

Contender = Daemon | Peer


class Contest:
    def __init__(
        self, model: Model, contenders: list[Contender], workloads: list[Workload]
    ) -> None:
        self.model = model
        self.contenders = contenders
        self.workloads = workloads
        self.seconds: dict[tuple[Contender, str], list[float]] = collections.defaultdict(list)
        self.latencies: dict[tuple[Contender, str], list[float]] = collections.defaultdict(list)
        self.vectors: dict[Contender, dict[Program, Vector]] = collections.defaultdict(dict)

    def play_round(self, index: int) -> None:
        # Every other round runs backwards, so that a steady drift favours nobody.
        order = self.contenders[:: -1 if index % 2 else 1]
        for workload in self.workloads:
            progress(f"round {index + 1}: {workload.name}")
            for programs in workload.turns:
                for contender in order:
                    self.play_turn(contender, workload, programs)

    def play_turn(self, contender: Contender, workload: Workload, programs: list[Program]) -> None:
        timing, vectors = contender.embed(workload, programs)
        self.seconds[contender, workload.name].append(timing.seconds)
        self.latencies[contender, workload.name] += timing.latencies
        self.vectors[contender].update(zip(programs, vectors, strict=True))
        if workload.clients != 1:
            speed = count_tokens(programs) / timing.seconds
            progress(f"  {contender.name} {contender.precision}: {speed:.0f} tokens/s")

    def speed_row(self, contender: Contender, workload: Workload, peak: float) -> Row:
        turns = self.seconds[contender, workload.name]
        rounds = np.reshape(turns, (-1, len(workload.turns))).sum(1).tolist()
        seconds = statistics.median(rounds)
        latencies = self.latencies[contender, workload.name]
        gflop = sum(self.model.flops(len(program.ids)) for program in workload.programs) / 1e9
        row: Row = {
            "precision": contender.precision,
            "contender": contender.name,
            "setting": contender.setting(workload),
            "turn_seconds": turns,
            "tokens_per_second": count_tokens(workload.programs) / seconds,
            "programs_per_second": len(workload.programs) / seconds,
            "spread": report.spread(rounds),
            "share_of_peak": gflop / seconds / peak if peak else None,
            "padding": contender.padding(workload),
        }
        if workload.clients:
            row["median_ms"], row["p99_ms"] = 1000 * np.percentile(latencies, [50, 99])
            row["latency_seconds"] = latencies
        return row

    def speed_table(self, workload: Workload, peaks: dict[str, float]) -> Table:
        rows = [self.speed_row(each, workload, peaks[each.precision]) for each in self.contenders]
        add_ratios(rows)
        return Table(workload.name, describe(workload), rows)

    def footprint_table(self) -> Table:
        rows = [
            {"precision": each.precision, "contender": each.name, "setting": setting, **vars(used)}
            for each in self.contenders
            for setting, used in each.footprints().items()
        ]
        note = "Peak resident memory, and time from launch to a loaded model, imports included."
        return Table("footprint", note, rows)

    def accuracy_tables(self) -> list[Table]:
        programs = list(self.vectors[self.contenders[0]])
        matrices = {
            (each.precision, each.name): np.array([self.vectors[each][p] for p in programs], float)
            for each in self.contenders
        }
        reference = matrices.pop(("f32", "torch"), None)
        if reference is None or not matrices or len(programs) < 2:
            return []
        centre = reference.mean(0)
        rows = [
            {
                "precision": precision,
                "contender": name,
                "cosine": cosines(matrix, reference).mean(),
                "centred_cosine": cosines(matrix - centre, reference - centre).mean(),
                "worst_centred_cosine": cosines(matrix - centre, reference - centre).min(),
            }
            for (precision, name), matrix in matrices.items()
        ]
        note = f"Mean cosine to PyTorch's f32 embeddings of {len(programs)} programs."
        return [Table("accuracy", note, rows)]

    def tables(self, peaks: dict[str, float]) -> list[Table]:
        speeds = [self.speed_table(workload, peaks) for workload in self.workloads]
        return [*speeds, self.footprint_table(), *self.accuracy_tables()]


def cosines(some: Any, others: Any) -> Any:
    lengths = np.linalg.norm(some, axis=1) * np.linalg.norm(others, axis=1)
    return (some * others).sum(1) / lengths


def add_ratios(rows: list[Row]) -> None:
    for ours in (row for row in rows if row["contender"] == daemon.NAME):
        others = [row for row in rows if row["precision"] == ours["precision"] and row is not ours]
        for row in others:
            row["our_ratio"] = report.lead(ours["turn_seconds"], row["turn_seconds"])["ratio"]
        rivals = [row["turn_seconds"] for row in others if row["contender"] != daemon.BASELINE]
        if rivals:
            ours |= report.lead(ours["turn_seconds"], *rivals)


def describe(workload: Workload) -> str:
    lengths = sorted(len(program.ids) for program in workload.programs)
    size = f"{len(lengths)} programs of {lengths[0]} to {lengths[-1]} tokens, {sum(lengths)} in all"
    if workload.clients == 1:
        return f"{size}, one at a time."
    if workload.clients:
        return f"{size}, from {workload.clients} clients that each wait for their answer."
    return f"{size}, at saturation."
