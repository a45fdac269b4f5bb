"""The ways to run each peer that are worth a trial."""

from dataclasses import dataclass

from . import machine

PEERS = ("torch", "onnxruntime", "openvino")


@dataclass(frozen=True)
class Setting:
    peer: str
    precision: str
    variant: str
    workers: int
    threads: int  # of each worker

    def __str__(self) -> str:
        return f"{self.variant}, {self.workers}x{self.threads}"


def candidates(peer: str, precision: str) -> list[Setting]:
    cpus = machine.cpus()
    together, apart = (1, cpus), (cpus, 1)
    fused = ("Attention", "MultiHeadAttention")
    ways = {
        "torch": [("eager", together), ("eager", apart)],
        "onnxruntime": [(operator, split) for operator in fused for split in (together, apart)],
        "openvino": [("latency", together), ("throughput", apart)],
    }[peer]
    return [Setting(peer, precision, variant, *split) for variant, split in dict.fromkeys(ways)]
