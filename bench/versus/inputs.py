"""The files that both builds are given. Each is made at its first use."""

import json
import lzma
import resource
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

MANY = 64
LEARNT_FROM = 3000  # executions


def cpu_seconds(
    *command: object, cwd: Path | None = None, env: dict[str, str] | None = None
) -> tuple[float, bytes]:
    """Runs a program, and gives its CPU time and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, check=False, cwd=cwd, env=env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr.decode()}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


@dataclass(frozen=True)
class Side:
    checkout: Path
    build: Path

    def run(self, *words: object) -> tuple[float, bytes]:
        return cpu_seconds(self.build / "syzencoder", *words)


@dataclass
class Inputs:
    folder: Path
    mutants: Path
    campaign: Path
    target: str
    earlier: Side
    this: Side

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path)
        return path

    def lines(self, packed: Path, count: int | None, start: int = 0) -> Path:
        def unpack(path: Path) -> None:
            with lzma.open(packed) as lines, path.open("wb") as out:
                out.writelines(islice(lines, start, start + count if count else None))

        return self.made(f"{packed.parent.name}-{packed.name}-{count}.jsonl", unpack)

    def programs(self, count: int | None) -> Path:
        """All of the mutants, or so many from the middle of the run."""
        return self.lines(self.mutants, count, 5000 if count else 0)

    def texts(self, count: int | None) -> list[str]:
        with self.programs(count).open() as lines:
            return [json.loads(line)["program"] for line in lines]

    def executions(self, count: int = LEARNT_FROM) -> Path:
        return self.lines(self.campaign / "executions.jsonl.xz", count)

    def export(self) -> Path:
        return self.lines(self.campaign / "coverprogs.jsonl.xz", None)

    def labelled(self, count: int) -> Path:
        def label(path: Path) -> None:
            records = ({"program": text, "label": "socket" in text} for text in self.texts(count))
            path.write_text("".join(json.dumps(record) + "\n" for record in records))

        return self.made(f"labelled-{count}.jsonl", label)

    def train(self, side: Side, name: str, target: str, *flags: str) -> Path:
        words = "finetune", self.executions(), "--model", "scout", "--reach", target, *flags
        return self.made(f"{name}.safetensors", lambda path: side.run(*words, "-o", path))

    def classifier(self, name: str) -> Path:
        """The earlier build trains `reach` and `sparse`, so that both builds can read them."""
        flags = ["--no-encoder"] if name == "sparse" else []
        return self.train(self.earlier, f"served/{name}", self.target, *flags)

    @cached_property
    def served(self) -> Path:
        self.classifier("sparse")
        return self.classifier("reach").parent

    @cached_property
    def many(self) -> list[Path]:
        """Classifiers for functions that 1 to 10% of the executions reach."""
        counts: Counter[str] = Counter()
        with self.executions().open() as lines:
            for line in lines:
                counts.update({f for call in json.loads(line)["call_functions"] for f in call})
        fair = sorted(f for f, n in counts.items() if 0.01 < n / LEARNT_FROM < 0.1 and "." not in f)
        chosen = fair[:: len(fair) // MANY][:MANY]
        return [self.train(self.this, f"many/{function}", function) for function in chosen]

    def fresh(self, name: str) -> Path:
        """A path in an empty folder."""
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "out").mkdir(parents=True)
        return self.folder / "out" / name

    def go_client(self, side: Side) -> Path:
        def build(path: Path) -> None:
            source = self.fresh("client")
            shutil.copytree(Path(__file__).parent / "client", source)
            replace = f"syzencoder.example/syzencoder={side.checkout}/clients/go"
            cpu_seconds("go", "mod", "edit", "-replace", replace, cwd=source)
            cpu_seconds("go", "build", "-buildvcs=false", "-o", path, cwd=source)

        return self.made(f"go-{side == self.this}", build)
