import itertools
import re
from statistics import fmean

import pytest

from planner.report.blocks import Note, Section, Table, TimeSeries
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


PLANS = Table(
    [">tok/s", ">$/M tok", ">$/hour", "role", "GPUs", "engine", "layout", ">batch", "KV"],
    [
        ["40.0", "4.68", "1,269.60", "prefill", "24 × gb200", "sglang", "DP16 EP16", "471", "fp8"],
        ["121", "125.76", "53.92", "decode", "8 × mi355x", "vllm", "TP8", "1,024", "bf16"],
    ],
    chosen=[0],
)


@pytest.mark.parametrize("width", range(60, 84, 2))
def test_a_narrow_table_breaks_no_figure_or_word(drawn, width):
    lines = drawn(PLANS, width)
    cells = " ".join(itertools.chain(*PLANS.rows, PLANS.columns)).replace(">", "")
    assert set(" ".join(lines).split()) == {">", *cells.split()}
    assert max(map(len, lines)) <= width


def test_each_part_of_a_table_that_is_cut_names_its_rows(drawn):
    rows = [" ".join(line.split()) for line in drawn(PLANS, 60) if "> 40.0" in line]
    assert rows == ["> 40.0 4.68 1,269.60 prefill 24 × gb200 sglang", "> 40.0 DP16 EP16 471 fp8"]


def test_text_stays_within_100_columns_of_a_wide_terminal(drawn):
    lines = drawn(Section("title " * 40, [Note("word " * 60)]), 200)
    assert 90 < max(map(len, lines)) <= 100


@pytest.mark.parametrize(("merge", "row"), [(max, "████████████████"), (fmean, "▄▄▄▄▄▄▄▄████████")])
def test_a_column_over_time_merges_its_values(drawn, merge, row):
    queue = TimeSeries("queue", [0, 8] * 8 + [8, 8] * 8, 32, merge=merge, lines=1)
    assert drawn(queue, width=28)[1] == f"    8.00 ┤{row}"
