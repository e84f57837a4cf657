"""The napkin method, and its answer beside the solver's."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from planner.spec.answer import Answer
from planner.spec.base import Map, Spec
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.units import MILLISECOND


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
    """The GPUs needed to fit the model, for prefill and for decode.

    If one GPU cannot read the weights within the TPOT, `decode` is None, and `least_split` is the
    fewest GPUs over which the model must be sharded.
    """

    fit: float
    prefill: float
    decode: float | None
    bill: float | None
    gpus: int | None
    bottleneck: Literal["fit", "prefill", "decode"]
    least_split: int
    weights_share: float
    """The share of one GPU's usable bandwidth that reading the weights once per token takes."""


class Napkin(Bills, Answer):
    """The three bills, beside the solver's plan where the model's shape is known."""

    model_title: str
    gpu_title: str
    inputs: NapkinInputs
    caution: str | None = None
    plan: Plan | None = None
    not_compared: str | None = None
    """Why there is no `plan`."""
    solver_gpus: Map[str, float] | None = None
    """The plan's GPUs by what they are spent on. The parts add up to the plan's GPU count."""
    differences: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()


# The article's ceiling for a dense model with grouped-query attention: 4 KiB a layer in 16 bits.
_RULE_PARAMETERS = (0.6e9, 8e9, 32e9, 72e9)
_RULE_LAYERS = (28, 36, 64, 80)
RULE_KV_VALUES_PER_LAYER = 2048
_PARAMETERS_PER_HIDDEN_SQUARED = 12
_MOSTLY_WEIGHTS = 0.5


class Shape(NamedTuple):
    layers: int
    hidden: int


def bills(x: NapkinInputs) -> Bills:
    context = x.input + x.output / 2
    in_flight = x.rate * x.output * x.tpot
    fit = x.overhead * (x.weight_bytes + x.kv_bytes_per_token * context * in_flight) / x.memory

    flops_per_token = 2 * x.active_parameters + 4 * x.layers * x.hidden * x.input
    prefill = x.rate * x.input * flops_per_token / (x.mfu * x.flops)

    # The KV cache gets the bandwidth that remains after reading the weights once per token.
    usable, for_weights = x.mbu * x.bandwidth, x.weight_bytes / x.tpot
    decode = bill = None
    bottleneck: Literal["fit", "prefill", "decode"] = "decode"
    if for_weights < usable:
        decode = x.rate * x.output * context * x.kv_bytes_per_token / (usable - for_weights)
        bill = max(fit, prefill + decode)
        bottleneck = (
            "fit" if fit > prefill + decode else "prefill" if prefill > decode else "decode"
        )
    return Bills(
        fit=fit,
        prefill=prefill,
        decode=decode,
        bill=bill,
        gpus=math.ceil(bill) if bill else None,
        bottleneck=bottleneck,
        least_split=math.floor(for_weights / usable) + 1,
        weights_share=for_weights / usable,
    )


def caution(bills: Bills) -> str | None:
    """Warn as the weights near all the bandwidth, where the decode bill grows without bound."""
    if bills.decode is None or bills.weights_share <= _MOSTLY_WEIGHTS:
        return None
    return (
        f"Reading the weights once a token takes {bills.weights_share:.0%} of a GPU's usable "
        f"bandwidth, which multiplies the decode bill by {1 / (1 - bills.weights_share):,.1f}. "
        "GPUs that split the model share that read, so far fewer may do."
    )


def usual_shape(active_parameters: float) -> Shape:
    """The article's rules of thumb, for a model known only by its size.

    An expert model has about the attention of a dense one of its active size.
    """
    layers = round(np.interp(math.log(active_parameters), np.log(_RULE_PARAMETERS), _RULE_LAYERS))
    return Shape(
        layers, round(math.sqrt(active_parameters / _PARAMETERS_PER_HIDDEN_SQUARED / layers))
    )


_WORTH_SAYING = 0.03


def gpus_spent(plan: Plan, rate: float) -> dict[str, float]:
    """The plan's GPUs, by what they are for."""
    (pool,) = plan.pools
    busy = pool.gpus_per_replica * rate / pool.requests_per_s_per_replica
    cycle_ms = pool.dp * pool.batch / pool.requests_per_s_per_replica / MILLISECOND
    per_ms = busy * max(pool.workload.output - 1, 1) / cycle_ms
    overheads = per_ms * (pool.time_ms.get("host", 0) + pool.time_ms.get("links", 0))
    decode = per_ms * ((pool.tpot_ms or 0) - pool.time_ms.get("prompts", 0)) - overheads
    with_headroom = busy / (1 - plan.services[0].targets.headroom)
    return {
        "prefill": busy - decode - overheads,
        "decode": decode,
        "host and links": overheads,
        "headroom": with_headroom - busy,
        "whole replicas": max(pool.gpus - with_headroom, 0),
    }


def differences(
    bills: Bills, x: NapkinInputs, pool: Pool, spent: dict[str, float]
) -> Iterator[str]:
    mfu = x.mfu * bills.prefill / spent["prefill"]
    if mfu <= 1:
        yield f"Prefill comes out at an MFU of {mfu:.2f}, where the napkin takes {x.mfu:g}."
    else:
        yield "Prefill has fewer FLOPs than the napkin's, where each token attends to all others."
    sharing = f"{pool.batch:,} sequences to share" if pool.batch > 1 else "1 sequence for"
    yield (
        f"Decode runs at a TPOT of {pool.tpot_ms or 0:.3g} ms with {sharing} "
        f"each read of the weights. The napkin takes the whole {x.tpot / MILLISECOND:.3g} ms, "
        f"at an MBU of {x.mbu:g}."
    )
    if pool.gpus_per_replica > 1:
        yield f"The solver splits the model {pool.gpus_per_replica} ways; the napkin does not."
    elif pool.replicas > 1:
        yield "Each replica holds its own copy of the weights; the napkin's fit bill counts one."
    left_out = [name for name in list(spent)[2:] if spent[name] > _WORTH_SAYING * pool.gpus]
    if left_out:
        yield f"The napkin has no line for {', nor for '.join(left_out)}."
