"""Each run here is a multiple of the prediction, so no test depends on a coefficient's value."""

import json
from types import SimpleNamespace

import pytest

import planner
from planner.features.accuracy.identity import contradiction
from planner.physics.coefficients import EFFICIENCIES, TIMES
from planner.spec import catalogue
from tests.accuracy.simulated import DEFAULTS, SERVER, write
from tests.accuracy.test_fitting import SPLIT, predicted

ON = {"model": "llama-3.1-8b", "gpu": "h100"}
FLAGS = "--model llama-3.1-8b --gpu h100"


def load(input=1000, output=500, clients=16, **server):
    lengths = {"input_tokens": input, "output_tokens": output}
    return SERVER | lengths | {"concurrency": clients} | server


def run(tmp_path, row, tpot, ttft=None):
    """The row as if it took so many times as long as predicted, with Little's law kept."""
    (own,) = predicted(tmp_path, row)
    seen = SimpleNamespace(tpot_ms=own.tpot_ms * tpot, ttft_ms=own.ttft_ms * (ttft or tpot))
    before, after = (x.ttft_ms + row["output_tokens"] * x.tpot_ms for x in (own, seen))
    return row | vars(seen) | {"output_tok_s": own.output_tok_s * before / after}


def fitted(tmp_path, *rows):
    """The answer, and what its file then predicts of the same runs."""
    runs, out = write(tmp_path / "mine.csv", rows), tmp_path / "c.toml"
    answer = planner.calibrate(runs, model=rows[0]["model"], gpu=rows[0]["gpu"], out=out)
    return answer, planner.validate(runs, calibration=out).rows


def result(tmp_path, row, **keys):
    """The row as `vllm bench serve` would save it."""
    count = 10 * row["concurrency"]
    saved = {
        "tokenizer_id": "x",
        "request_rate": "inf",
        "max_concurrency": row["concurrency"],
        "completed": count,
        "duration": count * row["output_tokens"] / row["output_tok_s"],
        "total_input_tokens": count * row["input_tokens"],
        "total_output_tokens": count * row["output_tokens"],
        "output_throughput": row["output_tok_s"],
        "median_ttft_ms": row["ttft_ms"],
        "median_tpot_ms": row["tpot_ms"],
    }
    (tmp_path / "result.json").write_text(json.dumps(saved | keys), encoding="utf-8")
    return tmp_path / "result.json"


@pytest.mark.parametrize(("tpot", "ttft"), [(3, 3), (3, 1), (1, 3), (2, 1.3), (0.8, 0.8)])
@pytest.mark.parametrize(
    "row",
    [
        load(128, 128, 1),
        load(),
        load(1000, 1000, 128),
        load(**SPLIT),
        load(model="qwen3-32b", gpu="l40s", tp=4),
        load(model="deepseek-v3", gpu="b200", weight_dtype="fp8", dp=8, ep=8),
    ],
    ids=["alone", "usual", "full", "split", "pcie", "experts"],
)
def test_one_run_is_reproduced(tmp_path, row, tpot, ttft):
    seen = run(tmp_path, row, tpot, ttft)
    answer, (again,) = fitted(tmp_path, seen)
    for name in ("tpot_ms", "ttft_ms", "output_tok_s"):
        assert getattr(again, name) == pytest.approx(seen[name], rel=0.15)
    assert answer.unreconciled == ()
    assert answer.figures[0].after == pytest.approx(again.tpot_ms)


def test_a_small_model_on_many_gpus_can_be_three_times_faster(tmp_path):
    """Its time is nearly all latency, which no data sheet bounds."""
    seen = run(tmp_path, load(128, 128, 1, model="qwen3-30b-a3b", gpu="b200", tp=4), 1 / 3)
    _, (again,) = fitted(tmp_path, seen)
    assert again.tpot_ms == pytest.approx(seen["tpot_ms"], rel=0.15)


def test_a_run_faster_than_the_memory_allows_is_said_to_be(tmp_path):
    answer, (again,) = fitted(tmp_path, run(tmp_path, load(128, 128, 1), 1 / 3))
    # 15 GB of weights, without the embeddings, at 3,350 GB/s.
    assert again.tpot_ms > 4.4
    assert "beyond its data sheet" in answer.unreconciled[-1]


def test_one_slow_run_does_not_promise_that_a_larger_batch_is_free(tmp_path):
    fitted(tmp_path, run(tmp_path, load(clients=1), 2.5))
    plain, own = (
        planner.estimate(**ON, batch=128, input=1000, output=500, calibration=c).tpot_ms
        for c in (None, tmp_path / "c.toml")
    )
    assert 2 < own / plain < 3.2


def test_runs_of_one_slow_build_are_all_reproduced(tmp_path):
    rows = [run(tmp_path, load(n, 500, c), 3) for n in (200, 4000) for c in (1, 8, 64)]
    answer, again = fitted(tmp_path, *rows)
    assert [r.tpot_ms for r in again] == pytest.approx([r["tpot_ms"] for r in rows], rel=0.15)
    assert answer.unreconciled == ()
    assert answer.errors["tpot"].after < 0.1


