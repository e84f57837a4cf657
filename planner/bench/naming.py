"""Which of the catalogue's GPUs a device is."""

import math
import re
from collections.abc import Iterable

from planner.spec.gpu import Gpu

# Cards that share a chip's name and memory, at other clocks.
_VARIANTS = {"pcie", "nvl", "d", "laptop", "workstation"}


def gpu_name(title: str, memory_mib: float | None, known: Iterable[Gpu]) -> str:
    """The catalogue's name if its words and its memory agree, or else one made from the title."""
    if memory_mib is None:
        return "cpu"
    words = _words(title)
    alike = [
        gpu.name
        for gpu in known
        if set(_words(gpu.name)) <= set(words)
        and _VARIANTS.intersection(words) <= set(_words(gpu.title))
        and math.isclose(gpu.memory_mib, memory_mib, rel_tol=0.08)
    ]
    return max(alike, key=len, default="-".join(words))


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.casefold())
