"""Measured operator times of one GPU, by matrix shape."""

from dataclasses import dataclass, field
from typing import NamedTuple

from planner.spec.units import GIB

Curve = dict[int, float]
"""Seconds at each measured size."""


class ProductShape(NamedTuple):
    """`batch` matrices that each take `k` inputs to `n` outputs."""

    n: int
    k: int
    batch: int = 1

    @property
    def label(self) -> str:
        return f"{f'{self.batch} × ' * (self.batch > 1)}{self.n} × {self.k} product"

    def table(self, *, routed: bool) -> str:
        return "group_gemm" if routed else "batch_gemm" if self.batch > 1 else "dense_gemm"


class AttentionShape(NamedTuple):
    """Decode attention on one GPU, for `positions` query tokens of each sequence."""

    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    positions: int = 1


@dataclass(frozen=True)
class KernelTables:
    """The link rates default to those of the article whose method this is."""

    name: str
    products: dict[ProductShape, Curve]
    """By rows."""
    experts: dict[ProductShape, dict[int, Curve]]
    """By experts on the GPU, then by rows of each."""
    attention: dict[AttentionShape, dict[int, Curve]]
    """By context, then by sequences."""
    network_rate: float = 39 * GIB
    all_reduce_rate: float = 180 * GIB
    measured_on: str | None = None
    dtypes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each table ran in, where a note says so."""
