"""The rows that need a quiet machine. Each figure is the median of a few rounds."""

import contextlib
import functools
import http.client
import json
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import baseline
from campaign import Campaign, labels_of, programs_of
from product import BUILD, progress, syzencoder
from report import Row

HOST = "127.0.0.1"
ROUNDS = 3
TRAINING_PROGRAMS = 10_000
CLIENTS, BATCH = 2, 32
REPLY_SECONDS = 600


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_of(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(ROUNDS))


@contextlib.contextmanager
def daemon(model: str | Path, classifiers: Path) -> Iterator[int]:
    """A new one, so its cache is empty. Gives its port."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    flags = ["--model", model, "--classifier-dir", classifiers, "--listen", f"{HOST}:{port}"]
    with subprocess.Popen([BUILD / "syzencoderd", *flags, "--log-level=warning"]) as process:
        try:
            subprocess.run(
                [BUILD / "syzencoder", "ping", "--wait=60", f"{HOST}:{port}"], check=True
            )
            yield port
        finally:
            process.kill()


def send(port: int, bodies: Sequence[bytes]) -> list[float]:
    """One after another on one connection. Gives the seconds of each."""

    def post(body: bytes) -> None:
        connection.request("POST", "/v1/classify", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply = response.read()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(f"the daemon answered {response.status}: {reply.decode()}")

    with contextlib.closing(http.client.HTTPConnection(HOST, port, REPLY_SECONDS)) as connection:
        return [seconds_of(functools.partial(post, body)) for body in bodies]


class Speed:
    def __init__(self, campaign: Campaign, target: str, scout: str | Path, folder: Path) -> None:
        self.campaign, self.target, self.scout, self.folder = campaign, target, scout, folder
        self.records = campaign.earlier[:TRAINING_PROGRAMS]
        self.data = folder / "training.jsonl"
        self.data.write_bytes(b"".join(campaign.lines[: len(self.records)]))

    def finetune(self, name: str, *flags: str) -> Path:
        """From the campaign's own lines, with all their coverage. Gives the classifier's folder."""
        output = self.folder / name / "timed.safetensors"
        words = ["--reach", self.target, "--no-call-labels", "--model", self.scout, "-o", output]
        command = [BUILD / "syzencoder", "finetune", self.data, *words, *flags]
        subprocess.run(command, capture_output=True, check=True)
        return output.parent

    def fit_baseline(self) -> None:
        """It parses the programs, but is spared their coverage."""
        baseline.clear_caches()
        baseline.Baseline(programs_of(self.records), labels_of(self.records, self.target))

    def training(self) -> Iterator[Row]:
        progress("timing finetune")
        yield Row(
            f"Training on {len(self.records):,} programs",
            "{:.1f} s",
            median_of(lambda: seconds_of(self.fit_baseline)),
            median_of(lambda: seconds_of(lambda: self.finetune("no-encoder", "--no-encoder"))),
            median_of(lambda: seconds_of(lambda: self.finetune("scout"))),
            most=60,
        )

    def classifier_of_mini(self) -> Path:
        """Barely trained, which does not change its speed."""
        output = self.folder / "mini/timed.safetensors"
        lines = ({"program": r.program, "label": i % 2} for i, r in enumerate(self.records[:40]))
        syzencoder("finetune", lines, "--model=mini", "--layers=0", "--steps=1", "-o", output)
        return output.parent

    def bodies(self, size: int) -> list[bytes]:
        programs = programs_of(self.campaign.later)
        batches = (programs[start : start + size] for start in range(0, len(programs), size))
        return [json.dumps({"programs": b, "classifier": "timed"}).encode() for b in batches]

    def rate(self, model: str | Path, classifiers: Path) -> float:
        bodies = self.bodies(BATCH)
        shares = [bodies[client::CLIENTS] for client in range(CLIENTS)]
        with daemon(model, classifiers) as port, ThreadPoolExecutor(CLIENTS) as pool:
            seconds = seconds_of(lambda: list(pool.map(send, [port] * CLIENTS, shares)))
        return len(self.campaign.later) / seconds

    def milliseconds(self, classifiers: Path) -> float:
        with daemon(self.scout, classifiers) as port:
            return 1000 * statistics.median(send(port, self.bodies(1)))

    def http(self) -> Iterator[Row]:
        """The later programs in the order that they ran. mini is slow, so it has one round."""
        progress("timing the daemon")
        plain, full = self.finetune("no-encoder", "--no-encoder"), self.finetune("scout")
        mini = self.rate("mini", self.classifier_of_mini())
        yield Row(
            "Programs a second through HTTP (baseline: `mini`)",
            "{:,.0f}",
            mini,
            median_of(lambda: self.rate(self.scout, plain)),
            median_of(lambda: self.rate(self.scout, full)),
            least=10 * mini,
        )
        yield Row(
            "One program through HTTP, at the median",
            "{:.2f} ms",
            None,
            median_of(lambda: self.milliseconds(plain)),
            median_of(lambda: self.milliseconds(full)),
            most=1,
        )
