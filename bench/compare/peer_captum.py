"""Captum's integrated gradients, of a similarity or of a classifier's probability."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from captum.attr import LayerIntegratedGradients
from safetensors import safe_open

from . import machine
from .model import Model
from .peer_torch import load_bert

BASELINE_ID = 0


@dataclass
class Similarity:
    """To the program's own vector. It notes when the steps begin, after Captum's other passes."""

    bert: torch.nn.Module
    mask: torch.Tensor | None
    tokens: int
    own: torch.Tensor | None = None
    steps_began: float = 0

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        mask = None if self.mask is None else self.mask.expand_as(ids)
        return self.bert(ids, attention_mask=mask).last_hidden_state[:, : self.tokens].mean(1)

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() and not self.steps_began:
            self.steps_began = time.perf_counter()
        return torch.cosine_similarity(self.embed(ids), self.own)


class Attributor:
    def __init__(self, model: Model) -> None:
        torch.set_num_threads(machine.cpus())
        self.bert = load_bert(model)
        self.pad_id = model.pad_id

    def attribute(
        self, ids: tuple[int, ...], length: int, steps: int, batch: int
    ) -> tuple[float, float, list[float]]:
        """Pads to `length`. Gives the seconds in all and in the steps alone, and tokens' scores."""
        padded = torch.tensor([[*ids, *[self.pad_id] * (length - len(ids))]])
        mask = (torch.arange(length) < len(ids))[None] if length > len(ids) else None
        target = Similarity(self.bert, mask, len(ids))
        with torch.no_grad():
            target.own = target.embed(padded)
        start = time.perf_counter()
        scores = LayerIntegratedGradients(target, self.bert.embeddings).attribute(
            padded,
            baselines=BASELINE_ID,
            n_steps=steps,
            method="gausslegendre",
            internal_batch_size=batch,
        )
        end = time.perf_counter()
        return end - start, end - target.steps_began, scores[0, : len(ids)].sum(-1).tolist()


class Explainer:
    """Of a pooled classifier's file, each of whose labels is one class."""

    def __init__(self, model: Model, classifier: Path, label: str) -> None:
        torch.set_num_threads(machine.cpus())
        with safe_open(classifier, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            labels = json.loads(file.metadata()["labels"])
        (self.column,) = next(each["classes"] for each in labels if each["name"] == label)
        self.head = tensors.pop("classifier.weight"), tensors.pop("classifier.bias")
        self.bert = load_bert(model)
        self.bert.load_state_dict(self.bert.state_dict() | tensors)

    def probability(self, ids: torch.Tensor) -> torch.Tensor:
        pooled = self.bert(ids).last_hidden_state.mean(1)
        return torch.nn.functional.linear(pooled, *self.head).softmax(-1)[:, self.column]

    def explain(self, ids: tuple[int, ...], steps: int, batch: int) -> tuple[float, float]:
        """Gives the seconds and the delta."""
        start = time.perf_counter()
        _, delta = LayerIntegratedGradients(self.probability, self.bert.embeddings).attribute(
            torch.tensor([ids]),
            baselines=BASELINE_ID,
            n_steps=steps,
            method="gausslegendre",
            internal_batch_size=batch,
            return_convergence_delta=True,
        )
        return time.perf_counter() - start, delta.item()
