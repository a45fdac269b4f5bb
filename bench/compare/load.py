"""Applies load in the same way to every contender."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

Vector: TypeAlias = np.ndarray[Any, np.dtype[np.float32]]
Request = TypeVar("Request")
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Timing:
    seconds: float
    latencies: list[float]


def drive(
    send: Callable[[Request], Reply], requests: Sequence[Request], clients: int
) -> tuple[Timing, list[Reply]]:
    """Each client takes the next request as soon as it has its reply."""

    def timed(request: Request) -> tuple[float, Reply]:
        sent = time.perf_counter()
        reply = send(request)
        return time.perf_counter() - sent, reply

    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        outcomes = list(pool.map(timed, requests))
        seconds = time.perf_counter() - start
    return Timing(seconds, [latency for latency, _ in outcomes]), [reply for _, reply in outcomes]
