"""The figures of docs/figures.md: what cluster costs in coverage, and how fast it and similar are.

Usage: python3 bench/search EXECUTIONS.jsonl[.xz] [--only coverage|speed]
It needs NumPy and a build. The vectors that it times are made once, and kept in --work.
"""

import argparse
import json
import lzma
import os
from pathlib import Path
from typing import Any

import retention
import speed

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))


def read_records(path: Path) -> list[dict[str, Any]]:
    with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
        return [json.loads(line) for line in file]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executions", type=Path, help="programs with call_functions, in order")
    parser.add_argument("--corpus", type=Path, help="a manager's /coverprogs?jsonl=1, to judge too")
    parser.add_argument("--only", choices=["coverage", "speed"])
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--work", type=Path, default=CACHE / "syzencoder/bench/search")
    parser.add_argument("--count", type=int, default=200_000, help="how many vectors to time")
    arguments = parser.parse_args()

    records = read_records(arguments.executions)
    export = read_records(arguments.corpus) if arguments.corpus else []
    program = str(arguments.build.resolve() / "syzencoder")
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    if arguments.only != "speed":
        retention.report(program, records)
        if export:
            retention.report_corpus(program, export)
    if arguments.only != "coverage":
        speed.report(program, [record["program"] for record in records], arguments.count)


main()
