"""ONNX Runtime. Workers share one session, and so its weights."""

from pathlib import Path

import numpy as np
import onnxruntime

from .load import Vector
from .model import Model
from .settings import Setting


class Runtime:
    def __init__(self, _: Model, converted: Path, setting: Setting) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = setting.threads
        path = converted / f"{setting.variant}-{setting.precision}.onnx"
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def embed(self, ids: tuple[int, ...]) -> Vector:
        vector: Vector = self.session.run(None, {"ids": np.array([ids])})[0][0]
        return vector
