import pytest

import planner
from planner.spec import catalogue
from planner.spec.deployment import Deployment
from tests.api.solving import cheapest

SMALL = {"gpu": "h100,l40s", "speed": 50}


@pytest.mark.parametrize("name", catalogue.scenarios())
def test_each_scenario_has_a_plan_that_meets_its_targets(name, monkeypatch):
    monkeypatch.setattr("planner.solve.explain.answer.with_alternatives", lambda _, plan: plan)
    plan = planner.plan(catalogue.scenarios()[name])
    assert plan.tail.replayed.passes if plan.tail else plan.status == "optimal"
    for service in plan.services:
        targets, pools = service.targets, [p for p in plan.pools if p.service == service.name]
        for role in {pool.role for pool in pools}:
            phase = [pool for pool in pools if pool.role == role]
            assert sum(p.replicas * p.requests_per_s_per_replica for p in phase) > (
                targets.rate or 0
            )
            slots = sum(p.replicas * p.dp * p.batch for p in phase)
            assert role == "prefill" or slots >= (targets.users or 0)
        for pool in pools:
            assert pool.fits
            assert pool.role == "prefill" or pool.speed >= (targets.speed or 0)
            assert (pool.ttft_ms or 0) <= (targets.ttft_ms or float("inf"))
    assert plan.cost_per_hour <= (targets.budget or float("inf"))
    assert plan.gpus <= (targets.max_gpus or float("inf"))


@pytest.mark.parametrize("model", catalogue.models())
def test_estimate_gives_the_figures_of_each_models_plan(model):
    plan = cheapest(model, gpu="b200,mi300x", speed=30, role="both")
    (pool,) = plan.pools
    settings = pool.model_dump(include=set(Deployment.model_fields) - {"cloud"})
    settings["weights"], settings["kv"] = settings.pop("weight_dtype"), settings.pop("kv_dtype")
    estimate = planner.estimate(model, **settings)
    assert (estimate.tpot_ms, estimate.ttft_ms) == (pool.tpot_ms, pool.ttft_ms)
    tokens_per_hour = estimate.tokens_per_s_per_gpu * 3600
    assert plan.cost_per_million_tokens == pytest.approx(pool.price / tokens_per_hour * 1e6)


def test_with_a_demand_the_bill_is_spread_over_the_tokens_asked_for():
    plan = planner.plan("qwen3-8b", rate=3, output=500, price={"h100": "$2.50"}, gpu="h100")
    assert plan.cost_per_hour == 2.5 * plan.gpus
    assert plan.cost_per_million_tokens == pytest.approx(
        plan.cost_per_hour / (3 * 500 * 3600) * 1e6
    )
    assert plan.pools[0].waiting_ms > 0
    assert plan.smallest is None


def test_the_alternatives_are_the_answers_to_their_own_questions():
    def planned(**more):
        return planner.plan("qwen3-32b", **SMALL | {"layouts": "all"} | more)

    plan = planned()
    other = ({"h100", "l40s"} - {plan.pools[0].gpu}).pop()
    assert plan.next_best.pools == planned(gpu=other).pools
    assert plan.with_16_bit_kv.pools == planned(kv="bf16").pools
    assert planned(max_gpus=plan.smallest.gpus).status == "optimal"
    assert planned(max_gpus=plan.smallest.gpus - 1).status == "infeasible"


def test_users_own_files_work_wherever_a_name_does(edited, tmp_path):
    model, gpu = (
        edited("models/qwen3-8b.toml", name="m.toml"),
        edited("hardware/l40s.toml", name="g.toml"),
    )
    scenario = tmp_path / "s.toml"
    scenario.write_text('[[service]]\nmodel = "m.toml"\nspeed = 30\n[gpu."g.toml"]\nprice = 1.52')
    expected = planner.plan("qwen3-8b", gpu="l40s", speed=30).cost
    assert planner.plan(model, gpu=gpu, speed=30).cost == expected
    assert planner.plan(scenario).cost == expected
    assert planner.plan(scenario, price={"g": 0.76}).cost == pytest.approx(expected / 2)


def test_options_override_a_scenario():
    plan = planner.plan("deepseek-chat", tpot="20ms", users=10, gpu="h200")
    targets = plan.services[0].targets
    assert (targets.speed, targets.users, targets.rate, targets.ttft_ms) == (50, 10, None, 2000)
    assert plan.pools[0].gpu == "h200"


