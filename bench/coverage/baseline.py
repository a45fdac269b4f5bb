"""The linear baseline: L1 logistic regression on the parsed arguments of a program's calls.

It shares no code with syzencoder. A call's features are its name, with and without the `$` part;
the name with each value and its place, four levels deep, where any pointer or blob is one value;
for a resource, the name and first three arguments of the call that made it; union tags; strings.

Usage: baseline.py EXECUTIONS.jsonl[.xz] FUNCTION...
Trains on the first 70%, and prints each function's average precision on the rest.
"""

import json
import lzma
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

DEPTH = 4
CALL = re.compile(r"\s*(?:(r\d+) = )?([\w$]+)\((.*)")
TOKEN = re.compile(
    r"""(?P<pointer>&(?:\([^)]*\)|AUTO)(?:=ANY)?)
      | (?P<string>'(?:[^'\\]|\\.)*')(?:/\d+)?
      | (?P<blob>"[^"]*")(?:/\d+)?
      | <(?P<output>r\d+)=>
      | (?P<resource>r\d+)[/+\w]*
      | (?P<tag>@\w+)
      | (?P<number>\w+)
      | (?P<open>[{\[]) | (?P<close>[}\])]) | (?P<comma>,)""",
    re.VERBOSE,
)

Place = tuple[int, ...]
Floats = NDArray[np.float64]


def values_of(arguments: str) -> Iterator[tuple[Place, str, str]]:
    """The place, kind and text of each value, up to the call's closing parenthesis."""
    place = [0]
    for token in TOKEN.finditer(arguments):
        kind = token.lastgroup or ""
        if kind == "comma":
            place[-1] += 1
        elif kind == "open":
            place.append(0)
        elif kind == "close":
            place.pop()
            if not place:
                return
        else:
            yield tuple(place), kind, kind if kind in ("pointer", "blob") else token[kind]


def call_features(program: str) -> list[set[str]]:
    """One set for each call."""
    makers: dict[str, tuple[str, str]] = {}
    calls = []
    for line in program.split("\n"):
        if not (call := CALL.match(line)):
            continue
        result, name, arguments = call.groups()
        values = list(values_of(arguments))
        features = {name, name.partition("$")[0]}
        for place, kind, text in values:
            if kind == "resource":
                features.update(f"{name} {place} {fact}" for fact in makers.get(text, ()))
            elif kind in ("tag", "string"):
                features.add(text)
            if kind not in ("resource", "output") and len(place) <= DEPTH:
                features.add(f"{name} {place} {text}")
        plain = [text for place, kind, text in values if place < (3,) and len(place) == 1]
        maker = name, " ".join([name, *("r" if text in makers else text for text in plain)])
        made = [text for _, kind, text in values if kind == "output"]
        makers.update(dict.fromkeys([*made, result] if result else made, maker))
        calls.append(features)
    return calls


class Baseline:
    """Parses programs once, and then fits any labels on any run of them."""

    def __init__(self, programs: Iterable[str]) -> None:
        self.calls = [call_features(program) for program in programs]
        self.vectorizer = CountVectorizer(analyzer=list, binary=True, dtype=np.float64)
        self.matrix = self.vectorizer.fit_transform(set().union(*calls) for calls in self.calls)

    def fit(self, labels: Sequence[bool], start: int = 0) -> Any:
        """Learns from as many programs as there are labels, from the one at `start`."""
        model = LogisticRegression(C=3, l1_ratio=1, solver="liblinear", random_state=0)
        return model.fit(self.matrix[start : start + len(labels)], labels)

    def scores(self, model: Any, start: int, end: int | None = None) -> Floats:
        """The logits of those programs."""
        return np.asarray(model.decision_function(self.matrix[start:end]))

    def top_call(self, model: Any, program: int) -> int:
        """The index of the call whose features weigh most."""
        return int(np.argmax(model.decision_function(self.vectorizer.transform(self.calls[program]))))


def read_executions(path: Path) -> tuple[list[str], list[set[str]]]:
    """The programs, and the functions that each one reached."""
    programs, functions = [], []
    with lzma.open(path, "rt") if path.suffix == ".xz" else path.open() as lines:
        for record in map(json.loads, lines):
            programs.append(record["program"])
            functions.append({sys.intern(f) for call in record["call_functions"] for f in call})
    return programs, functions


def main(path: str, *targets: str) -> None:
    programs, functions = read_executions(Path(path))
    baseline, cut = Baseline(programs), len(programs) * 7 // 10
    precisions = []
    for target in targets:
        labels = [target in reached for reached in functions]
        scores = baseline.scores(baseline.fit(labels[:cut]), cut)
        precisions.append(average_precision_score(labels[cut:], scores))
        print(f"{precisions[-1]:.3f} {target}")
    print(f"{np.mean(precisions):.3f} mean")


if __name__ == "__main__":
    main(*sys.argv[1:])
