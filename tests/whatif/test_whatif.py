import shlex

import pytest
from hypothesis import given, settings

import planner
from planner.testing import cases, plan_for
from tests.api.solving import cheapest

BASE = {"gpu": "h100,l40s", "speed": 30, "rate": 20}
H100 = "qwen3-8b --gpu h100 --speed 30 --rate 20"


def test_each_case_of_a_grid_is_the_plan_of_its_own_question():
    vary = {"rate": [5, 80], "input": "1k,8k", "price.h100": [1, "$9"]}
    answer = planner.whatif("qwen3-8b", vary=vary, **BASE)
    assert len(answer.cases) == 8
    for case in answer.cases:
        values = dict(case.values)
        price = {"h100": values.pop("price.h100")}
        plan = cheapest("qwen3-8b", price=price, **BASE | values)
        assert (case.pools, case.cost_per_hour) == (plan.pools, plan.cost_per_hour)
        assert case.extra_cost == pytest.approx(plan.cost_per_hour / answer.base.cost_per_hour - 1)
        assert ("GPU" in case.changes) == (plan.pools[0].gpu != answer.base.pools[0].gpu)


def test_a_break_even_price_is_where_the_two_bills_are_equal():
    h100, l40s = (planner.plan("qwen3-8b", **BASE | {"gpu": gpu}) for gpu in ("h100", "l40s"))
    (flip,) = planner.whatif("qwen3-8b", vary=["price.h100=1,40"], **BASE).break_evens
    assert flip.value == pytest.approx(l40s.cost_per_hour / h100.gpus, rel=0.011)
    assert (flip.below[:4], flip.above[:4]) == ("h100", "l40s")


def test_a_hardware_figure_varies_as_it_would_in_the_gpus_file(edited):
    faster = edited("hardware/h800.toml", "nic_gb_s = 50", "nic_gb_s = 100", name="h800.toml")
    (case,) = planner.whatif("h800-decode", vary=["gpu.h800.nic=100"]).cases
    assert case.cost_per_million_tokens == cheapest("h800-decode", gpu=faster).cost
    assert case.extra_cost < 0


def test_inputs_are_ranked_and_a_price_moves_the_cost_in_proportion():
    ranked = planner.whatif("qwen3-8b", gpu="h100", speed=60).sensitivities
    by_name = {s.input: s for s in ranked}
    sizes = [max(abs(s.lower), abs(s.higher)) for s in ranked]
    assert sizes == sorted(sizes, reverse=True)
    assert (by_name["price.h100"].lower, by_name["price.h100"].higher) == pytest.approx((-0.1, 0.1))
    assert by_name["gpu.h100.hbm"].higher < 0 == by_name["gpu.h100.nic"].higher


def test_a_planted_threshold_is_found_and_shrunk_and_its_command_reproduces_it(cli):
    gpus = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=20).gpus
    line = f"whatif {H100} --range price.h100=1..20 --range ttft=5s..20s"
    line += f" --require cost_per_hour<={7 * gpus}"
    result = cli(line + " --json")
    assert result.exit_code == 1
    assert result.json["counterexample"]["values"] == pytest.approx(
        {"price.h100": 7, "ttft": 20}, rel=0.02
    )
    again = cli(shlex.join(shlex.split(result.stderr.splitlines()[-1])[1:]))
    assert again.exit_code == 1
    assert "cost_per_hour is" in again.stdout


def test_a_failure_that_no_corner_shows_is_found_and_a_seed_repeats_the_run():
    """Whole replicas make the cost of a token a saw, whose teeth lie between the corners."""
    question = {"gpu": "h100", "speed": 30, "role": "both"}
    full = planner.plan("qwen3-8b", **question).pools[0].requests_per_s_per_replica * 0.84
    question["rate"] = full
    limit = 1.3 * planner.plan("qwen3-8b", **question).cost_per_million_tokens
    search = {
        "ranges": {"rate": (full, 2 * full)},
        "require": f"cost_per_million_tokens<={limit:.4f}",
    }
    first, second = (planner.whatif("qwen3-8b", seed=7, **search, **question) for _ in range(2))
    assert first == second
    assert full < first.counterexample.values["rate"] < 1.6 * full


def test_a_true_requirement_in_the_scenario_passes_and_claims_no_proof(
    cli, edited, tmp_path, monkeypatch
):
    table = '\n[gpu.l40s]\n[whatif]\nrange = { rate = "1..4" }\nrequire = ["speed >= 30"]'
    path = edited("scenarios/support-bot.toml", '"fp8"]', '"fp8"]' + table)
    monkeypatch.chdir(tmp_path)
    result = cli(f"whatif {path} --examples 10")
    assert result.exit_code == 0
    assert "no proof" in result.stdout
    assert list(tmp_path.iterdir()) == [path]
    assert cli(f"whatif {path} --require speed>=3000").exit_code == 1


