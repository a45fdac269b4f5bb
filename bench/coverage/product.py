"""Runs syzencoder as a user would, with its default settings."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from campaign import Campaign

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
JOBS = int(os.environ.get("JOBS") or len(os.sched_getaffinity(0)))
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "syzencoder/bench/scouts")

Json = dict[str, Any]


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def syzencoder(
    command: str, records: Iterable[Json], *flags: str | Path, may_fail: bool = False
) -> list[Json]:
    lines = "".join(json.dumps(record) + "\n" for record in records)
    words = [BUILD / "syzencoder", command, "-", *flags]
    done = subprocess.run(words, input=lines, capture_output=True, text=True, check=False)
    if done.returncode and not may_fail:
        sys.exit(f"syzencoder {command} failed:\n{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def answers(
    command: str, programs: Iterable[str], *flags: str | Path, may_fail: bool = False
) -> list[Json]:
    records = ({"program": program} for program in programs)
    return syzencoder(command, records, *flags, may_fail=may_fail)


def own_scout(campaign: Campaign, hidden: Sequence[str] = ()) -> Path:
    """A scout of the earlier programs, without the source files of the `hidden` functions.

    It is kept until the campaign or the bundled scout, which stands for the recipe, changes.
    """
    key = hashlib.sha256((ROOT / "data/scout/model.safetensors").read_bytes())
    for part in *campaign.lines, " ".join(sorted(hidden)).encode():
        key.update(part)
    folder = CACHE / key.hexdigest()[:16]
    if folder.exists():
        return folder

    progress(f"training a scout, which takes minutes, into {folder}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        data, model = Path(scratch, "executions.jsonl"), Path(scratch, "scout")
        data.write_bytes(b"".join(campaign.lines))
        flags = ["--export", str(campaign.export_path), "--hide", *hidden] if hidden else []
        script = ROOT / "scripts/make-scout"
        subprocess.run([script, data, model, *flags], stdout=sys.stderr, check=True)
        model.rename(folder)
    return folder
