"""The columns with presolve off: every layout and batch, whether or not it meets a constraint."""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import BoolArray
from planner.solve.columns import (
    Columns,
    gpus_of,
    groups,
    has_role,
    is_disaggregated,
    joined,
    prompt_rates,
    replicas_for_demand,
    whole_pools,
    with_rates,
)
from planner.solve.limits import SLACK, TOLERANCE, Limits, Only
from planner.solve.presolve.candidates import points_of, spans_of
from planner.solve.presolve.phase import Phase
from planner.solve.problem import Problem
from planner.spec.errors import InputError

MAX_COLUMNS = 50_000
# A queue that grows without end cannot be a coefficient. This many seconds is over any limit.
_ENDLESS = 1e3


def points(phases: Sequence[Phase], limits: Limits, only: Only) -> Columns:
    """Each layout at each batch of the search space."""
    spans = []
    for phase in phases:
        rows = np.flatnonzero(phase.among(only))
        spans.append(spans_of(rows, np.ones_like(rows), phase.candidates.batch_limit[rows]))
    _check_size(sum(int(batches["last"].sum()) for batches in spans))
    tables = []
    for phase, batches in zip(phases, spans, strict=True):
        each, _ = points_of(batches)
        tables.append(phase.candidates.at(each["layout"], each["first"]))
    columns = with_rates(limits, joined(*tables))
    columns["spares"] = limits.spares
    columns["need"] = replicas_for_demand(limits, columns)
    return columns


def pools(phases: Sequence[Phase], limits: Limits, only: Only, problem: Problem) -> Columns:
    """Those points, at each count of replicas that could be the best for the demand."""
    columns = points(phases, limits, only)
    if not limits.has_demand:
        return columns
    if limits.users:
        columns = _with_prefill_for_each_decoder(columns, limits)
    if not (limits.people and is_disaggregated(columns).any()):
        return _at_each_count(columns, limits, problem)
    decodes = has_role(columns, "decode")
    decode = _at_each_count(columns.compress(decodes), limits, problem)
    decode = decode.compress(gpus_of(decode) <= problem.gpus_allowed[decode["gpu"]])
    decode = phases[-2].with_replies(decode, limits)
    others, decode = _with_prefill_for_each_rate(columns.compress(~decodes), decode, limits)
    return joined(_at_each_count(others, limits, problem), decode)


def _at_each_count(columns: Columns, limits: Limits, problem: Problem) -> Columns:
    counts = [whole_pools(columns, replicas_for_demand(limits, columns))]
    while len(queueing := counts[-1].compress(_queue_matters(counts[-1], limits, problem))):
        counts.append(whole_pools(queueing, queueing["need"] + 1))
        _check_size(sum(map(len, counts)))
    # One replica of each is there too, for the `demand` row to rule out.
    too_few = counts[0].compress(counts[0]["replicas"] > 1)
    columns = joined(*counts, whole_pools(too_few, np.ones(len(too_few))))
    _check_size(len(columns))
    columns["wait"] = np.minimum(columns["wait"], _ENDLESS)
    return columns


def _queue_matters(pools: Columns, limits: Limits, problem: Problem) -> BoolArray:
    """Whether one more replica, by shortening the queue, could help to meet the TTFT."""
    if limits.ttft is None:
        return np.zeros(len(pools), dtype=bool)
    spare_time = limits.ttft * SLACK - pools["ttft"]
    # Any wait in a disaggregated pool takes time from its partner.
    harmless = np.where(is_disaggregated(pools), limits.ttft * TOLERANCE, spare_time)
    has_room = gpus_of(pools) + pools["size"] <= problem.gpus_allowed[pools["gpu"]]
    return np.asarray((spare_time > 0) & (pools["wait"] > harmless) & has_room)


def _with_prefill_for_each_decoder(columns: Columns, limits: Limits) -> Columns:
    """Users send prompts as fast as their replies end, so each decode pool needs prefill pools that
    are sized for its own rate. Its batch is the one that the users make on its replicas."""
    aggregated = columns.compress(~is_disaggregated(columns))
    disaggregated = columns.compress(is_disaggregated(columns))
    prefill, decode = (
        disaggregated.compress(has_role(disaggregated, r)) for r in ("prefill", "decode")
    )
    ranks = np.ceil(decode["need"]) * decode["dp"]
    decode = decode.compress(decode["first"] == np.ceil((limits.users or 0) / ranks))
    return joined(*_with_prefill_for_each_rate(joined(aggregated, prefill), decode, limits))


def _with_prefill_for_each_rate(
    others: Columns, decode: Columns, limits: Limits
) -> tuple[Columns, Columns]:
    """The other pools, with a copy of each prefill pool for each rate that a decode pool asks of
    it; and the decode pools. Their pair keys then tell those rates apart."""
    rates, prefills = prompt_rates(limits, decode), is_disaggregated(others)
    keys = groups(decode["pair_key"], rates)
    firsts = np.unique(keys, return_index=True)[1]
    prefill = others.compress(prefills)
    senders, receivers = np.nonzero(prefill["pair_key"][:, None] == decode["pair_key"][firsts])
    _check_size(len(senders))
    prefill = prefill.take(senders)
    prefill["rate"] = rates[firsts][receivers]
    prefill["pair_key"], decode["pair_key"] = receivers + 1, keys + 1
    return joined(others.compress(~prefills), prefill), decode


def _check_size(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"this question has over {MAX_COLUMNS:,} columns without presolve (at least "
            f"{columns:,}). Pin some of --gpu, --engine, --role, --kv, --tp, --dp, --ep and "
            "--chunk-tokens, or set --max-gpus.",
            option="no_presolve",
        )
