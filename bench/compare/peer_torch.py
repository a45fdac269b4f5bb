"""PyTorch, through Transformers."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel

from .load import Vector
from .model import Model
from .settings import Setting


def load_bert(model: Model) -> Any:
    bert = AutoModel.from_pretrained(model.folder, add_pooling_layer=False, dtype=torch.float32)
    return bert.eval().requires_grad_(False)


class Runtime:
    def __init__(self, model: Model, _: Path, setting: Setting) -> None:
        torch.set_num_threads(setting.threads)
        self.bert = load_bert(model)
        if setting.precision == "bf16":
            self.bert.to(torch.bfloat16)
        if setting.precision == "int8":
            quantization = torch.ao.quantization
            layers = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
            quantization.quantize_dynamic(self.bert, layers, inplace=True)

    def embed(self, ids: tuple[int, ...]) -> Vector:
        with torch.inference_mode():
            states = self.bert(torch.tensor([ids])).last_hidden_state
            vector: Vector = states[0].float().mean(0).numpy()
        return vector
