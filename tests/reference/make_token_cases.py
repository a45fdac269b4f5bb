#!/usr/bin/env python3
"""Writes the ids that Hugging Face gives awkward texts under many settings. Needs `tokenizers`.

The first line of cases.jsonl lists the texts. Each other line has a `base` tokenizer, the `changes`
to make to it, and the `ids` of every text.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FOLDER = Path(__file__).resolve().parent.parent / "data" / "tokenizers"

Json = dict[str, Any]

TEXTS = [
    "",
    " ",
    "r0 = openat$kvm(0xffffff9c, &(0x7f0000000480)='/dev/kvm\\x00', 0x2)\nclose(r0)\n",
    "it's I'LL we've  they'd 'ſ\n\n\t x   \r\n  ",
    "1234567 ²³½ ٣٤ Ⅷ 一二 𝟘𝟙 a1b22",
    "a\u180e \u180eb\x1c \x1f\x85 \xa0c\u2028 \u3000\u200b \ufeff\x0b\x0c d",
    "café cafe\u0301 naïve ǅ İß привет 世界、かな مرحبا",
    "🙂🙂 👩\u200d👩\u200d👧 🇸🇪 \U0010ffff\ufffd\ud7ff\ue000",
    "op\0en\x7fat\t(\0\0) sock\xe9et",
    "<|endoftext|><s>a <mask> b\u3000 <mask></s> <mas<mask>k> <|endoftext|",
    "cat concat cat_ cat. écat cat\u200d ²cat cats<L>  <R>  <L> \xa0<R>\n",
    "abcd abc bcd xabcdx ab <B> <B>",
    ",a,,b,,,c, ,",
    "aaaaaaa ffffffffffffffffffff 000000000",
]

FRAGMENTS = [
    *"abcdfxé世🙂017²٣,,._'(",
    *["'s", "cat", "abc", "<s>", "<mask>", "<L>", "<R>", "<B>"],
    *[" ", " ", "  ", "\n", "\t", "\xa0", "\0"],
]

REGEXES = [
    r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+",
    r"[\w$]+|\d\D|\W\S",
    r"\b",
    r"\B\h{2}|^.|.$",
    r"\p{Han}+|[\u3040-\u30ff]|\x{1f642}|\x{3000}+|(?<=a)\x62|\v",
]


def random_texts(count: int, seed: int) -> list[str]:
    generator = random.Random(seed)
    return ["".join(generator.choices(FRAGMENTS, k=14)) for _ in range(count)]


def train_unsplit(texts: list[str]) -> Tokenizer:
    """Merges that cross every kind of boundary, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def byte_level(prefix: bool = False, regex: bool = False) -> Json:
    return dict(type="ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def digits(individual: bool) -> Json:
    return {"type": "Digits", "individual_digits": individual}


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def sequence(*members: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": members}


def pre_tokenizer_cases() -> Iterator[tuple[str, Json]]:
    yield "no splitting", byte_level()
    yield "GPT-2", byte_level(regex=True)
    yield "prefix space", byte_level(prefix=True, regex=True)
    yield "runs of digits", sequence(digits(False), byte_level())
    yield "nested, prefix space", sequence(sequence(digits(True)), byte_level(prefix=True))
    yield "digits after bytes", sequence(byte_level(prefix=True, regex=True), digits(True))
    yield "removal after bytes", sequence(byte_level(), split({"String": "Ġ"}, "Removed"))
    yield "literal", sequence(split({"String": "."}), byte_level())
    for regex in REGEXES:
        yield regex, sequence(split({"Regex": regex}), byte_level())
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for regex, invert in [("[, ]", False), ("[, ]", True), (",*", False)]:
            name = f"{behavior} {regex}{' inverted' * invert}"
            yield name, sequence(split({"Regex": regex}, behavior, invert), byte_level())


def added(content: str, *flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def post_processor_cases() -> Iterator[tuple[str, Json]]:
    bert = {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["<unk>", 3]}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    both = {"SpecialToken": {"id": "both", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [both, text, both, both],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"both": {"id": "both", "ids": [2, 0], "tokens": ["</s>", "<s>"]}},
    }
    yield "BERT's frame", bert
    yield "template", {"type": "Sequence", "processors": [byte_level(), template]}


def cases() -> Iterator[tuple[str, str, Json]]:
    merges = json.loads((FOLDER / "syz.json").read_text())["model"]["merges"]
    lines = ["#version: 0.2"] + [" ".join(pair) for pair in merges]
    tokens = [
        added("cat", "single_word"),
        added("<L>", "lstrip", "special"),
        added("<R>", "rstrip"),
        added("<B>", "lstrip", "rstrip", "normalized"),
        added("ab", "normalized"),
        added("abc", "normalized"),
        added("bcd"),
        added(""),
        added("é "),
    ]
    truncation = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}

    yield "syz", "syz", {}
    yield "RoBERTa", "roberta", {}
    yield "truncation", "syz", {"truncation": truncation}
    yield "merges as strings", "syz", {"model": {"merges": lines}}
    yield "merges reversed, repeated", "syz", {"model": {"merges": merges[::-1] + merges[40:90]}}
    yield "ignore_merges", "syz", {"model": {"ignore_merges": True, "merges": merges[:9]}}
    yield "unknown", "syz", {"model": {"unk_token": "<fim_pad>"}}
    yield "unknown fused", "syz", {"model": {"unk_token": "<fim_pad>", "fuse_unk": True}}
    yield "added", "unsplit", {"added_tokens": tokens}
    yield "added, prefix", "unsplit", {"added_tokens": tokens, "pre_tokenizer": byte_level(True)}
    for name, processor in post_processor_cases():
        yield name, "roberta", {"post_processor": processor}
    for name, splitter in pre_tokenizer_cases():
        yield name, "unsplit", {"pre_tokenizer": splitter}


def changed(base: str, changes: Json) -> str:
    """Changes replace whole sections, except that they update the model's fields."""
    original = json.loads((FOLDER / f"{base}.json").read_text())
    return json.dumps(original | changes | {"model": original["model"] | changes.get("model", {})})


def main() -> None:
    texts = TEXTS + random_texts(10, seed=1)
    train_unsplit(texts).save(str(FOLDER / "unsplit.json"), pretty=False)
    lines: list[Any] = [texts]
    for name, base, changes in cases():
        tokenizer = Tokenizer.from_str(changed(base, changes))
        tokenizer.no_truncation()
        ids = [tokenizer.encode(text).ids for text in texts]
        lines.append({"name": name, "base": base, "changes": changes, "ids": ids})
    with (FOLDER / "cases.jsonl").open("w") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


if __name__ == "__main__":
    main()
