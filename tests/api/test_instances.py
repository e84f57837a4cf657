"""A plan pays for whole instances that are sold, with a fabric where one is needed."""

from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner
from planner.spec import catalogue
from tests.api.solving import cheapest

CLOSE = 1 + 1e-6
SIZES = "instance_sizes = [1, 2, 4, 8]\nfabric_sizes = [8]\n"
ONE_GPU_REPLICAS = {"speed": 30, "engine": "vllm", "tp": 1, "pp": 1}


def rented(plan):
    return sorted((rental.gpus, rental.count) for rental in plan.rentals)


@pytest.mark.other_options
def test_a_type_that_is_sold_by_the_node_costs_a_node_for_one_gpu():
    plan = planner.plan("qwen3-8b", gpu="mi355x", rate=1, price="mi355x=2")
    assert (plan.gpus, rented(plan), plan.cost_per_hour) == (1, [(8, 1)], 16)
    loose = planner.plan("qwen3-8b", gpu="mi355x", rate=1, price="mi355x=2", whole_instances=False)
    assert loose.cost_per_hour == 2 == plan.with_any_count.cost_per_hour


def test_the_cap_counts_the_gpus_in_use():
    plan = planner.plan("qwen3-8b", gpu="mi355x", rate=1, max_gpus=1)
    assert (plan.gpus, rented(plan)) == (1, [(8, 1)])


def test_counts_between_the_sizes_are_made_of_smaller_instances():
    plan = planner.plan("qwen3-8b", gpu="h100", rate=17, price="h100=2", **ONE_GPU_REPLICAS)
    assert (plan.gpus, rented(plan), plan.cost_per_hour) == (7, [(1, 1), (2, 1), (4, 1)], 14)


def test_a_file_with_no_sizes_and_owned_gpus_come_in_any_count(edited):
    sizes = "instance_sizes = [8]\nfabric_sizes = [8]\n"
    plain = edited("hardware/mi355x.toml", sizes, "")
    assert planner.plan("qwen3-8b", gpu=plain, rate=1, price="mine=2").cost_per_hour == 2
    owning = {"owned": "mi355x=3", "owned_price": "mi355x=0.5"}
    assert planner.plan("qwen3-8b", gpu="mi355x", rate=1, **owning).cost_per_hour == 0.5


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ("instance_sizes = [3]\n", "instance_sizes has 3. With 8 GPUs a node, use 1, 2, 4 or 8"),
        ("fabric_sizes = [4]\n", "fabric_sizes has 4. Only a whole node of 8 has a fabric"),
    ],
)
def test_sizes_that_cannot_be_are_refused(edited, sizes, cause):
    with pytest.raises(planner.InputError, match=cause):
        planner.plan("qwen3-8b", gpu=edited("hardware/h100.toml", SIZES, sizes))


def test_prefill_and_decode_share_one_instance_and_then_need_no_fabric(cli):
    asked = "plan qwen3-30b-a3b --gpu h100 --role split --rate 1"
    plan = planner.Plan.model_validate(cli(f"{asked} --json").json)
    assert (plan.gpus, rented(plan)) == (4, [(4, 1)])
    assert not any(pool.needs_fabric for pool in plan.pools)
    assert "prefill and decode on one machine" in cli(asked).stdout


def test_a_cache_that_crosses_machines_takes_whole_nodes_and_the_first_screen_says_so(cli):
    asked = "plan qwen3-30b-a3b --gpu h100 --role split --rate 40"
    plan = planner.Plan.model_validate(cli(f"{asked} --json").json)
    assert plan.gpus > 8
    assert rented(plan) == [(8, -(-plan.gpus // 8))]
    assert "InfiniBand or RoCE" in "\n".join(cli(asked).stdout.splitlines()[:24])


def test_with_no_fabric_nothing_crosses_machines(edited):
    alone = edited("hardware/h100.toml", "fabric_sizes = [8]", "fabric_sizes = []")
    # 756 GiB of weights, and a node holds 637.
    assert planner.plan("llama-3.1-405b", gpu="h100", rate=0.1).pools[0].needs_fabric
    assert planner.plan("llama-3.1-405b", gpu=alone, rate=0.1).conflict == ("memory",)
    split = planner.plan("qwen3-30b-a3b", gpu=alone, role="split", rate=40)
    assert not split.pools


def test_a_service_keeps_to_one_gpu_type_unless_mixing_is_on():
    asked = {"gpu": "mi300x,mi325x", "speed": 30, "rate": 4, "layouts": "all"}
    asked["whole_instances"] = False
    plain, mixed = (planner.plan("qwen3-32b", mix=mix, **asked) for mix in (None, True))
    assert [len({pool.gpu for pool in plan.pools}) for plan in (plain, mixed)] == [1, 2]
    assert mixed.cost_per_hour < plain.cost_per_hour


@pytest.mark.parametrize(
    ("model", "rate"), list(zip(catalogue.models(), cycle([100, 1, None, 10])))
)
def test_every_default_plan_can_be_rented_and_started(model, rate):
    plan = cheapest(model, speed=20, rate=rate)
    (name,) = {pool.gpu for pool in plan.pools}
    gpu = catalogue.gpus()[name]
    assert {pool.engine for pool in plan.pools} <= {"vllm", "sglang"}
    assert {rental.gpus for rental in plan.rentals} <= set(gpu.instance_sizes)
    paid = sum(rental.gpus * rental.count for rental in plan.rentals)
    assert paid >= plan.gpus
    assert plan.cost_per_hour == pytest.approx(paid * gpu.prices["on-demand"].usd_per_hour)
    largest = max(pool.gpus_per_replica for pool in plan.pools)
    if largest > gpu.gpus_per_node or (plan.is_split and plan.gpus > gpu.gpus_per_node):
        assert {rental.gpus for rental in plan.rentals} == set(gpu.fabric_sizes)
    assert catalogue.models()[model].expert_layers or not plan.is_split


QUESTIONS = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["qwen3-32b", "qwen3-30b-a3b", "gpt-oss-120b"]),
        "gpu": st.sampled_from(["h100", "mi355x,h200", "gb200"]),
        "speed": st.sampled_from([20, 50]),
        "rate": st.sampled_from([0.5, 3, 11, 40]),
    }
) | st.fixed_dictionaries(
    {
        "model": st.sampled_from(["qwen3-32b", "qwen3-30b-a3b"]),
        "cloud": st.sampled_from(["aws", "lambda"]),
        "gpu": st.just("h100,b200"),
        "speed": st.sampled_from([20, 50]),
        "rate": st.sampled_from([0.5, 11, 40]),
    }
)


@settings(max_examples=settings().max_examples // 2)
@given(QUESTIONS, st.floats(0.3, 1), st.sampled_from(["rate", "speed", "any count", "price"]))
def test_an_easier_question_never_costs_more(asked, share, eased):
    changes = {
        "rate": {"rate": asked["rate"] * share},
        "speed": {"speed": asked["speed"] * share},
        "any count": {"whole_instances": False},
        "price": {"price": {asked["gpu"].split(",")[0]: share}},
    }
    harder, easier = (cheapest(**asked | more) for more in ({}, changes[eased]))
    assert easier.cost_per_hour <= harder.cost_per_hour * CLOSE
