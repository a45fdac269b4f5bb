"""The batches and masks that syzencoder draws from a seed, so that PyTorch can be given the same.

This follows base/random.h, train/dataset.c and train/masked_lm.c, for data whose labels are equally
common and of which nothing is held out. It decides only the inputs of a comparison.
"""

from dataclasses import dataclass

IGNORED = -100
FOR_ORDER, FOR_STEPS = 1, 2


class Random:
    def __init__(self, seed: int) -> None:
        self.state = seed

    def next(self) -> int:
        bits = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    def below(self, bound: int) -> int:
        return self.next() % bound


def branch(seed: int, *path: int) -> int:
    for turn in path:
        seed = Random(Random(seed).next() + turn).next()
    return seed


@dataclass
class Example:
    ids: list[int]
    label: str


def batch_at(examples: list[Example], step: int, size: int, seed: int) -> list[Example]:
    epoch, place = divmod(step, -(-len(examples) // size))
    random = Random(branch(seed, FOR_ORDER, epoch))
    order: list[Example] = []
    for example in sorted(examples, key=lambda example: branch(seed, *example.ids)):
        order.append(example)
        other = random.below(len(order))
        order[other], order[-1] = order[-1], order[other]
    return order[place * size :][:size]


@dataclass
class Masker:
    mask: int
    vocabulary: int
    special: set[int]
    seed: int

    def apply(self, ids: list[int], step: int | None) -> tuple[list[int], list[int]]:
        """Inputs and targets at a step of training, or with None as `evaluate` has them."""
        seed = self.seed if step is None else branch(self.seed, FOR_STEPS, step)
        random = Random(branch(seed, branch(self.seed, *ids)))
        places = [place for place, token in enumerate(ids) if token not in self.special]
        wanted = max((len(places) * 15 + 50) // 100, 1)
        inputs, targets = list(ids), [IGNORED] * len(ids)
        for passed, place in enumerate(places):
            if wanted and random.below(len(places) - passed) < wanted:
                wanted -= 1
                targets[place] = ids[place]
                tenth = random.below(10)
                if tenth < 9:
                    inputs[place] = self.mask if tenth < 8 else random.below(self.vocabulary)
        return inputs, targets
