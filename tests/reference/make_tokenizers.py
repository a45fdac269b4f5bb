#!/usr/bin/env python3
"""Trains the two small tokenizers in tests/data/tokenizers. Needs `tokenizers`."""

from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

FOLDER = Path(__file__).resolve().parent.parent / "data" / "tokenizers"

# Gives the RoBERTa-like vocabulary merges of blanks, contractions and multi-byte characters.
PROSE = "it's the café's   naïve test, isn't it?\n\n\tWe'll see: 世界 привет 🙂🙂 ½ ٣٤\n"


def train(
    splitter: pre_tokenizers.PreTokenizer, text: str, alphabet: list[str], special: list[str]
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=599, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def like_syztokenizer(programs: str) -> Tokenizer:
    """Single digits, no post-processor, and no bytes but printable ASCII and the line feed."""
    splitter = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    alphabet = [chr(code) for code in range(ord("!"), ord("~") + 1)] + ["Ġ", "Ċ"]
    special = ["<|endoftext|>", "<fim_prefix>", "<fim_middle>", "<fim_suffix>", "<fim_pad>"]
    tokenizer = train(splitter, programs, alphabet, special)
    tokenizer.add_special_tokens(["<mask>"])
    return tokenizer


def like_roberta(programs: str) -> Tokenizer:
    tokenizer = train(
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        programs + 3 * PROSE,
        pre_tokenizers.ByteLevel.alphabet(),
        ["<s>", "<pad>", "</s>", "<unk>"],
    )
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, normalized=True)])
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    return tokenizer


def main() -> None:
    programs = (FOLDER / "training.syz").read_text()
    like_syztokenizer(programs).save(str(FOLDER / "syz.json"), pretty=False)
    like_roberta(programs).save(str(FOLDER / "roberta.json"), pretty=False)


if __name__ == "__main__":
    main()
