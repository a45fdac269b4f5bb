"""Our tokenizer beside Hugging Face's, on one thread, each freshly loaded in every round."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

from . import daemon, report
from .model import Model, Program
from .process import progress
from .report import Row, Table


def time_ours(build: Path, model: Model, texts: list[str]) -> tuple[float, int]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps({"program": text}) + "\n" for text in texts)
        file.flush()
        output = subprocess.check_output([build / "bench/tokenize", model.tokenizer, file.name])
    result = json.loads(output)
    return result["seconds"], result["tokens"]


def time_theirs(model: Model, texts: list[str]) -> tuple[float, int]:
    tokenizer = Tokenizer.from_file(str(model.tokenizer))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    start = time.perf_counter()
    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    return time.perf_counter() - start, tokens


def measure(build: Path, model: Model, programs: list[Program], rounds: int) -> Table:
    texts = [program.text for program in programs]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    seconds: dict[str, list[float]] = {daemon.NAME: [], "tokenizers": []}
    for index in range(rounds):
        progress(f"round {index + 1}: tokenizer")
        ours, tokens = time_ours(build, model, texts)
        theirs, expected = time_theirs(model, texts)
        if tokens != expected:
            raise RuntimeError(f"our tokenizer made {tokens} tokens, and theirs {expected}")
        seconds[daemon.NAME].append(ours)
        seconds["tokenizers"].append(theirs)
    rows: list[Row] = [
        {
            "contender": name,
            "round_seconds": times,
            "tokens_per_second": tokens / statistics.median(times),
            "megabytes_per_second": megabytes / statistics.median(times),
            "spread": report.spread(times),
        }
        for name, times in seconds.items()
    ]
    rows[0] |= report.lead(*seconds.values())
    return Table("tokenizer", f"{len(texts)} whole programs, {megabytes:.1f} MB, one thread.", rows)
