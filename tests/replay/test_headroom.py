import planner


def test_a_percentile_keeps_the_headroom():
    asked = {"gpu": "h100", "speed": 30, "rate": 8, "output": 20, "role": "both", "headroom": 0.7}
    plan = planner.plan("qwen3-8b", percentile=90, **asked)
    (pool,) = plan.pools
    assert pool.replicas * pool.requests_per_s_per_replica * (1 - 0.7) >= 8
    assert plan.cost >= planner.plan("qwen3-8b", **asked).cost


def test_a_tail_never_costs_less_than_the_mean():
    # Three GPUs pass this replay, but by the equations they miss the first token.
    asked = {"gpu": "h100", "speed": 30, "ttft": "0.3s", "rate": 20, "output": 20}
    plan = planner.plan("qwen3-8b", percentile=75, **asked)
    assert plan.cost >= planner.plan("qwen3-8b", **asked).cost
