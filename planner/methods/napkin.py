"""The napkin: three bills in GPUs, for fitting, for prefill and for decode."""

import math
from typing import Literal, NamedTuple

import numpy as np

from planner.spec.napkin import Bills, NapkinInputs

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

    # Reading the weights once a token has first claim on the bandwidth.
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
    """The decode bill has a pole where the weights take all the bandwidth."""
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
