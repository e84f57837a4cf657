import pytest

import planner


def width(model, gpu, **options):
    estimate = planner.estimate(model, gpu=gpu, **options)
    low, high = estimate.ranges["tpot_ms"]
    assert low < estimate.tpot_ms < high
    return high / low, estimate.unmeasured


def test_what_nobody_has_measured_gets_a_plan_with_a_wider_range(edited):
    hybrid = edited("models/llama-3.1-70b.toml", '"grouped-query"', '"sliding", window = 512')
    ladder = [
        width("llama-3.1-70b", "h200", tp=4),
        width("llama-3.1-70b", "h200", tp=4, engine="sglang"),
        width("llama-3.1-405b", "h200", tp=8),
        width(hybrid, "h200", tp=4),
        width(hybrid, "h200", tp=4, engine="custom"),
        width(hybrid, "ascend-910c", tp=4),
    ]
    assert [w for w, _ in ladder] == sorted({w for w, _ in ladder})
    assert [len(causes) for _, causes in ladder] == [0, 0, 1, 2, 3, 5]


def test_at_90_percent_the_slow_end_of_the_range_meets_the_target():
    question = {"gpu": "h100,mi300x", "speed": 40, "ttft": "3s", "rate": 30, "role": "both"}
    even, sure = (planner.plan("llama-3.1-70b", confidence=c, **question) for c in (None, 0.9))
    (pool,) = sure.pools
    assert (
        even.pools[0].ranges["speed"][0]
        < 40
        <= pool.ranges["speed"][0]
        == pytest.approx(sure.speed)
    )
    assert pool.ranges["tokens_per_s_per_gpu"][0] * pool.gpus * 0.85 >= 30 * 1000
    assert sure.without_confidence.cost_per_hour == even.cost_per_hour < sure.cost_per_hour
    assert planner.plan("llama-3.1-70b", confidence=0.5, **question).gpus == even.gpus


@pytest.mark.parametrize(("price", "close"), [(4.7, True), (9, False)])
def test_a_runner_up_within_the_error_is_pointed_out(cli, edited, tmp_path, price, close):
    twin = edited("hardware/h200.toml", name="twin.toml")
    page = tmp_path / "plan.md"
    cli(f"plan qwen3-32b --speed 30 --gpu h200,{twin} --price twin={price} --markdown {page}")
    text = page.read_text("utf-8")
    assert ("within the model's error" in text) == close


def test_no_plan_at_a_confidence_says_so_and_gives_the_one_at_even_odds():
    fastest = planner.frontier("llama-3.1-8b", gpu="h100").points[-1]
    plan = planner.plan("llama-3.1-8b", gpu="h100", speed=0.99 * fastest.speed, confidence=0.9)
    assert plan.status == "infeasible"
    assert plan.reason.startswith("at this confidence")
    even = planner.plan("llama-3.1-8b", gpu="h100", speed=0.99 * fastest.speed)
    assert plan.without_confidence.pools == even.pools
