"""Converts a model for ONNX Runtime and OpenVINO."""

import collections
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import machine
from .model import Model, Program, evenly
from .peer_torch import load_bert

CALIBRATION_PROGRAMS = 16
EXAMPLE = torch.full((1, 16), 5)


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """Embeds one unpadded program, so with no mask.

    ONNX Runtime's optimiser does not recognise the attention that Transformers 5 exports. It does
    recognise the one `spelled_out` here, while OpenVINO takes attention as one operator.
    """

    def __init__(self, model: Model, spelled_out: bool) -> None:
        super().__init__()
        self.bert = load_bert(model)
        self.heads = model.heads
        self.width = model.hidden // model.heads
        self.spelled_out = spelled_out
        self.eval()

    def attend(self, weights: Any, states: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            rows.view(*rows.shape[:2], self.heads, self.width).permute(0, 2, 1, 3)
            for rows in (weights.query(states), weights.key(states), weights.value(states))
        )
        if self.spelled_out:
            mixed = (query @ key.transpose(2, 3) / math.sqrt(self.width)).softmax(-1) @ value
        else:
            mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value)
        mixed = mixed.permute(0, 2, 1, 3).contiguous()
        return mixed.view(*mixed.shape[:2], self.heads * self.width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        states = self.bert.embeddings(input_ids=ids, token_type_ids=torch.zeros_like(ids))
        for layer in self.bert.encoder.layer:
            states = layer.attention.output(self.attend(layer.attention.self, states), states)
            states = layer.output(layer.intermediate(states), states)
        return states.mean(1)


def require_fused(path: Path, operator: str, model: Model) -> None:
    import onnx

    found = collections.Counter(node.op_type for node in onnx.load(path).graph.node)
    if found[operator] != model.layers or found["Softmax"]:
        raise RuntimeError(f"attention is not fused in {path.name}: it holds {dict(found)}")


def optimize_onnx(model: Model, plain: Path, operator: str, out: Path) -> None:
    from onnxruntime.transformers import fusion_options, optimizer

    options = fusion_options.FusionOptions("bert")
    options.use_multi_head_attention = operator == "MultiHeadAttention"
    options.disable_attention_mask()
    optimizer.optimize_model(
        str(plain), "bert", model.heads, model.hidden, options, opt_level=0
    ).save_model_to_file(str(out))
    require_fused(out, operator, model)


def quantize_onnx(model: Model, source: Path, operator: str, out: Path) -> None:
    import onnx
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        source,
        out,
        per_channel=True,
        reduce_range=not machine.has_vnni(),  # or the sums of pairs saturate
        weight_type=quantization.QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    require_fused(out, "QAttention" if operator == "Attention" else operator, model)


def onnxruntime(model: Model, _: list[Program], folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        plain = Path(scratch, "plain.onnx")
        torch.onnx.export(
            Encoder(model, spelled_out=True),
            (EXAMPLE,),
            plain,
            input_names=["ids"],
            dynamic_axes={"ids": {0: "programs", 1: "tokens"}},
            opset_version=17,
            dynamo=False,
        )
        for operator in ("Attention", "MultiHeadAttention"):
            optimized = folder / f"{operator}-f32.onnx"
            optimize_onnx(model, plain, operator, optimized)
            quantize_onnx(model, optimized, operator, folder / f"{operator}-int8.onnx")


def openvino(model: Model, programs: list[Program], folder: Path) -> None:
    import nncf
    import openvino as ov

    graph = ov.convert_model(
        Encoder(model, spelled_out=False), example_input=EXAMPLE, input=[(1, -1)]
    )
    ov.save_model(graph, folder / "f32.xml", compress_to_fp16=False)
    samples = [np.array([program.ids]) for program in evenly(programs, CALIBRATION_PROGRAMS)]
    quantized = nncf.quantize(
        graph,
        nncf.Dataset(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(samples),
    )
    ov.save_model(quantized, folder / "int8.xml", compress_to_fp16=False)
