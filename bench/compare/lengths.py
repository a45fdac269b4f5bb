"""Whether the daemon's memory stays flat once it has seen every length."""

from concurrent.futures import ThreadPoolExecutor

from .daemon import Daemon
from .model import Model, Program
from .process import footprint, progress
from .report import Row, Table

CLIENTS = 2
NOTE = "Peak memory after the four longest lengths, and after every other one too."


def measure(ours: Daemon, model: Model, programs: list[Program]) -> Row:
    text = max(programs, key=lambda program: len(program.ids)).text
    shortest = len(ours.post_cut("/v1/tokenize", "a", model.max_tokens)["ids"])
    lengths = range(model.max_tokens, shortest - 1, -1)

    def peak_after(some: range) -> float:
        with ThreadPoolExecutor(CLIENTS) as pool:
            results = pool.map(lambda length: ours.post_cut("/v1/embed", text, length), some)
            if [result["token_count"] for result in results] != list(some):
                raise RuntimeError("no program fills the model's length")
        return footprint(ours.process.pid, 0).peak_megabytes

    progress(f"{ours.precision}: every length up to {model.max_tokens}")
    return {
        "precision": ours.precision,
        "first_megabytes": peak_after(lengths[:4]),
        "peak_megabytes": peak_after(lengths[4:]),
    }


def table(rows: list[Row]) -> Table:
    return Table("lengths", NOTE, rows)
