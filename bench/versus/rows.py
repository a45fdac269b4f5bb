"""What is measured. A job takes a build, and gives its CPU seconds."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness import Daemon, wait_until
from inputs import Inputs, Side, cpu_seconds
from mock_fuzzer import Fuzzer, Manager, loopback_address, post

Job = Callable[[Side], float]
Body = Callable[[list[str]], dict[str, Any]]
BATCH = 200
SYZPILOT_PORT = 48000
PYTHON_CLIENT = """
import json, sys, warnings, syzencoder
warnings.simplefilter("ignore")
client = syzencoder.Client(sys.argv[1])
programs = [json.loads(line)["program"] for line in open(sys.argv[2])]
client.classify("reach", programs), client.embed(programs)
"""


@dataclass
class Row:
    name: str
    size: str
    measure: Job


def so_many(count: int | None) -> str:
    return f"{count:,} mutant{'s' * (count > 1)}" if count else "all mutants"


def daemon_seconds(daemon: Any) -> float:
    return time.clock_gettime(~daemon.process.pid << 3 | 2)  # as clock_getcpuclockid(3) makes it


def serve(side: Side, *flags: object) -> Any:
    return Daemon(*flags, model="scout", program=side.build / "syzencoderd")


def command(words: Callable[[], tuple[object, ...]]) -> Job:
    return lambda side: side.run(*words())[0]


def classify_alike(inputs: Inputs, name: str, count: int | None) -> Job:
    """Also holds the two builds to the same answers."""
    answers: dict[Side, list[dict[str, Any]]] = {}

    def job(side: Side) -> float:
        flags = "--model", "scout", "--classifier", inputs.classifier(name)
        seconds, out = side.run("classify", inputs.programs(count), *flags)
        answers[side] = [json.loads(line) for line in out.splitlines()]
        for ours, theirs in zip(answers[side], answers[inputs.earlier], strict=True):
            gap = ours["probabilities"]["Reachable"] - theirs["probabilities"]["Reachable"]
            if abs(gap) > 1e-5 or ours | {"probabilities": 0} != theirs | {"probabilities": 0}:
                sys.exit(f"the answers differ: {ours} and {theirs}")
        return seconds

    return job


def commands(inputs: Inputs) -> Iterator[Row]:
    scout, mini, out = ("--model", "scout"), ("--model", "mini"), inputs.fresh

    def over(
        name: str, large: int | None, words: Callable[[Path], tuple[object, ...]]
    ) -> Iterator[Row]:
        def job(count: int | None, side: Side) -> float:
            return side.run(name.split()[0], *words(inputs.programs(count)))[0]

        for count in 1, large:
            yield Row(f"`{name}`", so_many(count), partial(job, count))

    def reach() -> tuple[object, ...]:
        return *scout, "--classifier", inputs.classifier("reach")

    for count in None, 1:
        yield Row("`classify`", so_many(count), classify_alike(inputs, "reach", count))
        yield Row("`classify`, no encoder", so_many(count), classify_alike(inputs, "sparse", count))
    yield from over("classify -o", 5000, lambda file: (file, *reach(), "-o", out("a.jsonl")))
    yield from over(
        "classify --top", 5000, lambda file: (file, *reach(), "-k", 50, "-o", out("a.db"))
    )
    yield from over("tokenize", 1000, lambda file: (file, *scout))
    yield from over("embed", 5000, lambda file: (file, *scout, "-o", out("a.npy")))
    yield from over("embed --model mini", 300, lambda file: (file, *mini))
    yield from over("attribute", 500, lambda file: (file, *reach()))
    yield from over("similar", 5000, lambda file: (inputs.programs(1), file, *scout))
    yield from over("cluster", 5000, lambda file: (file, *scout, "--keep", out("a.db")))
    yield from over(
        "train-tokenizer", 2000, lambda file: (file, "--vocabulary", 2000, "-o", out("t"))
    )

    packed = inputs.campaign / "coverprogs.jsonl.xz"
    fit = *scout, "--reach", inputs.target, "-o"
    sources: list[tuple[str, Callable[[], Path]]] = [
        ("a manager's export", inputs.export),
        ("the export in xz", lambda: packed),
        ("3,000 executions", inputs.executions),
    ]

    def targets(source: Callable[[], Path], side: Side) -> float:
        return side.run("targets", source())[0]

    def finetune(source: Callable[[], Path], side: Side) -> float:
        return side.run("finetune", source(), *fit, out("a.safetensors"))[0]

    for size, source in sources:
        yield Row("`targets`", size, partial(targets, source))
        yield Row("`finetune --reach`", size, partial(finetune, source))
    yield Row(
        "`evaluate`",
        "3,000 executions",
        command(lambda: ("evaluate", inputs.executions(), *reach())),
    )
    yield Row(
        "`finetune --kind pooled`",
        so_many(200),
        command(
            lambda: (
                "finetune",
                inputs.labelled(200),
                *mini,
                "--kind",
                "pooled",
                "--steps",
                5,
                "-o",
                out("a.safetensors"),
            )
        ),
    )
    yield Row(
        "`pretrain`",
        so_many(200),
        command(lambda: ("pretrain", inputs.programs(200), *mini, "--steps", 5, "-o", out("m"))),
    )


def requests(
    inputs: Inputs, path: str, body: Body, count: int | None, batch: int, many: bool = False
) -> Job:
    def job(side: Side) -> float:
        texts = inputs.texts(count)
        folder = inputs.many[0].parent if many else inputs.served
        with serve(side, "--classifier-dir", folder) as daemon:
            connection, start = HTTPConnection("127.0.0.1", daemon.port), daemon_seconds(daemon)
            for first in range(0, len(texts), batch):
                fields = body(texts[first : first + batch])
                connection.request(
                    "POST" if fields else "GET", path, json.dumps(fields) if fields else None
                )
                reply = connection.getresponse()
                content = reply.read()
                if reply.status != 200:
                    sys.exit(f"{path} gave {reply.status}: {content!r}")
            seconds = daemon_seconds(daemon) - start
            connection.close()
            return seconds

    return job


def routes(inputs: Inputs) -> Iterator[Row]:
    # The path, a batch's body, the programs in all, and those in a large request.
    table: list[tuple[str, Body, int | None, int]] = [
        ("/v1/classify?classifier=reach", lambda t: {"programs": t}, None, BATCH),
        ("/v1/classify?classifier=sparse", lambda t: {"programs": t}, None, BATCH),
        ("/predictions/reach", lambda t: {"data": t[0]}, 0, 0),
        ("/v1/embed", lambda t: {"programs": t}, 2000, BATCH),
        ("/v1/tokenize", lambda t: {"programs": t}, 1000, BATCH),
        (
            "/v1/detokenize",
            lambda t: {"ids": [list(range(len(p) % 999 + 1)) for p in t]},
            1000,
            BATCH,
        ),
        ("/v1/attribute?classifier=reach", lambda t: {"programs": t}, 500, 20),
        ("/v1/embeddings", lambda t: {"input": t}, 2000, BATCH),
        ("/embed", lambda t: {"inputs": t}, 2000, BATCH),
        ("/embed_all", lambda t: {"inputs": t}, 200, 10),
        (
            "/similarity",
            lambda t: {"inputs": {"source_sentence": t[0], "sentences": t}},
            2000,
            BATCH,
        ),
        ("/predict?classifier=reach", lambda t: {"inputs": [[p] for p in t]}, 2000, BATCH),
        ("/tokenize", lambda t: {"inputs": t}, 1000, BATCH),
        ("/decode", lambda t: {"ids": [list(range(len(p) % 999 + 1)) for p in t]}, 1000, BATCH),
        *(
            (path, lambda _: {}, 0, 0)
            for path in ("/v1/classifiers", "/v1/info", "/metrics", "/healthz")
        ),
    ]
    for path, body, count, batch in table:
        if batch:
            yield Row(
                f"`{path}`",
                f"{so_many(count)}, by {batch}",
                requests(inputs, path, body, count, batch),
            )
        yield Row(f"`{path}`", "200 small requests", requests(inputs, path, body, 200, 1))


def with_daemon(inputs: Inputs, work: Callable[[Side, Any], float]) -> Job:
    def job(side: Side) -> float:
        with serve(side, "--classifier-dir", inputs.served) as daemon:
            start = daemon_seconds(daemon)
            return work(side, daemon) + daemon_seconds(daemon) - start

    return job


def clients(inputs: Inputs) -> Iterator[Row]:
    def python(count: int, side: Side, daemon: Any) -> float:
        env = os.environ | {"PYTHONPATH": str(side.checkout / "clients/python")}
        return cpu_seconds(
            sys.executable, "-Bc", PYTHON_CLIENT, daemon.url, inputs.programs(count), env=env
        )[0]

    def go(count: int, side: Side, daemon: Any) -> float:
        return cpu_seconds(inputs.go_client(side), daemon.url, "reach", inputs.programs(count))[0]

    def start(side: Side) -> float:
        with serve(side, "--classifier-dir", inputs.served) as daemon:
            return daemon_seconds(daemon)

    def submit(count: int, side: Side) -> float:
        """One label alone starts no round, so this is the cost of storing."""
        records = [json.dumps({"program": text, "label": 0}) for text in inputs.texts(count)]
        file, key = inputs.fresh("examples.jsonl"), inputs.folder / "out/key"
        file.write_text("\n".join(records))
        key.write_text("secret")
        with serve(side, "--state-dir", file.parent / "state", "--admin-key-file", key) as daemon:
            before = daemon_seconds(daemon)
            own = side.run("submit", "a", file, "--server", daemon.url, "--admin-key-file", key)[0]
            return own + daemon_seconds(daemon) - before

    def syzpilot(learning: bool, side: Side) -> float:
        texts, host = inputs.texts(2000), loopback_address()
        flags = "--state-dir", inputs.fresh("state"), "--syzpilot-listen", f"{host}:{SYZPILOT_PORT}"
        with ExitStack() as stack:
            daemon, manager = stack.enter_context(serve(side, *flags)), Manager(stack)
            task = post(host, SYZPILOT_PORT, "/register", manager.registration())[1]
            fuzzer = Fuzzer(stack, host, task, manager)
            before = daemon_seconds(daemon)
            fuzzer.send([(text, int("socket$inet" in text)) for text in texts[:500]])
            wait_until(lambda: manager.applied)
            if not learning:
                before = daemon_seconds(daemon)
                for text in texts[500:]:
                    fuzzer.predict(text)
            return daemon_seconds(daemon) - before

    yield Row("the daemon's start", "`scout`", start)
    yield Row(
        "`ping`",
        "",
        with_daemon(inputs, lambda side, daemon: side.run("ping", daemon.url)[0]),
    )
    for count in 1, 2000:
        yield Row("`submit`", so_many(count), partial(submit, count))
        yield Row("the Python client", so_many(count), with_daemon(inputs, partial(python, count)))
        yield Row(
            "the Go client's `Filter`", so_many(count), with_daemon(inputs, partial(go, count))
        )
    yield Row("SyzPilot's batch, round and guidance", so_many(500), partial(syzpilot, True))
    yield Row("SyzPilot's predictions", so_many(1500), partial(syzpilot, False))


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from commands(inputs)
    yield from routes(inputs)
    yield from clients(inputs)


def many_classifiers(inputs: Inputs) -> Iterator[tuple[str, Job, Job]]:
    """A name, a job with one classifier, and the same with 64."""

    def by_command(count: int) -> Job:
        def words() -> tuple[object, ...]:
            files = ",".join(map(str, inputs.many[:count]))
            return (
                "classify",
                inputs.programs(None),
                "--model",
                "scout",
                "--compact",
                "--classifiers",
                files,
            )

        return command(words)

    def by_route(count: int) -> Job:
        def body(texts: list[str]) -> dict[str, Any]:
            names = [file.stem for file in inputs.many[:count]]
            return {"programs": texts, "classifiers": names, "compact": True}

        return requests(inputs, "/v1/classify", body, None, BATCH, many=True)

    yield "64 classifiers on the command line", by_command(1), by_command(64)
    yield "64 classifiers through HTTP", by_route(1), by_route(64)
