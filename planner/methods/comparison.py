"""Why the solver's plan needs more or fewer GPUs than the napkin's bill."""

from collections.abc import Iterator

from planner.spec.napkin import Bills, NapkinInputs
from planner.spec.plan import Plan, Pool
from planner.spec.units import MILLISECOND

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
        f"Decode runs at {pool.tpot_ms or 0:.3g} ms a token with {sharing} "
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
