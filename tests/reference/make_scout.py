"""Saves what PyTorch and `tokenizers` answer for scout. Forms follow docs/internals/forms.md."""

import json

from make_models import DATA
from pytorch import ROOT, Encoder

SOCKET = "socket$inet(0x2, 0x1, 0x0)"
MANY = ", ".join(hex(0x1234567 * number) for number in range(1, 10))

PROGRAMS = {
    "sync()\n": ["sync()"],
    f"r5 = {SOCKET}\nbind$inet(r5, &(0x7f0000000040)={{0x2, 0x4e20, @remote}}, 0x10)\n": [
        SOCKET,
        f"bind$inet({SOCKET}, &{{0x2, 0x4e20, @remote}}, 0x10)",
    ],
    f"mkdir(&(0x7f0000000000)='./file0\\x00', 0x0)\nunheard$of({MANY})\n": [
        "mkdir(&'./file0', 0x0)",
        f"unheard$of({MANY})",
    ],
}


def main() -> None:
    encoder = Encoder(ROOT / "data/scout")
    assert len(encoder.all_ids(MANY)) > encoder.max_tokens, "one call must be cut"
    answers = [
        {
            "text": text,
            "ids": [token for call in calls for token in encoder.ids(call)],
            "calls": [[round(x, 7) for x in encoder.vector(call).tolist()] for call in calls],
        }
        for text, calls in PROGRAMS.items()
    ]
    (DATA / "scout.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
