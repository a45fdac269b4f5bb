"""Makes tests/data/training: programs, and what PyTorch makes of training the tiny models on them.

PyTorch computes in float64, so a difference is syzencoder's own rounding. programs.jsonl is written
only if it is missing, because the stored checkpoints are of runs on it.
"""

import json
import random
from collections.abc import Callable
from typing import Any

import torch
from draws import IGNORED, Example, Masker, batch_at
from pytorch import ROOT, Encoder
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForMaskedLM, get_cosine_schedule_with_warmup
from transformers.utils import logging

DATA = ROOT / "tests/data"
OUTPUT = DATA / "training"
STAGE3 = DATA / "classifiers/stage3.safetensors"

RECIPE: dict[str, Any] = {
    "steps": 20,
    "batch": 20,
    "learning-rate": 3e-3,
    "warmup": 0.12,
    "weight-decay": 0.3,
    "seed": 5,
}
# Of the weights after training, every so many are kept. It shares no factor with a row's length.
STRIDE = 11

Tensors = dict[str, torch.Tensor]

CALLS_BY_LABEL = {
    "Unreachable": "sync()",
    "Reach_Func1": "r0 = socket$inet_udp(0x2, 0x2, 0x{:x})",
    "Reach_Func4": "ioctl$KVM_RUN(r1, 0xae80, 0x{:x})",
    "Reach_Other": "mkdir(&(0x7f0000000000)='./file1\\x00', 0x{:x})",
}
OTHER_CALLS = ["close(0x{:x})", "dup3(r1, 0x{:x}, 0x80000)", "listen(r0, 0x{:x})", "alarm(0x{:x})"]


def write_programs() -> None:
    """Twelve of each label, which one call gives away. Some spell out the padding tokens."""
    chance = random.Random(0)
    with (OUTPUT / "programs.jsonl").open("w") as file:
        for index, (label, call) in enumerate(list(CALLS_BY_LABEL.items()) * 12):
            calls = [call, *chance.choices(OTHER_CALLS, k=chance.randint(1, 5))]
            if index % 5 == 0:
                calls.append("write(r0, '<pad><|endoftext|>', 0x{:x})")
            chance.shuffle(calls)
            text = "".join(line.format(chance.randrange(4096)) + "\n" for line in calls)
            print(json.dumps({"program": text, "label": label}), file=file)


def write_predictor() -> None:
    """A head for the tiny BERT, which was saved without one."""
    torch.manual_seed(0)
    head = {
        "transform.dense.weight": torch.randn(40, 40) * 0.2,
        "transform.dense.bias": torch.randn(40) * 0.1,
        "transform.LayerNorm.weight": torch.rand(40) + 0.5,
        "transform.LayerNorm.bias": torch.randn(40) * 0.1,
        "bias": torch.randn(344) * 0.1,
    }
    save_file(
        {f"cls.predictions.{k}": v for k, v in head.items()}, OUTPUT / "predictor.safetensors"
    )


def read_examples(model: str) -> list[Example]:
    encoder = Encoder(DATA / model)
    records = map(json.loads, (OUTPUT / "programs.jsonl").read_text().splitlines())
    return [Example(encoder.ids(record["program"]), record["label"]) for record in records]


def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    return torch.tensor([row + [filler] * (max(map(len, rows)) - len(row)) for row in rows])


def as_inputs(rows: list[list[int]], config: Any) -> Tensors:
    return {
        "input_ids": padded(rows, config.pad_token_id),
        "attention_mask": padded([[1] * len(row) for row in rows], 0),
    }


