"""Expected figures are the worked cases of the napkin article."""

import pytest

import planner

ARTICLE = {"gpu": "h200", "memory": "141GB", "tpot": "50ms"}
SHAPE = {"parameters": 8e9, "layers": 36, "hidden": 4096, "kv_bytes": "144Ki"}
TABLE = [
    ({"rate": 2, "input": 4000, "output": 1000}, (0.6717, 0.2967, 0.5184, 0.8151), 1, "decode"),
    ({"rate": 20, "input": 4000, "output": 1000}, (5.54, 2.97, 5.18, 8.15), 9, "decode"),
    ({"rate": 2, "input": 16_000, "output": 1000}, (2.11, 1.64, 1.90, 3.55), 4, "decode"),
    ({"rate": 2, "input": 8000, "output": 8000}, (11.68, 0.67, 11.06, 11.73), 12, "decode"),
]


def figures(napkin):
    return napkin.fit, napkin.prefill, napkin.decode, napkin.bill


@pytest.mark.parametrize(("traffic", "bills", "gpus", "bottleneck"), TABLE)
def test_the_table(traffic, bills, gpus, bottleneck):
    napkin = planner.napkin(**ARTICLE, **SHAPE, **traffic)
    assert figures(napkin) == pytest.approx(bills, rel=0.005)
    assert (napkin.gpus, napkin.bottleneck) == (gpus, bottleneck)


@pytest.mark.parametrize("model", ["qwen3-8b", "8B"])
def test_the_catalogue_and_the_rules_of_thumb_come_close(model):
    traffic, bills, *_ = TABLE[1]
    assert figures(planner.napkin(model, gpu="h200", **traffic)) == pytest.approx(bills, rel=0.07)


def test_an_expert_model_has_cheap_prefill_but_not_cheap_decode():
    napkin = planner.napkin("30B-A3B", **ARTICLE, kv_bytes="144Ki", rate=2)
    assert figures(napkin)[:3] == pytest.approx((1.03, 0.1, 0.8), abs=0.03)
    assert napkin.bottleneck == "fit"
    assert planner.napkin("qwen3-30b-a3b", **ARTICLE, rate=2).inputs.kv_bytes_per_token == 96 * 1024


def test_weights_that_one_gpu_cannot_read_in_time_must_be_split():
    napkin = planner.napkin("llama-3.1-405b", gpu="h200", rate=1, tpot="50ms")
    assert (napkin.decode, napkin.gpus, napkin.least_split) == (None, None, 6)
    assert napkin.plan.pools[0].tp >= 6


def test_the_solvers_answer_is_its_own_and_its_gpus_are_accounted_for():
    napkin = planner.napkin("qwen3-8b", gpu="h200", rate=2, tpot="50ms")
    plan = planner.plan("napkin-qwen")
    assert (napkin.plan.gpus, napkin.plan.speed) == (plan.gpus, plan.speed)
    assert sum(napkin.solver_gpus.values()) == pytest.approx(plan.gpus)
    assert min(napkin.solver_gpus.values()) >= 0


def test_efficiencies_and_overhead_are_options():
    usual = planner.napkin("8B", **ARTICLE, rate=2)
    other = planner.napkin("8B", **ARTICLE, rate=2, mfu=0.25, mbu=1, overhead=2.3)
    assert (other.fit, other.prefill) == pytest.approx((2 * usual.fit, 2 * usual.prefill))
    assert other.decode == pytest.approx(usual.decode * (2.88 - 0.32) / (4.8 - 0.32))
