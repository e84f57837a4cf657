"""Slips that would otherwise give a wrong figure, or an unhelpful message."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import planner
from planner.spec import catalogue

QUESTION = "qwen3-8b --gpu h100 --speed 30"


@pytest.mark.parametrize(
    ("column", "good", "bad"), [("Currency", "USD", "EUR"), ("Unit", "$/GPU-hour", "month")]
)
def test_a_price_in_another_currency_or_period_is_refused(tmp_path, column, good, bad):
    def plan(cell):
        (tmp_path / "p.csv").write_text(f"GPU,Price,{column}\nH100,2.50,{cell}\n")
        return planner.plan("qwen3-8b", rate=1, prices=tmp_path / "p.csv")

    assert plan(good).cost_per_hour == 2.5
    with pytest.raises(planner.InputError, match=f'line 2.*"{bad}".*Convert'):
        plan(bad)


@pytest.mark.parametrize(("title", "is_said"), [("timestamp", True), ("time_s", False)])
def test_a_traces_unit_is_named_where_it_was_guessed(cli, tmp_path, title, is_said):
    trace = tmp_path / "t.csv"
    trace.write_text(f"{title},input_tokens,output_tokens\n0,9,9\n500,9,9\n1000,9,9\n")
    for command in (f"show {trace}", f"plan {QUESTION} --trace {trace}"):
        assert ("was read as seconds" in cli(command).stdout) == is_said


def test_a_header_may_give_its_columns_own_unit_in_brackets(tmp_path):
    def schedule(unit):
        day = tmp_path / "day.csv"
        day.write_text(f"Hour,Rate ({unit})\n" + "".join(f"{hour},2\n" for hour in range(24)))
        return planner.schedule("qwen3-8b", gpu="h100", hourly=day)

    assert schedule("req/s") == planner.schedule("qwen3-8b", gpu="h100", hourly=[2] * 24)
    with pytest.raises(planner.InputError, match=r'Its header is "Hour,Rate \(req/min\)"'):
        schedule("req/min")


def test_a_bandwidth_in_terabytes_is_refused(edited):
    with pytest.raises(planner.InputError, match="Write 4800"):
        planner.show(edited("hardware/h200.toml", "hbm_gb_s = 4800", "hbm_gb_s = 4.8"))


def test_a_plan_is_launched_whatever_its_name(cli, tmp_path):
    saved = tmp_path / "plan.txt"
    saved.write_text(json.dumps(cli(f"plan {QUESTION} --rate 1 --json").json))
    assert cli(f"launch {saved} --json").json["commands"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no full device")
@pytest.mark.parametrize("arguments", [["list"], ["show", "h100", "--json"]])
def test_a_full_disk_is_an_error_and_not_a_missing_plan(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "planner", *arguments]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "standard output: cannot be written" in done.stderr


def test_the_lists_names_can_be_copied(cli):
    assert set(catalogue.model_names()) <= set(cli("list").stdout.split())


def test_one_gpu_is_not_compared_with_fewer(cli):
    assert "one GPU is the least" in cli("plan qwen3-8b --gpu h100 --speed 30 --rate 0.2").stdout
