"""Runs made here from known coefficients, so that a fit has a right answer."""

import json
import tomllib

import numpy as np
import pytest

import planner
from planner.features.accuracy.fitting import Fit, priors
from planner.features.accuracy.validate import write_fit
from planner.physics import closed_loop, coefficients, corrections, uncertainty
from tests.accuracy.simulated import DEFAULTS, LOADS, simulated, write

SPLIT = {"prefill_tp": 1, "prefill_dp": 1, "prefill_ep": 1, "prefill_replicas": 1}


def predicted(tmp_path, *rows):
    return planner.validate(write(tmp_path / "runs.csv", rows)).rows


def test_a_prediction_never_reads_its_rows_measurements(tmp_path):
    rows = predicted(
        tmp_path, LOADS[3], LOADS[3] | {"tpot_ms": 999, "ttft_ms": 1, "output_tok_s": 5}
    )
    assert rows[0].model_dump(exclude={"run"}) == rows[1].model_dump(exclude={"run"})


def test_validate_and_estimate_are_one_model(tmp_path):
    spread = {"input_tokens": 5000, "output_tokens": 625, "length_spread": 0.4}
    (row,) = predicted(tmp_path, LOADS[6] | spread)
    # Prompts that are drawn evenly from 3,000 to 5,000 tokens.
    lengths = {"input": {"mean": 4000, "sd": 2000 / 12**0.5}, "output": 500}
    estimate = planner.estimate("llama-3.1-8b", gpu="h100", batch=16, **lengths)
    assert (row.tpot_ms, row.ttft_ms) == pytest.approx((estimate.tpot_ms, estimate.ttft_ms))
    assert (row.tpot_low_ms, row.tpot_high_ms) == pytest.approx(estimate.ranges["tpot_ms"])


def test_waves_move_time_to_the_first_token_and_keep_the_throughput(tmp_path):
    fixed, spread = predicted(tmp_path, LOADS[6], LOADS[6] | {"length_spread": 1e-6})
    assert fixed.ttft_ms > 2 * spread.ttft_ms
    assert fixed.tpot_ms < spread.tpot_ms
    assert fixed.output_tok_s == pytest.approx(spread.output_tok_s, rel=1e-4)


def test_plan_validate_and_replay_agree_on_the_first_token_of_separate_pools(tmp_path, edited):
    gpu = edited("hardware/h100.toml", "nic_gb_s = 50", "nic_gb_s = 12")
    lengths = {"input": 4000, "output": 500}
    options = {"engine": "vllm", "weights": "bf16", "kv": "bf16", "role": "split", "max_gpus": 2}
    plan = planner.plan("llama-3.1-8b", gpu=gpu, rate=0.01, **options, **lengths)
    (row,) = predicted(tmp_path, LOADS[4] | SPLIT | {"gpu": gpu})
    assert plan.pools[0].ttft_ms - plan.pools[0].waiting_ms == pytest.approx(row.ttft_ms, rel=0.005)
    assert planner.replay(plan, requests=200).ttft_ms.p50 == pytest.approx(row.ttft_ms, rel=0.05)


def test_a_left_out_source_is_predicted_from_the_others(tmp_path):
    rows = [load | {"source": source} for source in "ab" for load in LOADS[:2]]
    path = write(
        tmp_path / "runs.csv", [r | {"tpot_ms": 7 + 2 * (r["source"] == "b")} for r in rows]
    )
    answer = planner.validate(path, hold_out="source")
    assert list(answer.groups["source"]) == ["a", "b"]
    assert answer.rows[0].tpot_ms > answer.rows[2].tpot_ms
    with pytest.raises(planner.InputError, match="more than one source"):
        planner.validate(write(path, LOADS), hold_out="source")


def test_a_run_is_predicted_whatever_our_rules_think_of_it(tmp_path):
    too_big = LOADS[5] | {"model": "llama-3.1-405b"}
    refused = LOADS[5] | {
        "model": "deepseek-v3",
        "tp": 3,
        "ep": 5,
        "gpu": "mi300x",
        "engine": "trtllm",
        "mtp": 1,
    }
    assert all(0 < row.tpot_ms < np.inf for row in predicted(tmp_path, too_big, refused))


def test_clients_beyond_the_cache_queue_and_change_only_the_first_token(tmp_path):
    full, over = predicted(tmp_path, *(LOADS[7] | {"concurrency": n} for n in (200, 400)))
    assert over.queues_for_memory
    assert (over.tpot_ms, over.output_tok_s) == pytest.approx((full.tpot_ms, full.output_tok_s))
    assert over.ttft_ms > full.ttft_ms + 499 * full.tpot_ms


