"""The table."""

from collections.abc import Sequence
from dataclasses import dataclass

HEADER = "", "Baseline", "No encoder", "`scout`", "Goal"


@dataclass(frozen=True)
class Row:
    title: str
    style: str  # for str.format
    baseline: float | None
    no_encoder: float | None
    scout: float
    least: float | None = None
    most: float | None = None

    def goal(self) -> str:
        if self.least is not None:
            return self.verdict("≥", self.least, self.scout >= self.least)
        if self.most is not None:
            return self.verdict("<", self.most, self.scout < self.most)
        return ""

    def verdict(self, sign: str, bound: float, met: bool) -> str:
        return f"{sign} {self.style.format(bound)}{'' if met else ', **missed**'}"

    def cells(self) -> list[str]:
        figures = self.baseline, self.no_encoder, self.scout
        return [
            self.title,
            *("" if f is None else self.style.format(f) for f in figures),
            self.goal(),
        ]


def print_cells(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(rows: Sequence[Row]) -> None:
    print_cells(HEADER)
    print("|---|---:|---:|---:|---|")
    for row in rows:
        print_cells(row.cells())
