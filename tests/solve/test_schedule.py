"""Schedules against laws, and against brute force, which tries every layout, batch and count."""

import random
from itertools import product

import numpy as np
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

import planner
from planner.features.schedule.day import cheapest_schedule
from planner.physics.datasheet import Datasheet
from planner.physics.queueing import waiting_time
from planner.physics.serving import kv_transfer_time
from planner.question.scenario import question_of
from planner.solve import space
from planner.solve.schedule.week import Week
from planner.solve.solver import solve
from planner.spec import catalogue
from tests import strategies
from tests.solve.brute_force import CLOSE, steady_points

MODEL, GPUS, MOST, TTFT = "qwen3-8b", ("h100", "l40s"), 12, 0.5
SMALL = {
    **{"gpu": GPUS, "engine": "vllm", "kv": "fp8", "overlap": "none", "chunk_tokens": 8192},
    **{"speed": 30, "ttft": TTFT, "input": 3000, "output": 60, "tp": "1,2", "pp": 1},
    **{"layouts": "all", "mix": False},
}
OFFICE = [0, 0, 0, 1, 1, 2, 4, 8, 15, 22, 30, 28, 20, 24, 29, 26, 18, 12, 9, 6, 4, 3, 2, 1]
COUNTS = np.arange(1, MOST + 1)


def first_tokens(role, rates):
    """Each point's GPU type, size and KV transfer; and its TTFT by rate and count of replicas."""
    question = question_of(MODEL, {**SMALL, "rate": 1})
    question = question if role == "both" else question.phase(role)
    layouts, *figures = steady_points(
        question.with_targets(speed=None) if role == "prefill" else question
    )
    batch, ttft, prefill, cycle = (figure[:, None, None] for figure in figures)
    rate = np.array(rates)[:, None]
    time = ttft + waiting_time(rate, COUNTS, batch, 1, prefill, cycle)
    time = np.where(COUNTS * batch / cycle * 0.85 * CLOSE >= rate, time, np.inf)
    transfer = kv_transfer_time(Datasheet()(layouts), 3000) + 0 * layouts.gpu
    return zip(layouts.gpu, layouts.size, transfer, time, strict=True)


def aggregated_days(rates, spares):
    """For each point: its GPU type, and its fewest GPUs at each rate."""
    for gpu, size, _, time in first_tokens("both", rates):
        yield (
            gpu,
            tuple(np.where(time <= TTFT * CLOSE, (COUNTS + spares) * size, np.inf).min(axis=1)),
        )


def disaggregated_days(rates):
    """Every count of each pool, with no share of the TTFT set aside for either."""
    for one, other in product(first_tokens("prefill", rates), first_tokens("decode", rates)):
        if one[0] == other[0]:
            time = one[3][:, :, None] + other[3][:, None, :] - min(one[2], other[2])
            gpus = np.where(
                time <= TTFT * CLOSE, COUNTS[:, None] * one[1] + COUNTS * other[1], np.inf
            )
            # L40S machines have no fabric, so both pools share one.
            gpus[gpus > (MOST, 8)[one[0]]] = np.inf
            yield one[0], tuple(gpus.min(axis=(1, 2)))


def week_bill(machines, price, reserved_price, startup_s, budget):
    """The least for a mean day, from the machines of all 168 hours, over each count reserved."""
    bills = []
    for reserved in range(int(machines.max()) + 1):
        rented = np.maximum(machines - reserved, 0)
        starting = np.maximum(np.roll(rented, -1) - rented, 0)
        hours = reserved * reserved_price + (rented + starting * startup_s / 3600) * price
        bills += [hours.sum() / 7] if hours.max() <= budget * CLOSE else []
    return min(bills, default=np.inf)