@pytest.mark.parametrize("pools", [{}, SPLIT, SPLIT | {"prefill_replicas": 8}])
@pytest.mark.parametrize("clients", [1, 30, 3000])
def test_littles_law_holds(tmp_path, pools, clients):
    (row,) = predicted(tmp_path, LOADS[7] | pools | {"concurrency": clients})
    rate = row.output_tok_s / 500 / DEFAULTS["benchmark_duty"]
    assert rate * (row.ttft_ms + 500 * row.tpot_ms) / 1000 == pytest.approx(clients, rel=0.003)


def test_either_pool_may_be_the_limit(tmp_path):
    def gain(input, **more):
        load = LOADS[7] | SPLIT | {"concurrency": 2000, "input_tokens": input}
        base, grown = predicted(tmp_path, load, load | more)
        return grown.output_tok_s / base.output_tok_s

    assert gain(30_000, prefill_replicas=1, replicas=16) / gain(30_000, replicas=8) < 1.02
    assert gain(30_000, prefill_replicas=2, replicas=8) / gain(30_000, replicas=8) > 1.9
    assert gain(200, prefill_replicas=2) < 1.02
    assert gain(200, replicas=2, prefill_replicas=2) > 1.5


def test_drafts_speed_up_a_small_batch_by_less_than_they_yield(tmp_path):
    load = LOADS[1] | {"model": "deepseek-v3", "gpu": "b200", "weight_dtype": "fp8", "tp": 8}
    plain, drafting = predicted(tmp_path, load, load | {"draft_tokens": 2, "accepted": 2.5})
    assert 1.3 < plain.tpot_ms / drafting.tpot_ms < 2.5


def test_a_left_out_gpu_cannot_pull_its_own_predictions(tmp_path):
    rows = [load | {"gpu": gpu} for gpu in ("h100", "h200") for load in LOADS]
    path = simulated(tmp_path / "runs.csv", rows)
    first = planner.validate(path, hold_out="gpu").rows
    slower = [
        r.run.model_dump(exclude_none=True)
        | {"tpot_ms": r.run.tpot_ms * (1.2 if r.run.gpu == "h200" else 1)}
        for r in first
    ]
    second = planner.validate(write(path, slower), hold_out="gpu").rows
    assert [r.tpot_ms for r in second[8:]] == pytest.approx([r.tpot_ms for r in first[8:]])
    assert all(b.tpot_ms > 1.03 * a.tpot_ms for a, b in zip(first[:8], second[:8], strict=True))


def test_calibrating_finds_a_slow_build_and_every_command_takes_the_file(cli, tmp_path):
    runs, out = (
        simulated(tmp_path / "runs.csv", LOADS, latency=2.0, compute=1.2),
        tmp_path / "c.toml",
    )
    answer = cli(f"calibrate {runs} --model llama-3.1-8b --gpu h100 --out {out} --json").json
    assert answer["calibration"]["factors"]["latency"] == pytest.approx(2, rel=0.15)
    assert answer["errors"]["tpot"]["after"] < answer["errors"]["tpot"]["before"] / 5
    assert tomllib.loads(out.read_text(encoding="utf-8"))["format"] == 1
    assert planner.validate(runs, calibration=out).overall.tpot.median < 0.02

    plain, own = (
        planner.plan(
            "llama-3.1-8b", gpu="h100,h200", engine="vllm", speed=100, role="both", calibration=c
        )
        for c in (None, out)
    )
    costs = [
        {p.pools[0].gpu: p.cost_per_million_tokens for p in (each, each.next_best)}
        for each in (plain, own)
    ]
    assert costs[1]["h100"] > costs[0]["h100"]
    assert costs[1]["h200"] > costs[0]["h200"]
    out.write_text(out.read_text().partition("[factors]")[0] + "factors = { memory = 0.9 }")
    with pytest.raises(planner.InputError, match="only speed-ups, which hold for h100"):
        planner.estimate("llama-3.1-8b", gpu="h200", calibration=out)


def test_a_calibration_of_format_1_opens(tmp_path):
    text = 'format = 1\nmodel = "qwen3-8b"\ngpu = "l4"\nengines = ["vllm"]\n'
    text += "runs = 5\n[factors]\nmemory = 1.25"
    (tmp_path / "c.toml").write_text(text, encoding="utf-8")
    plain, own = (
        planner.estimate("qwen3-8b", gpu="l4", calibration=c) for c in (None, tmp_path / "c.toml")
    )
    assert own.tpot_ms / plain.tpot_ms == pytest.approx(1.25, rel=0.03)
    assert own.evidence == plain.evidence
    assert any('Run "planner calibrate" again' in note for note in own.assumptions)


