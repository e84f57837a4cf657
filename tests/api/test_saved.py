"""Saved plans that were edited."""

import json
import math
from functools import cache

import pytest

import planner

COMMANDS = ["launch {}", "replay {} --requests 20", "whatif qwen3-8b --keep {} --vary rate=1"]


@cache
def saved():
    options = {"gpu": "h100", "engine": "vllm", "role": "both", "price": "h100=2", "rate": 1}
    return planner.plan("qwen3-8b", input="p50=800,p99=4k", **options).model_dump_json()


@pytest.fixture
def edit(tmp_path):
    def write(trail="format", value=1):
        content = place = json.loads(saved())
        *steps, last = (int(step) if step.isdigit() else step for step in trail.split("."))
        for step in steps:
            place = place[step]
        place[last] = value
        (tmp_path / "plan.json").write_text(json.dumps(content), encoding="utf-8")
        return tmp_path / "plan.json"

    return write


@pytest.mark.parametrize(
    ("trail", "value", "message"),
    [
        ("pools.0.tp", 3, "pools 1: its layout would not start as planned: TP 3 must divide"),
        ("pools.0.batch", 100_000, "a step of its batch has 100,000 tokens"),
        ("pools.0.spare_replicas", 1, "more replicas than its 1 spare"),
        ("pools.0.accepted", 2, "a step that drafts 0 cannot yield 2"),
        ("pools.0.workload.longest", 10**7, "its lengths must be from 1 to"),
        ("pools.0.price", math.nan, "price: must be a number, not NaN"),
        ("pools.0.requests_per_s_per_replica", 0, "must be above 0"),
        ("services.0.targets.rate", math.inf, "rate: must be at most"),
        ("services.0.targets.speed", -1, "speed: must be above 0"),
        ("services.0.traffic.input.percentiles", [], "two or more percentiles"),
        ("rentals.0.gpus", 0, "gpus: must be above 0"),
        ("inputs", None, "lacks its models and GPUs"),
    ],
)
def test_every_command_refuses_the_same_edits(cli, edit, trail, value, message):
    path = edit(trail, value)
    for command in COMMANDS:
        result = cli(command.format(path))
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr


def test_an_edited_layout_is_billed_for_its_own_gpus(edit):
    deployment = planner.replay(edit("pools.0.tp", 4), requests=20).deployment
    assert (deployment.gpus, deployment.cost_per_hour) == (4, 8)


@pytest.mark.parametrize("command", ["plan {}", "whatif {}", "estimate {} --gpu h100"])
def test_a_saved_plan_is_not_taken_for_a_model(cli, edit, command):
    assert "is a saved plan, not a model" in cli(command.format(edit())).stderr


def test_a_rate_too_high_to_replay_is_refused(edit):
    with pytest.raises(planner.InputError, match="50,000,000 requests would be under way"):
        planner.replay(edit("services.0.targets.rate", 1e6))


def test_a_plan_stores_a_file_name_as_it_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / (name := "10:30@aws.csv")).write_text("gpu,price\nh100,2\n", encoding="utf-8")
    assert name in planner.plan("qwen3-8b", rate=1, prices=name).asked.arguments
