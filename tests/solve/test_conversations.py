from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner
from planner.physics.datasheet import Datasheet
from planner.physics.reuse import Turns, reuse_of
from planner.question.scenario import question_of
from planner.solve.columns import TIMES
from planner.solve.presolve.candidates import Candidates
from planner.solve.solver import Solver
from planner.solve.space import layouts_for
from planner.spec.workload import Conversation, Workload

AGENTS = {"input": 16_000, "output": 400, "turns": 20, "think_time": 45, "shared_prefix": 3000}
SEEDED = settings(max_examples=20, deadline=None)

conversations = st.fixed_dictionaries(
    {
        "input": st.sampled_from([2000, 9000, 16_000]),
        "output": st.sampled_from([5, 100, 1000]),
        "turns": st.integers(1, 40),
        "think_time": st.sampled_from([0, 3, 30, 300]),
        "shared_prefix": st.sampled_from([0, 1500]),
        "offload": st.sampled_from([0, "300GiB", "2TiB"]),
    }
)
models = st.sampled_from(["qwen3-8b", "qwen3-30b-a3b", "gpt-oss-120b"])


def cheapest(model, **options):
    plan = Solver([question_of(model, {"layouts": "all"} | options)], Datasheet()).plan()
    return plan.cost if plan else np.inf


@given(st.integers(1, 100), st.integers(1001, 50_000), st.integers(1, 5000))
def test_the_mean_prompt_of_the_turns_is_the_input(count, input, output):
    turns = Turns.of(Conversation(turns=count, think_time=1, shared_prefix=1000), input, output)
    prompts = [1000 + (k + 1) * turns.new + k * turns.kept for k in range(count)]
    assert np.mean(prompts) == pytest.approx(input)
    assert turns.new > 0
    assert turns.kept <= output


@pytest.mark.parametrize("seconds", [10, 40, 150])
def test_the_curve_is_that_of_a_simulated_lru_cache(seconds):
    """Four turns of 100 new tokens and 100 of reply have a mean prompt of 400."""
    random, rate, think = np.random.default_rng(0), 20, 30
    starts = np.cumsum(random.exponential(4 / rate, 10_000))
    times = starts[:, None] + np.cumsum(random.exponential(think, (10_000, 4)), axis=1)
    cache, held, found, asked = OrderedDict(), 0, 0, 0
    for at in np.argsort(times, axis=None).tolist():
        whose, turn = divmod(at, 4)
        kept = cache.pop(whose, 0)
        if 400 < times[whose, turn] < starts[-1]:
            found, asked = found + kept, asked + 100 + 200 * turn
        cache[whose] = 200 * (turn + 1)
        held += cache[whose] - kept
        while held > seconds * rate * 400:
            held -= cache.popitem(last=False)[1]
    turns = {"conversation": Conversation(turns=4, think_time=think)}
    reuse = reuse_of(Workload.of_lengths("both", 400, 100).model_copy(update=turns))
    assert np.interp(seconds, reuse.seconds, reuse.hits) == pytest.approx(found / asked, abs=0.015)


@SEEDED
@given(models, conversations, st.sampled_from(["both", "prefill"]), st.integers(0, 1000))
def test_no_time_falls_as_the_batch_grows(model, traffic, role, seed):
    question = question_of(model, {"gpu": "h200", "role": role, "layouts": "all", **traffic})
    layouts = layouts_for(question)
    layouts = layouts.take(np.random.default_rng(seed).choice(len(layouts), 6))
    candidates = Candidates(question, layouts, Datasheet())
    batch = np.minimum(np.arange(1, 301), candidates.batch_limit[:, None])
    points = candidates.at(np.repeat(np.arange(6), 300), batch.ravel())
    for time in TIMES:
        times = points[time].reshape(6, -1)
        assert (times[:, 1:] >= times[:, :-1] * (1 - 1e-9)).all(), time


@SEEDED
@given(conversations, st.sampled_from([10, 40, 80]), st.sampled_from([3, 30]))
def test_the_solver_finds_what_every_layout_and_batch_gives(traffic, speed, rate):
    fixed = {"gpu": "h100", "role": "both", "engine": "vllm", "kv": "fp8", "tp": [1, 2], "pp": 1}
    options = {"speed": speed, "rate": rate, "layouts": "all", **fixed, **traffic}
    question = question_of("qwen3-8b", options)
    every = Candidates(question, layouts_for(question), Datasheet())
    most = np.minimum(every.batch_limit, every.batch_that_fits)
    batch = np.concatenate([np.arange(1, n + 1) for n in most])
    points = every.at(np.repeat(np.arange(len(most)), most), batch)
    gpus = np.ceil(rate / 0.85 * points["cycle"] / batch) * points["size"]
    works = (points["tpot"] <= 1 / speed) & (points["link"] <= 0.8 * points["cycle"])
    least = gpus[works].min(initial=np.inf) * question.offers[0].price
    assert cheapest("qwen3-8b", **options) == pytest.approx(least)


@settings(SEEDED, max_examples=10)
@given(models, conversations, st.sampled_from(["both", "split"]))
def test_more_host_memory_never_costs_more(model, traffic, role):
    asked = {"gpu": "b200", "engine": "vllm", "speed": 30, "ttft": 3, "rate": 40, "role": role}
    costs = [
        cheapest(model, **asked, **traffic | {"offload": size}) for size in (0, "1TiB", "16TiB")
    ]
    assert costs == sorted(costs, reverse=True)


