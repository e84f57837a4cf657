"""Every way to share two GPU types among services and their pools. It has no solver."""

from collections import defaultdict
from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np

from planner.physics.datasheet import Datasheet
from planner.physics.queueing import waiting_time
from planner.physics.serving import kv_transfer_time
from tests.solve.brute_force import CLOSE, steady_points
from tests.solve.brute_rent import Pools, rent

MOST = 12


def cheapest(fleet):
    """The least dollars an hour, or None."""
    ways = [
        sorted(dict(_services(question)), key=lambda way: _bill(fleet[0], [way]))
        for question in fleet
    ]

    def least(chosen, best):
        # Another service never lowers the bill.
        bill = _bill(fleet[0], chosen) if chosen else 0
        if bill >= best or len(chosen) == len(fleet):
            return min(bill, best)
        for way in ways[len(chosen)]:
            best = least((*chosen, way), best)
        return best

    best = least((), np.inf)
    return best if np.isfinite(best) else None


def cheapest_per_token(question):
    return min((cost for _, cost in bills_and_tokens(question)), default=None)


def bills_and_tokens(question):
    """With no demand: each plan's dollars an hour, and for a million tokens."""
    tokens = question.service.workload.output * 3600 / 1e6
    bills = ((_bill(question, [way]), rate) for way, rate in _services(question))
    return [(bill, bill / (rate * tokens)) for bill, rate in bills if np.isfinite(bill)]


def _services(question):
    """What serves the service, as its `Pools` of each type; with the rate."""
    one_cloud = len({offer.gpu.cloud for offer in question.offers}) == 1
    best = defaultdict(float)
    for usage, rate, is_split in _ways(question):
        best[usage, is_split] = max(best[usage, is_split], rate)
    for (usage, is_split), rate in best.items():
        if all(usage) and not (question.mixes and one_cloud):
            continue
        sizes = (tuple(size for size, count in pools for _ in range(count)) for pools in usage)
        yield tuple(Pools(own, is_split and bool(own), all(usage)) for own in sizes), rate


def _ways(question):
    """For each type, its pools' (size, replicas); the rate; and whether it is disaggregated."""
    targets = question.service.targets
    ttft = (targets.ttft_ms or np.inf) / 1000
    if "both" in question.arrangements:
        for own in _phase(question, ttft, lambda layouts, row: 0).values():
            yield from ((usage, rate, False) for usage, rate in own.items())
    if "split" not in question.arrangements:
        return
    yield from ((usage, rate, True) for usage, rate in _pairs(question, ttft))
    if not (_shares_phases(question) and targets.rate):
        return
    # Mixed types can divide the first token in endless ways, so these are only some of them.
    for share in (0.01, 0.1, 0.4) if targets.ttft_ms else (0.5,):
        prefill = _phase(question.phase("prefill"), (1 - share) * ttft, _cache)
        decode = _phase(question.phase("decode"), share * ttft, _cache)
        for kind in prefill.keys() & decode.keys():
            yield from ((_joined(*pair), 1, True) for pair in product(prefill[kind], decode[kind]))


def _shares_phases(question):
    targets = question.service.targets
    return question.mix and not question.one_type_a_phase and (targets.rate or targets.users)


def is_exhaustive(fleet):
    return not any(
        _shares_phases(own) and own.service.targets.ttft_ms and own.service.targets.rate
        for own in fleet
    )


def _cache(layouts, row):
    return layouts.engine[row], layouts.kv_dtype[row], layouts.gpus[layouts.gpu[row]].vendor


def _pools(question, role):
    """Each layout, batch and count of replicas."""
    own = question.phase(role)
    points = steady_points(own.with_targets(speed=None) if role == "prefill" else own)
    if points is None:
        return None
    rows = np.repeat(np.arange(len(points[1])), MOST)
    layouts, count = points[0].take(rows), np.tile(np.arange(1, MOST + 1), len(points[1]))
    batch, first, prefill, cycle = (figure[rows] for figure in points[1:])
    kinds = [repr(_cache(points[0], row)) for row in range(len(points[1]))]
    return SimpleNamespace(
        layouts=layouts,
        kind=np.array(kinds)[rows],
        count=count,
        batch=batch,
        cycle=cycle,
        slots=count * layouts.dp * batch,
        fits=count * layouts.size <= MOST,
        transfer=kv_transfer_time(Datasheet()(layouts), own.service.workload.input) + 0 * count,
        first_token=lambda rate: (
            first + waiting_time(rate, count * layouts.dp, batch, layouts.pp, prefill, cycle)
        ),
    )


