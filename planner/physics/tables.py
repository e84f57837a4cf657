"""Measured operator times of one GPU, by matrix shape, and the times between those shapes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, Number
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
    notes: tuple[str, ...] = ()
    """What an answer should say of how they were read."""


def on_curve(curve: Curve, size: Number) -> FloatArray:
    """Linear between sizes, and flat beyond them."""
    sizes = sorted(curve)
    return np.asarray(np.interp(size, sizes, [curve[measured] for measured in sizes]))


def between_curves(
    curves: Mapping[int, Curve], key: Number, size: Number
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The time at `size`, linear between the two curves around `key`, and the smallest and the
    largest size that both of them cover."""
    keys = sorted(curves)
    seconds, least, most = np.zeros(()), np.zeros(()), np.full((), np.inf)
    for measured, alone in zip(keys, np.eye(len(keys)), strict=True):
        weight, curve = np.interp(key, keys, alone), curves[measured]
        if np.any(weight):
            seconds = seconds + weight * on_curve(curve, size)
            least = np.where(weight > 0, np.maximum(least, min(curve)), least)
            most = np.where(weight > 0, np.minimum(most, max(curve)), most)
    return seconds, least, most