@SEEDED
@given(models, conversations, st.sampled_from(["both", "prefill"]), st.integers(1, 100))
def test_a_longer_think_time_never_raises_the_hit_rate(model, traffic, role, batch):
    fixed = {"gpu": "h200", "role": role, "batch": batch}
    hits = [
        planner.estimate(model, **fixed, **traffic | {"think_time": time}).prefix_hit
        for time in (0, 5, 60, 3600)
    ]
    assert (np.diff(hits) <= 1e-9).all()


def test_a_plan_has_the_figures_that_estimate_gives_and_is_saved_with_them(tmp_path):
    traffic = AGENTS | {"offload": "1TiB"}
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=10, role="both", **traffic)
    (pool,) = plan.pools
    settings = pool.model_dump(include={"engine", "tp", "pp", "batch", "chunk_tokens"})
    again = planner.estimate("qwen3-8b", gpu="h100", kv=pool.kv_dtype, **settings, **traffic)
    assert (again.prefix_hit, again.tpot_ms) == pytest.approx((pool.prefix_hit, pool.tpot_ms))
    assert 0 < pool.host_hit < pool.prefix_hit <= pool.workload.prefix_hit
    (file := tmp_path / "plan.json").write_text(plan.model_dump_json())
    assert planner.load_plan(file) == plan
    kept = planner.whatif("qwen3-8b", keep=file, vary={"think_time": [45, 3600]})
    same, idle = (case.pools[0].prefix_hit for case in kept.cases)
    assert idle < same == pytest.approx(pool.prefix_hit)


def test_a_hit_from_the_host_costs_more_than_a_free_one_and_less_than_a_miss():
    def first_token(**options):
        return planner.estimate("qwen3-8b", gpu="h100", batch=8, **AGENTS | options).ttft_ms

    copied = first_token(think_time=3600, offload="900TiB")
    assert first_token(think_time=0) < copied < first_token(think_time=3600)


def test_a_given_hit_rate_stands_and_the_report_says_so():
    plan = planner.plan("qwen3-8b", gpu="h100", role="split", rate=5, prefix_hit=0.5, **AGENTS)
    assert [pool.prefix_hit for pool in plan.pools] == [0.5, 0]
    assert any("--prefix-hit" in line for line in plan.assumptions)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--think-time 5s", "Give --turns"),
        ("--offload 500GiB", "Give --turns"),
        ("--turns 4 --offload 500", "no unit"),
        ("--turns 0", "above 0"),
        ("--shared-prefix 4k --input 4k", "Raise --input"),
        ("--turns 4 --trace scenarios/bursty-trace.csv", "not both"),
    ],
)
def test_bad_input_says_the_way_out(cli, options, said):
    result = cli(f"plan qwen3-8b {options}")
    assert result.exit_code == 2
    assert said in " ".join(result.output.split())


IDLE = {"input": 16_000, "turns": 20, "think_time": "10min", "engine": "vllm"}


@pytest.mark.parametrize(
    ("gpu", "gigabytes", "weights"),
    [("gh200", 480, "fp8"), ("gb200", 960, "bf16"), ("gb300", 960, "bf16")],
)
def test_offload_stops_at_four_fifths_of_a_built_in_host_memory(gpu, gigabytes, weights):
    """The weights leave each GPU less room for prefixes than its share of the host has."""
    less, most, more = (
        planner.estimate("llama-3.1-70b", gpu=gpu, weights=weights, batch=2, offload=size, **IDLE)
        for size in (f"{gigabytes * 0.7}GB", f"{gigabytes * 0.8}GB", "2TiB")
    )
    assert less.prefix_hit < most.prefix_hit == pytest.approx(more.prefix_hit)
    assert f"keeps {gigabytes * 0.8e9 / 2**30:.0f} GiB" in " ".join(more.assumptions)


def test_a_plan_and_its_commands_have_the_offload_that_the_host_holds():
    plan = planner.plan("qwen3-8b", gpu="gh200", rate=1, role="both", offload="2TiB", **IDLE)
    argv = planner.launch(plan).commands[0].argv
    assert float(argv[argv.index("--kv-offloading-size") + 1]) == pytest.approx(357.6, abs=0.1)
    assert "keeps 358 GiB" in " ".join(plan.assumptions)


def test_a_gpu_that_shares_its_hosts_memory_says_that_it_offloads_nothing():
    said = " ".join(planner.plan("qwen3-8b", gpu="dgx-spark", offload="64GiB", **IDLE).assumptions)
    assert "--offload is not used" in said
    assert "64 GiB" not in said


def test_a_batch_that_is_held_down_for_its_hits_says_so(cli):
    line = "plan qwen3-32b --speed 30 --turns 200 --input 30k --gpu h100"
    plan = cli(f"{line} --json").json
    assert plan["speed"] > 45
    assert "speed" not in plan["binds"]
    assert plan["pools"][0]["batch"] == plan["batch_for_hits"] < plan["largest_batch"]
    assert "limited by prefix cache hits:" in " ".join(cli(line).output.split())
