"""The share of a campaign's functions that the programs which cluster keeps still reach."""

import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

THRESHOLDS = 0.99, 0.95, 0.9, 0.8, -1
DRAWS = 20
CALL_NAME = re.compile(r"^(?:r\d+ = )?([\w$]+)\(", re.MULTILINE)


class Part:
    """A run of the campaign's programs."""

    def __init__(self, program: str, records: list[dict[str, Any]]) -> None:
        self.program, self.count = program, len(records)
        texts = [record["program"] for record in records]
        numbers: dict[str, int] = {}
        self.reached = [
            np.unique([numbers.setdefault(f, len(numbers)) for c in r["call_functions"] for f in c])
            for r in records
        ]
        self.functions = len(numbers)
        shortest: dict[frozenset[str], int] = {}
        for i in sorted(range(self.count), key=lambda i: len(texts[i])):
            shortest.setdefault(frozenset(CALL_NAME.findall(texts[i])), i)
        self.by_names = list(shortest.values())

        lines = (json.dumps({"id": i, "program": text}) + "\n" for i, text in enumerate(texts))
        Path("part.jsonl").write_text("".join(lines))
        self.run("embed", "part.jsonl", "--model=scout", "-o", "part.npy", "--overwrite")

    def run(self, *arguments: str) -> str:
        return subprocess.check_output([self.program, *arguments], text=True)

    def covered(self, programs: Iterable[int]) -> float:
        seen = np.zeros(self.functions, bool)
        seen[np.concatenate([self.reached[i] for i in programs]).astype(int)] = True
        return float(seen.mean())

    def baseline(self, preferred: list[int], size: int) -> str:
        """Draws `size` programs: from `preferred` while those last, then from the rest."""
        random, others = np.random.default_rng(0), np.setdiff1d(range(self.count), preferred)
        shares = [
            self.covered([*random.permutation(preferred), *random.permutation(others)][:size])
            for _ in range(DRAWS)
        ]
        return f"{np.mean(shares):.2%} ({max(shares):.2%})"

    def print_row(self, name: str, *flags: str) -> None:
        lines = [json.loads(line) for line in self.run("cluster", "part.npy", *flags).splitlines()]
        kept = sorted({line["representative"] for line in lines})
        cells = (
            name,
            f"{1 - len(kept) / self.count:.1%}",
            f"{self.covered(kept):.2%}",
            self.baseline(list(range(self.count)), len(kept)),
            self.baseline(self.by_names, len(kept)),
        )
        print("|", " | ".join(cells), "|", flush=True)


def report(program: str, records: list[dict[str, Any]]) -> None:
    cut = len(records) * 7 // 10
    print(f"Baselines are the mean (and the best) of {DRAWS} draws of the same size.\n")
    print("| Programs, threshold | Dropped | Covered | Random | One for each set of names |")
    print("|---|---:|---:|---:|---:|")
    first = Part(program, records[:cut])
    for threshold in THRESHOLDS:
        first.print_row(f"first 70%, {threshold}", f"--threshold={threshold}")
    for name, some in ("last 30%", records[cut:]), ("all", records):
        part = Part(program, some)
        part.print_row(f"{name}, default")
    print(
        f"\nAll {part.count} reach {part.functions} functions. One for each of their sets of names "
        f"is {len(part.by_names)} programs, which reach {part.covered(part.by_names):.2%}.\n"
    )


def blocks_of(record: dict[str, Any]) -> set[str]:
    return {
        f"{file['file_path']} {block}"
        for file in record["coverage"] or []
        for function in file["functions"]
        for block in function.get("blocks") or function.get("covered_blocks") or []
    }


def report_corpus(program: str, export: list[dict[str, Any]]) -> None:
    """The same for what a manager's /coverprogs?jsonl=1 says of its corpus."""
    Path("export.jsonl").write_text("".join(json.dumps(record) + "\n" for record in export))
    blocks = [blocks_of(record) for record in export]
    for record in export:
        files = record.pop("coverage") or []
        record["call_functions"] = [[f["func_name"] for f in file["functions"]] for file in files]
    part = Part(program, export)
    part.print_row(f"the corpus of {part.count}, default")
    lines = map(json.loads, part.run("cluster", "export.jsonl").splitlines())
    kept = [i for i, line in enumerate(lines) if line["id"] == line["representative"]]
    kept_blocks, all_blocks = set().union(*(blocks[i] for i in kept)), set().union(*blocks)
    print(
        f"\nGiven its coverage, {len(kept)} are kept. They reach {part.covered(kept):.2%} of the "
        f"functions, and {len(kept_blocks)} of the {len(all_blocks)} blocks.\n"
    )