def test_a_saved_plan_loads_back_equal(cli, tmp_path):
    for line, options in [
        (H100, BASE | {"gpu": "h100"}),
        ("qwen3-8b --gpu h20 --speed 9000", {"gpu": "h20", "speed": 9000}),
    ]:
        (tmp_path / "plan.json").write_text(cli(f"plan {line} --json").stdout, encoding="utf-16")
        assert planner.load_plan(tmp_path / "plan.json") == planner.plan("qwen3-8b", **options)


def test_a_kept_deployment_fails_just_past_its_capacity(cli, tmp_path):
    saved = cli(f"plan {H100} --json")
    (tmp_path / "plan.json").write_text(saved.stdout, encoding="utf-8")
    (pool,) = saved.json["pools"]
    keep = f"whatif {H100} --keep {tmp_path}/plan.json --json"
    found = cli(f"{keep} --range rate=1..100").json["counterexample"]
    settings = {key: pool[key] for key in ("gpu", "engine", "tp", "pp", "chunk_tokens")}
    full = planner.estimate("qwen3-8b", batch=pool["batch_limit"], kv=pool["kv_dtype"], **settings)
    capacity = 0.85 * pool["replicas"] * full.requests_per_s_per_replica
    assert found["values"]["rate"] == pytest.approx(capacity, rel=0.02)
    assert (found["broken"], found["gpus"]) == (["demand"], pool["gpus"])
    assert cli(f"{keep} --range rate=1..20 --examples 5").exit_code == 0
    assert cli(f"{keep} --vary rate=2 --vary input=12k").exit_code == 0


@settings(max_examples=10)
@given(cases("qwen3-8b", {"rate": "1..200", "input": "100..20k"}, **BASE))
def test_twice_the_demand_costs_at_most_twice_as_much(case):
    once, twice = (plan_for("qwen3-8b", case | {"rate": n * case["rate"]}, **BASE) for n in (1, 2))
    assert once.cost <= twice.cost <= 2 * once.cost * (1 + 1e-9)


@pytest.mark.parametrize("demand", [{}, {"rate": 20}])
def test_each_point_of_a_first_token_frontier_is_the_plan_at_its_ttft(demand):
    points = planner.frontier("qwen3-32b", axis="ttft", gpu="h100,h200", **demand).points
    times = [point.pools[0].ttft_ms for point in points]
    assert len(points) > 3
    assert times == sorted(times, reverse=True)
    assert [p.cost for p in points] == sorted(p.cost for p in points)
    middle = len(points) // 2
    plan = cheapest("qwen3-32b", gpu="h100,h200", ttft=times[middle] / 1000, **demand)
    assert plan.cost == pytest.approx(points[middle].cost)


def test_a_kept_plan_brings_its_own_targets_and_refuses_what_it_is_not():
    plan = planner.plan("qwen3-8b", **BASE)
    (case,) = planner.whatif("qwen3-8b", keep=plan, vary={"input": "30k"}).cases
    assert "demand" in case.broken
    costlier = planner.whatif("qwen3-8b", keep=plan, price={plan.pools[0].gpu: 100})
    assert (costlier.passes, costlier.base.cost_per_hour) == (True, 100 * plan.gpus)
    with pytest.raises(planner.InputError, match="the kept deployment is on"):
        planner.whatif("qwen3-8b", keep=plan, gpu="l4")
    for edit in ({"replicas": 0}, {"tp": 3}):
        edited = plan.model_copy(update={"pools": (plan.pools[0].model_copy(update=edit),)})
        with pytest.raises(planner.InputError, match="keep"):
            planner.whatif("qwen3-8b", keep=edited)


def test_a_limit_that_the_base_leaves_out_shrinks_to_its_edge(cli):
    gpus = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=20).gpus
    result = cli(f"whatif {H100} --range stock.h100=0..64 --json")
    assert result.json["counterexample"]["values"] == {"stock.h100": gpus - 1}
    assert cli(shlex.join(shlex.split(result.stderr.splitlines()[-1])[1:])).exit_code == 1


def test_the_last_break_even_is_where_plans_end():
    flips = planner.whatif("qwen3-8b", gpu="h100", rate=5, vary=["speed=20,5000"]).break_evens
    fastest = planner.frontier("qwen3-8b", gpu="h100", rate=5).points[-1].speed
    assert (flips[-1].above, flips[-1].value) == ("no plan", pytest.approx(fastest, rel=0.011))


@pytest.mark.parametrize("values", [{"rate": 0}, {"rate": None}, {"headroom": 2}, {"input": "4x"}])
def test_a_value_that_no_option_would_take_is_refused(values):
    with pytest.raises(planner.InputError):
        plan_for("qwen3-8b", values)
    with pytest.raises(planner.InputError):
        planner.whatif("qwen3-8b", vary=values)


