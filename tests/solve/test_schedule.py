"""Schedules against brute force, which tries every layout, batch and count and has no solver."""

import random
from functools import cache
from itertools import product

import numpy as np
import pytest

import planner
from planner.physics.queueing import waiting_time
from planner.question.scenario import question_of
from tests.solve.brute_force import CLOSE, steady_points

MODEL, GPUS, MOST = "qwen3-32b", ("h100", "h200"), 12
SMALL = {
    **{"gpu": GPUS, "engine": "vllm", "kv": "fp8", "overlap": "none", "chunk_tokens": 8192},
    **{"speed": 30, "ttft": "2s", "input": 2000, "output": 300},
    **{"layouts": "all", "mix": True},
}
OFFICE = [0, 0, 0, 1, 1, 2, 4, 8, 15, 22, 30, 28, 20, 24, 29, 26, 18, 12, 9, 6, 4, 3, 2, 1]


@cache
def points(role):
    question = question_of(MODEL, {**SMALL, "rate": 1})
    question = question if role == "both" else question.phase(role)
    return steady_points(question.with_targets(speed=None) if role == "prefill" else question)


@cache
def layouts_of(role):
    """Each point's layout, named as a pool would name it."""
    layouts = points(role)[0]
    fields = layouts.gpu, layouts.size, layouts.tp, layouts.pp
    return np.unique(np.column_stack(fields), axis=0, return_inverse=True)


@cache
def first_token(role, rate, replicas):
    """For each layout, the soonest at any batch with which so many replicas carry the rate."""
    layouts, batch, ttft, prefill, cycle = points(role)
    ranks = replicas * layouts.dp
    works = ranks * batch / cycle * 0.85 * CLOSE >= rate
    time = ttft + waiting_time(rate, ranks, batch, layouts.pp, prefill, cycle)
    soonest = np.full(len(layouts_of(role)[0]), np.inf)
    np.minimum.at(soonest, layouts_of(role)[1].ravel()[works], time[works])
    return soonest


def usages(role, rates, spares, ttft):
    """For each layout that can serve the day, the GPUs of each type in each hour."""
    for row, (gpu, size, *_) in enumerate(layouts_of(role)[0]):
        used = np.zeros((2, 24))
        for hour, rate in enumerate(rates):
            enough = (n for n in range(1, MOST + 1) if first_token(role, rate, n)[row] <= ttft)
            used[gpu, hour] = rate and (next(enough, MOST + 1) + spares) * size
        if used.max() <= MOST:
            yield used


def brute_force(rates, terms, divisions):
    """`divisions` have the seconds that a prefill pool may take, and those of a decode pool."""

    def each(name, default):
        return np.array([[terms.get(name, {}).get(gpu, default)] for gpu in GPUS])

    ways = list(usages("both", rates, terms["spares"], 2))
    for sending, receiving in divisions:
        prefill = usages("prefill", rates, terms["spares"], sending)
        decode = usages("decode", rates, terms["spares"], receiving)
        ways += [a + b for a, b in product(prefill, decode)]
    reserved = np.array(list(product(range(MOST + 1), repeat=2)))[:, :, None]
    costs = []
    for used in np.unique(ways, axis=0):
        if used.sum(axis=0).max() > MOST or (used > each("stock", MOST)).any():
            continue
        if used.sum(axis=0).max() * 0.7 > terms.get("power", np.inf) * CLOSE:  # 700 W each
            continue
        owned = np.minimum(used, each("owned", 0))
        rented = np.maximum(used - owned - reserved, 0)
        bills = owned * each("owned_price", 0) + rented * each("price", 0)
        bills = (bills + reserved * each("reserved_price", 0)).sum(axis=1)
        costs += list(bills[bills.max(axis=1) <= terms.get("budget", np.inf) * CLOSE].sum(axis=1))
    return min(costs, default=np.inf)


def generated(seed):
    draw = random.Random(seed)
    top = draw.choice([4, 12, 24, 40])
    levels = [0, *(draw.randint(1, top) / 2 for _ in range(draw.choice([3, 5, 20])))]
    price = {gpu: draw.randint(200, 500) / 100 for gpu in GPUS}
    terms = {
        "price": price,
        "reserved_price": {gpu: round(price[gpu] * draw.uniform(0.3, 1.1), 2) for gpu in GPUS},
        "spares": draw.choice([0, 0, 1]),
    }
    for limit in (
        {"budget": draw.randint(10, 30)},
        {"stock": {"h100": draw.randint(2, 6), "h200": draw.randint(2, 8)}},
        {"owned": {"h100": 2}, "owned_price": {"h100": draw.choice([0, 0.5])}},
        {"power": draw.randint(4, 8)},
    ):
        terms |= limit if draw.random() < 0.35 else {}
    return [draw.choice(levels) for _ in range(24)], terms


