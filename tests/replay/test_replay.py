import json
import sys

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import planner
from planner.features.replay.steps import StepTable
from planner.physics.datasheet import Datasheet
from planner.physics.load import Load
from planner.physics.serving import Requests
from planner.physics.step import step_time
from planner.solve.space import layouts_for
from tests import strategies

BURSTY = {"gpu": "h100", "speed": 30, "ttft": "1s"}


@pytest.fixture
def benchmarks(root, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(root / "benchmarks"), *sys.path])


def with_one_fewer(plan):
    for index, pool in enumerate(plan.pools):
        if pool.replicas > 1:
            pools = list(plan.pools)
            pools[index] = pool.model_copy(update={"replicas": pool.replicas - 1})
            yield plan.model_copy(update={"pools": tuple(pools)})


@given(strategies.questions(roles=["both"]), st.data())
def test_the_table_gives_the_solvers_step_times(question, data):
    layouts, workload = layouts_for(question), question.service.workload
    assume(len(layouts))
    layouts = layouts.take(np.array([data.draw(st.integers(0, len(layouts) - 1))]))
    table = StepTable(layouts, Datasheet(), Requests.of(workload), 200)
    count, context = data.draw(st.integers(1, 200)), data.draw(st.floats(100, 30_000))
    decoding = {
        "sequences": np.maximum(count / layouts.pp, 1),
        "positions": layouts.draft_tokens + 1,
        "context": context,
    }
    exact = step_time(Datasheet()(layouts), Load(**decoding)).time
    assert table.plain(count, context) == pytest.approx(exact, rel=0.02)

    tokens, start = data.draw(st.integers(10, 2048)), data.draw(st.integers(0, 20_000))
    share = data.draw(st.floats(1 / layouts.in_step[0], 1))
    prompt = {"prompt_tokens": tokens, "prompt_start": start, "prompt_length": start + tokens}
    exact = step_time(Datasheet()(layouts), Load(**decoding, **prompt, prompt_share=share)).time
    looked_up = table.with_prompts(count, context, tokens, start + tokens / 2, share)
    assert looked_up == pytest.approx(exact, rel=0.08)


def test_a_closed_loop_has_the_tpot_of_the_steady_state_equations(shared_data, benchmarks):
    import closed_loop

    runs = np.array(list(closed_loop.compared(closed_loop.sample(shared_data, 40))))
    assert np.percentile(np.abs(runs[:, 0, 0] / runs[:, 1, 0] - 1), 90) < 0.05


@pytest.mark.parametrize(("model", "rate"), [("deepseek-v3", 30), ("qwen3-235b-a22b", 40)])
def test_small_chunks_on_dp_ranks_keep_the_speed_that_was_planned(model, rate):
    options = {"gpu": "h200", "speed": 20, "role": "both", "chunk_tokens": 2048}
    assert planner.replay(planner.plan(model, rate=rate, **options), requests=6000).passes


@pytest.mark.parametrize("name", ["azure_2023_conv.csv", "azure_2023_code.csv"])
def test_a_p99_plan_passes_and_fails_with_one_replica_fewer(shared_data, name):
    trace = shared_data / "samples" / name
    plan = planner.plan(
        "llama-3.1-70b", gpu="h200", speed=20, ttft="2s", trace=trace, percentile=99
    )
    replay = planner.replay(plan, trace=trace)
    assert (replay.passes, replay.ttft_ms) == (True, plan.tail.replayed.ttft_ms)
    assert replay.ttft_ms.p99 <= 2000
    assert replay.tpot_ms.p99 <= 50
    assert {planner.replay(fewer, trace=trace).passes for fewer in with_one_fewer(plan)} == {False}
    assert plan.lower_bound <= plan.tail.for_mean.cost_per_hour < plan.cost_per_hour
    assert not plan.tail.mean_replayed.passes


