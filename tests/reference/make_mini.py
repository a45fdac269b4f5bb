"""Saves what PyTorch and `tokenizers` answer for the bundled model."""

import json

from make_models import DATA, LONG, PROGRAMS
from pytorch import ROOT, Encoder


def main() -> None:
    encoder = Encoder(ROOT / "data/mini")
    answers = [
        {
            "text": text,
            "ids": encoder.all_ids(text),
            "vector": [round(value, 7) for value in encoder.vector(text).tolist()],
        }
        for text in [*PROGRAMS, LONG]
    ]
    (DATA / "mini.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
