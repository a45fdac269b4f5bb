"""The model's shape, and the programs as it reads them."""

import itertools
import json
import lzma
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

MOST_PROGRAMS = 1000
TOKENIZED_AT_ONCE = 512  # on all cores; an encoding also holds what was cut off

Item = TypeVar("Item")


@dataclass(frozen=True)
class Program:
    text: str
    ids: tuple[int, ...]  # after truncation


class Model:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        self.folder = folder
        self.tokenizer = folder / "tokenizer.json"
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.hidden: int = config["hidden_size"]
        self.intermediate: int = config["intermediate_size"]
        self.pad_id: int = config.get("pad_token_id") or 0
        first_position = self.pad_id + 1 if config["model_type"] == "roberta" else 0
        self.max_tokens: int = config["max_position_embeddings"] - first_position

    def flops(self, tokens: int) -> int:
        """Of one program's matrix products and attention. Padding is not useful work."""
        per_token = self.hidden * (4 * self.hidden + 2 * self.intermediate + 2 * tokens)
        return 2 * self.layers * tokens * per_token


def read_texts(path: Path, most: int | None) -> list[str]:
    with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
        lines = list(itertools.islice(filter(bytes.strip, file), most))
    if not lines:
        raise RuntimeError(f"{path} is empty")
    try:
        return [json.loads(line)["program"] for line in lines]
    except (KeyError, TypeError, ValueError):
        raise RuntimeError(f'{path} has a line that is not {{"program": TEXT}}') from None


def tokenize(texts: list[str], model: Model) -> list[Program]:
    from tokenizers import Tokenizer  # here, to keep it out of the peers' memory

    tokenizer = Tokenizer.from_file(str(model.tokenizer))
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_tokens)
    programs = []
    for first in range(0, len(texts), TOKENIZED_AT_ONCE):
        some = texts[first : first + TOKENIZED_AT_ONCE]
        encoded = zip(some, tokenizer.encode_batch_fast(some), strict=True)
        programs += [Program(text, tuple(encoding.ids)) for text, encoding in encoded]
    return [program for program in programs if program.ids]


def without_repeats(programs: list[Program]) -> list[Program]:
    """The daemon would compute a repeat only once."""
    distinct: dict[tuple[int, ...], Program] = {}
    for program in programs:
        distinct.setdefault(program.ids, program)
    return list(distinct.values())


def read_all_programs(path: Path, model: Model, most: int | None = None) -> list[Program]:
    return tokenize(read_texts(path, most), model)


def read_programs(path: Path, model: Model, at_least: int) -> list[Program]:
    """From all through the file, since a campaign's programs change as it goes on."""
    texts = evenly(read_texts(path, None), max(MOST_PROGRAMS, at_least))
    return without_repeats(tokenize(texts, model))


def evenly(items: list[Item], count: int) -> list[Item]:
    """The middle one of each of `count` equal parts, or all if there are no more than that."""
    count = min(count, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def nearest(programs: list[Program], tokens: int, count: int) -> list[Program]:
    return sorted(programs, key=lambda program: abs(len(program.ids) - tokens))[:count]


def count_tokens(programs: list[Program]) -> int:
    return sum(len(program.ids) for program in programs)
