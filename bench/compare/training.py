"""Masked-language pretraining: `syzencoder pretrain` beside PyTorch, on the same programs."""

import json
import statistics
import subprocess
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from . import daemon, report
from .model import Model, Program, count_tokens
from .process import Remote, progress
from .report import Row, Table

RATE = 2e-5
MICRO_TOKENS = (0, 1024, 4096)  # with 0, each program goes alone and unpadded


@dataclass(frozen=True)
class Course:
    programs: list[Program]  # one epoch
    batch: int
    dropout: float

    @property
    def steps(self) -> list[list[tuple[int, ...]]]:
        ids = [program.ids for program in self.programs]
        return [ids[first : first + self.batch] for first in range(0, len(ids), self.batch)]


def lay_out(scratch: Path, model: Model, course: Course) -> None:
    """The programs, and the model with the course's dropout in place of its own."""
    folder = scratch / "model"
    folder.mkdir()
    for name in ("model.safetensors", "tokenizer.json"):
        (folder / name).symlink_to(model.folder / name)
    config = json.loads((model.folder / "config.json").read_text())
    config["hidden_dropout_prob"] = config["attention_probs_dropout_prob"] = course.dropout
    (folder / "config.json").write_text(json.dumps(config))
    lines = (json.dumps({"program": program.text}) + "\n" for program in course.programs)
    (scratch / "programs.jsonl").write_text("".join(lines))


def time_ours(build: Path, scratch: Path, course: Course) -> float:
    command = [str(build.resolve() / "syzencoder"), "pretrain", "programs.jsonl", "--model=./model"]
    command += ["--output=trained", "--overwrite", "--epochs=1", "--validation=0"]
    command += [f"--batch={course.batch}", f"--learning-rate={RATE}", "--log-level=info"]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    tokens = count_tokens(course.programs)
    if done.returncode != 0 or f"programs of {tokens} tokens" not in done.stderr:
        raise RuntimeError(f"pretrain did not train on the peer's {tokens} tokens:\n{done.stderr}")
    return tokens / float(json.loads(done.stdout)["tokens_per_second"])


def best_micro_tokens(torch: Remote, course: Course) -> int:
    first = course.steps[0]
    torch.call("train", [[min(first, key=len)]], 0)  # makes the optimiser's state
    speeds = {
        tokens: round(sum(map(len, first)) / torch.call("train", [first], tokens))
        for tokens in torch.call("distinct", first, MICRO_TOKENS)
    }
    progress(f"trial of torch in training, tokens/s by size of micro-batch: {speeds}")
    return int(max(speeds, key=speeds.__getitem__))


def row(contender: str, setting: str, seconds: list[float], course: Course) -> Row:
    return {
        "contender": contender,
        "setting": setting,
        "round_seconds": seconds,
        "tokens_per_second": count_tokens(course.programs) / statistics.median(seconds),
        "spread": report.spread(seconds),
    }


def measure(build: Path, model: Model, course: Course, rounds: int) -> Table:
    ours, theirs = [], []
    # In the build folder, since a checkpoint is four times the model, and /tmp may be memory.
    with tempfile.TemporaryDirectory(dir=build) as name:
        scratch = Path(name).resolve()
        lay_out(scratch, model, course)
        with closing(Remote("peer_training.Trainer", scratch / "model", RATE)) as torch:
            micro_tokens = best_micro_tokens(torch, course)
            for index in range(rounds):
                progress(f"round {index + 1}: training")
                theirs.append(torch.call("train", course.steps, micro_tokens))
                ours.append(time_ours(build, scratch, course))
    setting = f"like lengths, up to {micro_tokens:,} tokens" if micro_tokens else "unpadded"
    rows = [row(daemon.NAME, "defaults", ours, course), row("torch", setting, theirs, course)]
    rows[0] |= report.lead(ours, theirs)
    note = (
        f"{len(course.steps)} steps of {course.batch} programs, {count_tokens(course.programs):,} "
        f"tokens in all, with a dropout of {course.dropout}. Padding is not counted. PyTorch has "
        "SDPA, fused AdamW, and logits only for the masked tokens. Loading and saving are left out."
    )
    return Table("training", note, rows)
