"""The bill by the month, the request and the token, and an API's beside it."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planner
from planner.physics.datasheet import Datasheet
from planner.solve.solver import Solver
from tests.strategies import questions

ASKED = {"gpu": "h100", "engine": "vllm", "speed": 30, "input": 2000, "output": 500}
LITELLM = {
    "sample_spec": {"input_cost_per_token": "a number"},
    "cloud/big-v1:0": {
        "input_cost_per_token": 3e-07,
        "output_cost_per_token": 1.2e-06,
        "cache_read_input_token_cost": 3e-08,
        "input_cost_per_token_above_8k_tokens": 6e-07,
    },
    "cloud/tiers": {
        "tiered_pricing": [
            {"range": [0, 1000], "input_cost_per_token": 1e-07, "output_cost_per_token": 2e-07},
            {"range": [1000, 9000], "input_cost_per_token": 4e-07, "output_cost_per_token": 8e-07},
        ]
    },
    "cloud/pictures": {"output_cost_per_image": 0.04},
}


def plan(**options):
    return planner.plan("qwen3-32b", **ASKED | options)


@pytest.fixture
def price_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "model_prices_and_context_window.json"
    path.write_text(json.dumps(LITELLM), encoding="utf-8-sig")
    return path


@settings(max_examples=20)
@given(questions(), st.floats(0.1, 50))
def test_the_two_token_prices_rebuild_the_bill(question, rate):
    question = question.with_targets(rate=rate, users=None, ttft_ms=None, speed=None, budget=None)
    found = Solver([question], Datasheet()).plan()
    assume(found)
    workload, requests = question.service.workload, rate * 3600
    paid = workload.input * (found.cost_per_million_input_tokens or 0)
    paid += workload.output * (found.cost_per_million_output_tokens or 0)
    assert paid * requests / 1e6 == pytest.approx(found.cost_per_hour)
    assert found.cost_per_thousand_requests * requests / 1000 == pytest.approx(found.cost_per_hour)
    assert found.cost_per_month == pytest.approx(found.cost_per_hour * 730)


def test_prompts_pay_for_the_time_that_they_take():
    split = plan(rate=20, role="split")
    paid = split.cost_per_million_input_tokens * 2000 * 20 * 3600 / 1e6
    assert paid == pytest.approx(split.pools[0].cost_per_hour)
    (alone,) = (single := plan(users=1, role="both")).pools
    share = single.cost_per_million_input_tokens * 2000 / single.cost_per_thousand_requests / 1000
    assert share == pytest.approx(alone.ttft_ms / (alone.ttft_ms + 500 * alone.tpot_ms), rel=0.1)


@pytest.mark.parametrize(
    ("prices", "options"),
    [
        ("3,15", {}),
        ("0.27,1.10", {"ttft": "2s"}),
        ("0.3,0.9", {"role": "both"}),
        ("0.27,1.10,0.07", {"prefix_hit": 0.5}),
    ],
)
def test_gpus_first_cost_no_more_than_the_api_at_the_break_even(prices, options):
    api = plan(rate=1, api_price=prices, **options).api
    for times in (1, 0.999, 0.8, 0.5):
        rate = api.break_even_rate * times
        assert (plan(rate=rate, **options).cost_per_hour <= api.cost_per_hour * rate) == (
            times == 1
        )


def test_the_api_is_paid_by_the_token():
    api = plan(rate="2M/day", prefix_hit=0.25, api_price=(0.2, 1, "$0.04")).api
    assert api.cost_per_day == pytest.approx(2 * (1500 * 0.2 + 500 * 0.04 + 500 * 1))
    job = plan(requests=1_000_000, api_price="0.2,1").api
    assert job.total_cost == pytest.approx(2000 * 0.2 + 500)


def test_a_cheap_api_or_a_tight_limit_has_no_break_even():
    assert plan(rate=5, api_price="0.01,0.02").api.break_even_rate is None
    assert plan(rate=5, api_price="0,0").api.break_even_rate is None
    limited = plan(rate=0.1, max_gpus=1, api_price="0.27,1.10").api
    assert (limited.break_even_rate, "limits" in limited.no_break_even) == (None, True)


def test_a_schedule_pays_the_api_for_each_hours_requests():
    day = planner.schedule("qwen3-32b", hourly=[1] * 18 + [5] * 6, api_price="1,2", **ASKED)
    assert day.api.cost_per_day == pytest.approx(48 * 3600 * (2000 + 2 * 500) / 1e6)
    assert day.cost_per_month == pytest.approx(day.cost_per_day * 730 / 24)


@pytest.mark.parametrize(
    ("name", "input", "expected"),
    [
        ("cloud/big-v1:0", 2000, (0.3, 1.2, 0.03)),
        ("model_prices_and_context_window.json:Cloud/Big-v1:0", 9000, (0.6, 1.2, 0.03)),
        ("cloud/tiers", 2000, (0.4, 0.8, None)),
    ],
)
def test_an_entry_of_litellms_list(price_file, name, input, expected):
    price = plan(rate=1, input=input, api_price=name).api.price
    assert (price.input, price.output, price.cached) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("0.27", "per million"),
        ("0,27,1,10", "per million"),
        ("-1,2", "above 0"),
        ("0.0000003,0.0000012", "per token"),
        ("big", "cloud/big-v1:0"),
        ("cloud/pictures", "no price"),
        ("missing.json:x", "missing.json"),
    ],
)
def test_a_price_that_is_not_one_has_its_cause(price_file, given, cause):
    with pytest.raises(planner.InputError, match=cause):
        plan(rate=1, api_price=given)


@pytest.mark.parametrize(
    "asked",
    [
        "qwen3-32b --gpu h100 --speed 30 --rate 10 --ttft 2s --api-price 0.27,1.10",
        "deepseek-v3 --gpu h200 --speed 20",
        "shared-cluster",
    ],
)
def test_the_first_screen_has_the_decision_and_a_command_that_runs(cli, asked):
    screen = "\n".join(cli(f"plan {asked}").stdout.splitlines()[:24])
    for part in ("rent", "a month", "how sure", "next"):
        assert part in screen
    command = screen.replace("\\\n", " ").partition("planner launch")[2].partition("\n")[0]
    assert cli(f"launch {command}").exit_code == 0


def test_a_kept_plan_that_only_lacks_headroom_says_so():
    kept = plan(rate=10, role="both")
    answer = planner.whatif("qwen3-32b", keep=kept, vary={"input": [2000, 2100, 2200, 2300, 2400]})
    failures = [case.failures for case in answer.cases if case.failures]
    assert [("headroom" in text) for text in failures[0]] == [True]


def test_a_jobs_prices_pay_for_its_start_up():
    job = plan(requests=1000)
    assert job.cost_per_thousand_requests == pytest.approx(job.total_cost)
    paid = 2 * job.cost_per_million_input_tokens + 0.5 * job.cost_per_million_output_tokens
    assert (paid, job.cost_per_month) == (pytest.approx(job.total_cost), None)


def test_capacity_keeps_a_confidence_in_its_rate():
    asked = {"gpu": "h100", "speed": 20, "weights": "fp8", "confidence": 0.9}
    (row,) = planner.capacity("qwen3-32b", gpus=3, gpu="h100", weights="fp8", confidence=0.9).rows
    assert row.rate == planner.plan("qwen3-32b", max_gpus=3, maximize="rate", **asked).max_rate


def test_the_limit_of_a_maximum_is_the_one_that_was_given(cli):
    asked = "plan qwen3-32b --gpu h100 --maximize"
    assert "limited by  the budget" in cli(f"{asked} users --speed 30 --budget 20").stdout
    assert "needs a limit" in cli(f"{asked} speed --rate 5").stderr


def test_a_page_sets_the_gpu_types_side_by_side(tmp_path):
    asked = ASKED | {"rate": 10, "gpu": "h100,h200,mi300x"}
    planner.save_report(tmp_path / "page.md", frontier=planner.frontier("qwen3-32b", **asked))
    table = (tmp_path / "page.md").read_text("utf-8").partition("would win")[2].partition("## ")[0]
    for gpu in ("h100", "h200", "mi300x"):
        assert f"{plan(rate=10, gpu=gpu).cost_per_month:,.0f}" in table


CHATS = {"input": 16_000, "output": 200, "prefix_hit": 0.9, "role": "both"}


@pytest.mark.parametrize(
    ("command", "demand"),
    [("plan", {"rate": 2}), ("plan", {"requests": 1e6}), ("schedule", {"hourly": [1, 3] * 12})],
)
def test_the_cached_price_that_reverses_the_verdict_makes_the_bills_equal(command, demand):
    def ask(price):
        return getattr(planner, command)("qwen3-32b", api_price=price, **ASKED | CHATS | demand)

    name = "total_cost" if "requests" in demand else "cost_per_month"
    full = ask([0.2, 0.2])
    assert getattr(full, name) < getattr(full.api, name)
    even = ask([0.2, 0.2, full.api.break_even_cached_price])
    assert getattr(even.api, name) == pytest.approx(getattr(even, name))
    assert even.api.break_even_cached_price is None


@pytest.mark.parametrize("demand", ["plan --rate 2", "schedule --hourly " + ",".join("2" * 24)])
@pytest.mark.parametrize(
    ("price", "could_reverse"), [("0.2,0.2", True), ("0.2,90", False), ("0.001,0.001", False)]
)
def test_the_first_screen_says_so_only_where_a_cached_price_could_reverse_it(
    cli, demand, price, could_reverse
):
    flags = " ".join(f"--{name.replace('_', '-')} {own}" for name, own in (ASKED | CHATS).items())
    screen = cli(f"{demand} qwen3-32b {flags} --api-price {price}").stdout.splitlines()[:24]
    assert ("if cached input costs under $" in " ".join(" ".join(screen).split())) == could_reverse