def test_stock_sends_the_plan_to_another_gpu(edited):
    def gpu(solve, stock):
        terms = f"output = 1000\n[gpu.b200]\nstock = {stock}\n[gpu.h200]"
        return solve(edited("scenarios/deepseek-chat.toml", "output = 1000", terms), layouts="all")

    assert sum(pool.gpus for pool in gpu(cheapest, 1000).pools if pool.gpu == "b200") > 8
    short = gpu(planner.plan, 8)
    assert sum(pool.gpus for pool in short.pools if pool.gpu == "b200") <= 8 < short.gpus
    assert short.binds[-1] == "stock"
    assert short.cost_per_hour <= short.tested.cost_per_hour


def test_a_gpu_with_no_price_is_counted_alone_and_refused_beside_others():
    alone = planner.plan("qwen3-8b", gpu="h20", rate=20)
    assert (alone.cost_per_hour, alone.cost_per_million_tokens) == (None, None)
    assert alone.gpus == planner.plan("qwen3-8b", gpu="h20", rate=20, price={"h20": 2}).gpus
    with pytest.raises(planner.InputError, match="--price h20="):
        planner.plan("qwen3-8b", gpu="h20,h100")


def test_a_price_brings_a_gpu_into_an_open_search():
    assert planner.plan("qwen3-8b", speed=30, price={"h20": 0.01}).pools[0].gpu == "h20"


def test_price_bases_are_never_mixed():
    plan = planner.plan("qwen3-8b", speed=30, prices="owned")
    for pool in (*plan.pools, *plan.next_best.pools):
        assert pool.price == planner.show(pool.gpu).prices["owned"].usd_per_hour


def test_thinly_quoted_prices_are_pointed_out():
    assert any(
        "one or two list prices" in a for a in planner.plan("qwen3-8b", gpu="gb300").assumptions
    )


def test_weights_stay_as_published_unless_others_are_allowed():
    assert planner.plan("llama-3.1-70b", gpu="h100").pools[0].weight_dtype == "bf16"
    assert (
        planner.plan("llama-3.1-70b", gpu="h100", weights="bf16,fp8").pools[0].weight_dtype == "fp8"
    )


def test_the_frontier_has_a_series_for_each_gpu_and_a_point_at_the_target():
    frontier = planner.frontier("qwen3-32b", **SMALL)
    assert frontier.series.keys() == {"h100", "l40s"}
    at_target = next(point for point in frontier.points if point.speed >= 50)
    assert at_target.pools == planner.plan("qwen3-32b", **SMALL).pools


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 1e6, "input": 10, "output": 1},
        {"rate": 1e-6, "ttft": "1s"},
        {"users": 10_000_000},
        {"price": {"h100": 1e5, "l40s": 1e-4}, "rate": 1000, "budget": 1e9},
        {"speed": 1e-6, "ttft": "1e6s", "context": 40_960},
    ],
)
def test_extreme_values_do_not_overflow_the_solver(options):
    assert cheapest("qwen3-8b", gpu="h100,l40s", **options).status == "optimal"


def test_a_misspelt_option_is_refused():
    with pytest.raises(planner.InputError, match='Did you mean "speed"'):
        planner.plan("qwen3-8b", sped=20)


def test_a_first_token_target_that_costs_replicas_binds():
    question = {"gpu": "h100", "speed": 10, "input": "30k", "rate": 2}
    tight, loose = (planner.plan("qwen3-32b", ttft=ttft, **question) for ttft in ("2s", None))
    assert tight.cost > loose.cost
    assert "first_token" in tight.binds


def test_too_little_stock_names_the_line_to_change(edited):
    def plan(stock):
        terms = f"output = 1000\n[gpu.h200]\nstock = {stock}"
        return planner.plan(edited("scenarios/deepseek-chat.toml", "output = 1000", terms))

    stock = next(r for r in plan(64).relaxations if r.constraint == "stock")
    assert stock.advice == f"--stock h200={stock.value:.0f}"
    assert plan(int(stock.value)).gpus == stock.value


@pytest.mark.parametrize(
    ("model", "options"), [(3, {}), ("qwen3-8b", {"price": 3.2}), ("qwen3-8b", {"gpu": [1]})]
)
def test_a_value_of_the_wrong_type_is_an_input_error(model, options):
    with pytest.raises(planner.InputError):
        planner.plan(model, **options)


def test_a_tiny_price_is_not_rounded_beside_a_huge_one():
    question = {"gpu": "h100,l40s", "price": {"h100": 1e5, "l40s": 0.000126}, "rate": 20}
    free = planner.plan("qwen3-8b", **question)
    assert planner.plan("qwen3-8b", budget=free.cost_per_hour, **question).gpus == free.gpus