def test_calibrate_overwrites_only_calibrations_and_doubts_a_wrong_layout(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    runs = simulated(tmp_path / "runs.csv", [load | {"tp": 3} for load in LOADS[:2]])
    before, server = runs.read_bytes(), {"model": "llama-3.1-8b", "gpu": "h100"}
    with pytest.raises(planner.InputError, match="is no calibration"):
        planner.calibrate(runs, out="~/runs.csv", **server)
    assert runs.read_bytes() == before
    for _ in range(2):
        assert "TP 3 must divide" in planner.calibrate(runs, out="~/c.toml", **server).doubts[0]


def test_a_request_that_barely_fits_runs_alone(tmp_path):
    load = LOADS[7] | {"gpu": "l4"}
    rows = predicted(tmp_path, *(load | {"input_tokens": n} for n in range(16_000, 60_000, 4000)))
    assert all(row.queues_for_memory and row.tpot_ms < 2 * rows[0].tpot_ms for row in rows)


def test_two_pools_are_solved_to_convergence(tmp_path, monkeypatch):
    loads = [
        LOADS[7] | SPLIT | {"concurrency": 500, "input_tokens": n} for n in range(500, 9000, 500)
    ]
    usual = predicted(tmp_path, *loads)
    monkeypatch.setattr(closed_loop, "_ROUNDS", 60)
    assert [r.tpot_ms for r in usual] == pytest.approx(
        [r.tpot_ms for r in predicted(tmp_path, *loads)], rel=0.005
    )


def test_a_row_cannot_accept_more_than_it_drafts(tmp_path):
    with pytest.raises(planner.InputError, match="line 2: 0 draft tokens cannot yield 3"):
        predicted(tmp_path, LOADS[0] | {"accepted": 3})


def test_calibrating_on_a_benchmark_tools_file(cli, tmp_path):
    def result(clients, tpot_ms):
        seconds = 10 * (0.1 + 499 * tpot_ms / 1000)
        run = {"tokenizer_id": "x", "request_rate": "inf", "max_concurrency": clients}
        run |= {"completed": 10 * clients, "num_prompts": 10 * clients, "duration": seconds}
        run |= {"total_input_tokens": 10_000 * clients, "total_output_tokens": 5000 * clients}
        run |= {
            "request_throughput": 10 * clients / seconds,
            "output_throughput": 5000 * clients / seconds,
        }
        return json.dumps(
            run
            | {
                f"{s}_{k}_ms": v
                for s in ("mean", "median")
                for k, v in (("ttft", 100), ("tpot", tpot_ms))
            }
        )

    (tmp_path / "results.json").write_text(
        "\n".join([result(1, 9), result(8, 10.2), result(32, 13.5)])
    )
    text = cli(
        f"calibrate {tmp_path}/results.json --model llama-3.1-8b --gpu h100 --out {tmp_path}/c.toml"
    ).stdout
    assert "Calibrated on 3 runs" in text
    estimate = planner.estimate(
        "llama-3.1-8b", gpu="h100", batch=8, input=1000, output=500, calibration=tmp_path / "c.toml"
    )
    assert estimate.tpot_ms == pytest.approx(10.2, rel=0.05)


def test_a_non_streaming_benchmark_is_refused_and_nothing_is_written(cli, shared_data, tmp_path):
    sample = shared_data / "samples" / "genai_perf_nonstreaming.json"
    result = cli(f"calibrate {sample} --model llama-3.1-8b --gpu h100 --out {tmp_path}/c.toml")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "stream" in result.stderr


def test_the_validation_report_fits_80_columns(cli, tmp_path):
    rows = [load | {"model": "qwen3.5-397b-a17b", "gpu": "rtx-pro-6000", "tp": 8} for load in LOADS]
    text = cli(f"validate {simulated(tmp_path / 'runs.csv', rows + LOADS, latency=2)}").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(
        part in text for part in ("qwen3.5-397b-a17b", "measured TPOT", "engine", "MTP", "pools")
    )


def test_the_coefficients_are_few_named_and_within_their_bounds():
    entries = tomllib.loads(coefficients.SHIPPED.read_text(encoding="utf-8"))
    names = [entry.name for entry in (*planner.catalogue().gpus, *planner.catalogue().models)]
    assert len(entries) <= 75
    for name, entry in entries.items():
        assert entry["unit"] and entry["meaning"]
        assert priors()[name].low <= DEFAULTS[name] <= priors()[name].high
        assert not set(name.split("_")) & set(names)
        assert not entry["unit"].startswith("share") or entry["bounds"][1] <= 1


def test_a_fit_writes_the_shipped_files_as_they_are(tmp_path):
    shipped_fit = Fit(DEFAULTS, corrections.default_corrections())
    write_fit(tmp_path, shipped_fit, uncertainty.default_uncertainty())
    for shipped in (coefficients.SHIPPED, corrections.SHIPPED, uncertainty.SHIPPED):
        assert (tmp_path / shipped.name).read_text("utf-8") == shipped.read_text("utf-8")
