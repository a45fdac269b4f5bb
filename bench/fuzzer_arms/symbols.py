"""Where functions lie in a kernel."""

import bisect
import re
import subprocess
from collections import defaultdict
from pathlib import Path


def read_functions(vmlinux: Path) -> dict[str, list[range]]:
    """Namesakes, and the parts that the compiler splits off such as `f.cold`, count as one."""
    listing = subprocess.run(["nm", "-S", vmlinux], capture_output=True, text=True, check=True)
    functions = defaultdict(list)
    for start, size, name in re.findall(r"(?m)^(\w+) (\w+) [tTW] (\w+)", listing.stdout):
        functions[name].append(range(int(start, 16), int(start, 16) + int(size, 16)))
    return dict(functions)


def is_covered(function: list[range], sorted_pcs: list[int]) -> bool:
    return any(
        bisect.bisect_left(sorted_pcs, part.start) < bisect.bisect_left(sorted_pcs, part.stop)
        for part in function
    )
