"""The CPU time of every command, route and client, in this build and in an earlier one.

The two take turns, and each figure is the least of the rounds. A daemon is new in every round, and
its start is a row of its own. A client's row counts the client and the daemon together.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

from inputs import Inputs, Side
from rows import Row, many_classifiers, rows

ROOT = Path(__file__).resolve().parents[2]


def show(row: Row, sides: tuple[Side, Side], rounds: int) -> None:
    turns = [[row.measure(side) for side in sides] for _ in range(rounds)]
    before, now = (min(seconds) for seconds in zip(*turns, strict=True))
    cells = row.name, row.size, f"{before * 1e3:,.0f}", f"{now * 1e3:,.0f}", f"{before / now:.2f}"
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/against", description=__doc__)
    parser.add_argument("checkout", type=Path, help="the earlier one")
    parser.add_argument("--programs", type=Path, required=True, help="a fuzzer's mutants, in order")
    parser.add_argument(
        "--campaign", type=Path, required=True, help="has executions and coverprogs, as .jsonl.xz"
    )
    parser.add_argument("--target", default="pipe_ioctl", help="a function that it reached")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="a folder to keep the inputs in, for next time")
    options = parser.parse_args()
    earlier = Side(options.checkout.resolve(), options.checkout.resolve() / "build")
    this = Side(ROOT, Path(os.environ["BUILD_DIR"]))

    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.work or Path(scratch)).resolve()
        inputs = Inputs(folder, options.programs, options.campaign, options.target, earlier, this)
        print("| Job | Input | Before, ms | Now, ms | Times as fast |\n|---|---|---:|---:|---:|")
        for row in rows(inputs):
            if re.search(options.only, f"{row.name} {row.size}"):
                show(row, (earlier, this), options.rounds)
        for name, one, many in many_classifiers(inputs):
            if re.search(options.only, name):
                turns = [(one(this), many(this)) for _ in range(options.rounds)]
                alone, together = (min(seconds) for seconds in zip(*turns, strict=True))
                print(f"\n{name}: {together:.2f} s, or {together / alone:.2f} times one")


main()
