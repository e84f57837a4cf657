import json
import signal
import subprocess
import sys
import time

import pytest

import planner

CHAT = {"gpu": "h100", "speed": 30, "ttft": "2s", "rate": 40}


def fleet(tmp_path, services, rest=""):
    tables = [
        "[[service]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in own.items())
        for own in services
    ]
    path = tmp_path / "fleet.toml"
    settings, _, gpus = rest.partition("[")
    path.write_text(settings + "\n".join(tables) + (f"[{gpus}" if gpus else ""))
    return path


def service(name, **changes):
    return {"name": name, "model": "qwen3-32b", "speed": 30, "rate": 10, **changes}


def test_the_report_gives_the_cost_of_the_arrangement_that_was_not_chosen():
    asked = CHAT | {"layouts": "all"}
    one, split = (planner.plan("qwen3-32b", role=role, **asked) for role in ("both", "split"))
    either = planner.plan("qwen3-32b", **asked)
    assert [pool.role for pool in split.pools] == ["prefill", "decode"]
    assert (either.pools, either.one_pool.pools) == (split.pools, one.pools)
    small = planner.plan("qwen3-8b", gpu="h100", rate=0.5, layouts="all")
    assert (small.gpus, small.split_pools.gpus) == (1, 2)


def test_the_cache_takes_the_networks_time_to_move_and_loads_it(edited):
    def plan(nic):
        gpu = edited("hardware/h100.toml", "nic_gb_s = 50", f"nic_gb_s = {nic}")
        options = {"role": "split", "rate": 0.5, "kv": "bf16", "input": 1000, "max_gpus": 2}
        return planner.plan("llama-3.1-8b", gpu=gpu, **options).pools

    (slow, decode), (fast, _) = plan(12), plan(1e6)
    # 131,072 bytes a token, received while they are sent, on a link that is 70 to 100% used.
    at_line_rate = 131_072 * 1000 / 12e9 * 1000
    assert at_line_rate <= slow.handover_ms - fast.handover_ms <= at_line_rate / 0.7
    assert slow.ttft_ms - fast.ttft_ms == pytest.approx(
        slow.handover_ms - fast.handover_ms, rel=0.05
    )
    assert slow.link_load["network"] > 0 < decode.link_load["network"]
    assert decode.ttft_ms is None


def test_a_network_too_slow_for_the_cache_is_blamed_on_bandwidth(edited):
    gpu = edited("hardware/h100.toml", "nic_gb_s = 50", "nic_gb_s = 0.05")
    assert "bandwidth" in planner.plan("llama-3.1-8b", gpu=gpu, role="split", max_gpus=2).conflict


def test_a_large_plan_with_no_demand_names_a_small_one_that_is_nearly_as_cheap():
    plan = planner.plan("qwen3-32b", gpu="h200", speed=60, within=0, layouts="all")
    assert plan.compact.gpus <= plan.gpus / 2
    assert 0 < plan.compact.extra_cost <= 0.03


def test_the_chunk_budget_is_the_best_of_its_choices():
    question = {"gpu": "h200", "speed": 20, "role": "both"}
    costs = {n: planner.plan("deepseek-v3", chunk_tokens=n, **question).cost for n in (2048, 8192)}
    plan = planner.plan("deepseek-v3", **question)
    assert (
        plan.cost == costs[plan.pools[0].chunk_tokens] == min(costs.values()) < max(costs.values())
    )


@pytest.mark.other_options
def test_drafts_are_off_unless_asked_for_and_the_report_says_what_they_would_save():
    question = {"gpu": "b200", "speed": 50, "rate": 20}
    off, auto = (planner.plan("deepseek-v3", draft_tokens=n, **question) for n in (None, "auto"))
    assert {pool.draft_tokens for pool in off.pools} == {0}
    assert auto.cost <= off.with_draft_tokens.cost_per_hour < off.cost
    never = planner.plan("deepseek-v3", draft_tokens="auto", accepted=1, **question)
    assert never.cost == off.cost