@pytest.mark.parametrize("seed", range(16))
def test_a_small_day_costs_what_brute_force_finds(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(space, "MAX_BATCH", 12)
    draw = random.Random(seed)
    levels = [0, *(draw.randint(1, draw.choice([6, 30, 50])) / 2 for _ in range(3))]
    day = [rate for _ in range(6) for rate in [draw.choice(levels)] * 4]
    day[draw.randrange(24)], weekend = levels[1], draw.choice([1, 0.5, 0])
    role, size = [("both", 1), ("both", 4), ("split", 1), ("both", 1)][seed % 4]
    spares, budget = int(seed % 4 == 3), draw.choice([1e6, 1e6, 12])
    price = {"h100": draw.uniform(2, 4), "l40s": draw.uniform(0.5, 1.5)}
    reserved = {gpu: price[gpu] * draw.uniform(0.3, 1.1) for gpu in GPUS}
    tables = "".join(f"[gpu.{gpu}]\ninstance_gpus = {size}\n" for gpu in GPUS)
    (scenario := tmp_path / "day.toml").write_text(f'[[service]]\nmodel = "{MODEL}"\n{tables}')
    found = planner.schedule(
        scenario,
        **SMALL | {"role": role, "whole_instances": size > 1, "spares": spares, "max_gpus": MOST},
        **{"hourly": day, "weekend": weekend, "budget": budget},
        **{"price": price, "reserved_price": reserved},
    )

    week = day * 5 + [rate * weekend for rate in day] * 2
    rates = sorted(set(week) - {0})
    ways = set(aggregated_days(rates, spares) if role == "both" else disaggregated_days(rates))
    least = np.inf
    for gpu, gpus in ((GPUS[gpu], gpus) for gpu, gpus in ways if max(gpus) <= MOST):
        machines = np.ceil(np.array([rate and gpus[rates.index(rate)] for rate in week]) / size)
        # 180 s, and 16.4 GB of weights at 1 GB/s.
        prices = price[gpu] * size, reserved[gpu] * size
        least = min(least, week_bill(machines, *prices, 196.38, budget))
    assert (found.cost_per_day or np.inf) == pytest.approx(least, rel=1e-5)


def scheduled(question, weekday, weekend=()):
    return cheapest_schedule(question, Week(weekday, weekend, 300), Datasheet(), None, None)


def by_the_hour(fleet):
    (question,) = fleet
    question = question.with_targets(users=None, rate=question.service.targets.rate or 3)
    return question.model_copy(update={"mix": False})


ONE_SERVICE = strategies.fleets(services=[1], spares=[0, 0, 1]).map(by_the_hour)


@settings(max_examples=settings().max_examples // 2)
@given(ONE_SERVICE)
def test_a_flat_day_costs_what_plan_costs(question):
    plan = solve([question], Datasheet())
    found = scheduled(question, (question.service.targets.rate,) * 24)
    event("a plan" if plan else "no plan")
    assert found.cost_per_day == (plan and pytest.approx(24 * plan.cost_per_hour))


@settings(max_examples=settings().max_examples // 2)
@given(ONE_SERVICE, st.lists(st.sampled_from([0, 0.1, 0.4, 1]), min_size=3, max_size=3), st.data())
def test_a_schedule_never_costs_more_than_holding_its_peak(question, shares, data):
    plan, peak = solve([question], Datasheet()), question.service.targets.rate
    day = tuple(peak * share for share in (1, *shares) for _ in range(6))
    if discount := data.draw(st.sampled_from([None, 0.6])):
        question = strategies.with_offers(question, lambda o: {"reserved": o.price * discount})
    found = scheduled(question, day, data.draw(st.sampled_from([(), day[::-1]])))
    event("a plan" if plan else "no plan")
    if plan:
        assert found.cost_per_day <= 24 * plan.cost_per_hour * CLOSE


def two_levels(busy_hours, **options):
    rates = [40] * busy_hours + [2] * (24 - busy_hours)
    terms = {"gpu": "h100", "role": "both", "price": "h100=4", "reserved_price": "h100=1"}
    return planner.schedule(MODEL, hourly=rates, **SMALL | terms | options)


@pytest.mark.parametrize(("busy_hours", "pays"), [(5, False), (6, True)])
def test_at_a_quarter_of_the_price_a_gpu_is_reserved_if_rented_over_6_hours(busy_hours, pays):
    found = two_levels(busy_hours)
    busy, quiet = (found.hours[hour].pools[0].gpus for hour in (0, 23))
    assert busy > quiet
    assert found.purchases[0].reserved == (busy if pays else quiet)
    rented = 4 * (busy_hours + found.startup_s / 3600) * (busy - quiet)
    assert found.cost_per_day == pytest.approx(24 * busy if pays else 24 * quiet + rented)
    assert found.hours[23].instances[0].starting == (0 if pays else busy - quiet)


def test_a_budget_by_the_hour_holds_at_the_peak_and_one_by_the_month_in_all():
    free = two_levels(3)
    # Each GPU that is reserved takes $3 off the peak's bill.
    tight = two_levels(3, budget=free.hours[0].cost - 4)
    assert tight.purchases[0].reserved == free.purchases[0].reserved + 2
    assert tight.peak_rented is None
    month = free.cost_per_month
    assert two_levels(3, budget=f"{month + 1}/month").cost_per_month == month
    refused = two_levels(3, budget=f"{month - 1}/month").no_plan
    assert two_levels(3, **refused.relaxations[0].advice.changes).cost_per_month == month


def test_owned_gpus_are_used_first():
    found = two_levels(3, owned="h100=4", owned_price="h100=0")
    assert [hour.gpus[0].owned for hour in found.hours] == [
        min(hour.pools[0].gpus, 4) for hour in found.hours
    ]
    assert found.hours[12].cost == 0


def test_the_baselines_are_what_plan_gives_for_the_peak():
    options = SMALL | {"gpu": "h100"}
    found = planner.schedule(MODEL, hourly=OFFICE, prices="reserved", **options)
    rented, reserved = (
        24 * planner.plan(MODEL, rate=30, prices=basis, **options).cost_per_hour
        for basis in ("on-demand", "reserved")
    )
    assert found.peak_rented.cost_per_day == pytest.approx(rented)
    assert found.peak_reserved.cost_per_day == pytest.approx(reserved)
    assert found.saving == pytest.approx(1 - found.cost_per_day / reserved)


def test_the_layout_is_chosen_for_the_day_and_not_for_the_peak():
    # The L40S is the cheaper to reserve, and the H100 to rent for one hour.
    terms = {"price": "h100=2,l40s=9", "reserved_price": "h100=2,l40s=0.1"}
    found = planner.schedule(MODEL, hourly=[10] + [0] * 23, **SMALL, **terms)
    assert {pool.gpu for pool in found.peak_reserved.pools} == {"l40s"}
    assert {pool.gpu for pool in found.pools} == {"h100"}


def test_an_instance_that_needs_a_reservation_is_paid_for_all_day():
    name = next(
        name
        for cloud in catalogue.clouds().values()
        for name, instance in cloud.instances.items()
        if instance.by_reservation
        and instance.gpus == 8
        and instance.minimum == 1
        and instance.price
    )
    found = planner.schedule(MODEL, hourly=OFFICE, gpu=name)
    assert len({hour.cost for hour in found.hours}) == 1
    assert found.hours[0].instances[0].reserved == found.peak.rentals[0].count
