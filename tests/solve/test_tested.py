"""Tested layouts, a size to rent, pins, and what else would give a plan."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner
from benchmarks.tested_layouts import text_of
from planner.physics.layouts import Layouts
from planner.solve.tested import untested_in
from planner.spec import catalogue
from planner.spec.deployment import Deployment
from planner.spec.tested import SHIPPED

CLOSE = 1 + 1e-6
QUESTIONS = st.fixed_dictionaries(
    {
        "source": st.sampled_from(["qwen3-8b", "qwen3-32b", "qwen3-30b-a3b", "mixtral-8x7b"]),
        "gpu": st.sampled_from(["h100", "l40s", "mi300x"]),
        "speed": st.sampled_from([15, 30, 60]),
        "rate": st.sampled_from([None, 2, 30]),
        "role": st.just("both"),
        "within": st.just(0),
    }
)


def planned(question, **more):
    options = question | more
    return planner.plan(options.pop("source"), **options)


def cost(question, **more):
    try:
        return planned(question, **more).cost
    except planner.InputError:
        return math.inf


def test_the_shipped_rules_are_those_of_the_data(shared_data):
    assert text_of(shared_data) == SHIPPED.read_text(encoding="utf-8")


def untested(model, gpu, engine, role, weights="fp8", **ways):
    pool = Deployment(gpu=gpu, engine=engine, role=role, weight_dtype=weights, **ways)
    layouts = Layouts.of(catalogue.find_model(model), [catalogue.find_gpu(gpu)], [pool])
    return untested_in(layouts, role, 4000)


# InferenceX's recipes have this decode pool on GB200, inside one NVLink domain.
IN_A_RACK = {"model": "deepseek-v3", "gpu": "gb200", "engine": "sglang", "role": "decode"}
IN_A_RACK |= {"dp": 32, "ep": 32}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"gpu": "b200"}, "a decode pool of DP32 EP32 over the network"),
        ({"engine": "vllm"}, "on vLLM and blackwell GPUs"),
        ({"role": "prefill"}, "a prefill pool of DP32 EP32"),
        ({"dp": 20, "ep": 20}, "DP20 EP20"),
        ({"redundant_experts": 32}, "redundant experts in a decode pool"),
        ({"overlap": "two-microbatch"}, "two-microbatch overlap in a decode pool"),
        ({"dp": 1, "ep": 1}, "a decode pool on one GPU"),
        ({"dp": 1, "ep": 1, "tp": 8, "model": "llama-3.1-70b"}, "for a dense model"),
        ({"dp": 8, "ep": 8, "gpu": "mi300x"}, "cdna3"),
    ],
)
def test_a_disaggregated_pool_needs_its_very_shape(change, phrase):
    assert not untested(**IN_A_RACK)
    assert not untested(**IN_A_RACK | {"gpu": "gb300", "model": "qwen3-235b-a22b"})
    (said,) = untested(**IN_A_RACK | change)
    assert phrase in said


def test_what_ran_with_an_overlap_and_redundant_experts_may_run_without():
    # LMSYS's prefill pool on 32 H100 had both.
    pool = {"model": "deepseek-v3", "gpu": "h100", "engine": "sglang", "role": "prefill"}
    assert not untested(**pool, dp=32, ep=32, redundant_experts=32, overlap="two-microbatch")
    assert not untested(**pool, dp=32, ep=32)


@pytest.mark.parametrize(
    ("engine", "ways"),
    [
        ("vllm", {"tp": 8, "pp": 2}),
        ("vllm", {"tp": 16}),
        ("vllm", {"dp": 16, "ep": 16}),
        ("sglang", {"tp": 16}),
        ("sglang", {"tp": 8, "dp": 2}),
    ],
)
def test_two_nodes_are_only_for_a_model_too_large_for_one(engine, ways):
    # SGLang's docs put DeepSeek-V3 on two nodes of H100, and on one of H200 or in 4 bits.
    assert not untested("deepseek-v3", "h100", engine, "both", **ways)
    assert untested("deepseek-v3", "h200", engine, "both", **ways)
    assert untested("deepseek-v3", "h100", engine, "both", weights="int4", **ways)
    assert untested("deepseek-v3", "h100", engine, "both", **ways | {"pp": 4})


@pytest.mark.parametrize(("model", "weights"), [("llama-3.1-405b", "bf16"), ("kimi-k2.5", "int4")])
def test_a_model_too_large_for_one_node_has_a_tested_plan_on_two(model, weights):
    plan = planner.plan(model, gpu="h100", weights=weights, engine="vllm", rate=0.1)
    assert (plan.gpus, plan.untested, plan.layouts) == (16, (), "tested")
    assert "vLLM's docs" in plan.rests_on


@pytest.mark.parametrize("model", ["qwen3-32b", "llama-3.1-70b"])
def test_no_run_disaggregates_a_dense_model_so_no_default_plan_does(model):
    assert not planner.plan(model, gpu="h200,b200", speed=20, rate=100).is_split


def test_a_named_way_is_allowed_in_a_disaggregated_pool():
    options = {"gpu": "h200", "engine": "sglang", "role": "split", "rate": 5, "tp": 4}
    plan = planner.plan("gpt-oss-120b", **options)
    assert ({pool.tp for pool in plan.pools}, plan.layouts) == ({4}, "tested")
    assert "TP4" in plan.untested[0]


@settings(max_examples=10)
@given(QUESTIONS)
def test_tested_never_costs_less_than_all(question):
    assert cost(question, layouts="all") <= cost(question) * CLOSE


@settings(max_examples=10)
@given(QUESTIONS, st.sampled_from(["tp", "dp", "ep", "pp"]), st.sampled_from([1, 2, (1, 4)]))
def test_a_pin_never_lowers_the_cost(question, ways, values):
    question |= {"layouts": "all"}
    assert cost(question) <= cost(question, **{ways: values}) * CLOSE


def test_pins_hold_in_every_pool_and_allow_their_lever():
    plan = planner.plan("llama-3.1-70b", gpu="h100", rate=5, speed=15, tp="2,4", pp=2, role="both")
    (pool,) = plan.pools
    assert (pool.tp in (2, 4), pool.pp, plan.layouts) == (True, 2, "tested")
    assert any("PP" in phrase for phrase in pool.untested)


def test_a_scenario_pins_too(tmp_path):
    path = tmp_path / "pinned.toml"
    path.write_text('[[service]]\nmodel = "qwen3-32b"\nrate = 20\ntp = [8]\n[gpu.h100]\n')
    assert {pool.tp for pool in planner.plan(path).pools} == {8}


def test_no_recipe_has_pp_beside_nvlink_so_no_default_plan_does():
    options = {"gpu": "h100", "speed": 10, "rate": 50, "output": 50}
    tested = planner.plan("llama-3.1-70b", **options)
    assert ({pool.pp for pool in tested.pools}, tested.untested) == ({1}, ())
    wide = planner.plan("llama-3.1-70b", layouts="all", **options)
    assert wide.tested.cost_per_hour == tested.cost_per_hour


def test_the_search_widens_where_nothing_tested_fits_and_says_so(cli):
    # 1.3 TB of weights need three nodes, and no one pool of SGLang was run on so many.
    arguments = "deepseek-v3 --gpu h100 --engine sglang --weights bf16 --rate 0.1 --role both"
    plan = cli(f"plan {arguments} --json").json
    assert plan["layouts"] == "all"
    assert plan["pools"][0]["untested"]
    assert "no tested layout holds the model" in plan["rests_on"]
    assert "(untested)" in cli(f"plan {arguments}").stdout


def test_geforce_cards_are_searched_only_if_named():
    options = {"rate": 0.05, "weights": "int4", "role": "both"}
    named = planner.plan("qwen3-8b", price={"rtx-4090": 0.01}, **options)
    assert named.pools[0].gpu == "rtx-4090"
    searched = {gpu.name for gpu in planner.plan("qwen3-8b", **options).inputs.gpus}
    assert not searched & {"rtx-4090", "rtx-5090"}


def test_the_headline_is_the_lowest_bill_that_is_nearly_the_cheapest():
    options = {"gpu": "h200", "speed": 30, "max_gpus": 100_000, "layouts": "all"}
    plan, strict = (planner.plan("qwen3-32b", within=share, **options) for share in (0.05, 0))
    assert plan.gpus <= min(72, strict.gpus)
    assert strict.cost <= plan.cost <= strict.cost * 1.05 * CLOSE
    assert plan.cheapest_per_token.cost_per_million_tokens == pytest.approx(strict.cost, rel=1e-3)
    assert plan.cheapest_per_token.gpus < 1000
    assert plan.cheapest_to_rent.cost_per_hour <= plan.cost_per_hour
    lower = planner.plan("qwen3-32b", within=0, budget=plan.cost_per_hour - 0.01, **options)
    assert lower.cost > strict.cost * 1.05


@pytest.mark.parametrize("model", [model.name for model in planner.catalogue().models])
def test_every_model_has_a_headline_that_is_tested_or_says_why_not(model):
    plan = planner.plan(model, speed=20, gpu="h200,b200")
    assert plan.pools
    assert not plan.untested or "no tested layout" in plan.rests_on


def test_a_slow_first_token_is_said_beside_a_quicker_plan(cli):
    arguments = "plan llama-3.1-70b --gpu h100 --input 100k --role both"
    plan = cli(f"{arguments} --json").json
    assert plan["ttft_ms"] > 5000
    assert "slow TTFT" in cli(arguments).stdout
    plan = planner.plan("llama-3.1-70b", gpu="h100", input="60k")
    assert plan.quicker.ttft_ms <= 5000 < plan.ttft_ms


@pytest.mark.other_options
def test_tp_over_the_network_is_shown_beside_the_cheaper_untested_plan(cli):
    arguments = "plan llama-3.1-405b --gpu h100 --weights bf16 --speed 10 --rate 2"
    arguments += " --engine sglang"
    plan, wide = (cli(f"{arguments} --json {more}").json for more in ("", "--layouts all"))
    assert plan["with_all_layouts"]["cost_per_hour"] == wide["cost_per_hour"]
    assert "--layouts all; nobody has run it" in cli(arguments).stdout


def test_no_plan_names_the_pin_that_it_was_held_to():
    assert "with --tp 1" in planner.plan("qwen3-32b", gpu="h100", speed=60, tp=1).reason


def test_no_plan_names_what_would_give_one():
    options = {"gpu": "mi355x", "speed": 130}
    assert "--draft-tokens auto" in planner.plan("deepseek-v3", **options).allowances
    assert planner.plan("deepseek-v3", draft_tokens="auto", **options).pools
    assert "any --tp" in planner.plan("llama-3.1-70b", gpu="h100", tp=1, pp=1).allowances
