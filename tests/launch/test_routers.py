"""The routers' flags. benchmarks/routers.py measured what each of them does."""

import pytest

import planner
from planner.spec.workload import Conversation
from tests.launch.plans import plan_of
from tests.launch.reading import options
from tests.launch.test_manifests import small, wide


def chatting(own, turns=5, shared_prefix=0):
    """Its prompts are of 4,000 tokens on average, and its replies of 1,000."""
    conversation = Conversation(turns=turns, think_time=30, shared_prefix=shared_prefix)
    workload = own.workload.model_copy(update={"conversation": conversation, "prefix_hit": 0.7})
    return own.model_copy(update={"workload": workload})


def routed(*pools):
    """The flags of the router, and the servers' commands."""
    launch = planner.launch(plan_of(*pools))
    argv = launch.routers[0].argv
    return options(argv[argv.index("--policy") :]), launch.commands


def test_vllms_servers_tokenize_for_a_router_that_follows_any_match():
    router, commands = routed(chatting(small(replicas=4)))
    assert (router["--policy"], router["--cache-threshold"]) == ("cache_aware", "0")
    assert all("--enable-scale-out" in command.argv for command in commands)


def test_one_replica_has_a_router_only_to_pick_its_dp_ranks():
    router, _ = routed(chatting(wide()))
    assert router["--intra-node-data-parallel-size"] == "16"
    for own in (wide(), chatting(small()), chatting(wide("sglang"))):
        launch = planner.launch(plan_of(own))
        assert not launch.routers
        assert "--enable-scale-out" not in launch.text


def test_only_prefill_is_routed_by_prefix():
    pools = small(role="prefill", replicas=2), small(role="decode", replicas=2)
    router, commands = routed(*map(chatting, pools))
    assert (router["--prefill-policy"], router["--policy"]) == ("cache_aware", "round_robin")
    assert {c.role for c in commands if "--enable-scale-out" in c.argv} == {"prefill"}


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_prefix_that_all_share_needs_no_routing(engine):
    router, _ = routed(chatting(small(engine, replicas=4), turns=1, shared_prefix=3000))
    assert router["--policy"] == "round_robin"


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("batch", [8, 32])
def test_a_long_system_prompt_spills_over_before_a_replica_has_twice_its_batch(engine, batch):
    router, _ = routed(chatting(small(engine, replicas=4, batch=batch), shared_prefix=3000))
    assert int(router["--balance-abs-threshold"]) < 2 * batch


def test_sglangs_threshold_is_between_the_matches_of_a_first_turn_and_a_second():
    """After a system prompt of 100 tokens, each turn adds 633, and each reply 1,000."""
    router, _ = routed(chatting(small("sglang", replicas=4), shared_prefix=100))
    assert 100 / 733 < float(router["--cache-threshold"]) < 733 / 2366


def test_turns_over_pools_that_differ_in_dp_are_refused():
    with pytest.raises(planner.InputError, match="pools differ in DP"):
        routed(chatting(wide()), chatting(wide(gpu="b200", dp=8, ep=8)))


@pytest.mark.parametrize(("engine", "is_counted"), [("vllm", True), ("sglang", False)])
def test_after_a_long_system_prompt_only_vllms_router_is_counted_on(engine, is_counted):
    """SGLang's then sends a fifth of the turns elsewhere."""
    traffic = {"turns": 5, "input": 12_000, "shared_prefix": 9000, "think_time": 1}
    layout = {"gpu": "h200", "tp": 2, "role": "both", "engine": engine}
    (own,) = planner.plan("qwen3-32b", speed=50, rate=7, **traffic, **layout).pools
    assert (own.prefix_hit > 9000 / 12_000 + 0.01) == is_counted