@pytest.mark.parametrize(("drafts", "accepted"), [(1, 1.8), (3, 2.5), (2, 3)])
def test_a_step_yields_what_was_given(drafts, accepted):
    options = {"draft_tokens": drafts, "accepted": accepted, "role": "decode"}
    (pool,) = planner.plan("deepseek-v3", gpu="h200", engine="sglang", **options).pools
    assert (pool.draft_tokens, pool.accepted) == (drafts, pytest.approx(accepted))


def test_a_cached_prefix_costs_less_than_the_whole_prompt_and_more_than_the_rest_alone():
    def prefill_ms(tokens, hit):
        options = {"role": "prefill", "input": tokens, "prefix_hit": hit}
        return planner.estimate("llama-3.1-8b", gpu="h100", **options).prefill_ms

    # A prompt is its first half, and then its second half on top of the first.
    whole, first, second = prefill_ms(32_000, 0), prefill_ms(16_000, 0), prefill_ms(32_000, 0.5)
    assert first < second < whole
    assert first + second == pytest.approx(whole, rel=0.02)


def test_services_that_share_no_limit_cost_what_they_cost_alone(tmp_path):
    path = fleet(tmp_path, [service("a"), service("b", model="qwen3-8b", ttft="300ms")])
    together = planner.plan(path, gpu="h100,l40s")
    alone = [planner.plan(path, gpu="h100,l40s", service=name) for name in "ab"]
    assert together.cost_per_hour == pytest.approx(sum(plan.cost_per_hour for plan in alone))


def test_types_mix_where_stock_runs_out_and_one_more_gpu_saves_what_a_new_plan_does():
    def plan(stock, **more):
        prices = {"h200": 1, "h100": 4}
        options = CHAT | {"gpu": "h100,h200", "price": prices, "role": "both"} | more
        return planner.plan("qwen3-32b", stock={"h200": stock}, **options)

    short = plan(9)
    assert {pool.gpu for pool in short.pools} == {"h100", "h200"}
    assert sum(pool.share for pool in short.pools) == pytest.approx(1)
    assert short.cost < plan(9, mix=False).cost
    assert plan(1000).cost <= plan(12).cost <= plan(11).cost <= short.cost
    (scarce,) = short.scarce
    assert scarce.one_more_saves == pytest.approx(short.cost - plan(10).cost)
    assert scarce.node_more_saves == pytest.approx(short.cost - plan(17).cost)
    assert scarce.node_more_saves > 0


def test_owned_gpus_are_paid_for_first_and_instances_whole(tmp_path):
    terms = "[gpu.h100]\nprice = 4\ninstance_gpus = 8\nowned = 4\nowned_price = 1"
    plan = planner.plan(fleet(tmp_path, [service("a", rate=6)], terms))
    assert 8 < plan.gpus <= 12
    assert plan.cost_per_hour == 8 * 4 + (plan.gpus - 8) * 1


def test_the_targets_hold_with_the_spares_down():
    bare, safe = (planner.plan("qwen3-8b", spares=n, **CHAT) for n in (0, 1))
    assert safe.cost > bare.cost
    for pool in safe.pools:
        assert pool.spare_replicas >= 1
        assert (pool.replicas - pool.spare_replicas) * pool.requests_per_s_per_replica * 0.85 >= 40


@pytest.mark.parametrize("limit", [{"max_gpus": 16}, {"budget": 50}, {"power": "5kW"}])
def test_the_largest_rate_has_a_plan_and_one_percent_more_has_none(limit):
    question = {"gpu": "h100,l40s", "speed": 30, "ttft": "2s", **limit}
    most = planner.plan("qwen3-32b", maximize="rate", **question)
    assert most.pools == planner.plan("qwen3-32b", rate=most.max_rate, **question).pools
    assert planner.plan("qwen3-32b", rate=most.max_rate * 1.011, **question).status == "infeasible"