def test_runs_that_disagree_are_the_first_thing_said(cli, tmp_path):
    rows = [run(tmp_path, load(clients=c), 2.5 if c == 8 else 1) for c in (2, 4, 8, 16, 32)]
    answer, again = fitted(tmp_path, *rows)
    assert "TPOT by over 15% in 1 of 5 runs, most at 8 clients" in answer.unreconciled[0]
    assert set(answer.unreconciled) <= set(answer.doubts)
    assert again[0].tpot_ms == pytest.approx(rows[0]["tpot_ms"], rel=0.1)
    lines = cli(f"calibrate {tmp_path}/mine.csv {FLAGS} --out {tmp_path}/c.toml").stdout.split("\n")
    assert lines[2] == "WARNING: the runs cannot be reconciled within 15%"
    assert max(map(len, lines)) <= 80


def test_first_tokens_that_disagree_do_not_spoil_the_speed(tmp_path):
    answer, _ = fitted(tmp_path, run(tmp_path, load(), 1), run(tmp_path, load(), 1, 2))
    miss, advice = answer.unreconciled
    assert "misses the TTFT" in miss and "Every TPOT is reproduced" in advice


def test_a_factor_scales_coefficients_that_exist():
    """A coefficient that is renamed would otherwise slip out of every calibration, unnoticed."""
    starts = [start for own in (*TIMES.values(), *EFFICIENCIES.values()) for start in own]
    assert [start for start in starts if not any(n.startswith(start) for n in DEFAULTS)] == []


@pytest.mark.parametrize(
    ("times", "cause"),
    [(11, "on a CPU"), (1 / 11, "smaller model"), (1000, "microseconds"), (1e-3, "in seconds")],
)
def test_a_miss_of_over_ten_times_is_refused_with_its_cause(cli, tmp_path, times, cause):
    rows = [run(tmp_path, load(clients=4), 1), run(tmp_path, load(), times)]
    answer = cli(f"calibrate {write(tmp_path / 'mine.csv', rows)} {FLAGS} --out {tmp_path}/c.toml")
    assert (answer.exit_code, (tmp_path / "c.toml").exists()) == (2, False)
    assert cause in answer.stderr and "16 clients" in answer.stderr


def test_a_miss_of_nine_times_is_believed_and_doubted(tmp_path):
    seen = run(tmp_path, load(), 9)
    answer, (again,) = fitted(tmp_path, seen)
    assert again.tpot_ms == pytest.approx(seen["tpot_ms"], rel=0.15)
    assert "9 times the uncalibrated" in answer.doubts[0]


def test_a_first_token_that_alone_is_far_off_is_left_out(tmp_path):
    seen = run(tmp_path, load(clients=1), 1, 20)
    answer, (again,) = fitted(tmp_path, seen)
    assert [figure.quantity for figure in answer.figures] == ["tpot", "throughput"]
    assert "queue" in answer.doubts[0]
    assert again.tpot_ms == pytest.approx(seen["tpot_ms"], rel=0.05)


def test_another_models_benchmark_is_refused_though_its_times_would_fit(cli, tmp_path):
    seen, command = run(tmp_path, load(), 1), f"{FLAGS} --out {tmp_path}/c.toml"
    answer = cli(f"calibrate {result(tmp_path, seen, model_id='Qwen/Qwen2.5-3B')} {command}")
    assert (answer.exit_code, (tmp_path / "c.toml").exists()) == (2, False)
    assert '"Qwen2.5-3B", not of Llama-3.1-8B' in answer.stderr
    answer = cli(f"calibrate {result(tmp_path, seen, model_id='chat')} {command} --json")
    assert any('"chat" is taken to be Llama' in remark for remark in answer.json["remarks"])


def test_the_checkpoint_counts_before_the_name_that_it_is_served_under(tmp_path):
    server = {"served_model_name": "llama-3.1-8b", "model_path": "Qwen/Qwen3-32B"}
    path = result(
        tmp_path, run(tmp_path, load(), 1), total_output_tokens_retokenized=1, server_info=server
    )
    with pytest.raises(planner.InputError, match="the catalogue's qwen3-32b"):
        planner.calibrate(path, **ON)


@pytest.mark.parametrize(
    ("name", "model", "is_another"),
    [
        ("Qwen/Qwen3-8B", "llama-3.1-8b", True),
        ("deepseek-ai/DeepSeek-R1", "kimi-k2.5", True),
        ("meta-llama/Llama-3.2-3B-Instruct", "qwen3-30b-a3b", True),
        ("google/gemma-4-26B-A4B-it", "qwen3-32b", True),
        ("mistralai/Mixtral-8x22B-v0.1", "mixtral-8x7b", True),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "qwen3-8b", True),
        ("/hub/models--Qwen--Qwen2.5-72B/snapshots/8b3f", "qwen3-8b", True),
        ("meta-llama/Llama-3.3-70B-Instruct", "llama-3.1-70b", False),
        ("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", "llama-3.1-8b", False),
        ("someone/Qwen3-30B-A3B-GPTQ-4bit", "qwen3-30b-a3b", False),
        ("someone/Nous-Mixtral-8x7B-DPO", "mixtral-8x7b", False),
        ("/70b-experiments/llama_3_8b/", "llama-3.1-8b", False),
        ("google/gemma-2-27b-it", "qwen3-32b", True),
        ("chat-1M", "llama-3.1-8b", False),
    ],
)
def test_only_a_name_that_says_so_is_another_models(name, model, is_another):
    assert bool(contradiction(name, catalogue.find_model(model))) == is_another


