"""The reference: what PyTorch, transformers and Captum answer, used as SyzPilot uses them."""

import copy
import hashlib
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from captum.attr import LayerIntegratedGradients
from tokenizers import Tokenizer
from transformers import AutoModel

ROOT = Path(__file__).resolve().parents[2]
Score = Callable[[torch.Tensor], torch.Tensor]


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.network = AutoModel.from_pretrained(
            folder, add_pooling_layer=False, dtype=torch.float32
        )
        self.network.eval().requires_grad_(False)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        config = self.network.config
        unused = config.pad_token_id + 1 if config.model_type == "roberta" else 0
        self.max_tokens: int = config.max_position_embeddings - unused

    def ids(self, text: str, limit: int | None = None) -> list[int]:
        self.tokenizer.enable_truncation(limit or self.max_tokens)
        return list(self.tokenizer.encode(text).ids)

    def all_ids(self, text: str) -> list[int]:
        self.tokenizer.no_truncation()
        return list(self.tokenizer.encode(text).ids)

    def states(self, ids: list[int]) -> torch.Tensor:
        return self.network(torch.tensor([ids])).last_hidden_state[0]

    def vector(self, text: str, limit: int | None = None) -> torch.Tensor:
        return self.states(self.ids(text, limit)).mean(0)

    def text_of_length(self, text: str, count: int) -> str:
        """The shortest start of `text` that has `count` tokens."""
        size = count // 2
        while len(self.all_ids(text[:size])) != count:
            size += 1
            if size > len(text):
                raise ValueError(f"no start of the text has {count} tokens")
        return text[:size]

    def integrated_gradients(self, text: str, score: Score, steps: int) -> dict[str, Any]:
        def forward(ids: torch.Tensor) -> torch.Tensor:
            return score(self.network(ids).last_hidden_state.mean(1))

        ids = torch.tensor([self.ids(text)])
        baseline = torch.zeros_like(ids)
        attributions, delta = LayerIntegratedGradients(forward, self.network.embeddings).attribute(
            ids,
            baseline,
            n_steps=steps,
            method="gausslegendre",
            internal_batch_size=max(1, 512 // ids.shape[1]),
            return_convergence_delta=True,
        )
        return {
            "scores": attributions.sum(-1)[0].tolist(),
            "score": forward(ids).item(),
            "baseline_score": forward(baseline).item(),
            "delta": delta.item(),
        }


def similarity_to(reference: torch.Tensor) -> Score:
    return lambda pooled: torch.cosine_similarity(pooled, reference[None])


class Classifier:
    """A copy of the encoder with its top two layers disturbed as by training, and a random head."""

    CLASSES = 6
    ACTIVE = [0, 1, 4]
    LABELS = {
        1: ["Unreachable", "Reachable"],
        2: ["Unreachable", "Reach_Shallow", "Reach_Deep"],
        3: ["Unreachable", "Reach_Func1", "Reach_Func4", "Reach_Other"],
    }

    def __init__(self, base: Encoder, stage: int) -> None:
        torch.manual_seed(stage)
        self.stage = stage
        self.labels = self.LABELS[stage]
        self.encoder = copy.deepcopy(base)
        for weights in self.encoder.network.encoder.layer[-2:].parameters():
            weights += 0.2 * weights.std() * torch.randn_like(weights)
        self.head = torch.nn.Linear(base.network.config.hidden_size, self.CLASSES)
        self.head.requires_grad_(False).weight.mul_(4)

    def logits(self, pooled: torch.Tensor) -> torch.Tensor:
        raw = self.head(pooled)
        deep = 1 + (self.CLASSES - 1) // 2
        inactive = [k for k in range(self.CLASSES) if k not in self.ACTIVE]
        groups = {
            1: [raw[..., 0], raw[..., 1:].mean(-1)],
            2: [raw[..., 0], raw[..., 1:deep].mean(-1), raw[..., deep:].mean(-1)],
            3: [*(raw[..., k] for k in self.ACTIVE), raw[..., inactive].amax(-1)],
        }
        return torch.stack(groups[self.stage], -1)

    def probabilities(self, text: str) -> dict[str, float]:
        values = self.logits(self.encoder.vector(text)).softmax(-1).tolist()
        return dict(zip(self.labels, values, strict=True))

    def probability_of(self, label: str) -> Score:
        return lambda pooled: self.logits(pooled).softmax(-1)[..., self.labels.index(label)]

    def save_checkpoint(self, folder: Path) -> Path:
        state = {f"base_model.{k}": v for k, v in self.encoder.network.state_dict().items()}
        state["base_model.pooler.dense.bias"] = torch.zeros(self.head.in_features)
        state |= {f"classifier.0.{k}": v for k, v in self.head.state_dict().items()}
        checkpoint = folder / "step-100.pt"
        torch.save(state, checkpoint)
        manifest = {
            "train_stage": self.stage,
            "num_classes": self.CLASSES,
            "active_exact_classes": self.ACTIVE if self.stage == 3 else [],
            "model_max_length": self.encoder.max_tokens,
            "checkpoint_sha256": hashlib.sha256(checkpoint.read_bytes()).hexdigest(),
        }
        (folder / "training_manifest.json").write_text(json.dumps(manifest))
        return checkpoint


def import_checkpoint(
    checkpoint: Path, model: Path, output: Path
) -> subprocess.CompletedProcess[str]:
    command = [ROOT / "scripts/import-syzpilot", checkpoint, "--model", model, "-o", output]
    return subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)