class LanguageModel:
    def __init__(self, model: str) -> None:
        self.network = AutoModelForMaskedLM.from_pretrained(DATA / model, dtype=torch.float64)
        self.weights: Tensors = dict(self.network.eval().named_parameters())
        if model == "tiny":
            for name, values in load_file(OUTPUT / "predictor.safetensors").items():
                self.weights[name].data.copy_(values)
        tokenizer = Encoder(DATA / model).tokenizer
        self.masker = Masker(
            tokenizer.token_to_id("<mask>"),
            tokenizer.get_vocab_size(),
            set(tokenizer.get_added_tokens_decoder()),
            RECIPE["seed"],
        )

    def loss_of(self, inputs: list[list[int]], targets: list[list[int]]) -> torch.Tensor:
        labels = padded(targets, IGNORED)
        return self.network(**as_inputs(inputs, self.network.config), labels=labels).loss

    def loss(self, examples: list[Example], step: int | None) -> torch.Tensor:
        pairs = [self.masker.apply(example.ids, step) for example in examples]
        return self.loss_of([pair[0] for pair in pairs], [pair[1] for pair in pairs])


class Classifier:
    """On the tiny BERT: a new one, whose head is zeros, or stage3.safetensors."""

    def __init__(self, layers: str, continued: bool) -> None:
        self.network = AutoModel.from_pretrained(
            DATA / "tiny", add_pooling_layer=False, dtype=torch.float64
        ).eval()
        self.labels: list[dict[str, Any]] = [
            {"name": name, "classes": [index], "reduce": "mean"}
            for index, name in enumerate(sorted(CALLS_BY_LABEL))
        ]
        self.head = torch.nn.Linear(40, 6 if continued else 4, dtype=torch.float64)
        head = dict(self.head.named_parameters("classifier"))
        everything = dict(self.network.named_parameters()) | head
        for values in head.values():
            values.data.zero_()
        if continued:
            self.labels = json.loads(safe_open(STAGE3, "pt").metadata()["labels"])
            for name, values in load_file(STAGE3).items():
                everything[name].data.copy_(values)
        if layers != "all":
            self.network.requires_grad_(False)
            self.network.encoder.layer[3 - int(layers) :].requires_grad_(True)
        self.weights = {name: v for name, v in everything.items() if v.requires_grad}

    def logits(self, examples: list[Example]) -> torch.Tensor:
        inputs = as_inputs([example.ids for example in examples], self.network.config)
        real = inputs["attention_mask"][..., None]
        raw = self.head((self.network(**inputs).last_hidden_state * real).sum(1) / real.sum(1))
        reduce = {"mean": torch.mean, "max": torch.amax}
        return torch.stack([reduce[x["reduce"]](raw[:, x["classes"]], 1) for x in self.labels], 1)

    def truths(self, examples: list[Example]) -> list[int]:
        names = [label["name"] for label in self.labels]
        return [names.index(example.label) for example in examples]

    def loss(self, examples: list[Example], _step: int | None = None) -> torch.Tensor:
        truths = torch.tensor(self.truths(examples))
        return torch.nn.functional.cross_entropy(self.logits(examples), truths)


def write_gradients(name: str, weights: Tensors, loss: torch.Tensor, **inputs: Any) -> None:
    """Rows of zeros at the end of the position table are left out."""
    gradients = dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))
    for key, values in gradients.items():
        if "position_embeddings" in key:
            gradients[key] = values[: int(values.any(1).nonzero().max()) + 1]
    case = json.dumps({"loss": loss.item(), **inputs}, separators=(",", ":"))
    narrowed = {key: values.float().contiguous() for key, values in gradients.items()}
    save_file(narrowed, OUTPUT / f"gradients-{name}.safetensors", {"case": case})


def write_language_gradients(model: str) -> None:
    """Most tokens are targets, to make more than the predictor takes at once."""
    learner, chance = LanguageModel(model), random.Random(1)
    ids = [example.ids for example in read_examples(model)[:11]]
    assert any(learner.network.config.pad_token_id in row for row in ids)
    targets = [[token if chance.random() < 0.7 else IGNORED for token in row] for row in ids]
    inputs = [[learner.masker.mask if chance.random() < 0.1 else x for x in row] for row in ids]
    loss = learner.loss_of(inputs, targets)
    write_gradients(model, learner.weights, loss, ids=inputs, targets=targets)


