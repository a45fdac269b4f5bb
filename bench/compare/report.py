"""Results, as Markdown and as JSON."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# A row's keys that are shown, in order, each with its heading and format. JSON has the rest too.
COLUMNS = {
    "precision": ("Precision", ""),
    "contender": ("Contender", ""),
    "setting": ("Setting", ""),
    "tokens_per_second": ("Tokens/s", ",.0f"),
    "programs_per_second": ("Programs/s", ".2f"),
    "megabytes_per_second": ("MB/s", ".2f"),
    "median_ms": ("Median ms", ",.0f"),
    "single_ms": ("One program, ms", ".2f"),
    "p99_ms": ("99% ms", ",.0f"),
    "step_ms": ("ms a step", ",.0f"),
    "seconds": ("Seconds", ".2f"),
    "steps": ("Steps or calls", ".0f"),
    "delta": ("Delta", ".3f"),
    "spread": ("Spread", ".0%"),
    "share_of_peak": ("Of the limit", ".0%"),
    "padding": ("Padding", ".1%"),
    "first_megabytes": ("Peak MB at first", ",.0f"),
    "peak_megabytes": ("Peak MB", ",.0f"),
    "ready_seconds": ("Ready s", ".2f"),
    "cosine": ("Cosine", ".6f"),
    "centred_cosine": ("Less the mean", ".6f"),
    "worst_centred_cosine": ("Its worst", ".4f"),
    "difference": ("Difference", ".1e"),
    "ratio": ("Ratio to best peer", ".2f"),
    "ratio_range": ("Its middle half", ""),
    "our_ratio": ("Our ratio to it", ".2f"),
}


@dataclass(frozen=True)
class Table:
    name: str
    note: str
    rows: list[Row]


def markdown(table: Table) -> str:
    keys = [key for key in COLUMNS if any(row.get(key) is not None for row in table.rows)]
    lines = [
        [COLUMNS[key][0] for key in keys],
        ["---:" if COLUMNS[key][1] else "---" for key in keys],
        *([cell(row, key) for key in keys] for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"### {table.name}\n\n{table.note}\n\n{body}\n"


def cell(row: Row, key: str) -> str:
    return "" if row.get(key) is None else format(row[key], COLUMNS[key][1])


def write(facts: dict[str, str], tables: list[Table], json_path: Path) -> None:
    print("".join(f"- {name}: {fact}\n" for name, fact in facts.items()))
    print("\n".join(map(markdown, tables)))
    results = {**facts, "tables": {table.name: table.rows for table in tables}}
    json_path.write_text(json.dumps(results, indent=1) + "\n")


def turn_ratios(ours: list[float], theirs: list[float]) -> list[float]:
    """In pairs, since a shared host's speed drifts by more than contenders differ."""
    return [their_seconds / seconds for seconds, their_seconds in zip(ours, theirs, strict=True)]


def lead(ours: list[float], *rivals: list[float]) -> Row:
    """Our median ratio to the rival that comes closest, given everybody's seconds by turn."""
    ratios = min((turn_ratios(ours, theirs) for theirs in rivals), key=statistics.median)
    row: Row = {"ratio": statistics.median(ratios)}
    if len(ratios) > 1:
        low, _, high = statistics.quantiles(ratios, method="inclusive")
        row["ratio_range"] = f"{low:.2f} to {high:.2f}"
    return row


def spread(seconds: list[float]) -> float | None:
    """How much slower the worst round was than the best."""
    return max(seconds) / min(seconds) - 1 if len(seconds) > 1 else None
