"""Compares the daemon with PyTorch, `tokenizers` and Captum on a real model and real programs.

Prints each measured figure beside its bound, and exits 1 if any is missed.
"""

import argparse
import json
import lzma
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pytorch import ROOT, Classifier, Encoder, import_checkpoint, similarity_to
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

sys.path.insert(0, str(ROOT / "tests/blackbox"))
import harness  # noqa: E402
import training  # noqa: E402

harness.PATIENCE = training.PATIENCE = 3600

AWKWARD_TEXTS = [
    "naïve café ２０ ٣٤ ½ Ⅷ 漢字 😀👩‍👩‍👧 e\u0301\n",
    "a\u00a0b\u2003c\u2028d\u0085e\u001cf\ufeffg \t \r\n\n  h  ",
    "it's I'LL we'Re \0 <mask> <mask><s> </s><|endoftext|>x",
]


@dataclass
class Figure:
    name: str
    value: float
    low: float = -np.inf
    high: float = np.inf


@dataclass
class Setup:
    encoder: Encoder
    programs: list[str]
    sample: int
    scratch: Path

    def daemon(self, *flags: Any) -> Any:
        return harness.Daemon("--cache-mb", 0, *flags, model=self.encoder.folder)

    def program_near(self, tokens: int) -> str:
        return min(self.programs[:200], key=lambda p: abs(len(self.encoder.all_ids(p)) - tokens))

    def classifier(self, stage: int) -> Classifier:
        classifier = Classifier(self.encoder, stage)
        output = self.scratch / f"stage{stage}.safetensors"
        checkpoint = classifier.save_checkpoint(self.scratch)
        import_checkpoint(checkpoint, self.encoder.folder, output).check_returncode()
        return classifier


def gap(actual: ArrayLike, expected: ArrayLike) -> float:
    return float(np.abs(np.subtract(actual, expected)).max())


def check_ids(setup: Setup) -> Iterator[Figure]:
    texts = setup.programs + AWKWARD_TEXTS
    wrong = 0
    with setup.daemon() as daemon:
        for first in range(0, len(texts), 100):
            chunk = texts[first : first + 100]
            for text, result in zip(
                chunk, daemon.results("tokenize", chunk, raw=True), strict=True
            ):
                wrong += result["ids"] != setup.encoder.all_ids(text)
    yield Figure(f"texts with other ids, of {len(texts)}", wrong, high=0)


def check_vectors(setup: Setup) -> Iterator[Figure]:
    encoder = setup.encoder
    overhead, limit = len(encoder.all_ids("")), encoder.max_tokens
    lengths = [overhead + 1, overhead + 2, limit - 1, limit, limit + 1]
    long = "".join(setup.programs[:50])
    texts = [encoder.text_of_length(long, count) for count in lengths] + setup.programs[:12]
    with setup.daemon() as daemon:
        together = daemon.vectors(texts, raw=True)
        alone = [daemon.vectors(text, raw=True)[0] for text in texts]
    expected = [encoder.vector(text).numpy() for text in texts]
    yield Figure(
        f"vectors from PyTorch's, at {lengths} tokens", gap(together[:5], expected[:5]), high=1e-4
    )
    yield Figure(
        "vectors from PyTorch's, on 12 programs", gap(together[5:], expected[5:]), high=1e-4
    )
    yield Figure("vectors alone from those in company", gap(alone, together), high=1e-5)


def check_precision(setup: Setup, precision: str) -> Iterator[Figure]:
    def unit(vectors: Any) -> Any:
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def cosines(a: Any, b: Any) -> Any:
        return (unit(a) * unit(b)).sum(1)

    def neighbours(vectors: Any) -> list[set[int]]:
        return [set(row[1:11]) for row in np.argsort(-unit(vectors) @ unit(vectors).T)]

    texts = setup.programs[: setup.sample]
    with setup.daemon() as daemon:
        exact = daemon.vectors(texts)
    with setup.daemon("--precision", precision) as daemon:
        rough = daemon.vectors(texts)
    centred = cosines(rough - exact.mean(0), exact - exact.mean(0))
    kept = [len(a & b) / 10 for a, b in zip(neighbours(exact), neighbours(rough), strict=True)]
    mean = cosines(rough, exact).mean()
    yield Figure(f"{precision} mean cosine to f32, on {len(texts)} programs", mean, 0.999)
    yield Figure("the same less the f32 mean", centred.mean(), 0.99)
    yield Figure("the worst of those", centred.min(), 0.97)
    yield Figure("share of ten nearest neighbours kept", float(np.mean(kept)), 0.9)


def check_classifiers(setup: Setup) -> Iterator[Figure]:
    texts = [setup.program_near(tokens) for tokens in (30, 100, 300)]
    for stage in (1, 2, 3):
        classifier = setup.classifier(stage)
        with setup.daemon("--classifier-dir", setup.scratch) as daemon:
            results = daemon.results("classify", texts, classifier=f"stage{stage}")
        actual = [[r["probabilities"][label] for label in classifier.labels] for r in results]
        expected = [list(classifier.probabilities(text).values()) for text in texts]
        yield Figure(
            f"stage {stage} probabilities from PyTorch's", gap(actual, expected), high=1e-4
        )

    with setup.daemon() as daemon:
        without = daemon.memory()
    (folder := setup.scratch / "ten").mkdir()
    for index in range(10):
        (folder / f"{index}.safetensors").hardlink_to(setup.scratch / "stage3.safetensors")
    with setup.daemon("--classifier-dir", folder) as daemon:
        yield Figure("MB for each of ten classifiers", (daemon.memory() - without) / 1e7, high=65)


