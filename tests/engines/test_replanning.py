"""The commands that a launch prints, to plan again or to calibrate."""

import shlex

import pytest

import planner
from planner.engines.replanning import replanning
from tests.launch.reading import options

QUESTION = "plan qwen3-8b --speed 30 --rate 12"


@pytest.mark.parametrize(
    ("asked", "kept"),
    [
        ("--cloud aws --gpu h100", "--cloud aws --gpu h100"),
        ("--gpu p5.48xlarge", "--cloud aws --gpu p5.48xlarge"),
        ("--gpu a3-ultragpu-8g", "--cloud gcp --gpu a3-ultragpu-8g"),
        ("--cloud lambda --gpu h100 --price h100=2", "--cloud lambda --gpu h100 --price h100=2"),
        ("--gpu h100 --engine trtllm", "--gpu h100 --engine trtllm"),
        ("--gpu h100 --no-whole-instances", "--gpu h100 --no-whole-instances"),
    ],
)
def test_planning_again_rents_the_same(cli, tmp_path, asked, kept):
    first = cli(f"{QUESTION} {asked} --json")
    (tmp_path / "plan.json").write_text(first.stdout)
    said = replanning(planner.load_plan(tmp_path / "plan.json"), "qwen3-8b")
    command = said.partition("Plan it again: planner ")[2]
    traffic = {"--speed", "--rate", "--input", "--output"}
    given = {k: v for k, v in options(shlex.split(command)).items() if k not in traffic}
    assert given == options(kept.split())
    assert cli(f"{command} --json").json["rentals"] == first.json["rentals"]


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
