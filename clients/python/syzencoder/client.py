"""The daemon's routes as methods: any number of programs in, NumPy arrays out."""

import base64
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsInt, TypeAlias, TypeVar
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from .transport import Error, Transport, clean_key, clean_url

Program = str | bytes
Programs = Program | Iterable[Program]
Vectors: TypeAlias = NDArray[np.float32]
Json = dict[str, Any]
T = TypeVar("T")

BATCH_CHARACTERS = 1 << 20


class InputWarning(UserWarning):
    """Some of a program was cut, or is not what the model expects."""


@dataclass(frozen=True)
class Classification:
    labels: list[str]
    probabilities: NDArray[np.float64]  # [programs, labels]
    skip: NDArray[np.bool_]  # [programs]; all false unless the classifier is of kind reach
    versions: list[str]  # for each program, since a classifier may change at any time


@dataclass(frozen=True)
class Attribution:
    label: str | None  # that is explained; None without a classifier
    score: float
    calls: list[str]  # their text
    call_scores: NDArray[np.float64]


def texts_of(programs: Programs) -> Iterator[str]:
    for program in [programs] if isinstance(programs, str | bytes) else programs:
        yield program.decode() if isinstance(program, bytes) else program


def batches_of(items: Iterable[T], most: int, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        if batch and (len(batch) == most or size + size_of(item) > BATCH_CHARACTERS):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_of(item)
    if batch:
        yield batch


def warn_of(results: list[Json]) -> None:
    cut = [f"{index}" for index, result in enumerate(results) if result["truncated"]]
    odd = [f"{index}: {note}" for index, r in enumerate(results) for note in r["warnings"]]
    for found, kind in ((cut, "programs that were cut"), (odd, "warnings")):
        if found:
            message = f"{kind}: {len(found)}, starting with program {found[0]}"
            warnings.warn(message, InputWarning, stacklevel=4)


class Client:
    """Splits programs into requests of `batch_size`, and waits for a daemon that is busy.

    `options` are the route's own fields, such as `normalize=True` or `overflow="window"`.
    """

    def __init__(
        self,
        url: str = "http://localhost:8470",
        *,
        key: str | None = None,
        timeout: float = 600,
        batch_size: int = 64,
    ) -> None:
        if batch_size < 1:
            raise ValueError("batch_size must be at least 1")
        self._transport = Transport(clean_url(url), clean_key(key), timeout)
        self._batch_size = batch_size

    def info(self) -> Json:
        """The model and the daemon's limits."""
        return self._transport.request("/v1/info")

    def embed(self, programs: Programs, **options: Any) -> Vectors:
        """A row for each program."""
        results = self._results("embed", programs, pooling="mean", encoding="base64", **options)
        return self._matrix([result["embedding"] for result in results])

    def embed_calls(self, programs: Programs, **options: Any) -> list[Vectors]:
        """For each program, a row for each call that was read."""
        results = self._results("embed", programs, pooling="calls", encoding="base64", **options)
        return [self._matrix(result["embeddings"]) for result in results]

    def tokenize(self, programs: Programs, **options: Any) -> list[NDArray[np.int64]]:
        """Each program's token ids."""
        results = self._results("tokenize", programs, **options)
        return [np.array(result["ids"], np.int64) for result in results]

    def classify(self, classifier: str, programs: Programs, **options: Any) -> Classification:
        results = self._results("classify", programs, classifier=classifier, **options)
        labels = list(results[0]["probabilities"]) if results else []
        if any(list(result["probabilities"]) != labels for result in results):
            raise Error(f"the labels of {classifier} changed between two requests")
        rows = [list(result["probabilities"].values()) for result in results]
        return Classification(
            labels,
            np.array(rows, np.float64).reshape(len(rows), len(labels)),
            np.array([result.get("skip", False) for result in results], np.bool_),
            [result["version"] for result in results],
        )

    def coverage(
        self, programs: Programs, *, functions: Iterable[str] | None = None, **options: Any
    ) -> list[dict[str, float]]:
        """For each program, the probabilities of kernel functions, the likeliest first.

        They are the `top` likeliest, or those that `functions` names.
        """
        if functions is not None:
            options["functions"] = [functions] if isinstance(functions, str) else list(functions)
        results = self._results("coverage", programs, **options)
        return [{f["name"]: float(f["probability"]) for f in r["functions"]} for r in results]

    def attribute(self, program: Program, **options: Any) -> Attribution:
        """Each call's share of a `classifier`'s `label`, or of the likeness to a `reference`."""
        (text,) = texts_of(program)
        (result,) = self._results("attribute", text, **options)
        raw = text.encode()  # offsets count bytes
        return Attribution(
            result.get("label"),
            result["score"],
            [raw[call["start"] : call["end"]].decode() for call in result["calls"]],
            np.array([call["score"] for call in result["calls"]], np.float64),
        )

    def submit(
        self,
        classifier: str,
        programs: Programs,
        labels: Iterable[SupportsInt],
        *,
        reach: Sequence[str] = (),
    ) -> int:
        """Stores examples, oldest first, and returns how many were accepted. Needs the admin key.

        A label is 0 for a miss, and else the number of the deepest waypoint reached. `reach` may
        name the waypoints' functions, with the target last.
        """
        pairs = zip(texts_of(programs), labels, strict=True)
        examples: list[Json] = [{"program": text, "label": int(label)} for text, label in pairs]
        waypoints = [reach] if isinstance(reach, str) else list(reach)
        replies = self._post(
            f"/v1/classifiers/{quote(classifier, safe='')}/examples",
            "examples",
            batches_of(examples, self._batch_size, lambda example: len(example["program"])),
            {"reach": waypoints or None},
        )
        return sum(reply["accepted"] for reply in replies)

    def status(self, classifier: str) -> Json:
        """Its version, metrics and history, and how its learning goes."""
        return self._transport.request(f"/v1/classifiers/{quote(classifier, safe='')}")

    def _matrix(self, rows: list[str]) -> Vectors:
        if not rows:
            return np.empty((0, self.info()["dimensions"]), np.float32)
        return np.array([np.frombuffer(base64.b64decode(row), "<f4") for row in rows], np.float32)

    def _results(self, route: str, programs: Programs, **options: Any) -> list[Json]:
        batches = batches_of(texts_of(programs), self._batch_size, len)
        replies = self._post(f"/v1/{route}", "programs", batches, options)
        results = [result for reply in replies for result in reply["results"]]
        warn_of(results)
        return results

    def _post(self, path: str, name: str, batches: Iterable[list[T]], more: Json) -> Iterator[Json]:
        start = 0
        for batch in batches:
            try:
                yield self._transport.request(path, {name: batch} | more)
            except Error as error:
                if start:
                    error.args = (f"in the batch that starts at program {start}: {error}",)
                raise
            start += len(batch)
