"""Saves what PyTorch makes of scout's coverage head, for the programs of make_scout.py."""

import json

import torch
from make_models import DATA
from make_scout import PROGRAMS
from pytorch import ROOT, Encoder
from safetensors import safe_open

LIKELIEST = 25
SAMPLE_EVERY = 50


def main() -> None:
    encoder = Encoder(ROOT / "data/scout")
    with safe_open(ROOT / "data/scout/model.safetensors", "pt") as file:
        names = json.loads(file.metadata()["syzencoder_coverage_functions"])
        weight, bias = (file.get_tensor(f"coverage.{part}") for part in ("weight", "bias"))
    answers = []
    for text, calls in PROGRAMS.items():
        vectors = torch.stack([torch.as_tensor(encoder.vector(call)).float() for call in calls])
        logits = torch.nn.functional.linear(vectors, weight, bias).amax(0)
        chances = logits.double().sigmoid().tolist()
        rows = {
            "likeliest": logits.topk(LIKELIEST).indices.tolist(),
            "sample": range(0, len(names), SAMPLE_EVERY),
        }
        answers.append(
            {"text": text}
            | {k: {names[row]: float(f"{chances[row]:.9g}") for row in v} for k, v in rows.items()}
        )
    (DATA / "scout-head.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