def _pairs(question, ttft):
    """One pool for each phase. The cache is received while it is sent."""
    prefill, decode = _pools(question, "prefill"), _pools(question, "decode")
    if prefill is None or decode is None:
        return
    targets = question.service.targets
    load, receiving = (
        (targets.rate or 0) / (1 - targets.headroom),
        decode.first_token(targets.rate or 0),
    )
    works = decode.fits & (decode.slots / decode.cycle * CLOSE >= load)
    if targets.users:
        works &= decode.batch == np.ceil(targets.users / (decode.count * decode.layouts.dp))

    def usage(pools, row):
        own = ((pools.layouts.size.item(row), pools.count.item(row)),)
        return ((), own) if pools.layouts.gpu[row] else (own, ())

    # Of decode pools that are alike but for their batch, only the best for the purpose is kept.
    figure = (
        receiving
        if targets.rate
        else -decode.cycle
        if targets.users
        else -decode.slots / decode.cycle
    )
    best = {}
    for row in sorted(np.flatnonzero(works), key=figure.__getitem__):
        best.setdefault((decode.kind[row], usage(decode, row), decode.transfer[row]), row)
    sending = cache(prefill.first_token)
    pace = prefill.slots / prefill.cycle
    shape = (prefill.layouts.gpu * 100 + prefill.layouts.size) * 100 + prefill.count
    fastest_first = np.argsort(-pace)
    gpus = prefill.count * prefill.layouts.size

    @cache
    def partners(kind, gpu, room):
        """The rows that a decode pool could have beside it, whatever their speed."""
        suits = prefill.fits & (prefill.kind == kind) & (gpus <= room)
        suits &= question.mixes | (prefill.layouts.gpu == gpu)
        return fastest_first[suits[fastest_first]]

    for (kind, used, transfer), row in best.items():
        room = targets.max_gpus - decode.count[row] * decode.layouts.size[row]
        rows = partners(kind, decode.layouts.gpu[row], room)
        rate = targets.rate or (targets.users or 0) / decode.cycle[row]
        rows = rows[pace[rows] * (1 - targets.headroom) * CLOSE >= rate]
        if np.isfinite(ttft):
            overlap = np.minimum(prefill.transfer[rows], transfer)
            rows = rows[sending(rate)[rows] + receiving[row] - overlap <= ttft * CLOSE]
        for other in rows[np.unique(shape[rows], return_index=True)[1]]:
            most = min(pace[other], decode.slots[row] / decode.cycle[row])
            yield _joined(usage(prefill, other), used), most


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
    elif targets.users:
        each = layouts.dp * batch / targets.users
    each = each * (first <= ttft)
    has_demand = targets.rate or targets.users

    best = defaultdict(float)
    for row in range(len(batch)):
        key = kind_of(layouts, row), layouts.gpu[row], layouts.size[row]
        best[key] = max(best[key], each[row])
    found = defaultdict(dict)
    for kind in {kind for kind, _, _ in best}:
        pools = [[((), 0.0)], [((), 0.0)]]
        for (own, gpu, size), carried in best.items():
            counts = range(1, MOST // size + 1) if own == kind else ()
            pools[gpu] += [(((size, n),), n * carried) for n in counts]
        for (a, on_a), (b, on_b) in product(*pools):
            enough = (on_a + on_b) * CLOSE >= 1 if has_demand else on_a + on_b > 0
            if enough and (_shares_phases(question) or not (a and b)):
                found[kind][a, b] = on_a + on_b
    if has_demand:
        return {kind: dict.fromkeys(_least(own), 1) for kind, own in found.items()}
    return found


def _least(usages):
    """Those from which no replica can be taken. More replicas never cost less."""

    def smaller(usage):
        for gpu, pools in enumerate(usage):
            for size, count in pools:
                yield (*usage[:gpu], ((size, count - 1),), *usage[gpu + 1 :])

    return [usage for usage in usages if not any(other in usages for other in smaller(usage))]


@cache
def _joined(one, other):
    def merged(pools):
        counts = defaultdict(int)
        for size, count in pools:
            counts[size] += count
        return tuple(sorted(counts.items()))

    return tuple(merged(a + b) for a, b in zip(one, other, strict=True))


def _bill(question, services):
    targets, by_type = question.service.targets, list(zip(*services, strict=True))
    gpus = [sum(sum(own.replicas) for own in pools) for pools in by_type]
    watts = sum(n * offer.gpu.tdp_w for n, offer in zip(gpus, question.offers, strict=True))
    if sum(gpus) > targets.max_gpus or watts > (targets.power_kw or np.inf) * 1000:
        return np.inf
    bill = sum(map(rent, question.offers, by_type))
    return bill if bill <= (targets.budget or np.inf) * CLOSE else np.inf
