"""The ladder and the alternatives: nothing on the page belies what it calls cheapest."""

import re
from itertools import pairwise

import pytest

import planner
from planner.features.plan.alternative_blocks import others
from tests.api.solving import cheapest


@pytest.mark.parametrize(
    ("model", "gpus"),
    [("deepseek-v3", "b200,mi300x"), ("gpt-oss-120b", "h100,b200"), ("qwen3-32b", "l40s,h200")],
)
def test_the_ladder_climbs_to_the_plan(cli, model, gpus):
    answer = cli(f"plan {model} --speed 20 --gpu {gpus} --json").json
    rows, plan = answer["ladder"], planner.Plan.model_validate(answer)
    assert 1 <= len(rows) <= 4
    for key in ("gpus", "cost_per_hour", "cost_per_million_tokens"):
        assert rows[-1][key] == answer[key]
    for row in rows:
        # Replies have 1,000 tokens.
        per_million = row["cost_per_hour"] / (row["rate"] * 3600 * 1000) * 1e6
        assert row["cost_per_million_tokens"] == pytest.approx(per_million)
    for lower, higher in pairwise(rows):
        assert lower["cost_per_hour"] < higher["cost_per_hour"]
        assert higher["cost_per_million_tokens"] * 1.1 <= lower["cost_per_million_tokens"]
    assert not cheapest(model, speed=20, gpu=gpus, budget=rows[0]["cost_per_hour"] * 0.999)
    assert plan.next_best.extra_cost >= 0


def test_a_small_saving_does_not_buy_a_cluster():
    asked = {"model": "gpt-oss-120b", "gpu": "h200", "speed": 20}
    plan, strict = (cheapest(**asked, within=share) for share in (None, 0))
    assert plan.gpus <= strict.gpus / 4
    assert plan.cost <= strict.cost * 1.1


def test_the_plan_with_no_demand_fits_a_rack_if_one_is_near_the_least_cost():
    options = {"gpu": "h200", "speed": 30, "max_gpus": 100_000, "layouts": "all"}
    plan, strict = (cheapest("qwen3-32b", within=share, **options) for share in (None, 0))
    assert plan.gpus <= 72
    assert plan.cost <= strict.cost * 1.1


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (
            "deepseek-v3 --speed 20 --gpu b200",
            {"one_pool", "with_fp4_weights", "with_draft_tokens", "with_better_evidence"},
        ),
        ("deepseek-v3 --speed 40 --gpu b200 --weights fp4", {"with_unreleased_engine"}),
        ("llama-3.1-70b --rate 5 --cloud aws", {"with_fp8_weights", "with_mixed_gpus"}),
        ("qwen3-8b --rate 1 --gpu mi355x", {"with_any_count"}),
    ],
)
@pytest.mark.other_options
def test_an_alternatives_flags_give_its_cost(cli, monkeypatch, asked, expected):
    plan = planner.Plan.model_validate(cli(f"plan {asked} --json").json)
    flagged = {name: other for name, other in others(plan).items() if name.startswith("with_")}
    flagged |= {"one_pool": plan.one_pool} if plan.is_split else {}
    assert expected <= flagged.keys()
    for other in (other for other in flagged.values() if other.flags):
        # The alternatives of the alternative are not read.
        monkeypatch.setattr("planner.solve.explain.answer.with_alternatives", lambda _, plan: plan)
        again = cli(f"plan {asked} {other.flags} --json").json
        assert again["cost_per_million_tokens"] == pytest.approx(other.cost_per_million_tokens)


def test_a_context_limit_below_the_models_is_on_the_first_screen(cli):
    asked = (
        "llama-3.3-70b --weights fp8 --gpu h100 --tp 1 --pp 1 --rate 1 --input 2000 --output 300"
    )
    (command, *_) = cli(f"launch {asked} --engine vllm --json").json["commands"]
    limit = int(command["argv"][command["argv"].index("--max-model-len") + 1])
    assert limit < 131_072
    screen = "\n".join(cli(f"plan {asked} --engine vllm").stdout.splitlines()[:24])
    assert f"requests over {limit:,} tokens are refused" in screen
    assert "are refused" not in cli("plan qwen3-8b --gpu h100 --rate 1").stdout


@pytest.mark.parametrize(
    ("flags", "is_even", "is_median"),
    [
        ("--rate 200k/day", True, True),
        ("--conversations 2M/month --turns 3 --cloud aws", True, False),
        ("--rate 2 --price h100=2", False, False),
        ("--rate 100/min --prices reserved", False, False),
    ],
)
def test_an_even_day_and_a_median_price_are_on_the_first_screen(cli, flags, is_even, is_median):
    screen = "\n".join(cli(f"plan qwen3-8b --gpu h100 {flags}").stdout.splitlines()[:24])
    assert ("even all day" in screen, "median list price" in screen) == (is_even, is_median)


@pytest.mark.other_options
def test_tensorrt_llm_is_planned_only_when_named():
    asked = {"model": "deepseek-v3", "speed": 40, "gpu": "b200", "weights": "fp4"}
    plan, named = planner.plan(**asked), cheapest(engine="trtllm", **asked)
    assert named.cost < 0.9 * plan.cost
    assert {pool.engine for pool in plan.pools} <= {"sglang", "vllm"}
    assert plan.with_unreleased_engine.flags == "--engine trtllm"


@pytest.mark.parametrize("speed", [5, 60])
def test_the_batch_that_is_said_to_break_a_limit_does(cli, speed):
    """At 5 tok/s it is memory that caps the batch."""
    asked = "qwen3-8b --gpu h100 --engine vllm --tp 1 --kv fp8 --chunk-tokens 8k"
    said = re.search(r"limited by  (.*): batch (\d+)", cli(f"plan {asked} --speed {speed}").stdout)
    within, beyond = (cli(f"estimate {asked} --batch {int(said[2]) - n} --json") for n in (1, 0))
    assert within.json["fits"]
    assert within.json["speed"] >= speed
    broken = {"GPU memory": not beyond.json["fits"], "the speed SLO": beyond.json["speed"] < speed}
    assert broken[said[1]]
