import os
import subprocess
import sys

import pytest

import planner

POOL_KEYS = {
    "service",
    "role",
    "gpu",
    "engine",
    "replicas",
    "tp",
    "dp",
    "ep",
    "pp",
    "batch",
    "weight_dtype",
    "kv_dtype",
    "overlap",
    "redundant_experts",
    "draft_tokens",
    "tpot_ms",
    "ttft_ms",
    "tokens_per_s_per_gpu",
}
PLAN_KEYS = {
    "status",
    "gpus",
    "cost_per_hour",
    "cost_per_million_tokens",
    "conflict",
    "relaxations",
    "pools",
}


def test_plan_prints_the_object_that_the_api_returns(cli):
    result = cli("plan qwen3-32b --gpu h100 --gpu h200 --price h100=2,h200=3 --speed 30 --json")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.json.keys() >= PLAN_KEYS
    assert result.json["pools"][0].keys() >= POOL_KEYS
    expected = planner.plan(
        "qwen3-32b", gpu=["h100", "h200"], price={"h100": 2, "h200": 3}, speed=30
    )
    assert planner.Plan.model_validate(result.json) == expected


def test_frontier_points_are_plans_in_rising_speed(cli):
    points = cli("frontier qwen3-8b --gpu h100 --json").json["points"]
    assert all(point.keys() >= PLAN_KEYS for point in points)
    assert [point["speed"] for point in points] == sorted(point["speed"] for point in points)


@pytest.mark.parametrize("command", ["plan", "frontier"])
def test_no_plan_exits_1_and_says_what_would_work(cli, command):
    result = cli(f"{command} deepseek-v3 --gpu h200 --max-gpus 2")
    assert result.exit_code == 1
    assert "No plan: DeepSeek-V3 needs 627 GiB for weights" in result.stdout
    assert "--max-gpus 8" in result.stdout


def test_a_deployment_that_does_not_fit_exits_1_with_every_figure(cli):
    result = cli("estimate llama-3.1-70b --gpu h100 --json")
    assert (result.exit_code, result.json["fits"]) == (1, False)
    assert result.json["memory"]["kv_tokens"] == 0
    assert all(result.json[key] > 0 for key in ("tpot_ms", "ttft_ms", "tokens_per_s_per_gpu"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan deepseek-v4", 'Did you mean "deepseek-v3"'),
        ("plan qwen3-8b --gpu h10", '--gpu: unknown GPU "h10". Did you mean "h100"'),
        ("plan qwen3-8b --speed 0", "--speed: must be above 0"),
        ("plan qwen3-8b --speed inf", "--speed: "),
        ("plan qwen3-8b --speed 20 --tpot 50ms", "speed or tpot, not both"),
        ("plan qwen3-8b --tpot 50", '--tpot: 50 has no unit. Write "50ms"'),
        ("plan qwen3-8b --max-gpus 1.5", "--max-gpus: must be a whole number"),
        ("plan qwen3-8b --engine vlm", '--engine: unknown engine "vlm". Did you mean "vllm"'),
        ("plan qwen3-8b --price 3", "--price: "),
        ("plan qwen3-8b --price h100=free", "--price: "),
        ("plan qwen3-8b --gpu h200 --price h100=2", "not among the GPUs"),
        ("plan qwen3-8b --gpu h20 --budget 5", "a budget needs a price"),
        ("plan qwen3-8b --gpu mi300x --engine trtllm", "not supported on cdna3 GPUs"),
        ("plan qwen3-8b --input 50k", "--input: a request reaches 51,000 tokens"),
        ("plan absent.toml", "absent.toml: cannot be read"),
        ("frontier qwen3-8b --role prefill", "--role: "),
        ("estimate qwen3-8b --gpu h100 --kv int4", "--kv: unknown KV dtype"),
        ("estimate qwen3-8b --gpu h100 --accepted 2", "--accepted: "),
        ("estimate qwen3-8b --gpu h100 --memory-fraction 95", "--memory-fraction: "),
        ("plan qwen3-8b --kernels absent", "absent: cannot be read as a folder"),
        ("sweep qwen3-8b --gpu h100", "has none"),
        ("sweep deepseek-v3 --gpu h800 --memory 80", '--memory: 80 has no unit. Write "80GiB"'),
        ("sweep deepseek-v3 --gpu h800 --csv absent/rows.csv", "cannot be written"),
        ("roofline deepseek-v3 --gpu h20 --context 4k", "--batch: is needed"),
        ("roofline deepseek-v3 --gpu h20 --context 4k --batch 8 --accepted 2", "cannot yield 2"),
        ("roofline deepseek-v3 --gpu h20 --context 4k --batch 8 --anchor 1e6", "times the roof"),
        ("roofline deepseek-v3 --gpu h20 --context 4k --batch 8 --anchor gpu=h800", "--anchor: "),
        ("roofline deepseek-v3 --gpu h20 --points scenarios/roofline-points.csv", "--gpu: "),
        ("napkin --gpu h200 --rate 2", "name a model"),
        ("napkin 8B --gpu h200 --rate 2 --mfu 50", "--mfu: must be at most 1"),
        ("napkin 3B-A30B --gpu h200 --rate 2", "--active-parameters: "),
        ("whatif qwen3-8b --vary rat=1,2", '--vary: unknown input "rat". Did you mean "rate"'),
        ("whatif qwen3-8b --vary speed=9 --vary tpot=5ms", "speed or tpot, not both"),
        ("whatif qwen3-8b --vary rate=1,x", "--vary: rate: "),
        ("whatif qwen3-8b --gpu l4 --vary price.h200=1", "name it in --gpu"),
        ("whatif qwen3-8b --range rate=9..2", "--range: rate needs a lower and a higher end"),
        ("whatif qwen3-8b --range input=1k..80k", "at most 40,960"),
        ("whatif qwen3-8b --require __import__(os)<1", "is not a requirement"),
        ("whatif qwen3-8b --require cost_per_hr<1", 'Did you mean "cost_per_hour"'),
        ("whatif qwen3-8b --keep scenarios/support-bot.toml", "is not valid JSON"),
        ("show h1000", 'Did you mean "h100"'),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, line, message):
    result = cli(line + " --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_counterexample_repeats_the_switches(cli):
    line = "whatif qwen3-8b --gpu h100 --no-mix --range rate=1..2 --require gpus<1"
    again = cli(line).stdout.splitlines()[-1].strip().removeprefix("planner ")
    assert " --no-mix " in again
    assert cli(again).exit_code == 1


def test_version(cli):
    assert cli("--version").stdout == f"planner {planner.__version__}\n"


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_help_loads_nothing_heavy():
    imported = python("-X", "importtime", "-m", "planner", "plan", "--help").stderr
    assert "typer" in imported
    assert not any(heavy in imported for heavy in ("numpy", "ortools"))


def test_a_pipe_that_takes_only_ascii_still_gets_the_report():
    result = python(
        "-m", "planner", "estimate", "qwen3-8b", "--gpu", "h100", PYTHONIOENCODING="ascii"
    )
    assert result.returncode == 0
    assert "1 x H100" in result.stdout
    assert "?" not in result.stdout


def test_a_frontier_that_misses_its_target_is_drawn_and_exits_1(cli):
    result = cli("frontier qwen3-8b --gpu h100,l4 --speed 5000 --budget 1")
    assert result.exit_code == 1
    assert all(text in result.stdout for text in ("No plan:", "┤", "has a tested plan on h100"))
