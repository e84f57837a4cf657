import re
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner
from planner.features.whatif.inputs import readable
from planner.physics.datasheet import Datasheet
from planner.question.scenario import question_of
from planner.solve.limits import ANY
from planner.solve.solver import Solver
from tests.solve.brute_force import steady_points

MOST = 12
SMALL = {"gpu": "h100,l40s", "engine": "vllm", "kv": "fp8", "tp": [1, 2], "pp": 1, "max_gpus": MOST}
SMALL |= {"input": 2000, "output": 200, "layouts": "all", "mix": True, "whole_instances": False}

jobs = st.fixed_dictionaries(
    {
        "requests": st.sampled_from([1000, 30_000, 400_000, 5_000_000]),
        "deadline": st.sampled_from([None, 100, 400, 3600, 40_000]),
        "speed": st.sampled_from([None, 40]),
        "role": st.sampled_from(["both", "split"]),
        "owned": st.sampled_from([None, "h100=3"]),
    }
)


def quickest_pools(question):
    """For each GPU type and count, the most requests a second."""
    layouts, batch, _, _, cycle = steady_points(question)
    rates = {}
    for gpu, size in set(zip(layouts.gpu.tolist(), layouts.size.tolist(), strict=True)):
        each = (layouts.dp * batch / cycle)[(layouts.gpu == gpu) & (layouts.size == size)].max()
        for n in range(1, MOST // size + 1):
            rates[gpu, n * size] = max(rates.get((gpu, n * size), 0), n * each)
    return rates.items()


def least_bill(question, role):
    service, bills = question.service, [np.inf]
    phases = [question] if role == "both" else map(question.phase, ("prefill", "decode"))
    for pools in product(*map(quickest_pools, phases)):
        seconds = service.startup_s + service.targets.requests / min(rate for _, rate in pools)
        counts = [sum(n for (own, n), _ in pools if own == gpu) for gpu in range(2)]
        hourly = sum(
            min(n, offer.owned) * offer.owned_price + max(n - offer.owned, 0) * offer.price
            for n, offer in zip(counts, question.offers, strict=True)
        )
        if sum(counts) <= MOST and seconds <= (service.targets.deadline or np.inf):
            bills.append(hourly * seconds / 3600)
    return min(bills)


def total(question):
    plan = Solver([question], Datasheet()).plan()
    return plan.total_cost if plan else np.inf


@settings(max_examples=40, deadline=None)
@given(jobs)
def test_the_bill_is_the_least_that_brute_force_finds(job):
    question = question_of("qwen3-8b", SMALL | job | {"gpu": "h100,h200"})
    assert total(question) == pytest.approx(least_bill(question, job["role"]))


@settings(max_examples=8, deadline=None)
@given(jobs)
def test_a_later_deadline_never_raises_the_bill(job):
    asked = SMALL | job | {"max_gpus": None}
    deadlines = ("5min", "20min", "1h", "8h", "3d", None)
    bills = [total(question_of("qwen3-8b", asked | {"deadline": own})) for own in deadlines]
    assert all(later <= sooner * (1 + 1e-9) for sooner, later in pairwise(bills))


def test_the_total_is_the_hourly_bill_for_start_up_and_work(cli):
    plan = cli("plan qwen3-8b --gpu h100 --role both --requests 5M --deadline 8h --json").json
    (pool,) = plan["pools"]
    # Qwen3-8B has 8.19 billion parameters of two bytes.
    seconds = 180 + 16.4 + 5e6 / (pool["replicas"] * pool["requests_per_s_per_replica"])
    assert plan["hours"] == pytest.approx(seconds / 3600, rel=1e-4)
    assert plan["hours"] <= 8
    assert plan["total_cost"] == pytest.approx(plan["cost_per_hour"] * plan["hours"])


def test_a_job_takes_thousands_of_gpus_if_its_deadline_needs_them():
    plan = planner.plan("qwen3-8b", gpu="h100", requests="500M", deadline="8h")
    assert plan.gpus > 1000
    assert plan.hours <= 8


def test_a_job_fills_the_instances_that_it_pays_for(tmp_path):
    (file := tmp_path / "job.toml").write_text(
        '[[service]]\nmodel = "qwen3-8b"\nrequests = "1M"\n[gpu.h100]\nprice = 3\ninstance_gpus = 8'
    )
    plan = planner.plan(file)
    assert (plan.status, plan.gpus % 8) == ("optimal", 0)


@pytest.mark.parametrize("limits", [{"deadline": "1h", "max_gpus": 2}, {"deadline": "1min"}])
def test_with_no_plan_the_nearest_deadline_is_named_and_has_one(limits):
    job = {"gpu": "h100", "role": "both", "requests": "1M", **limits}
    plan = planner.plan("qwen3-8b", **job)
    (nearest,) = (change for change in plan.relaxations if change.option == "deadline")
    assert "--deadline" in plan.reason
    assert planner.plan("qwen3-8b", **job | {"deadline": nearest.advice.split()[1]}).pools
    assert not planner.plan("qwen3-8b", **job | {"deadline": nearest.value * 3600 * 0.98}).pools


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("plan qwen3-8b --deadline 8h", "--requests"),
        ("plan qwen3-8b --requests 1M --deadline 8", '"8h"'),
        ("plan qwen3-8b --requests 1M --rate 5", "not both"),
        ("plan qwen3-8b --requests 1M --spares 1", "no spare"),
        ("plan qwen3-8b --requests 1M --maximize rate --budget 9", "Leave out --requests"),
        ("plan shared-cluster --requests 1M", "--service"),
        ("schedule office-hours --requests 1M", "--hourly"),
    ],
)
def test_bad_input_says_the_way_out(cli, line, said):
    result = cli(line)
    assert result.exit_code == 2
    assert said in " ".join(result.output.split())