def write_classifier_gradients() -> None:
    learner, examples = Classifier("all", continued=True), read_examples("tiny")[:11]
    ids, labels = [example.ids for example in examples], learner.truths(examples)
    write_gradients("stage3", learner.weights, learner.loss(examples), ids=ids, labels=labels)


def train(
    weights: Tensors,
    loss_at: Callable[[list[Example], int], torch.Tensor],
    examples: list[Example],
    clip: float,
) -> list[float]:
    plain = [name for name in weights if name.endswith("bias") or "norm" in name.lower()]
    groups = [
        {"params": [v for name, v in weights.items() if name not in plain]},
        {"params": [weights[name] for name in plain], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(
        groups, RECIPE["learning-rate"], (0.9, 0.98), weight_decay=RECIPE["weight-decay"]
    )
    steps = RECIPE["steps"]
    schedule = get_cosine_schedule_with_warmup(optimizer, -(-RECIPE["warmup"] * steps // 1), steps)
    losses, lengths = [], []
    for step in range(steps):
        loss = loss_at(batch_at(examples, step, RECIPE["batch"], RECIPE["seed"]), step)
        optimizer.zero_grad()
        loss.backward()
        lengths.append(float(torch.nn.utils.clip_grad_norm_(weights.values(), clip)))
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    assert min(lengths) < clip < max(lengths), f"clip only some of these: {lengths}"
    return losses


def write_steps(name: str, learner: Any, examples: list[Example], clip: float) -> None:
    first = batch_at(examples, 0, RECIPE["batch"], RECIPE["seed"])
    assert sum(len(example.ids) for example in first) > 1024, "a step must take several passes"
    losses = train(learner.weights, learner.loss, examples, clip)
    samples = {
        key: values.detach()[: 200 if "position_embeddings" in key else None].flatten()[::STRIDE]
        for key, values in learner.weights.items()
    }
    case = {"flags": RECIPE | {"clip": clip}, "losses": losses, "stride": STRIDE}
    narrowed = {key: values.float().contiguous() for key, values in samples.items()}
    save_file(narrowed, OUTPUT / f"steps-{name}.safetensors", {"case": json.dumps(case)})


@torch.no_grad()
def write_evaluations() -> None:
    figures: dict[str, Any] = {"seed": RECIPE["seed"]}
    for model in ("tiny", "tiny-roberta"):
        learner, examples = LanguageModel(model), read_examples(model)
        targets = [x for e in examples for x in learner.masker.apply(e.ids, None)[1]]
        figures[model] = {
            "loss": learner.loss(examples, None).item(),
            "masked_tokens": sum(target != IGNORED for target in targets),
        }
    classifier, examples = Classifier("all", continued=True), read_examples("tiny")
    figures["stage3"] = {
        "loss": classifier.loss(examples).item(),
        "predicted": classifier.logits(examples).argmax(1).tolist(),
    }
    (OUTPUT / "evaluations.json").write_text(json.dumps(figures) + "\n")


def main() -> None:
    torch.set_num_threads(1)
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    OUTPUT.mkdir(exist_ok=True)
    if not (OUTPUT / "programs.jsonl").exists():
        write_programs()
    write_predictor()
    for model, clip in ("tiny", 2), ("tiny-roberta", 0.62):
        write_language_gradients(model)
        write_steps(model, LanguageModel(model), read_examples(model), clip)
    write_classifier_gradients()
    examples = read_examples("tiny")
    for layers in ("0", "2", "all"):
        write_steps(f"new-{layers}", Classifier(layers, continued=False), examples, clip=1)
    write_steps("stage3-1", Classifier("1", continued=True), examples, clip=4)
    write_steps("stage3-all", Classifier("all", continued=True), examples, clip=6)
    write_evaluations()


if __name__ == "__main__":
    main()
