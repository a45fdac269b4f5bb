"""Makes tests/data/sentence-transformers: what that library adds to tiny-roberta, and answers."""

import json
import shutil
import tempfile
from pathlib import Path

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

DATA = Path(__file__).resolve().parents[1] / "data"
OUT = DATA / "sentence-transformers"
BASE = DATA / "tiny-roberta"
PROGRAMS = ["sync()\n", "r0 = socket$inet_udp(0x2, 0x2, 0x0)\nclose(r0)\n" * 3]


def main() -> None:
    encoder = Transformer(str(BASE), max_seq_length=16)
    model = SentenceTransformer(modules=[encoder, Pooling(32), Normalize()], device="cpu").float()
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder, create_model_card=False)
        for file in BASE.iterdir():
            (Path(folder) / file.name).unlink(missing_ok=True)
        shutil.copytree(folder, OUT, dirs_exist_ok=True)
    answers = {"programs": PROGRAMS, "vectors": model.encode(PROGRAMS).tolist()}
    (OUT / "expected.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
