"""What the napkin gives."""

from typing import Literal

from planner.spec.base import Spec
from planner.spec.plan import Plan


class NapkinInputs(Spec):
    """Every figure that the three bills use, in bytes, seconds and FLOPs."""

    parameters: float
    active_parameters: float
    layers: int
    hidden: int
    weight_bytes: float
    kv_bytes_per_token: float
    memory: float
    bandwidth: float
    flops: float
    rate: float
    input: int
    output: int
    tpot: float
    mfu: float
    mbu: float
    overhead: float


class Bills(Spec):
    """In GPUs. Where one GPU cannot read the weights within the TPOT, there is no decode bill,
    and `least_split` is the fewest GPUs over which the model must be split."""

    fit: float
    prefill: float
    decode: float | None
    bill: float | None
    gpus: int | None
    bottleneck: Literal["fit", "prefill", "decode"]
    least_split: int
    weights_share: float
    """Of one GPU's usable bandwidth, what reading the weights once a token takes."""


class Napkin(Bills):
    """The three bills, beside the solver's plan where the model's shape is known."""

    model_title: str
    gpu_title: str
    inputs: NapkinInputs
    caution: str | None = None
    plan: Plan | None = None
    not_compared: str | None = None
    """Why there is no `plan`."""
    solver_gpus: dict[str, float] | None = None
    """What the plan's GPUs are spent on. The parts add up to them."""
    differences: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
