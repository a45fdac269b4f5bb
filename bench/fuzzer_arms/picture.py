"""Draws coverage against time."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from running import Record


def draw(records: Sequence[Record], path: Path) -> None:
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    for record in records:
        minutes = [sample.cpu_seconds / 60 for sample in record.samples]
        coverage = [sample.coverage for sample in record.samples]
        (line,) = axes.plot(minutes, coverage, label=record.name)
        if end := record.triaged:
            axes.plot(end.cpu_seconds / 60, end.coverage, "o", color=line.get_color())
        for name, sample in record.covered.items():
            point = sample.cpu_seconds / 60, sample.coverage
            axes.plot(*point, "x", color=line.get_color())
            axes.annotate(name, point, (4, -10), textcoords="offset points", fontsize=7)
    axes.set(xlabel="Minutes of CPU time (a dot marks the end of triage)", ylabel="Covered PCs")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, format="svg")
