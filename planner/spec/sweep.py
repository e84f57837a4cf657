"""The table of the kernel-table method: decode over GPU count, TP, microbatch and overlap."""

from typing import Literal

from planner.spec.base import Spec
from planner.spec.choices import KvDtype, Overlap

Best = Literal["online", "offline"]


class SweepRow(Spec):
    """`best` says whether, for its KV dtype, no row is better at the speed, or at any speed."""

    gpus: int
    tp: int
    dp: int
    overlap: Overlap
    microbatch: int
    batch: int
    kv_dtype: KvDtype
    tpot_ms: float
    tokens_per_s_per_gpu: float
    best: tuple[Best, ...] = ()


class SweepLimit(Spec):
    """The batch of one DP rank that memory allows, and that peak compute allows at the speed."""

    gpus: int
    tp: int
    kv_dtype: KvDtype
    largest_batch: int
    compute_ceiling: int
    kv_usable: float
    """The share of the cache that can be filled before the ceiling is reached."""


class Sweep(Spec):
    """Decode of one model on one GPU type."""

    model: str
    model_title: str
    gpu: str
    gpu_title: str
    context: int
    speed: float
    memory_gib: float
    redundant_experts: int
    rows: tuple[SweepRow, ...]
    limits: tuple[SweepLimit, ...]
    reason: str | None = None
    """Why there are no rows."""
    assumptions: tuple[str, ...]
