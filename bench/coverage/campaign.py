"""A campaign's executions, split by time, and the functions to predict."""

import functools
import json
import lzma
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from baseline import call_names, logistic_regression
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import average_precision_score

TRAINING_PERCENT = 70

# A function is worth predicting if it is neither rare nor common, and call names do not decide it.
RAREST, COMMONEST, DECIDED = 0.008, 0.1, 0.8
ENOUGH_POSITIVES = 20  # on each side of the split
SAME = 0.8  # two functions count as one from this Jaccard index of their programs

# Minimising renumbers resources, and puts a default in place of one whose maker it removes.
RESOURCE = re.compile(r"r\d+ = |<r\d+=>|\br\d+\b|\b0x(?:0|f{16}|f{14}9c)\b|[, ]")


@dataclass(frozen=True)
class Record:
    program: str
    functions: frozenset[str]
    call_functions: Sequence[Sequence[str]] = ()


def lines_of(path: Path) -> Iterator[bytes]:
    with lzma.open(path) as file:
        yield from file


def read_execution(line: bytes) -> Record:
    record = json.loads(line)
    calls = [list(map(sys.intern, functions)) for functions in record["call_functions"]]
    return Record(record["program"], frozenset().union(*calls), calls)


def read_exported(line: bytes) -> Record:
    record = json.loads(line)
    names = (f["func_name"] for source in record["coverage"] for f in source["functions"])
    return Record(record["program"], frozenset(names))


def programs_of(records: Sequence[Record]) -> list[str]:
    return [record.program for record in records]


def labels_of(records: Sequence[Record], target: str) -> list[bool]:
    return [target in record.functions for record in records]


def calls_of(record: Record) -> set[str]:
    return set(RESOURCE.sub("", record.program).splitlines())


class Campaign:
    """In development, the last 30% is dropped before it is parsed, and the rest is split again."""

    def __init__(self, folder: Path, development: bool) -> None:
        self.export_path = folder / "coverprogs.jsonl.xz"
        self.lines = list(lines_of(folder / "executions.jsonl.xz"))
        if development:
            del self.lines[len(self.lines) * TRAINING_PERCENT // 100 :]
        self.executions = list(map(read_execution, self.lines))
        cut = len(self.executions) * TRAINING_PERCENT // 100
        self.earlier, self.later = self.executions[:cut], self.executions[cut:]

    @functools.cached_property
    def whole_export(self) -> list[Record]:
        return list(map(read_exported, lines_of(self.export_path)))

    @functools.cached_property
    def export(self) -> list[Record]:
        """The corpus at the split: programs whose calls all ran together in an earlier one."""
        ran_in: dict[str, set[int]] = defaultdict(set)
        for index, record in enumerate(self.earlier):
            for call in calls_of(record):
                ran_in[call].add(index)
        return [
            r for r in self.whole_export if set.intersection(*map(ran_in.__getitem__, calls_of(r)))
        ]

    def fewest_positives(self, function: str) -> int:
        return min(sum(labels_of(part, function)) for part in (self.earlier, self.later))

    def reaching(self, function: str) -> set[int]:
        return {i for i, record in enumerate(self.executions) if function in record.functions}

    def draw_targets(self, count: int, avoid: Sequence[str]) -> list[str]:
        """Functions worth predicting, at random, which are unlike each other and those to avoid."""
        counts = Counter(function for record in self.executions for function in record.functions)
        exported = frozenset().union(*(record.functions for record in self.whole_export))
        total, cut = len(self.executions), len(self.earlier)
        candidates = sorted(f for f in exported if RAREST <= counts[f] / total <= COMMONEST)
        names = CountVectorizer(analyzer=call_names, binary=True, dtype=np.float64)
        matrix = names.fit_transform(programs_of(self.executions))

        targets, seen = [], list(map(self.reaching, avoid))
        for function in random.Random(0).sample(candidates, len(candidates)):
            own, labels = self.reaching(function), labels_of(self.executions, function)
            if any(len(own & other) >= SAME * len(own | other) for other in seen):
                continue
            seen.append(own)
            if self.fewest_positives(function) < ENOUGH_POSITIVES:
                continue
            scores = logistic_regression().fit(matrix[:cut], labels[:cut]).decision_function
            if average_precision_score(labels[cut:], scores(matrix[cut:])) < DECIDED:
                targets.append(function)
            if len(targets) == count:
                break
        return targets