def check_attribution(setup: Setup) -> Iterator[Figure]:
    def relative_gap(result: dict[str, Any], expected: dict[str, Any]) -> float:
        scores = [token["score"] for token in result["tokens"]]
        return gap(scores, expected["scores"]) / gap(expected["scores"], 0)

    text, other = setup.program_near(60), setup.program_near(100)
    encoder, classifier = setup.encoder, setup.classifier(3)
    with setup.daemon("--classifier-dir", setup.scratch) as daemon:
        (by_label,) = daemon.results("attribute", text, classifier="stage3", label="Reach_Other")
        (by_likeness,) = daemon.results("attribute", text, reference=other)
    captum = classifier.encoder.integrated_gradients(
        text, classifier.probability_of("Reach_Other"), 50
    )
    yield Figure(
        "label scores from Captum's, over the largest", relative_gap(by_label, captum), high=1e-3
    )
    captum = encoder.integrated_gradients(text, similarity_to(encoder.vector(other)), 50)
    yield Figure("similarity scores, likewise", relative_gap(by_likeness, captum), high=1e-3)


def check_importer(setup: Setup) -> Iterator[Figure]:
    checkpoint = Classifier(setup.encoder, 2).save_checkpoint(setup.scratch)
    path = setup.scratch / "training_manifest.json"
    good = json.loads(path.read_text()) | {"checkpoint_sha256": None}
    output = setup.scratch / "refused.out"

    def refuses(words: str, model: Path = setup.encoder.folder, **changes: Any) -> bool:
        path.write_text(json.dumps(good | changes))
        return words in import_checkpoint(checkpoint, model, output).stderr and not output.exists()

    refusals = [
        refuses("describes another file", checkpoint_sha256="0" * 64),
        refuses("not 1, 2 or 3", train_stage=4),
        refuses("too few for stage 2", num_classes=2),
        refuses("no classifier.0.weight of shape", num_classes=7),
        refuses("in the checkpoint and", model=ROOT / "tests/data/tiny-roberta"),
    ]
    slip = import_checkpoint(checkpoint, setup.encoder.folder, checkpoint)
    refusals.append("is not a classifier" in slip.stderr)
    torch.save({"code": argparse.Namespace()}, checkpoint)
    refusals.append(refuses("holds more than tensors"))
    yield Figure("bad imports that were not explained", refusals.count(False), high=0)


def check_pretrained(setup: Setup, name: str, *flags: Any) -> Iterator[Figure]:
    folder = setup.scratch / name
    inputs = setup.scratch / "programs.jsonl"
    training.write_records(inputs, [{"program": text} for text in setup.programs[:20]])
    recipe = "--steps=4", "--batch=2", "--learning-rate=1e-3", "--max-tokens=64"
    training.run("pretrain", inputs, *recipe, *flags, "-o", folder)

    whole, loading = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    _, bare = AutoModel.from_pretrained(folder, add_pooling_layer=False, output_loading_info=True)
    faults = sum(map(len, loading.values())) + len(bare["missing_keys"])
    yield Figure(f"{name} model: weights that transformers misses or leaves", faults, high=0)

    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = setup.programs[:12] + AWKWARD_TEXTS
    with harness.Daemon(model=folder) as daemon:
        ids = [result["ids"] for result in daemon.results("tokenize", texts, raw=True)]
        vectors = daemon.vectors(texts, raw=True)
    wrong = sum(a != b for a, b in zip(ids, tokenizer(texts)["input_ids"], strict=True))
    yield Figure(f"{name} model: texts with other ids in AutoTokenizer", wrong, high=0)

    batch = tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
    real = batch["attention_mask"][..., None]
    with torch.no_grad():
        expected = (whole.base_model(**batch).last_hidden_state * real).sum(1) / real.sum(1)
    yield Figure(f"{name} model: vectors from PyTorch's", gap(vectors, expected.numpy()), high=1e-4)


def check_pretraining(setup: Setup) -> Iterator[Figure]:
    yield from check_pretrained(setup, "new", "--tokenizer", setup.encoder.folder)
    yield from check_pretrained(setup, "continued", "--model", setup.encoder.folder)


CHECKS: dict[str, Callable[[Setup], Iterator[Figure]]] = {
    "ids": check_ids,
    "vectors": check_vectors,
    "int8": lambda setup: check_precision(setup, "int8"),
    "bf16": lambda setup: check_precision(setup, "bf16"),
    "classifiers": check_classifiers,
    "attribution": check_attribution,
    "importer": check_importer,
    "pretraining": check_pretraining,
}


def read_programs(path: Path) -> list[str]:
    data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    return [json.loads(line)["program"] for line in data.splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder")
    parser.add_argument("programs", type=Path, nargs="+", help="JSON Lines, perhaps in xz")
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    usable = [name for name in CHECKS if name != "bf16" or has_bf16]
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=usable)
    parser.add_argument("--sample", type=int, default=150, help="programs for int8 and bf16")
    args = parser.parse_args()

    programs = [program for path in args.programs for program in read_programs(path)]
    encoder = Encoder(args.model)
    missed = False
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            for figure in CHECKS[name](Setup(encoder, programs, args.sample, Path(scratch))):
                met = figure.low <= figure.value <= figure.high
                bound = f">= {figure.low}" if figure.high == np.inf else f"<= {figure.high}"
                verdict = "ok  " if met else "MISS"
                print(f"{verdict} {figure.name}: {figure.value:.5g} ({bound})", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
