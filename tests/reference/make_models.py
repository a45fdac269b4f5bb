"""Makes the tiny models in tests/data, and what PyTorch and Captum answer for them.

The weights are random, and large enough that attention is far from uniform. Each is exact in both
F16 and BF16, so one set of answers serves for every storage type.

tests/data/classifiers holds files of format version 1 as users stored them. They are written only
if they are missing: a later format needs files of its own beside them.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from pytorch import ROOT, Classifier, Encoder, import_checkpoint, similarity_to
from transformers import BertConfig, BertModel, RobertaConfig, RobertaForMaskedLM

DATA = ROOT / "tests/data"

PROGRAMS = [
    "r0 = socket$inet_udp(0x2, 0x2, 0x0)\nbind$inet(r0, &(0x7f0000000080)={0x2, 0x4e21}, 0x10)\n",
    "sync()\n",
    "r0 = openat(0xffffffffffffff9c, &(0x7f0000000000)='./file1\\x00', 0x42, 0x0)\n"
    'write(r0, &(0x7f0000000040)="3f9a07c1", 0x4)\n'
    "write(r0, 0x0, 0x0) (async)\n"
    "close(r0)\n",
    "mmap(&(0x7f0000ffc000/0x3000)=nil, 0x3000, 0x3, 0x32, 0xffffffffffffffff, 0x0)\n",
    "write(r0, &(0x7f0000000000)='<pad><mask><|endoftext|>', 0x18)\n",
]
LONG = "".join(f"r{i} = dup3(r{i // 2}, 0x{i * 37:x}, 0x80000)\n" for i in range(120))


def randomize(network: torch.nn.Module) -> None:
    for name, weights in network.requires_grad_(False).named_parameters():
        if "LayerNorm.weight" in name:
            weights.uniform_(0.5, 1.5)
        else:
            weights.normal_(0, 1.2 / weights.shape[1] ** 0.5 if weights.dim() == 2 else 0.1)
        weights.copy_(weights.half().bfloat16().half())


def save(network: Any, name: str, tokenizer: str) -> Encoder:
    randomize(network)
    folder = DATA / name
    network.save_pretrained(folder)
    shutil.copy(DATA / "tokenizers" / tokenizer, folder / "tokenizer.json")
    return Encoder(folder)


def embeddings(encoder: Encoder, lengths: list[int]) -> dict[str, Any]:
    texts = [*PROGRAMS, LONG, *(encoder.text_of_length(LONG, count) for count in lengths)]
    return {
        "programs": [
            {"text": text, "ids": encoder.all_ids(text), "vector": encoder.vector(text).tolist()}
            for text in texts
        ],
        "first_states": encoder.states(encoder.ids(PROGRAMS[0])).tolist(),
        "first_cut_to_9": encoder.vector(PROGRAMS[0], 9).tolist(),
        "similarity": {
            "own": encoder.integrated_gradients(
                PROGRAMS[0], similarity_to(encoder.vector(PROGRAMS[0])), 50
            ),
            "to_fourth": encoder.integrated_gradients(
                PROGRAMS[0], similarity_to(encoder.vector(PROGRAMS[3])), 7
            ),
            "long_to_fourth": encoder.integrated_gradients(
                LONG, similarity_to(encoder.vector(PROGRAMS[3])), 2
            ),
        },
    }


def classifications(base: Encoder, stage: int) -> dict[str, Any]:
    classifier = Classifier(base, stage)
    output = DATA / "classifiers" / f"stage{stage}.safetensors"
    if not output.exists():
        output.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = classifier.save_checkpoint(Path(folder))
            import_checkpoint(checkpoint, base.folder, output).check_returncode()

    states = classifier.encoder.states(base.ids(PROGRAMS[2]))
    pooled = states.mean(0).requires_grad_()
    logit = classifier.logits(pooled)[-1]
    (direction,) = torch.autograd.grad(logit, pooled)
    return {
        "probabilities": [classifier.probabilities(text) for text in [*PROGRAMS, LONG]],
        "third_by_label": {
            label: classifier.encoder.integrated_gradients(
                PROGRAMS[2], classifier.probability_of(label), 50
            )
            for label in classifier.labels
        },
        "third_projected_on_last_label": {
            "score": logit.item(),
            "scores": (states @ direction / len(states)).tolist(),
        },
    }


def write_answers(encoder: Encoder, answers: dict[str, Any]) -> None:
    shortened = json.loads(
        json.dumps(answers), parse_float=lambda text: float(f"{float(text):.8g}")
    )
    text = json.dumps(shortened, separators=(",", ":"))
    (encoder.folder / "expected.json").write_text(text + "\n")


def main() -> None:
    torch.manual_seed(0)
    bert = BertConfig(
        vocab_size=344,
        hidden_size=40,
        num_attention_heads=2,
        intermediate_size=72,
        num_hidden_layers=3,
        max_position_embeddings=1024,
    )
    tiny = save(BertModel(bert, add_pooling_layer=False), "tiny", "syz.json")
    roberta = RobertaConfig(
        vocab_size=600,
        hidden_size=32,
        num_attention_heads=4,
        intermediate_size=128,
        num_hidden_layers=2,
        max_position_embeddings=130,
        type_vocab_size=1,
        layer_norm_eps=1e-3,
    )
    tiny_roberta = save(RobertaForMaskedLM(roberta).half(), "tiny-roberta", "roberta.json")

    stages = {f"stage{stage}": classifications(tiny, stage) for stage in (1, 2, 3)}
    write_answers(tiny, embeddings(tiny, [1, 2, 1023, 1024, 1025]) | {"classifiers": stages})
    write_answers(tiny_roberta, embeddings(tiny_roberta, [3, 127, 128, 129]))


if __name__ == "__main__":
    main()
