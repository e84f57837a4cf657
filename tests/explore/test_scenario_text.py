"""A question that is written as a scenario, and run by the command in its first line."""

import pytest

import planner
from planner.question.writing import scenario_text

SMALL = {"speed": "30", "rate": "2M/day"}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen3-8b", SMALL | {"price": "h100=0.4", "ttft": "500ms", "input": "p50=800,p99=7k"}),
        ("qwen3-8b", SMALL | {"gpu": "p5.48xlarge,g6e.2xlarge", "price": "h100=0.5"}),
        ("qwen3-8b", SMALL | {"cloud": "aws", "whole_instances": "false", "kv": "bf16"}),
        ("qwen3-8b", SMALL | {"gpu": "h100,l4", "owned": "l4=2", "owned_price": "l4=0"}),
        ("qwen3-8b", {"tpot": "25ms", "gpu": "h100", "maximize": "rate", "budget": "9"}),
        ("qwen3-8b", SMALL | {"gpu": "h100", "turns": "4", "offload": "9GiB", "power": "9kW"}),
        ("qwen3-8b", {"requests": "1M", "deadline": "8h", "gpu": "h100", "api_price": "1,2"}),
        ("office-hours", {"gpu": "h100", "price": "h100=1.5"}),
        ("support-bot", {"users": "40"}),
        ("shared-cluster", {"service": "assistant"}),
        ("config.json", {"trace": "requests.csv", "speed": "30", "gpu": "l4", "percentile": "95"}),
    ],
)
def test_it_gives_the_same_plan(cli, files, model, options):
    text = scenario_text(model, options)
    (files / "scenario.toml").write_text(text, encoding="utf-8")
    again = cli(text.splitlines()[0].removeprefix("# planner ") + " --json").json
    plan = planner.plan(model, **options).model_dump(mode="json")
    assert plan["pools"]
    assert (again["pools"], again["api"]) == (plan["pools"], plan["api"])


def test_files_beside_a_scenario_are_found_from_elsewhere(files, root, tmp_path):
    (files / "mine.toml").write_text((root / "hardware/l4.toml").read_text("utf-8"), "utf-8")
    (files / "chat.toml").write_text(
        '[[service]]\nmodel = "config.json"\nrate = 1\n[gpu."mine.toml"]\nprice = 0.25\n'
    )
    (tmp_path / "copy.toml").write_text(scenario_text(files / "chat.toml", {"gpu": "mine"}))
    assert planner.plan(tmp_path / "copy.toml").cost_per_hour == 0.25
