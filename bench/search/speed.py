"""Times whole commands on saved vectors, reading and checking the files included."""

import json
import random
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

QUERIES = 1000
RUNS = 3
PEER = str(Path(__file__).resolve().with_name("peer_numpy.py"))

# A child's peak memory includes its parent's, so a small process starts the command.
STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=open("output", "w"))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


@dataclass(order=True)
class Timing:
    seconds: float
    cpu_seconds: float
    mebibytes: float
    errors: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} | {self.cpu_seconds:.2f} | {self.mebibytes:.0f}"


def measure(*command: str) -> Timing:
    done = subprocess.run(
        [sys.executable, "-c", STOPWATCH, *command], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    seconds, cpu_seconds, mebibytes = map(float, done.stdout.split())
    return Timing(seconds, cpu_seconds, mebibytes, done.stderr)


def output_member(name: str) -> list[float]:
    return [json.loads(line)[name] for line in Path("output").read_text().splitlines()]


def embed_splices(program: str, texts: list[str], count: int, seed: int) -> str:
    """Each is the start of one program and the end of another, as a fuzzer splices them."""
    generator = random.Random(seed)
    short = [text.splitlines(keepends=True) for text in texts if len(text) < 1500]
    splices: dict[str, None] = {}
    while len(splices) < count:
        first, second = generator.sample(short, 2)
        calls = (
            first[: generator.randint(1, len(first))] + second[generator.randrange(len(second)) :]
        )
        splices["".join(calls)] = None
    lines = "".join(json.dumps({"id": i, "program": text}) + "\n" for i, text in enumerate(splices))
    path = f"splices-{seed}.npy"
    command = [program, "embed", "-", "--model=scout", "-o", path, "--log-level=warning"]
    if subprocess.run([*command, "--update"], input=lines, text=True).returncode:
        subprocess.run([*command, "--overwrite"], input=lines, text=True, check=True)
    return path


def save_start(path: str, count: int) -> str:
    """A store of the first so many."""
    np.save("start.npy", np.load(path, mmap_mode="r")[:count])
    for suffix, lines in (".ids.jsonl", count), (".state", count + 1):
        whole = Path(path + suffix).read_bytes().splitlines(keepends=True)
        Path(f"start.npy{suffix}").write_bytes(b"".join(whole[:lines]))
    return "start.npy"


def save_random(count: int, width: int) -> str:
    """No two are near, so every program is compared with every other."""
    vectors = np.random.default_rng(0).standard_normal((count, width), np.float32)
    settings = {"command": "embed", "pooling": "mean", "form": "calls-1"}
    np.save("random.npy", vectors)
    with open("random.npy.ids.jsonl", "w") as lines, open("random.npy.state", "w") as journal:
        header = {"format": "syzencoder-state", "version": 3, "settings": settings}
        print(json.dumps(header), file=journal)
        for i, row in enumerate(vectors):
            line, entry = f'{{"id":{i},"source":"random"}}\n', f"{i + 1:016x} " * 3 + f"{1:08x} "
            lines.write(line)
            print(
                f"{entry}{zlib.crc32(row, zlib.crc32((entry + line).encode())):08x}", file=journal
            )
    return "random.npy"


def time_similar(program: str, queries: str, vectors: str) -> None:
    print("| 10 nearest for 1,000 queries | Seconds | CPU seconds | MiB |\n|---|---:|---:|---:|")
    ours = min(measure(program, "similar", queries, vectors) for _ in range(RUNS))
    similarities = output_member("similarity")
    peers = [
        measure(sys.executable, PEER, queries, vectors, at_once)
        for at_once in ("100", "250", "1000")
        for _ in range(RUNS)
    ]
    if not np.allclose(similarities, output_member("similarity"), rtol=0, atol=1e-5):
        sys.exit("similar and NumPy disagree")
    print(f"| `similar` | {ours} |\n| NumPy {np.__version__} | {min(peers)} |")
    print(f"| NumPy's search alone | {min(float(peer.errors) for peer in peers):.2f} | | |\n")


def time_cluster(program: str, name: str, vectors: str) -> None:
    timing = measure(program, "cluster", vectors)
    clusters = output_member("cluster")
    print(f"| {name} | {len(clusters):,} | {max(clusters):,} | {timing} |", flush=True)


def report(program: str, texts: list[str], count: int) -> None:
    queries = embed_splices(program, texts, QUERIES, seed=1)
    vectors = embed_splices(program, texts, count, seed=2)
    time_similar(program, queries, vectors)
    print("| `cluster` on | Vectors | Clusters | Seconds | CPU seconds | MiB |")
    print("|---|---:|---:|---:|---:|---:|")
    for some in count // 10, count // 2, count:
        time_cluster(program, "`scout`'s", save_start(vectors, some))
    for width in 128, 768:
        time_cluster(program, f"random, {width} wide", save_random(count, width))
    for path in [*Path().glob("start.npy*"), *Path().glob("random.npy*")]:
        path.unlink()