@pytest.mark.parametrize("seed", range(40))
def test_the_cost_is_between_brute_forces_bounds(seed):
    rates, terms = generated(seed)
    found = planner.schedule(MODEL, hourly=rates, max_gpus=MOST, **SMALL, **terms)
    # No division of the first token beats giving all of it to each pool.
    least = brute_force(rates, terms, [(2, 2)])
    most = brute_force(rates, terms, [(1.96, 0.04), (1.8, 0.2), (1.4, 0.6)])
    cost = found.cost_per_day if found.status == "optimal" else np.inf
    assert least / CLOSE <= cost <= most * CLOSE


@pytest.mark.parametrize("role", ["both", "split"])
def test_each_hour_has_enough_replicas_and_one_fewer_is_too_few(role):
    found = planner.schedule(MODEL, hourly=OFFICE, role=role, **SMALL)
    assert [not hour.pools for hour in found.hours] == [rate == 0 for rate in OFFICE]
    names = [[GPUS.index(p.gpu), p.gpus_per_replica, p.tp, p.pp] for p in found.pools]
    for hour in (hour for hour in found.hours if hour.rate):
        times = []
        for pool, name, own in zip(found.pools, names, hour.pools, strict=True):
            row = layouts_of(pool.role)[0].tolist().index(name)
            times.append(first_token(pool.role, hour.rate, own.replicas)[row])
            if role == "both" and own.replicas > 1:
                assert first_token(role, hour.rate, own.replicas - 1)[row] > 2
        assert sum(times) <= 2 + 0.02 * (role == "split")  # each pool's time has the KV transfer


def two_levels(busy_hours, **options):
    rates = [40] * busy_hours + [2] * (24 - busy_hours)
    terms = {"gpu": "h100", "role": "both", "price": "h100=4", "reserved_price": "h100=1"}
    return planner.schedule(MODEL, hourly=rates, **SMALL | terms | options)


@pytest.mark.parametrize(("busy_hours", "pays"), [(5, False), (6, False), (7, True)])
def test_at_a_quarter_of_the_price_a_gpu_is_reserved_if_needed_over_6_hours(busy_hours, pays):
    found = two_levels(busy_hours)
    busy, quiet = (found.hours[hour].pools[0].gpus for hour in (0, 23))
    assert busy > quiet
    assert found.purchases[0].reserved == (busy if pays else quiet)
    assert found.cost_per_day == (
        24 * busy if pays else 24 * quiet + 4 * busy_hours * (busy - quiet)
    )


def test_a_budget_is_kept_at_the_peak_by_reserving_more():
    free = two_levels(3)
    # Each GPU that is reserved takes $3 off the peak's bill.
    tight = two_levels(3, budget=free.hours[0].cost - 4)
    assert tight.purchases[0].reserved == free.purchases[0].reserved + 2
    assert tight.peak_rented is None


def test_owned_gpus_are_used_first():
    found = two_levels(3, owned="h100=4", owned_price="h100=0")
    assert [hour.gpus[0].owned for hour in found.hours] == [
        min(hour.pools[0].gpus, 4) for hour in found.hours
    ]
    assert found.hours[23].cost == 0


def test_a_flat_day_saves_nothing():
    found = planner.schedule(MODEL, hourly=[17] * 24, **SMALL)
    assert found.saving == found.saving_per_day == 0
    assert found.cost_per_day == found.peak_reserved.cost_per_day


def test_the_baselines_are_what_plan_gives_for_the_peak():
    found = planner.schedule(MODEL, hourly=OFFICE, **SMALL)
    rented, reserved = (
        24
        * planner.plan(MODEL, rate=30, prices=basis, **SMALL, whole_instances=False).cost_per_hour
        for basis in ("on-demand", "reserved")
    )
    assert found.peak_rented.cost_per_day == pytest.approx(rented)
    assert found.peak_reserved.cost_per_day == pytest.approx(reserved)
    assert found.saving == pytest.approx(1 - found.cost_per_day / reserved)


def test_the_layout_is_chosen_for_the_day_and_not_for_the_peak():
    # The H200 is the cheaper to reserve, and the H100 to rent for one hour.
    terms = {"price": "h100=2,h200=9", "reserved_price": "h100=2,h200=1"}
    found = planner.schedule(MODEL, hourly=[30] + [0] * 23, **SMALL, **terms)
    assert {pool.gpu for pool in found.peak_reserved.pools} == {"h200"}
    assert {pool.gpu for pool in found.pools} == {"h100"}
