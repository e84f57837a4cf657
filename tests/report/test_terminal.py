import itertools
import re
from statistics import fmean

import pytest

from planner.report.blocks import Chart, Point, Series, TimeSeries, View
from planner.report.terminal import emit


@pytest.mark.parametrize(
    "line",
    [
        "plan deepseek-chat --gpu b200,h200",
        "plan rag-prefill",
        "plan deepseek-v3 --gpu h800 --role decode --context 5000 --speed 20",
        "plan deepseek-v3 --gpu h200 --max-gpus 2 --speed 5000",
        "frontier qwen3-30b-a3b --gpu rtx-pro-6000,a100-40gb --rate 500 --speed 50",
        "frontier qwen3-8b --gpu h20",
        "estimate deepseek-v3 --gpu h200 --dp 8 --ep 8 --batch 32 --draft-tokens 1",
        "sweep deepseek-v3 --gpu b200 --context 1000",
        "roofline deepseek-v3 --gpu h20 --batch 32 --context 4096 --positions 3 --accepted 1.85",
        "roofline deepseek-v3 --points scenarios/roofline-points.csv",
        "napkin deepseek-v3 --gpu h200 --rate 2",
        "napkin 30B-A3B --gpu h200 --rate 2",
        "frontier rag-prefill --axis ttft",
        "whatif support-bot --gpu l4 --vary rate=1,20 --vary gpu.l4.memory=12k --vary ttft=50ms,1s",
        "whatif support-bot --gpu l4",
        "list",
        "show glm-5",
        "show gb200",
        "plan --help",
    ],
)
@pytest.mark.other_options
def test_output_fits_80_columns_with_no_colour_in_a_pipe(cli, line):
    lines = cli(line).stdout.splitlines()
    assert len(lines) > 5
    assert max(map(len, lines)) <= 80
    assert not any("\x1b" in line or "…" in line or line != line.rstrip() for line in lines)


@pytest.mark.other_options
def test_a_plan_gives_the_decision_then_the_reasons_then_the_doubts(cli):
    text = cli("plan qwen3-32b --gpu h100,h200 --speed 30").stdout
    order = ["> Lowest per token", "limited by", "FP8", "memory", "step time", "Assumed"]
    assert re.search(".*".join(order), text, re.DOTALL)


def test_a_users_text_stays_text(cli, edited):
    name = r"[bold]x[/nope] :smile: \u001b[31m"
    path = edited("scenarios/support-bot.toml", '"support"', f'"{name}"')
    assert "[bold]x[/nope] :smile: ?[31m" in cli(f"plan {path} --gpu l40s").stdout


@pytest.fixture
def drawn(capsys, monkeypatch):
    def lines(block, width=60):
        monkeypatch.setenv("COLUMNS", str(width))
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        emit([block])
        return capsys.readouterr().out.splitlines()

    return lines


def chart(**series):
    return Chart("x", [View("y", [Series(name, points) for name, points in series.items()])])


def test_the_chart_puts_each_point_at_its_ticks(drawn):
    lines = drawn(chart(A=[Point(1, 1), Point(100, 100)], B=[Point(10, 10)]))
    row = next(line for line in lines if line.strip().startswith("10 ┤"))
    rule, numbers = next((a, b) for a, b in itertools.pairwise(lines) if "└" in a)
    column = row.index("+")
    assert rule[column] == "┬"
    assert numbers[column - 1 : column + 2] == "10 "
    assert "o A   + B" in lines[-1]


def test_a_chart_of_one_point_can_be_drawn(drawn):
    plotted = [line for line in drawn(chart(A=[Point(7, 3)])) if "│" in line or "┤" in line]
    assert "".join(plotted).count("o") == 1


@pytest.mark.parametrize(("merge", "row"), [(max, "████████████████"), (fmean, "▄▄▄▄▄▄▄▄████████")])
def test_a_column_over_time_merges_its_values(drawn, merge, row):
    queue = TimeSeries("queue", [0, 8] * 8 + [8, 8] * 8, 32, merge=merge, lines=1)
    assert drawn(queue, width=28)[1] == f"    8.00 ┤{row}"
