"""The one GPU type for a whole range."""

import pytest

import planner
from tests.api.solving import cheapest

GPUS = ["l4", "l40s", "a100", "h100"]


@pytest.mark.parametrize(
    ("name", "values", "base"),
    [("rate", [0.2, 2, 100], {"speed": 30}), ("speed", [10, 30, 120, 9000], {"rate": 0.2})],
)
def test_it_has_the_least_worst_case_among_plans_on_each_type(name, values, base):
    def bills(gpu):
        plans = (cheapest("qwen3-8b", gpu=gpu, **base, **{name: value}) for value in values)
        return {value: p.cost_per_hour for value, p in zip(values, plans, strict=True) if p}

    best, each = bills(GPUS), {gpu: bills(gpu) for gpu in GPUS}
    worst = {
        gpu: max((own[value] / best[value] - 1, value) for value in best)
        for gpu, own in each.items()
        if own.keys() == best.keys()
    }
    gpu = min(worst, key=worst.get)
    found = planner.whatif("qwen3-8b", gpu=GPUS, vary={name: values}, **base).one_gpu
    assert (found.gpu, found.worst_case) == (gpu, {name: worst[gpu][1]})
    assert found.extra_cost == pytest.approx(worst[gpu][0])


def test_the_report_and_the_json_say_it(cli):
    line = "whatif qwen3-8b --speed 30 --gpu l40s,h100 --vary rate=0.2,20"
    found = cli(f"{line} --json").json["one_gpu"]
    text = " ".join(cli(line).stdout.split())
    assert f"(--gpu {found['gpu']})" in text
    assert f"at most {found['extra_cost']:.1%} more" in text


def test_it_is_said_where_no_type_serves_every_case(cli):
    line = "whatif qwen3-8b --speed 30 --rate 0.2 --gpu l40s,h100"
    line += " --vary stock.l40s=0,1 --vary stock.h100=0,1"
    assert cli(f"{line} --json").json["one_gpu"]["gpu"] is None
    assert "No one GPU type serves every case" in cli(line).stdout


@pytest.mark.parametrize("vary", [{"rate": [20, 30]}, {"gpu": ["l40s", "h100"]}])
def test_nothing_is_said_where_the_type_is_steady_or_is_what_varies(vary):
    assert planner.whatif("qwen3-8b", gpu="l40s,h100", speed=30, rate=20, vary=vary).one_gpu is None
