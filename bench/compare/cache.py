"""Keeps converted models from one run to the next."""

import hashlib
import shutil
from importlib.metadata import version
from pathlib import Path

from . import machine
from .model import Model, Program
from .process import Remote, progress

TOOLS = {"onnxruntime": ("onnxruntime",), "openvino": ("openvino", "nncf")}


def converted(cache: Path, peer: str, model: Model, programs: list[Program]) -> Path:
    """The folder that holds the model in the peer's own format."""
    if peer not in TOOLS:
        return model.folder
    weights = (model.folder / "model.safetensors").resolve()
    status = weights.stat()
    versions = [version(tool) for tool in TOOLS[peer]]
    key = repr((str(weights), status.st_size, status.st_mtime_ns, versions, machine.has_vnni()))
    folder = cache / f"{peer}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not folder.exists():
        progress(f"converting the model into {folder}")
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        Remote(f"convert.{peer}", model, programs, partial).close()
        partial.rename(folder)
    return folder
