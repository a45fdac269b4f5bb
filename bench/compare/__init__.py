"""Measures the daemon beside PyTorch, ONNX Runtime, OpenVINO and Captum. Start it with ../run."""

import os
import sys

# Every process of the benchmark comes through here. None may use the network, and OpenVINO and
# NNCF report their use unless this import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ.update(
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_HUB_OFFLINE="1",
    OPENBLAS_NUM_THREADS="1",
    ORT_DISABLE_TELEMETRY="1",
    TOKENIZERS_PARALLELISM="false",
    TRANSFORMERS_VERBOSITY="error",
)
