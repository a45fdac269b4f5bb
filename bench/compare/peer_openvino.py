"""OpenVINO, with a stream and a request for each worker."""

import queue
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from . import machine
from .load import Vector
from .model import Model
from .settings import Setting

FIRST_CALL_TOKENS = 128


class Runtime:
    def __init__(self, model: Model, converted: Path, setting: Setting) -> None:
        config = {
            "PERFORMANCE_HINT": setting.variant.upper(),
            "NUM_STREAMS": str(setting.workers),
            "INFERENCE_NUM_THREADS": str(setting.workers * setting.threads),
        }
        if setting.precision != "int8":
            config["INFERENCE_PRECISION_HINT"] = setting.precision
        elif machine.has_bf16():
            config["INFERENCE_PRECISION_HINT"] = "bf16"  # for what is not quantised
        path = converted / ("int8.xml" if setting.precision == "int8" else "f32.xml")
        compiled = openvino.Core().compile_model(path, "CPU", config)
        self.idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _worker in range(setting.workers):
            self.idle.put(compiled.create_infer_request())
        # Its bindings can deadlock if two threads make the first call at once. After a first
        # call of a single token, 2026.5 gives wrong vectors.
        self.embed((0,) * min(FIRST_CALL_TOKENS, model.max_tokens))

    def embed(self, ids: tuple[int, ...]) -> Vector:
        request = self.idle.get()
        vector: Vector = request.infer(np.array([ids]))[0][0]
        self.idle.put(request)
        return vector
