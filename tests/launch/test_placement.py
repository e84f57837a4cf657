"""Replicas on the machines that a plan rents."""

from collections import Counter

import pytest
import yaml

import planner
from planner.spec.pool import Rental
from tests.launch.plans import on_cloud, plan_of, pool


def h100(**settings):
    return pool("qwen3-8b", "h100", **settings)


def line(kind, gpus, count=1, gpu="h100", **more):
    return Rental(gpu=gpu, kind=kind, gpus=gpus, count=count, usd_per_hour=gpus, **more)


def crossing(own):
    return own.model_copy(update={"needs_fabric": True})


def machines(launch, service):
    return {
        (c.node, launch.nodes[c.node].instance) for c in launch.commands if c.service == service
    }


def test_small_pools_share_a_node():
    prefill = pool("qwen3-32b", "h100", role="prefill", tp=2, replicas=2)
    launch = planner.launch(plan_of(prefill, pool("qwen3-32b", "h100", role="decode", tp=4)))
    assert [c.env["CUDA_VISIBLE_DEVICES"] for c in launch.commands] == ["4,5", "6,7", "0,1,2,3"]
    assert (len(launch.nodes), launch.variables) == (1, {})


def test_an_instance_smaller_than_a_node_holds_only_its_own_gpus():
    bill = [line("1x", 1, 2, "l40s"), line("4x", 4, 1, "l40s")]
    launch = planner.launch(plan_of(pool("qwen3-8b", "l40s", replicas=6), rentals=bill))
    assert [(node.instance, node.gpus) for node in launch.nodes] == [
        ("4x", 4),
        ("1x", 1),
        ("1x", 1),
    ]


def test_what_needs_a_fabric_gets_it_before_larger_replicas_do():
    phases = [crossing(h100(role=role, replicas=8)) for role in ("prefill", "decode")]
    bill = [line("plain", 8), line("rdma", 8, 2, fabric="infiniband")]
    launch = planner.launch(plan_of(h100(service="code", tp=8), *phases, rentals=bill))
    assert machines(launch, "chat") == {(0, "rdma"), (1, "rdma")}
    assert machines(launch, "code") == {(2, "plain")}


def test_phases_with_no_fabric_stay_in_one_machine():
    """Placed by size alone, prefill would fill the large machine, and decode take the small one."""
    phases = [h100(role="prefill", tp=2), h100(role="decode")]
    others = [h100(service="code", tp=2, replicas=3), h100(service="mail", replicas=1)]
    bill = [line("large", 8), line("small", 2)]
    launch = planner.launch(plan_of(*others, *phases, rentals=bill))
    assert machines(launch, "chat") == {(0, "large")}
    assert [node.gpus for node in launch.nodes] == [8, 2]


def test_owned_gpus_hold_no_more_than_there_are():
    bill = [line("owned", 1, 3), line("4x", 4)]
    launch = planner.launch(plan_of(h100(replicas=7), rentals=bill))
    assert [(node.instance, node.gpus) for node in launch.nodes] == [(None, 3), ("4x", 4)]


@pytest.mark.parametrize("format", ["script", "kubernetes"])
def test_replicas_that_were_added_to_a_plan_start_and_are_said_to_be_unpaid(format):
    for replicas, is_said in [(2, False), (3, True)]:
        plan = plan_of(h100(replicas=replicas), rentals=[line("2x", 2)])
        launch = planner.launch(plan, format=format)
        assert len(launch.commands) == replicas
        assert any("leaves out 1 machine" in note for note in launch.notes) == is_said


def test_compose_joins_small_instances_into_one_host_unless_they_are_a_clouds():
    plan = plan_of(h100(tp=2, replicas=3), rentals=[line("4x", 4), line("2x", 2)])
    launch = planner.launch(plan, format="compose")
    assert any("one host with 6 GPUs, where the plan rents 2" in note for note in launch.notes)
    services = list(yaml.safe_load(launch.text)["services"].values())[:3]
    assert [own["ports"] for own in services] == [
        [f"127.0.0.1:{p}:{p}"] for p in (8000, 8002, 8004)
    ]
    with pytest.raises(planner.InputError, match="this plan takes 3"):
        planner.launch(on_cloud("p5.4xlarge", h100(replicas=3)), format="compose")


def test_a_kv_cache_does_not_cross_machines_that_have_no_fabric():
    phases = [pool("qwen3-8b", "l40s", role=role, replicas=5) for role in ("prefill", "decode")]
    with pytest.raises(planner.InputError, match="no fabric is known for L40S"):
        planner.launch(plan_of(*phases))


@pytest.mark.parametrize(
    "options",
    [
        {"cloud": "aws", "gpu": "h100", "rate": 30},
        {"cloud": "lambda", "gpu": "h100", "rate": 12, "role": "split"},
        {"gpu": "h100", "rate": 60, "role": "split"},
        {"gpu": "l40s", "rate": 7},
    ],
)
def test_the_nodes_are_the_instances_on_the_bill(options):
    launch = planner.launch("qwen3-8b", speed=30, engine="vllm", **options)
    bill = {own.kind: own for own in launch.plan.rentals}
    assert Counter(node.instance for node in launch.nodes) == {k: r.count for k, r in bill.items()}
    script = " ".join(launch.text.replace("#", "").split())
    for node in launch.nodes:
        assert node.gpus <= bill[node.instance].gpus
        assert node.cloud == options.get("cloud")
        assert node.instance.replace("×", "x") in script