def test_durations_are_in_units_that_suit_them(cli):
    job = "qwen3-8b --gpu h100 --role both --requests 100k"
    said = " ".join(cli(f"plan {job} --deadline 10s").output.split())
    assert "within 10 s" in said
    assert re.search(r"--deadline 3\.\dmin", said)
    said = " ".join(cli(f"whatif {job} --vary deadline=30min,4h").output.split())
    assert re.search(r"30min .* 4h ", said)
    assert readable("deadline", 246.5, {}) == "4.108 min"


TALKS = {"gpu": "h100", "input": 8000, "output": 500, "turns": 20, "think_time": "1h"}


@pytest.mark.parametrize("more", [{}, {"role": "split"}, {"prefix_hit": 0.5}, {"confidence": 0.9}])
def test_a_job_lasts_as_long_as_one_conversation(more):
    plan = planner.plan("qwen3-8b", requests=20, **TALKS, **more)
    # Each of 10,000 tokens reads 15 GB of weights, at no more than 3,350 GB/s.
    replies = 10_000 * 15 / 3350 / plan.lead.gpus_per_replica
    assert 19 * 3600 + 180 + replies < plan.hours * 3600 < 19.2 * 3600
    assert plan.gpus == len(plan.pools)
    assert "memory" not in plan.binds


def test_no_number_of_gpus_ends_a_conversation_before_its_think_times():
    plan = planner.plan("qwen3-8b", requests=20, deadline="10min", **TALKS)
    assert "think times take 19.05 h" in plan.reason
    assert [change.advice for change in plan.relaxations] == ["--deadline 19.1h"]


@pytest.mark.parametrize("role", ["both", "split"])
@pytest.mark.parametrize("requests", [300, 30_000])
def test_the_bounds_lose_no_job_of_conversations(role, requests):
    job = {"gpu": "h100", "role": role, "requests": requests, "turns": 10, "think_time": 100}
    question = question_of("qwen3-8b", SMALL | job)
    solver, bills = Solver([question], Datasheet()), []
    phases = [phase.points(solver.limits, ANY) for phase in solver.services[0].phases]
    for pools in product(*phases):
        floor = 10 * sum(pool["cycle"] for pool in pools) + 9 * 100
        for counts in product(range(1, MOST + 1), repeat=len(pools)):
            gpus = sum(n * pool["size"] for n, pool in zip(counts, pools, strict=True))
            work = requests * max(p["need"] / n for n, p in zip(counts, pools, strict=True))
            if gpus <= MOST and len({pool["pair_key"] for pool in pools}) == 1:
                bills.append(gpus * (question.service.startup_s + max(work, floor)))
    assert total(question) == pytest.approx(min(bills) * question.offers[0].price / 3600)
