#!/usr/bin/env python3
"""Saves what `tokenizers` learns from made-up programs in tests/data/trained."""

import base64
import hashlib
import json
import random
import re
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

DATA = Path(__file__).resolve().parent.parent / "data"

SPECIAL = """
<|endoftext|> <fim_prefix> <fim_middle> <fim_suffix> <fim_pad> <filename> <gh_stars> <issue_start>
<issue_comment> <issue_closed> <jupyter_start> <jupyter_text> <jupyter_code> <jupyter_output>
<empty_output> <commit_before> <commit_msg> <commit_after> <reponame>
"""

CALLS = (
    r"(?<![0-9A-Za-z_])r[0-9]+(?![0-9A-Za-z_])| = |(?<![^\n ])[A-Za-z_][0-9A-Za-z_$]*\("
    r"|(?:, )?&\(0x[0-9a-f]+\)|[0-9A-Za-z+/]{64}"
)

ARGUMENTS = (
    r"\$[0-9A-Za-z_]+"
    r"""|[(, &{\[]{0,16}(?:'[^']{0,128}'|"[^"]{0,128}"|@?[0-9A-Za-z_]+)[)}\]]*"""
)
PATTERNS = {"calls": CALLS, "arguments": ARGUMENTS}

# Vocabulary and least frequency. The first fills up; the others run out of pairs.
RUNS = [(600, 2), (8192, 3), (8192, 1)]

# Each turns on a look-behind, a look-ahead or a long match, wherever a token limit cuts it.
PROBES = [
    "r1 r12x xr1 r12_ _r1 r1r2 r123 = r4, <r5=>0x0, r6",
    "a(b(c( d(\ne$f( 9g( = = h(, &(0x7f), &(0x7f/0x1), &(0xg)&(0x0)",
    'read(r0, &(0x7f0000000080)=""/64, 0x40)\n' * 3,
    "f" * 63 + " " + "f" * 64 + " " + "f" * 130 + "( " + "0" * 70,
    *("f" * pad + " r10x setsockopt(r10, &(0x7f0000000000)=r1" for pad in range(16, 32)),
    "<mask>r1<|endoftext|>close(r0)<mask é世🙂 it's ٣\t\r\n",
]


def odd_call(rng: random.Random) -> str:
    size = rng.choice([3, 7, 8, 9, 31, 32, 33, 70])
    digits = "".join(rng.choices("0123456789abcdefABCDEF", k=size))
    data = rng.choice(
        [
            f'"{digits}"',
            f"0{rng.choice('xX')}{digits}",
            f"'{rng.choice('f0z-é世') * size}'",
            f'"${base64.b64encode(rng.randbytes(2 * size)).decode()}"',
            f"'{'ab-' * size}'",
            "'<filename><mask>'",
        ]
    )
    return f"write$odd(r{rng.randrange(12)}, &(0x7f0000000{rng.randrange(16):x}00)={data})\n"


def make_programs() -> list[str]:
    rng = random.Random(1)
    lines = (DATA / "tokenizers" / "training.syz").read_text().splitlines(keepends=True)
    return [
        "".join([*rng.sample(lines, 2), odd_call(rng), odd_call(rng), odd_call(rng)])
        for _ in range(40)
    ]


def shorten(text: str) -> str:
    text = re.sub(r"(.)\1{32,}", lambda run: run[1] * 32, text)
    return re.sub(r"(?<![xX0-9a-fA-F])([0-9a-fA-F]{8})[0-9a-fA-F]+", r"\1", text)


def untrained(split: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True)
            if split == "digits"
            else pre_tokenizers.Split(Regex(PATTERNS[split]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split == "digits"),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def train(programs: list[str], split: str, vocabulary: int, min_frequency: int) -> Tokenizer:
    special = SPECIAL.split()
    names = re.compile("|".join(map(re.escape, [*special, "<mask>"])))
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary - 1,
        min_frequency=min_frequency,
        max_token_length=65,  # which it stays below
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=special,
        show_progress=False,
    )
    tokenizer = untrained(split)
    texts = (text for program in programs for text in names.split(shorten(program)))
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(["<mask>"])
    return tokenizer


def digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def describe(programs: list[str], split: str) -> dict[str, Any]:
    tokenizers = [train(programs, split, *run) for run in RUNS]
    files = [json.loads(tokenizer.to_str()) for tokenizer in tokenizers]
    runs = [
        {
            "vocabulary": vocabulary,
            "min_frequency": min_frequency,
            "size": len(file["model"]["vocab"]) + 1,
            "tokens_sha256": digest(sorted(file["model"]["vocab"], key=file["model"]["vocab"].get)),
            "merges_sha256": digest([" ".join(pair) for pair in file["model"]["merges"]]),
        }
        for (vocabulary, min_frequency), file in zip(RUNS, files, strict=True)
    ]
    return {
        "runs": runs,
        "pre_tokenizer": files[0]["pre_tokenizer"],
        "added_tokens": files[0]["added_tokens"],
        "ids": [tokenizers[0].encode(text).ids for text in PROBES],
    }


def main() -> None:
    programs = make_programs()
    expected = {"probes": PROBES} | {
        s: describe(programs, s) for s in ("calls", "digits", "arguments")
    }
    folder = DATA / "trained"
    folder.mkdir(exist_ok=True)
    lines = [json.dumps({"program": program}) + "\n" for program in programs]
    (folder / "programs.jsonl").write_text("".join(lines))
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
