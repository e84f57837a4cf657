"""Prefill and decode pools that serve a demand together, in whole replicas."""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.solve.columns import (
    NO_COLUMNS,
    Columns,
    gpus_of,
    groups,
    joined,
    replicas_for_demand,
    replicas_for_wait,
    replicas_needed,
    whole_pools,
)
from planner.solve.constraints import first_token
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.dominance import undominated
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS


def _instance_needed(pools: Columns, offers: Sequence[Offer]) -> FloatArray:
    """Lower where more of the instances on sale hold a replica. Disaggregated pools need a fabric
    or one machine for all, whatever their replicas' sizes."""
    beyond = np.array([(offer.gpu.gpus_per_node + 1) * bool(offer.instances) for offer in offers])
    return np.where(pools["kind"], 0.0, np.minimum(pools["size"], beyond[pools["gpu"]]))


def fewest_gpus(pools: Columns, offers: Sequence[Offer], limits: Limits) -> Columns:
    """Those that no other of their kind and role beats in GPUs, TTFT and the instances it fits."""
    pools = pools.take(np.lexsort((pools["need"], pools["size"])))
    group = groups(pools["kind"], pools["role"], pools["gpu"])
    shares = limits.ttft and pools["kind"].any()
    times = [time for time, _ in first_token(limits, pools)] if shares else []
    # Users who are served more slowly send fewer prompts.
    figures = [-pools["cycle"]] * bool(limits.users and pools["kind"].any()) + times
    key, *others = *figures, _instance_needed(pools, offers)
    return pools.compress(undominated(group, key, gpus_of(pools).astype(float), *others))


def paired(prefill: Columns, decode: Columns, limits: Limits, offers: Sequence[Offer]) -> Columns:
    """From the screen's points, the pools of each pair that no other beats in GPUs of each type."""
    decoders = _decode_pools(decode, prefill, limits, offers)
    # Each user sends a prompt in every cycle of the decode pool.
    rates = limits.users / decoders["cycle"] if limits.users else decoders["rate"]
    prefill = prefill.take(np.lexsort((prefill["size"], prefill["gpu"])))
    found = [
        _partners(prefill, decoders, rates, kind, limits)
        for kind in np.intersect1d(prefill["kind"], decoders["kind"])
    ]
    if not found:
        return NO_COLUMNS
    first, second, replicas = (np.concatenate(part) for part in zip(*found, strict=True))
    ours, theirs = prefill["gpu"][first], decoders["gpu"][second]
    gpus = (replicas + limits.spares) * prefill["size"][first], gpus_of(decoders)[second] + 0.0
    # A pair takes so many GPUs of one type, and so many of a later one.
    earlier = np.where(ours == theirs, sum(gpus), np.where(ours < theirs, *gpus))
    order = np.argsort(prefill["size"][first] + decoders["size"][second], kind="stable")
    group = groups(np.minimum(ours, theirs), np.maximum(ours, theirs))
    kept = order[undominated(group[order], earlier[order], (sum(gpus) - earlier)[order])]

    senders, receivers = prefill.take(first[kept]), decoders.take(second[kept])
    senders["rate"] = rates[second[kept]]
    if limits.users:
        # A prefill pool is sized for one decode pool's rate, and suits no other.
        senders["kind"] = receivers["kind"] = second[kept] + 1
    pools = joined(whole_pools(senders, replicas[kept]), receivers)
    fields = (pools[name] for name in ("role", "kind", "layout", "first", "replicas"))
    return pools.take(np.unique(groups(*fields), return_index=True)[1])


def _decode_pools(
    points: Columns, prefill: Columns, limits: Limits, offers: Sequence[Offer]
) -> Columns:
    """Each point with one replica more and more, until its queue is no limit to any partner."""
    pools = [whole_pools(points, replicas_needed(limits, points, limits.ttft))]
    if limits.rate and limits.ttft:
        partners = whole_pools(prefill, replicas_needed(limits, prefill, limits.ttft))
        growing = pools[0]
        while len(growing := growing.compress(_queue_matters(growing, partners, limits))):
            pools.append(growing := whole_pools(growing, growing["need"] + 1))
    return fewest_gpus(joined(*pools), offers, limits)


def _queue_matters(pools: Columns, partners: Columns, limits: Limits) -> BoolArray:
    """Whether it keeps out a partner, at its fewest replicas, that could come if nobody waited."""
    matters = np.zeros(len(pools), dtype=bool)
    for kind in np.intersect1d(pools["kind"], partners["kind"]):
        rows, others = pools["kind"] == kind, partners.compress(partners["kind"] == kind)
        own = pools.compress(rows)[:, None]
        over = others["ttft"] + others["wait"] - _prefill_time(own, others, limits)
        # With more replicas, a partner may come as near to the limit as its own time allows.
        matters[rows] = ((over > 0) & (over - others["wait"] < own["wait"])).any(axis=1)
    return matters & (pools["wait"] > (limits.ttft or 0) * (SLACK - 1) / 2)


def _prefill_time(decoders: Columns, prefill: Columns, limits: Limits) -> FloatArray:
    """What the first token leaves to each prefill pool, beside each decode pool."""
    overlap = np.minimum(decoders["kv_transfer"], prefill["kv_transfer"])
    return np.asarray((limits.ttft or 0) * SLACK - decoders["ttft"] - decoders["wait"] + overlap)


def _partners(
    prefill: Columns,
    decoders: Columns,
    rates: FloatArray,
    kind: int,
    limits: Limits,
) -> tuple[IntArray, IntArray, FloatArray]:
    """For each decode pool of a kind and each GPU type, the prefill pool of fewest GPUs."""
    first, second = (np.flatnonzero(own["kind"] == kind) for own in (prefill, decoders))
    points, rate = prefill.take(first), rates[second, None]
    need = replicas_for_demand(limits, points, rate)
    if limits.ttft:
        wait = _prefill_time(decoders.take(second)[:, None], points, limits) - points["ttft"]
        need = np.maximum(need, replicas_for_wait(points, wait, rate))
    replicas = np.ceil(need)
    gpus = np.minimum((replicas + limits.spares) * points["size"], MAX_GPUS + 1)
    starts = np.unique(points["gpu"], return_index=True)[1]
    # The position in the low digits makes the first of equals win.
    least = np.minimum.reduceat(gpus * len(first) + np.arange(len(first)), starts, axis=1)
    fewest, point = np.divmod(least.astype(np.int64), len(first))
    decoder, _ = where = np.nonzero(fewest <= MAX_GPUS)
    return first[point[where]], second[decoder], replicas[decoder, point[where]]
