"""The hardware, and how fast it can go."""

import json
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


def cpu_field(name: str) -> str:
    found = re.search(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def has_vnni() -> bool:
    return "vnni" in cpu_field("flags")


def has_bf16() -> bool:
    return "avx512_bf16" in cpu_field("flags")


def cpus() -> int:
    return len(os.sched_getaffinity(0))


def cores() -> int:
    """Hyperthreads count once, since they share the units that set the peak."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings"
    return len({Path(siblings.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})


def describe() -> str:
    wanted = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8")
    features = [flag for flag in wanted if flag in cpu_field("flags").split()]
    name = cpu_field("model name") or platform.machine()
    return f"{name} ({', '.join(features) or 'no AVX2'}), {cpus()} threads on {cores()} cores"


@dataclass(frozen=True)
class Limits:
    """In GFLOP/s of all the cores, as measured on one."""

    # By precision, the best burst of its multiply-add alone; zero without such an instruction.
    peaks: dict[str, float]
    cached_product: float  # the mean rate of our product on operands in the first-level cache


def measure_limits(build: Path) -> Limits:
    found = json.loads(subprocess.check_output([build / "bench/kernels", "--peak"]))
    peaks = {precision: peak * cores() for precision, peak in found["peaks"].items()}
    return Limits(peaks, found["cached_product"] * cores())
