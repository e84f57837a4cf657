"""What a saved page says of its question and its plan."""

import html
import json
import re
import shlex

import pytest

import planner
from planner.features.plan.backdrop import backdrop_of
from planner.features.plan.saving import answer_page, page_text
from planner.report import html as pages
from planner.report.blocks import Chart, Section, Table

SMALL = "qwen3-8b --gpu h100,l40s"


def text(page):
    return html.unescape(re.sub("</?span[^>]*>", "", page.partition("<main>")[2]))


def command(page, name):
    return re.search(f"<pre>planner ({name} .*)</pre>", text(page))[1]


def decision(page):
    return re.search('class="decision">.*?</section>', text(page), re.DOTALL)[0]


def sections(report, kind):
    inner = (block for part in report if isinstance(part, Section) for block in part.blocks)
    return [block for block in inner if isinstance(block, kind)]


@pytest.mark.parametrize(
    "question",
    [
        # A faster plan has the same bill in the first, and the same GPUs in the second.
        "deepseek-v3 --gpu b200 --rate 1",
        f"{SMALL} --rate 1 --speed 30",
        f"{SMALL} --speed 50",
    ],
)
def test_a_frontiers_page_launches_its_headline_plan(cli, path, question):
    frontier = cli(f"frontier {question} --json --html {path}").json
    launched = cli(f"{command(path.read_text('utf-8'), 'launch')} --json").json["plan"]
    assert launched["pools"] == (frontier["at_target"] or frontier["cheapest"])["pools"]


def test_the_commands_ask_the_pages_question(cli, edited, path):
    model = edited("models/qwen3-8b.toml", name="it's $(mine).toml")
    options = {"gpu": "h100", "maximize": "rate", "max_gpus": 2, "text_only": False}
    plan = planner.plan(model, api_price=(0.2, 0.6, 0.05), **options)
    page = page_text(plan=plan)
    launched = cli(f"{command(page, 'launch')} --json").json["plan"]
    again = cli(f"plan {command(page, 'explore').removeprefix('explore ')} --json").json
    expected = json.loads(plan.model_dump_json())
    assert launched["pools"] == again["pools"] == expected["pools"]
    assert again["api"] == expected["api"]
    assert shlex.split(command(page, "launch"))[1] == str(model)


def test_a_frontier_of_a_log_offers_no_launch_of_a_plan_that_was_not_replayed():
    frontier = planner.frontier("qwen3-8b", gpu="h100", trace="scenarios/bursty-trace.csv")
    page = page_text(frontier=frontier)
    assert "planner launch" not in text(page)
    assert "--trace" in command(page, "plan")


@pytest.mark.parametrize(("price", "cheaper"), [("0.01,0.01", "the API is"), ("9,9", "GPUs are")])
def test_the_decision_has_the_verdict_on_an_api(price, cheaper):
    page = page_text(plan=planner.plan("qwen3-8b", gpu="h100", rate=2, api_price=price))
    assert cheaper in decision(page)
    assert text(page).count(cheaper + " $") == 1


@pytest.mark.parametrize(
    ("rate", "says"),
    [
        ("2M/day", "2M a day (23.15 req/s)"),
        ("600 / MIN", "600 a minute (10 req/s)"),
        ("7200/h", "7200 an hour (2 req/s)"),
        ("5/s", "5 req/s"),
    ],
)
def test_traffic_reads_as_it_was_asked(cli, tmp_path, rate, says):
    scenario = tmp_path / "one.toml"
    scenario.write_text(f'[[service]]\nmodel = "qwen3-8b"\nRate = "{rate}"\n')
    for question in (f"qwen3-8b --rate '{rate}'", scenario):
        assert f", {says}," in cli(f"plan {question} --gpu h100").stdout
    assert "at any speed, 3 req/s," in cli(f"plan {scenario} --gpu h100 --rate 3").stdout


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("deepseek-v3", {"gpu": "b200", "rate": 1}),
        ("qwen3-8b", {}),
        ("qwen3-8b", {"rate": 1, "speed": 30}),
        ("qwen3-8b", {"maximize": "rate", "max_gpus": 3}),
        ("qwen3-8b", {"maximize": "speed"}),
        ("qwen3-8b", {"rate": 20, "speed": 30, "stock": "h100=2"}),
        ("qwen3-8b", {"rate": 5, "speed": 30, "cloud": "aws", "confidence": 0.9}),
    ],
)
def test_the_plan_is_on_the_chart_and_marked_in_the_table(model, options):
    options = {"gpu": "h100,l40s"} | options
    plan = planner.plan(model, **options)
    report = answer_page(plan, backdrop_of(plan, model, options).frontier, None)
    (chart,), (table,) = sections(report, Chart), sections(report, Table)
    view = chart.views[0]
    assert (view.chosen.x, view.chosen.y) == (plan.speed, plan.cost)
    assert [point for series in view.series for point in series.points].count(view.chosen) == 1
    marked = [dict(zip(table.columns, table.rows[row], strict=True)) for row in table.chosen]
    assert [(row["engine"], row[">batch"], row["GPUs"].split()[:3]) for row in marked] == [
        (pool.engine, f"{pool.batch:,}", [str(pool.gpus), "×", pool.gpu]) for pool in plan.pools
    ]


def test_a_row_serves_what_the_ladder_says_and_a_demand_with_its_headroom():
    def served(plan, **options):
        frontier = planner.frontier("qwen3-8b", gpu="h100", speed=50, **options)
        (table,) = sections(answer_page(plan, frontier, None), Table)
        rates = [float(row[table.columns.index(">req/s")]) for row in table.rows]
        return rates, rates[table.chosen[0]]

    plan = planner.plan("qwen3-8b", gpu="h100", speed=50)
    assert served(plan)[1] == pytest.approx(plan.ladder[-1].rate, rel=0.005)
    # A spare replica serves nothing, so the rows stay near 40 / (1 - 20%).
    rates, marked = served(None, rate=40, headroom=0.2, spares=3)
    assert 50 <= min(rates) <= marked < 55


def test_a_fleets_decision_names_the_type_that_has_run_out():
    page = pages.render(answer_page(planner.plan("shared-cluster"), None, None))
    assert "H200 has run out" in decision(page)
    assert "H100 SXM has run out" not in text(page)
    assert "the stock of H200" in text(page)
