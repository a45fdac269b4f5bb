"""What is asked of every contender."""

from dataclasses import dataclass

from . import machine
from .model import Program, count_tokens, evenly, nearest

CLIENTS = 16
CLIENT_TOKENS = 128
SINGLE_REQUESTS = {64: 8, 256: 4, 1024: 2}  # in a round, by length
NAMES = ("corpus", *(f"single-{tokens}" for tokens in SINGLE_REQUESTS), "clients")


@dataclass(frozen=True)
class Workload:
    name: str
    clients: int | None  # None: all the work is there at once, to be taken in any way
    turns: list[list[Program]]  # a round: every contender does one before any does the next
    trial: list[Program]  # a short likeness of it, on which settings are chosen

    @property
    def programs(self) -> list[Program]:
        return [program for turn in self.turns for program in turn]


def corpus(programs: list[Program], count: int) -> Workload:
    """Lengths are mixed as in the file. The longest go first, so that workers finish together."""
    chosen = evenly(sorted(programs, key=lambda program: -len(program.ids)), count)
    trial = nearest(chosen, count_tokens(chosen) // len(chosen), 4 * machine.cpus())
    return Workload("corpus", None, [chosen], trial)


def single(programs: list[Program], tokens: int, most: int) -> Workload:
    chosen = nearest(programs, tokens, min(SINGLE_REQUESTS[tokens], most))
    return Workload(f"single-{tokens}", 1, [[program] for program in chosen], chosen[:1])


def clients(programs: list[Program], count: int) -> Workload:
    chosen = nearest(programs, CLIENT_TOKENS, count)
    return Workload("clients", CLIENTS, [chosen], chosen[: min(CLIENTS, 2 * machine.cpus())])


def choose(names: list[str], programs: list[Program], count: int, requests: int) -> list[Workload]:
    workloads = [
        corpus(programs, count),
        *(single(programs, tokens, requests) for tokens in SINGLE_REQUESTS),
        clients(programs, requests),
    ]
    return [workload for workload in workloads if workload.name in names]
