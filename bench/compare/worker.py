"""A peer's side of the pipe. It is handed token ids, and times itself."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .load import Timing, Vector, drive
from .model import Model, Program
from .settings import Setting


class Worker:
    def __init__(self, model: Model, converted: Path, setting: Setting) -> None:
        module = importlib.import_module(f".peer_{setting.peer}", __package__)
        self.runtime = module.Runtime(model, converted, setting)
        # These threads last, because runtimes keep their pools and caches by calling thread.
        self.pool = ThreadPoolExecutor(setting.workers)

    def embed(self, programs: list[Program], clients: int) -> tuple[Timing, list[Vector]]:
        return drive(self.send, programs, clients)

    def send(self, program: Program) -> Vector:
        vector: Vector = self.pool.submit(self.runtime.embed, program.ids).result()
        return vector