def test_a_fleet_with_no_plan_names_the_services_and_the_limit_that_gives_one(tmp_path, cli):
    services = [service("a", rate=20), service("tiny", model="qwen3-8b", rate=0.1)]
    path = fleet(tmp_path, [*services, service("b", rate=20)], "[gpu.h100]")
    needed = planner.plan(path).gpus
    plan = planner.plan(path, max_gpus=needed - 2)
    assert (plan.conflict, plan.conflicting_services) == (("stock",), ("a", "b"))
    assert plan.relaxations[0].value == needed
    assert "a and b together" in cli(f"plan {path} --max-gpus {needed - 2}").stdout
    hopeless = planner.plan(fleet(tmp_path, [service("a"), service("b", speed=9000)], "[gpu.h100]"))
    assert (hopeless.conflict, hopeless.conflicting_services) == (("speed",), ("b",))
    assert hopeless.relaxations[0].advice.endswith(' in service "b"')


@pytest.mark.parametrize(
    "terms",
    [
        "--gpu h100,h200 --rate 12 --stock h100=4,h200=16",
        "--gpu h100 --rate 1 --owned h100=8 --owned-price h100=0",
        "--gpu h100 --rate 20 --time-limit 1ms",
    ],
)
def test_a_frontier_is_drawn_for_mixed_types_free_gpus_and_no_time(cli, terms):
    assert "The cheapest plan at each speed" in cli(f"frontier qwen3-32b {terms}").stdout


def test_a_kept_plan_keeps_its_owned_gpus():
    plan = planner.plan("qwen3-32b", owned={"h100": 4}, owned_price={"h100": 1}, **CHAT)
    kept = planner.whatif("qwen3-32b", keep=plan, vary={"price.h100": [3.88]})
    assert kept.cases[0].cost_per_hour == kept.base.cost_per_hour == plan.cost_per_hour


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ([service("a"), service("a")], 'two services are called "a"'),
        ([service("a"), {"model": "qwen3-8b"}], "service 2, rate: each service of a fleet needs"),
        (
            [service("a"), service("b", draft_tokens=1)],
            'service "b", draft_tokens: Qwen3-32B has no',
        ),
    ],
)
def test_a_fault_in_a_fleet_names_its_service(tmp_path, services, message):
    with pytest.raises(planner.InputError, match=message):
        planner.plan(fleet(tmp_path, services))


def hard_fleet(tmp_path):
    services = [service(f"s{n}", model="qwen3-8b", rate=11 + 3.7 * n) for n in range(14)]
    stock = {"h100": 31, "h200": 29, "b200": 13, "a100": 99, "l40s": 400, "mi300x": 17}
    terms = "".join(f"[gpu.{gpu}]\nstock = {count}\n" for gpu, count in stock.items())
    return fleet(tmp_path, services, f"mix = true\n{terms}")


def test_a_time_limit_gives_the_best_plan_so_far_with_its_bound(tmp_path, monkeypatch):
    from planner.solve.cpsat import Program

    solve = Program.solve
    # A limit on work stops the search at the same place on any machine.
    monkeypatch.setattr(
        Program, "solve", lambda *given, **own: solve(*given, **own | {"effort": 0.1})
    )
    plan = planner.plan(hard_fleet(tmp_path))
    assert plan.status == "feasible"
    assert 0.8 * plan.cost_per_hour < plan.lower_bound < plan.cost_per_hour


def test_ctrl_c_stops_a_search_without_a_traceback(tmp_path):
    announce = (
        "import signal; from planner.solve.model import Model; from planner.cli import main;"
        # A shell's background job inherits an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "mix = Model._mix_gpu_types; said = [];"
        "Model._mix_gpu_types = lambda *a: (said or said.append(print(flush=True)), mix(*a))[1];"
        "main()"
    )
    command = [sys.executable, "-c", announce, "plan", hard_fleet(tmp_path), "--time-limit", "1e4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (130, b"")


def test_more_users_than_a_kept_prefill_pool_can_serve_is_a_failure():
    asked = {"gpu": "h100", "speed": 30, "users": 200, "role": "split", "ttft": "1s"}
    plan = planner.plan("qwen3-8b", **asked)
    (case,) = planner.whatif("qwen3-8b", keep=plan, vary={"users": [2000]}, **asked).cases
    assert "demand" in case.broken
