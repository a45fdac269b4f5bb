"""The bundled model through HTTP, beside the full model in PyTorch."""

import statistics
from contextlib import closing
from pathlib import Path

from . import machine, report
from .daemon import Daemon
from .model import Model, Program, nearest, read_all_programs
from .process import Remote, progress
from .report import Row, Table
from .settings import Setting
from .workloads import Workload


def representatives(programs: list[Program], count: int) -> list[Program]:
    """The middle one of each of `count` equal shares, by length."""
    ordered = sorted(programs, key=lambda program: len(program.ids))
    count = min(count, len(ordered))
    return [ordered[(2 * share + 1) * len(ordered) // (2 * count)] for share in range(count)]


def row(contender: str, setting: str, programs: list[Program], seconds: list[float]) -> Row:
    return {
        "contender": contender,
        "setting": setting,
        "round_seconds": seconds,
        "programs_per_second": len(programs) / statistics.median(seconds),
        "spread": report.spread(seconds),
    }


def measure(
    ours: Daemon, mini: Model, full: Model, path: Path, count: int, requests: int, rounds: int
) -> Table:
    programs = read_all_programs(path, mini)
    sample = representatives(read_all_programs(path, full), count)
    median = statistics.median_low(len(program.ids) for program in programs)
    singles = nearest(programs, median, requests)
    bulk = Workload("bulk", None, [programs], singles)
    single = Workload("single", 1, [singles], singles)
    setting = Setting("torch", "f32", "eager", 1, machine.cpus())
    our_seconds, their_seconds, latencies = [], [], []
    with closing(Remote("worker.Worker", full, full.folder, setting)) as torch:
        ours.prepare([bulk, single])
        torch.call("embed", sample[:1], 1)
        for index in range(rounds):
            progress(f"round {index + 1}: mini")
            their_seconds.append(torch.call("embed", sample, 1)[0].seconds)
            our_seconds.append(ours.embed(bulk, programs)[0].seconds)
            latencies += ours.embed(single, singles)[0].latencies
    rows = [
        row(ours.name, f"{mini.folder.name}, {ours.flags}", programs, our_seconds),
        row("torch", f"{full.folder.name}, {setting}", sample, their_seconds),
    ]
    rows[0]["single_ms"] = 1000 * statistics.median(latencies)
    rows[0] |= report.lead(
        [seconds / len(programs) for seconds in our_seconds],
        [seconds / len(sample) for seconds in their_seconds],
    )
    distinct = len({program.ids for program in programs})
    note = (
        f"The daemon reads all {len(programs):,} programs, of which {distinct:,} differ, with its "
        f"cache off. Its latency is the median for {len(singles)} programs near the median length "
        f"of {median} tokens, sent one at a time. PyTorch reads {len(sample)} that are evenly "
        "spread by length, one at a time and unpadded. Both are in f32."
    )
    return Table("mini", note, rows)
