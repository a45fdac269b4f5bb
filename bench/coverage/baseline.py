"""The linear baseline: L1 logistic regression on the parsed arguments of a program's calls.

It shares no code with syzencoder. A call's features are its name, with and without the `$` part;
the name with each value and its place, four levels deep, where any pointer or blob is one value;
for a resource, the name and first three arguments of the call that made it; union tags; strings.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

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
Floats: TypeAlias = NDArray[np.float64]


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


@functools.cache
def program_features(program: str) -> set[str]:
    return set().union(*call_features(program))


def call_names(program: str) -> list[str]:
    return [call[2] for line in program.split("\n") if (call := CALL.match(line))]


def logistic_regression() -> Any:
    return LogisticRegression(C=3, l1_ratio=1, solver="liblinear", random_state=0)


# The targets often share their programs, so the latest matrices are kept.
@functools.lru_cache(maxsize=1)
def vectorizer_of(programs: tuple[str, ...]) -> tuple[Any, Any]:
    vectorizer = CountVectorizer(analyzer=program_features, binary=True, dtype=np.float64)
    return vectorizer, vectorizer.fit_transform(programs)


@functools.lru_cache(maxsize=1)
def matrix_of(vectorizer: Any, programs: tuple[str, ...]) -> Any:
    return vectorizer.transform(programs)


def clear_caches() -> None:
    for function in program_features, vectorizer_of, matrix_of:
        function.cache_clear()


class Baseline:
    """A classifier of whole programs."""

    def __init__(self, programs: Sequence[str], labels: Sequence[bool]) -> None:
        self.vectorizer, matrix = vectorizer_of(tuple(programs))
        self.model = logistic_regression().fit(matrix, labels)

    def classify(self, programs: Sequence[str]) -> Floats:
        matrix = matrix_of(self.vectorizer, tuple(programs))
        return np.asarray(self.model.predict_proba(matrix)[:, 1])

    def top_call(self, program: str) -> int:
        """The index of the call whose features weigh most."""
        columns, weights = self.vectorizer.vocabulary_, self.model.coef_[0]
        calls = [[columns[f] for f in call if f in columns] for call in call_features(program)]
        return int(np.argmax([weights[call].sum() for call in calls]))
