"""The commands that a launch prints, to plan again or to calibrate."""

import json
from pathlib import Path

import pytest

import planner
from planner.engines.replanning import replanning
from planner.question.spelling import invocation_of
from tests.launch.reading import options
from tests.released.releases import RELEASES


@pytest.mark.parametrize(
    "options",
    [
        {"gpu": "p5.48xlarge", "rate": "2M/day", "engine": ["vllm"], "kv": ("bf16", "fp8")},
        {"gpu": ["h100"], "rate": 40, "owned": {"h100": 2}, "whole_instances": False},
        {"gpu": "h100", "maximize": "rate", "max_gpus": 2, "input": {"p50": 800, "p99": "7k"}},
        {"gpu": "h100", "rate": 1, "ttft": 500.0, "turns": 3, "offload": 2**38},
    ],
)
def test_the_command_to_plan_again_gives_the_same_plan(cli, tmp_path, options):
    saved = planner.plan("qwen3-8b", speed=30, tp=1, **options).model_dump_json()
    (tmp_path / "plan.json").write_text(saved)
    said = replanning(planner.load_plan(tmp_path / "plan.json"), "qwen3-8b")
    command = said.partition("Plan it again: planner ")[2]
    assert cli(f"{command} --json").json == json.loads(saved)


def test_a_plan_without_its_options_guesses_no_command():
    plan = planner.load_plan(RELEASES[-1] / "plans" / "simple-vllm.json")
    assert replanning(plan, "chat") == 'Plan it again with the options that you gave for "chat".'


def test_stored_options_hold_no_login_and_stay_one_word_each():
    address = "https://me:hunter2@huggingface.co/team/model?token=hf_secret"
    stored = invocation_of(address, {"draft": address, "trace": Path("a b; rm.csv")})
    bare = "https://huggingface.co/team/model"
    assert stored.arguments == [bare, "--trace", "a b; rm.csv", "--draft", bare]


@pytest.mark.parametrize(
    ("instance", "gpu"),
    [("p5.48xlarge", "h100"), ("gpu_1x_h100_sxm5", "h100"), ("a2-megagpu-16g", "a100-40gb")],
)
def test_a_clouds_gpu_is_calibrated_as_the_catalogues(instance, gpu):
    launch = planner.launch("qwen3-8b", gpu=instance, speed=30, rate=1)
    assert options(launch.benchmarks[0].calibrate)["--gpu"] == gpu


@pytest.mark.parametrize(
    ("changes", "name"),
    [({"instance_sizes": (), "fabric_sizes": None}, "h100"), ({"nic_gb_s": 25}, "${GPU_FILE}")],
)
def test_a_gpu_is_the_catalogues_unless_its_times_differ(changes, name):
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, rate=1)
    gpus = (plan.inputs.gpus[0].model_copy(update=changes),)
    plan = plan.model_copy(update={"inputs": plan.inputs.model_copy(update={"gpus": gpus})})
    assert options(planner.launch(plan).benchmarks[0].calibrate)["--gpu"] == name