def test_replay_exits_1_where_the_targets_are_missed_and_writes_a_page(cli, root, tmp_path):
    trace, saved, page = (
        root / "scenarios/bursty-trace.csv",
        tmp_path / "p.json",
        tmp_path / "r.html",
    )
    sized = cli(
        f"plan qwen3-8b --gpu h100 --speed 30 --ttft 1s --trace {trace} --percentile p99 --json"
    )
    saved.write_text(json.dumps(sized.json))
    calm = cli(f"replay {saved} --trace {trace} --json --html {page}")
    assert (calm.exit_code, calm.json["completed"]) == (0, calm.json["requests"])
    assert page.read_text().count('class="over-time"') == 3
    busy = cli(f"replay {saved} --trace {trace} --scale 30")
    assert (busy.exit_code, "Misses at p99" in busy.stdout) == (1, True)


def test_a_request_is_refused_if_the_model_or_the_cache_cannot_hold_it(tmp_path):
    trace = tmp_path / "t.csv"
    trace.write_text("time_s,input,output\n0,100,10\n1,100000,10\n2,900000,10\n")
    roomy, small = (
        planner.replay(planner.plan("llama-3.1-8b", gpu=gpu, rate=0.1), trace=trace, percentile=99)
        for gpu in ("h100", "l4")
    )
    assert roomy.completed == 2
    assert (small.requests, small.completed, small.ttft_ms.p99) == (3, 1, None)
    assert "demand" in small.missed


def test_a_queue_that_only_grows_misses_even_with_no_first_token_target():
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=20)
    assert planner.replay(plan, requests=3000).passes
    assert planner.replay(plan, requests=3000, scale=3).missed[-1] == "demand"


def test_a_tail_that_nothing_holds_is_not_called_infeasible(root):
    trace = root / "scenarios/bursty-trace.csv"
    options = BURSTY | {"trace": trace, "percentile": 100, "max_gpus": 1, "ttft": "150ms"}
    plan = planner.plan("qwen3-8b", **options, scale=0.1)
    assert (plan.status, plan.pools) == ("unknown", ())
    assert "no proof" in plan.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"percentile": 0.99, "rate": 1}, "Write 99"),
        ({"percentile": 99}, "needs a --trace, a --rate"),
        ({"percentile": 101, "rate": 1}, "at most 100"),
    ],
)
def test_a_percentile_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(planner.InputError, match=message):
        planner.plan("qwen3-8b", **BURSTY, **options)


def test_a_prefill_pool_has_room_for_the_longest_prompt_of_its_trace(shared_data):
    trace = shared_data / "samples/mooncake_conversation_head.jsonl"
    plan = planner.plan("llama-3.1-70b", gpu="h100", speed=20, trace=trace, role="split")
    longest = max(json.loads(line)["input_length"] for line in trace.read_text().splitlines())
    assert plan.pools[0].workload.longest == longest
    assert planner.replay(plan, trace=trace).completed == 2000


# Taking turns, three GPUs reach 98.9% at best over a grid of batches and chunks on both engines.
@pytest.mark.parametrize(("ttft", "gpus"), [(None, 1), ("2s", 4)])
def test_the_search_finds_the_small_batches_and_chunks_that_hold_a_tail(shared_data, ttft, gpus):
    trace = shared_data / "samples/azure_2023_code.csv"
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, ttft=ttft, trace=trace, percentile=99)
    assert plan.gpus <= gpus


def test_a_split_plan_without_its_decode_pool_is_refused():
    plan = planner.plan("qwen3-8b", rate=1, role="split", **BURSTY)
    with pytest.raises(planner.InputError, match="lacks a pool"):
        planner.replay(plan.model_copy(update={"pools": plan.pools[:1]}))


def test_requests_over_the_length_limit_are_refused(tmp_path):
    rows = [f"{second},{20_000 if second % 4 == 0 else 500},50" for second in range(40)]
    (tmp_path / "t.csv").write_text("timestamp,input_tokens,output_tokens\n" + "\n".join(rows))
    plan = planner.plan("llama-3.1-8b", gpu="h100", rate=1, role="both", max_length="8k")
    replay = planner.replay(plan, trace=tmp_path / "t.csv")
    assert "Requests refused as too long for --max-length: 10." in replay.assumptions
