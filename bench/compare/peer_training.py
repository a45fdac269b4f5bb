"""Masked-language training in PyTorch, spared all the work that Transformers' Trainer wastes."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForMaskedLM

from . import machine

Ids = tuple[int, ...]

MASKED_SHARE = 0.15
LIKE_LENGTH = 0.8  # the shortest in a micro-batch, over the longest
# Tokens times width in one backward pass, which bounds the memory.
PASS_VALUES = 1 << 21


def gather(programs: list[Ids], fits: Callable[[list[Ids]], bool]) -> list[list[Ids]]:
    groups: list[list[Ids]] = []
    for ids in programs:
        if groups and fits([*groups[-1], ids]):
            groups[-1].append(ids)
        else:
            groups.append([ids])
    return groups


def micro_batches(longest_first: list[Ids], most_tokens: int) -> list[list[Ids]]:
    def fits(group: list[Ids]) -> bool:
        longest = len(group[0])
        return len(group) * longest <= most_tokens and len(group[-1]) >= LIKE_LENGTH * longest

    return gather(longest_first, fits)


class Trainer:
    def __init__(self, folder: Path, rate: float) -> None:
        torch.set_num_threads(machine.cpus())
        self.model = AutoModelForMaskedLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="sdpa"
        ).train()
        self.head = self.model.cls if hasattr(self.model, "cls") else self.model.lm_head
        weights = list(self.model.parameters())
        groups = [
            {"params": [each for each in weights if each.dim() > 1]},
            {"params": [each for each in weights if each.dim() == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(groups, rate, (0.9, 0.98), fused=True)

    def encode(self, words: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """The final states of the real tokens, end to end."""
        padded = torch.nn.utils.rnn.pad_sequence(list(words), batch_first=True)
        real = torch.arange(padded.shape[1]) < torch.tensor([[len(each)] for each in words])
        if real.all():
            return self.model.base_model(inputs_embeds=padded)[0].flatten(0, 1)
        return self.model.base_model(inputs_embeds=padded, attention_mask=real)[0][real]

    def loss(self, programs: list[Ids], micro_tokens: int) -> torch.Tensor:
        """One look-up and one head serve every micro-batch: each makes a whole table's gradient."""
        ids = torch.tensor([token for program in programs for token in program])
        masked = torch.rand(len(ids)) < MASKED_SHARE
        inputs = ids.masked_fill(masked, self.model.config.vocab_size - 1)
        words = self.model.get_input_embeddings()(inputs).split([len(each) for each in programs])
        states = []
        for group in micro_batches(programs, micro_tokens):
            states.append(self.encode(words[: len(group)]))
            words = words[len(group) :]
        logits = self.head(torch.cat(states)[masked])
        return torch.nn.functional.cross_entropy(logits, ids[masked], reduction="sum")

    def train(self, steps: list[list[Ids]], micro_tokens: int) -> float:
        """Returns the seconds taken."""
        most_tokens = PASS_VALUES // self.model.config.hidden_size
        start = time.perf_counter()
        for programs in steps:
            blanks = MASKED_SHARE * sum(map(len, programs))
            ordered = sorted(programs, key=len, reverse=True)
            for some in gather(ordered, lambda group: sum(map(len, group)) <= most_tokens):
                (self.loss(some, micro_tokens) / blanks).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1, foreach=True)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return time.perf_counter() - start

    def distinct(self, programs: list[Ids], choices: tuple[int, ...]) -> list[int]:
        """The sizes of micro-batch that divide these programs in a way that no earlier one does."""
        ordered = sorted(programs, key=len, reverse=True)
        ways: dict[tuple[int, ...], int] = {}
        for tokens in choices:
            ways.setdefault(tuple(map(len, micro_batches(ordered, tokens))), tokens)
        return list(ways.values())
