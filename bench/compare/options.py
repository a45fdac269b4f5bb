"""The command line."""

import argparse
import os
import shlex
from collections.abc import Callable
from pathlib import Path

from . import daemon, machine, settings, workloads

CONTENDERS = (daemon.NAME, *settings.PEERS)
PRECISIONS = ("f32", "bf16", "int8")
DEFAULT_WORKLOADS = (*workloads.NAMES, "tokenizer")
OTHER_WORKLOADS = ("attribution", "explanation", "lengths", "training", "mini")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "syzencoder/bench"


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not '{text}'")
    return int(text)


def some_of(*choices: str) -> Callable[[str], list[str]]:
    def parse_list(text: str) -> list[str]:
        for word in text.split(","):
            if word not in choices:
                raise argparse.ArgumentTypeError(f"'{word}' is not one of {', '.join(choices)}")
        return [choice for choice in choices if choice in text.split(",")]

    return parse_list


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures the daemon beside its peers, in turns, and prints Markdown. "
        "Everybody gets the processors that this command has: choose them with taskset.",
    )

    def add(flag: str, kind: Callable[[str], object], name: str, default: str, text: str) -> None:
        parser.add_argument(
            flag, type=kind, metavar=name, default=default, help=f"{text} ({default or 'none'})"
        )

    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, required=True, metavar="DIR", help="a model folder")
    parser.add_argument(
        "--programs",
        type=Path,
        required=True,
        metavar="FILE",
        help='lines of {"program": TEXT}, as .jsonl or .jsonl.xz',
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="for the results (bench.json in the build folder)"
    )
    all_workloads = some_of(*DEFAULT_WORKLOADS, *OTHER_WORKLOADS)
    add(
        "--workloads",
        all_workloads,
        "LIST",
        ",".join(DEFAULT_WORKLOADS),
        f"also: {', '.join(OTHER_WORKLOADS)}",
    )
    add("--contenders", some_of(*CONTENDERS), "LIST", ",".join(CONTENDERS), "for embedding")
    usable = [name for name in PRECISIONS if name != "bf16" or machine.has_bf16()]
    add("--precisions", some_of(*PRECISIONS), "LIST", ",".join(usable), "for embedding")
    add("--rounds", count, "N", "7", "how often each workload is run; programs in explanation")
    add("--count", count, "N", "32", "programs in the corpus workload, and PyTorch's in mini")
    add("--requests", count, "N", "16", "in a round of clients, and at most in a single one")
    add("--steps", count, "N", "16", "of attribution")
    add("--target", str, "FUNCTION", "", "that the classifier in explanation is to predict")
    add("--batch", count, "N", "32", "programs in a step of training; 4 suit BERT-base")
    add("--training-steps", count, "N", "4", "in a round of training; 2 suit BERT-base")
    add("--dropout", float, "RATE", "0.1", "in training, whatever the model's config says")
    parser.add_argument(
        "--mini", type=Path, metavar="DIR", help="the small model of mini (the bundled one)"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="DIR", help="another build folder, whose daemon also runs"
    )
    add("--daemon-flags", shlex.split, "FLAGS", "", "such as --daemon-flags='--workers 1'")
    add("--cache", Path, "DIR", str(CACHE), "for converted models")
    args = parser.parse_args()
    if "explanation" in args.workloads and not args.target:
        parser.error("the workload explanation needs --target")
    return args
