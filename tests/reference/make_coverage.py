"""Makes tests/data/training/coverage.jsonl, and what PyTorch makes of `--objective coverage` on it.

The calls have only plain numbers, so each is its own text in the form calls-1.
"""

import hashlib
import json
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from draws import Example, Random
from make_training import DATA, OUTPUT, Tensors, as_inputs, write_steps
from pytorch import Encoder
from transformers import AutoModel

FEWEST_PROGRAMS, VECTOR_WEIGHT, DEVIATION = 5, 2, 0.4
REACHES = {
    "close": ["filp_close", "fput"],
    "listen$inet_tcp": ["sockfd_lookup", "inet_listen", "fput"],
    "alarm": ["hrtimer_start"],
    "getpid": [],
}

Reached = tuple[list[str], set[str]]


def make_programs() -> list[list[tuple[str, list[str]]]]:
    """Calls and programs come again with other coverage, and some functions are too rare."""
    chance = random.Random(0)

    def run(name: str, number: int) -> tuple[str, list[str]]:
        extra = chance.choices(["schedule", f"rare{chance.randrange(50)}"], k=chance.randrange(2))
        return f"{name}({number:#x}, 0x123456)", REACHES[name] + extra

    texts = [
        [(name, chance.randrange(3)) for name in chance.choices(list(REACHES), k=length)]
        for length in [1, 4, 7, 8, 9, 9] * 4
    ]
    return [[run(*call) for call in calls] for calls in texts + texts[:6]]


def write_records() -> list[list[Reached]]:
    """Takes the three forms in turn. Returns each program's examples."""
    examples = []
    with (OUTPUT / "coverage.jsonl").open("w") as file:
        for index, program in enumerate(make_programs()):
            calls, lists = [call for call, _ in program], [names for _, names in program]
            union = sorted(set().union(*lists))
            functions = [{"func_name": name} for name in union]
            forms: list[dict[str, Any]] = [
                {"call_functions": lists},
                {"functions": union},
                {"coverage": [{"file_path": "a.c", "functions": functions}]},
            ]
            form = (index + index // 6) % 3 if index < 24 else index % 3
            print(json.dumps({"program": "\n".join(calls) + "\n"} | forms[form]), file=file)
            each = [([call], set(names)) for call, names in program]
            examples.append(each if form == 0 else [(calls, set(union))])
    return examples


@dataclass
class Target(Example):
    """`ids` are only for the order of batches: the calls' tokens, and then where each starts."""

    calls: list[list[int]]
    shares: torch.Tensor


def signs_of(name: str, count: int) -> list[int]:
    chance = Random(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little"))
    return [1 if chance.next() & 1 else -1 for _ in range(count)]


class CoverageModel:
    def __init__(self, programs: list[list[Reached]]) -> None:
        counts = Counter(name for p in programs for name in set().union(*(s for _, s in p)))
        names = sorted(name for name in counts if counts[name] >= FEWEST_PROGRAMS)
        assert len(names) < len(counts)
        copies = defaultdict(list)
        for calls, reached in (example for program in programs for example in program):
            copies[tuple(calls)].append([name in reached for name in names])

        encoder = Encoder(DATA / "tiny")
        targets = []
        for texts, rows in copies.items():
            ids = [encoder.ids(text) for text in texts]
            starts = [sum(map(len, ids[:i])) for i in range(1, len(ids))]
            flat = [token for call in ids for token in call]
            shares = torch.tensor(rows, dtype=torch.float64).mean(0)
            targets.append(Target(flat + starts, "", ids, shares))
        self.examples: list[Example] = list(targets)

        idf = torch.tensor([math.log(len(programs) / counts[name]) for name in names]).double()
        squares = [(t.shares * idf / len(t.calls)).square().sum() for t in targets]
        signs = torch.tensor([signs_of(name, 40) for name in names])
        self.codes = signs * idf[:, None] * DEVIATION / torch.stack(squares).mean().sqrt()

        self.network = AutoModel.from_pretrained(
            DATA / "tiny", add_pooling_layer=False, dtype=torch.float64
        ).eval()
        self.head = torch.nn.Linear(40, len(names), dtype=torch.float64)
        hits, total = sum(t.shares for t in targets), sum(len(t.calls) for t in targets)
        self.head.weight.data.zero_()
        self.head.bias.data.copy_(torch.log((hits + 1) / (total - hits + 1)))
        self.weights: Tensors = dict(self.network.named_parameters())
        self.weights |= dict(self.head.named_parameters("coverage"))

    def loss_of(self, target: Any) -> torch.Tensor:
        inputs = as_inputs(target.calls, self.network.config)
        real = inputs["attention_mask"][..., None]
        vectors = (self.network(**inputs).last_hidden_state * real).sum(1) / real.sum(1)
        logits = self.head(vectors).logsumexp(0)
        functions = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, target.shares, reduction="sum"
        )
        miss = vectors.mean(0) - target.shares @ self.codes / len(target.calls)
        return functions + VECTOR_WEIGHT * miss.square().sum()

    def loss(self, examples: list[Example], _step: int | None) -> torch.Tensor:
        return torch.stack([self.loss_of(example) for example in examples]).mean()


def main() -> None:
    torch.set_num_threads(1)
    learner = CoverageModel(write_records())
    write_steps("coverage", learner, learner.examples, clip=90)


if __name__ == "__main__":
    main()