def calibration(tmp_path, engine="sglang", gpu="h100"):
    text = f'model = "llama-3.1-8b"\ngpu = "{gpu}"\nengines = ["{engine}"]\n'
    path = tmp_path / "slow.toml"
    path.write_text(text + "[factors]\nmemory = 2\ncompute = 2\nlatency = 2", encoding="utf-8")
    return path


KEPT = "Kept on sglang, as calibrated. Choose another with --engine."


@pytest.mark.parametrize(
    "command",
    [
        "plan llama-3.1-8b --speed 30 --rate 20 --role both",
        "frontier llama-3.1-8b --role both",
        "whatif llama-3.1-8b --speed 30 --rate 20 --role both --vary rate=40",
        "schedule llama-3.1-8b --speed 30 --role both --hourly {day}",
        "launch llama-3.1-8b --speed 30 --rate 20 --role both",
        "estimate llama-3.1-8b",
    ],
    ids=lambda command: command.split()[0],
)
def test_every_command_stays_on_the_calibrated_engine_unless_told(cli, tmp_path, command):
    day = write(tmp_path / "day.csv", [{"hour": hour, "rate": 20} for hour in range(24)])
    command = f"{command.format(day=day)} --gpu h100 --calibration {calibration(tmp_path)} --json"
    kept, free = (json.dumps(cli(command + more).json) for more in ("", " --engine vllm"))
    assert '"engine": "sglang"' in kept and KEPT in kept
    assert '"engine": "vllm"' not in kept and '"engine": "trtllm"' not in kept
    assert '"engine": "vllm"' in free and KEPT not in free


def test_a_scenarios_engine_holds_for_its_service_alone(tmp_path):
    service = '[[service]]\nmodel = "llama-3.1-8b"\nspeed = 30\nrate = 5\nrole = "both"\n'
    scenario = tmp_path / "two.toml"
    scenario.write_text(f'{service}name = "a"\n{service}name = "b"\nengine = "vllm"\n', "utf-8")
    plan = planner.plan(scenario, gpu="h100", calibration=calibration(tmp_path))
    assert {pool.service: pool.engine for pool in plan.pools} == {"a": "sglang", "b": "vllm"}
    assert f"For a: {KEPT}" in plan.assumptions


def test_a_gpu_that_no_engine_lists_is_calibrated_and_planned_as_custom(tmp_path):
    gpu = tmp_path / "npu.toml"
    sheet = "memory_mib = 80000\nhbm_gb_s = 3000\ntflops = { bf16 = 900 }\nscale_up_gb_s = 400"
    gpu.write_text(f'vendor = "acme"\n{sheet}', encoding="utf-8")
    path = result(tmp_path, run(tmp_path, load(), 1))
    assert planner.calibrate(path, model=ON["model"], gpu=gpu).calibration.engines == ("custom",)
    older = calibration(tmp_path, "vllm", "npu")
    plan = planner.plan(ON["model"], gpu=gpu, role="both", calibration=older)
    assert [pool.engine for pool in plan.pools] == ["custom"]


@pytest.mark.parametrize(
    "other", [{"gpu": "h200"}, {"gpu": "mi300x"}, {"engine": "sglang"}, {"model": "qwen3-8b"}]
)
def test_a_slowdown_carries_over_and_a_speed_up_does_not(tmp_path, other):
    def times(factors, **changes):
        path = tmp_path / "c.toml"
        head = 'model = "llama-3.1-8b"\ngpu = "h100"\nengines = ["vllm"]\n'
        path.write_text(f"{head}factors = {{ {factors} }}", encoding="utf-8")
        asked = ON | {"engine": "vllm", "role": "decode"} | changes
        model = asked.pop("model")
        with_it, without = (planner.estimate(model, calibration=c, **asked) for c in (path, None))
        return with_it.tpot_ms / without.tpot_ms

    slow = "memory = 2, compute = 2, latency = 2, sequence = 2, attention = 2"
    assert times(slow, **other) > 1.9
    assert times(slow.replace("latency = 2", "latency = 0.5"), **other) == (
        pytest.approx(times(slow.replace("latency = 2", "latency = 1"), **other))
    )
    assert times("latency = 0.5") < 0.99


def test_a_plan_does_not_flee_to_a_gpu_that_nobody_measured(tmp_path):
    asked = {"speed": 30, "rate": 20, "engine": "vllm", "role": "both", "gpu": "h100,h200"}
    asked |= {"price": "h100=2.5,h200=4", "calibration": calibration(tmp_path, "vllm")}
    # An H200 has an H100's FLOPs and 1.4 times its bandwidth: not worth 1.6 times the price.
    assert {pool.gpu for pool in planner.plan(ON["model"], **asked).pools} == {"h100"}