def test_names_have_no_break_evens_and_cases_in_turn_share_nothing_that_differs():
    vary = {"model": "qwen3-8b,qwen3-32b", "kv": ["bf16", ["bf16", "fp8"]], "tp": [1, 2]}
    answer = planner.whatif("qwen3-8b", vary=vary, **BASE)
    assert answer.break_evens == ()
    assert answer.cases[-1].values == {"model": "qwen3-32b", "kv": "bf16,fp8", "tp": 2.0}
    for case in answer.cases:
        assert case.pools == cheapest(**BASE | case.values).pools


def test_a_scenarios_model_is_replaced_and_its_other_keys_stay(edited):
    other = edited("scenarios/support-bot.toml", "llama-3.1-8b", "qwen3-8b")
    (case,) = planner.whatif("support-bot", vary=["model=qwen3-8b"], gpu="l40s").cases
    assert case.pools == planner.plan(other, gpu="l40s").pools


def test_a_varied_gpu_has_its_own_price_and_leaves_the_others_unused():
    vary = {"price.h200": [7], "gpu": "h100,h200"}
    answer = planner.whatif("qwen3-8b", vary=vary, gpu="h100", price="h100=2", rate=1)
    assert [case.cost_per_hour for case in answer.cases] == [2, 7]


def test_a_case_with_no_layout_says_why_and_the_others_are_planned(cli):
    result = cli("whatif qwen3-8b --gpu mi300x --rate 1 --vary engine=vllm,trtllm")
    assert result.exit_code == 0
    assert "1 × mi300x" in result.stdout
    assert "engine=trtllm: no layout has these settings" in result.stdout


def test_a_range_from_zero_is_searched_and_its_command_reproduces_it(cli):
    line = f"whatif {H100} --output 20 --prefix-hit 0.9 --range prefix_hit=0..0.9 --require gpus<=1"
    result = cli(line + " --json")
    edge = result.json["counterexample"]["values"]["prefix_hit"]
    gpus = [
        planner.plan("qwen3-8b", **BASE | {"gpu": "h100"}, output=20, prefix_hit=hit).gpus
        for hit in (edge, edge * 1.01)
    ]
    assert gpus == [2, 1]
    assert cli(shlex.join(shlex.split(result.stderr.splitlines()[-1])[1:])).exit_code == 1


def test_a_length_with_a_spread_is_ranked_like_for_like():
    question = {"gpu": "h100", "speed": 60, "output": "mean=1000,sd=2000"}
    (output,) = (
        s for s in planner.whatif("qwen3-8b", **question).sensitivities if s.input == "output"
    )
    less, same = (
        cheapest("qwen3-8b", within=0, **question | {"output": round(output.value * x)})
        for x in (0.9, 1)
    )
    assert output.lower == pytest.approx(less.cost / same.cost - 1)


def test_a_kept_deployment_varies_its_traffic_and_terms_but_not_its_choices():
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=20, whole_instances=False)
    vary = {"rate": [plan.gpus * 100], "prefix_hit": [0.5], "owned.h100": [1]}
    (case,) = planner.whatif("qwen3-8b", keep=plan, vary=vary | {"owned_price.h100": [0]}).cases
    assert (case.broken, case.pools[0].workload.prefix_hit) == (("demand",), 0.5)
    assert case.cost_per_hour == pytest.approx(plan.cost_per_hour * (1 - 1 / plan.gpus))
    for choice in ("model=qwen3-32b", "engine=vllm", "kv=fp8", "tp=2", "spares=1", "within=0"):
        with pytest.raises(planner.InputError, match="--keep has fixed that"):
            planner.whatif("qwen3-8b", keep=plan, vary=[choice])


def test_a_kept_deployment_claims_only_the_machines_that_it_survives():
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=20, spares=1)
    of_replicas = plan.model_copy(
        update={"pools": tuple(pool.model_copy(update={"machines": ()}) for pool in plan.pools)}
    )
    for kept, survived in ((plan, 1), (of_replicas, 0)):
        answer = planner.whatif("qwen3-8b", keep=kept, spares=2, vary=["rate=10"])
        assert (answer.services[0].targets.spares, answer.cases[0].broken) == (survived, ())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--range tp=1..8", "--range: tp has no values between two ends. List them with --vary"),
        ("--range engine=vllm..sglang", "engine has no values between two ends"),
        ("--range draft_tokens=0..auto", "needs a lower and a higher end"),
        ("--vary engine=vlm", '--vary: engine: unknown engine "vlm". Did you mean "vllm"'),
        ("--vary model=qwen3-9b", 'at model=qwen3-9b: unknown model "qwen3-9b". Did you mean'),
        ("--vary gpu=h10", '--vary: unknown GPU "h10"'),
        ("--vary kernels=a,b", "kernels is the same in every case"),
        ("--vary draft_tokens=0,1", "at draft_tokens=1: Qwen3-8B has no multi-token prediction"),
        ("--vary scale=2", "at scale=2: applies to a trace"),
    ],
)
def test_what_cannot_vary_is_refused_with_the_reason(cli, flags, message):
    result = cli(f"whatif qwen3-8b {flags}")
    assert result.exit_code == 2
    assert message in result.stderr
