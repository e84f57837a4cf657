"""Every way to share two GPU types among services and their pools. It has no solver."""

from collections import defaultdict
from itertools import product

import numpy as np

from planner.physics.queueing import waiting_time
from tests.solve.brute_force import CLOSE, steady_points

MOST = 12


def cheapest(fleet):
    """The least dollars an hour, or None."""
    usages = {((), ())}
    for question in fleet:
        usages = _sums(usages, {usage for usage, _ in _ways(question)}, fleet[0])
    return min(filter(np.isfinite, (_bill(fleet[0], usage) for usage in usages)), default=None)


def cheapest_per_token(question):
    tokens = question.service.workload.output * 3600 / 1e6
    costs = [_bill(question, usage) / (rate * tokens) for usage, rate in _ways(question)]
    return min(filter(np.isfinite, costs), default=None)


def _ways(question):
    """What serves the service: for each type, its pools' (size, replicas); with the rate."""
    ttft = (question.service.targets.ttft_ms or np.inf) / 1000
    if "both" in question.arrangements:
        for own in _phase(question, ttft, lambda layouts, row: 0).values():
            yield from own.items()
    if "split" not in question.arrangements:
        return

    def cache(layouts, row):
        return layouts.engine[row], layouts.kv_dtype[row], layouts.gpus[layouts.gpu[row]].vendor

    prefill = _phase(question.phase("prefill"), 0.9 * ttft, cache)
    decode = _phase(question.phase("decode"), 0.1 * ttft, cache)
    for kind in prefill.keys() & decode.keys():
        for (one, rate), (other, pace) in product(prefill[kind].items(), decode[kind].items()):
            yield _joined(one, other), min(rate, pace)


def _phase(question, ttft, kind_of):
    targets = question.service.targets
    if question.service.workload.role == "prefill":
        question = question.with_targets(speed=None)
    if (points := steady_points(question)) is None:
        return {}
    layouts, batch, first, prefill, cycle = points
    each = layouts.dp * batch / cycle
    if targets.rate:
        # The replicas, not rounded, that would carry the whole demand.
        low = targets.rate / (1 - targets.headroom) / each
        high = np.full(len(low), 1e6)
        for _ in range(60):
            middle = (low + high) / 2
            waits = waiting_time(
                targets.rate, middle * layouts.dp, batch, layouts.pp, prefill, cycle
            )
            works = first + waits <= ttft
            low, high = np.where(works, low, middle), np.where(works, middle, high)
        each = 1 / high
    each = each * (first <= ttft)

    best = defaultdict(float)
    for row in range(len(batch)):
        key = kind_of(layouts, row), layouts.gpu[row], layouts.size[row]
        best[key] = max(best[key], each[row])
    found = defaultdict(dict)
    for kind in {kind for kind, _, _ in best}:
        pools = [[((), 0.0)], [((), 0.0)]]
        for (own, gpu, size), carried in best.items():
            counts = range(1, MOST // size + 1 - targets.spares) if own == kind else ()
            pools[gpu] += [(((size, n + targets.spares),), n * carried) for n in counts]
        for (a, on_a), (b, on_b) in product(*pools):
            enough = (on_a + on_b) * CLOSE >= 1 if targets.rate else on_a + on_b > 0
            if enough and (question.mix or not (a and b)):
                found[kind][a, b] = on_a + on_b
    if targets.rate:
        return {kind: dict.fromkeys(_least(own), 1) for kind, own in found.items()}
    return found


def _least(usages):
    """Those from which no replica can be taken. More replicas never cost less."""

    def smaller(usage):
        for gpu, pools in enumerate(usage):
            for size, count in pools:
                yield (*usage[:gpu], ((size, count - 1),), *usage[gpu + 1 :])

    return [usage for usage in usages if not any(other in usages for other in smaller(usage))]


def _joined(one, other):
    def merged(pools):
        counts = defaultdict(int)
        for size, count in pools:
            counts[size] += count
        return tuple(sorted(counts.items()))

    return tuple(merged(a + b) for a, b in zip(one, other, strict=True))


def _sums(some, others, question):
    sums = {_joined(one, other) for one, other in product(some, others)}
    return {usage for usage in sums if np.isfinite(_bill(question, usage))}


def _bill(question, usage):
    targets = question.service.targets
    gpus = [sum(size * count for size, count in pools) for pools in usage]
    watts = sum(n * offer.gpu.tdp_w for n, offer in zip(gpus, question.offers, strict=True))
    if sum(gpus) > targets.max_gpus or watts > (targets.power_kw or np.inf) * 1000:
        return np.inf
    bill = sum(map(_rent, question.offers, usage, gpus))
    return bill if bill <= (targets.budget or np.inf) * CLOSE else np.inf


def _rent(offer, pools, gpus):
    if gpus > offer.stock:
        return np.inf
    if not offer.instances:
        owned = min(offer.owned, gpus)
        return owned * offer.owned_price + (gpus - owned) * offer.price
    node, wide = offer.gpu.gpus_per_node, sum(size * n for size, n in pools if size > 1)
    prices = {instance.gpus: instance.usd_per_hour for instance in offer.instances}
    bills = [np.inf]
    for nodes in range(offer.stock // node + 1 if node in prices else 1):
        singles = max(gpus - nodes * node, 0)
        if nodes * node >= wide and nodes * node + singles <= offer.stock:
            rest = singles and singles * prices.get(1, np.inf)
            bills.append(nodes * prices.get(node, 0) + rest)
    return min(bills)
