"""Every answer shows as its command's report, in a notebook and under rich, and gives flat rows."""

import inspect
import io
import json
import re
import subprocess
import sys
import typing
from html.parser import HTMLParser

import pytest
from rich.console import Console

import planner
from planner.report import blocks, html
from planner.spec.answer import SHOWN, Answer
from tests.measure.conftest import PaperBench

SMALL = {"gpu": "h100", "role": "both", "kv": "bf16", "engine": "vllm", "speed": 30, "tp": 1}
RUNS = """model,gpu,engine,weight_dtype,input_tokens,output_tokens,concurrency,tpot_ms
qwen3-8b,h100,vllm,bf16,1000,200,8,9
"""
POINTS = "gpu,batch,context,measured\nh20,32,4096,700\nh800,64,4096,1800\n"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def printed(answer):
    console = Console(file=io.StringIO(), width=80, force_terminal=False)
    console.print(answer)
    return console.file.getvalue()


def make_answers(folder):
    (folder / "runs.csv").write_text(RUNS, encoding="utf-8")
    (folder / "points.csv").write_text(POINTS, encoding="utf-8")
    plan = planner.plan("qwen3-8b", rate=5, **SMALL)
    no_plan = planner.plan("deepseek-v3", gpu="h100", rate=1, max_gpus=1)
    frontier = planner.frontier("qwen3-8b", rate=5, **SMALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("planner.features.measure.api.open_bench", lambda device: PaperBench())
        measurement = planner.measure("qwen3-8b", out=folder / "kernels", tp=1, batch=1)
    (folder / "usage.csv").write_text("date,uncached_input_tokens,output\n2026-03-01,900,90\n")
    return {
        "Audit": planner.audit("vllm serve Qwen/Qwen3-8B --enforce-eager", gpu="h100"),
        "Calibrated": planner.calibrate([folder / "runs.csv"], model="qwen3-8b", gpu="h100"),
        "Catalogue": planner.catalogue(),
        "Estimate": planner.estimate("qwen3-8b", gpu="h100"),
        "Frontier": frontier,
        "Gpu": planner.show("h100"),
        "Launch": planner.launch(plan),
        "Measurement": measurement,
        "ModelFacts": planner.show("qwen3-8b"),
        "Napkin": planner.napkin("8B", gpu="h100", rate=2),
        "Plan": plan,
        "Replay": planner.replay(plan, requests=100),
        "Roofline": planner.roofline("deepseek-v3", gpu="h20", batch=32, context=4096),
        "RooflineScore": planner.score_roofline("deepseek-v3", folder / "points.csv", fit_on="h20"),
        "Schedule": planner.schedule("qwen3-8b", hourly=[0] * 12 + [5] * 12, **SMALL),
        "Sweep": planner.sweep("deepseek-v3", gpu="h800"),
        "TokenFacts": planner.show(folder / "usage.csv"),
        "TraceFacts": planner.show("scenarios/bursty-trace.csv"),
        "Validation": planner.validate(folder / "runs.csv"),
        "WhatIf": planner.whatif("qwen3-8b", vary=["rate=1,50"], rate=5, **SMALL),
        "no plan": no_plan,
        "no launch": planner.launch(no_plan),
        "point": frontier.points[0],
    }


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    return make_answers(tmp_path_factory.mktemp("answers"))


def test_every_public_functions_answer_has_a_report():
    returned = set()
    for function in filter(inspect.isfunction, (getattr(planner, n) for n in planner.__all__)):
        kind = inspect.get_annotations(function, eval_str=True)["return"]
        returned |= set(typing.get_args(kind) or [kind]) - {None}
    assert [kind.__name__ for kind in returned if not issubclass(kind, Answer)] == []
    assert {kind.__name__ for kind in returned} == set(SHOWN)
    for kind in returned:
        page, *tables = SHOWN[kind.__name__]
        module, _, name = f"planner.features.{page}".rpartition(".")
        assert hasattr(__import__(module, fromlist=[name]), name)
        assert set(tables) <= set(kind.model_fields)


def test_every_answer_shows_with_no_script(answers):
    for name, answer in answers.items():
        page = Page(answer._repr_html_())
        assert not {"script", "html", "body", "button", "input"} & set(page.tags), name
        assert {"table", "dl"} & set(page.tags) or name in ("Launch", "no launch", "no plan"), name
        assert printed(answer).split()[0].strip(",") in page.text, name
        assert repr(answer).startswith(f"{type(answer).__name__}(")


def test_rich_prints_what_the_command_prints(answers, cli):
    assert printed(answers["Estimate"]) == cli("estimate qwen3-8b --gpu h100").stdout


def test_a_part_of_an_answer_is_still_printed_as_its_fields(answers):
    assert printed(answers["Plan"].pools[0]).startswith("Pool(")


def test_a_script_can_be_copied_from_the_notebook(answers):
    assert answers["Launch"].text.rstrip() in Page(answers["Launch"]._repr_html_()).text


def test_users_text_is_only_text(answers):
    odd = "<img src=x onerror=f()> [/bold] :smile: &lt;"
    plan = answers["Plan"].model_copy(update={"assumptions": (odd, "\x1b[2J")})
    page = Page(plan._repr_html_())
    assert "img" not in page.tags
    for text in (page.text, printed(plan)):
        assert odd in text
        assert "\x1b" not in text


def test_no_style_reaches_outside_the_answer():
    (css,) = re.findall(r"<style>(.*)</style>", html.render_cell([]), re.DOTALL)
    for selector in re.findall(r"([^{}]*)\{", css):
        assert selector.strip().startswith(".planner-answer")
        assert not re.search("[,+~]", re.sub(r"\(.*?\)", "", selector))


def test_a_block_for_the_saved_page_is_passed_over():
    assert html.render_cell([blocks.Tile("1", "GPU", "")]) == html.render_cell([])


def test_rows_are_flat_and_have_the_same_columns(answers):
    for name, answer in answers.items():
        rows = answer.to_rows()
        assert bool(rows) != name.startswith("no "), name
        for row in rows:
            assert list(row) == list(rows[0])
            assert {type(v) for v in row.values()} <= {str, int, float, bool, type(None)}, name


def test_rows_hold_the_answers_figures(answers):
    plan, day, frontier = answers["Plan"], answers["Schedule"], answers["Frontier"]
    (pool,) = plan.to_rows()
    assert pool["cost_per_hour"] == plan.cost_per_hour
    assert pool["memory_used_gib"] == plan.pools[0].memory.used_gib
    assert pool["speed_low"] < pool["speed"] < pool["speed_high"]
    assert sum(row["cost"] for row in day.to_rows()) == pytest.approx(day.cost_per_day)
    assert day.to_rows()[-1]["both_replicas"] == day.hours[-1].pools[0].replicas
    assert [row["speed"] for row in frontier.to_rows()] == [p.speed for p in frontier.points]
    assert {row["series"] for row in frontier.to_rows("series")} == set(frontier.series)
    assert [row["values_rate"] for row in answers["WhatIf"].to_rows()] == [1, 50]
    assert len(answers["Replay"].to_rows()) == len(answers["Replay"].timeline.seconds)
    assert len(answers["Sweep"].to_rows()) == len(answers["Sweep"].rows)


def test_a_table_that_is_not_there_is_named(answers):
    with pytest.raises(planner.InputError, match='Did you mean "gpus"'):
        answers["Catalogue"].to_rows("gpu")


def test_an_answer_loads_nothing_that_draws_until_it_is_shown():
    code = "import json, sys, planner; planner.Plan; print(json.dumps(list(sys.modules)))"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert not {"rich", "jinja2", "planner.report"} & set(json.loads(run.stdout))
