"""Providers' totals: each form, the day that they give, and the requests that are made up."""

import json
import random
import tracemalloc

import numpy as np
import pytest

import planner
from planner.question.demand import load_trace
from planner.readers.traces import totals
from planner.spec.errors import InputError
from tests.readers.usage_forms import FORMS, UNCOUNTED, openai_buckets, page

SMALL = {"gpu": "h100", "speed": 30, "engine": "vllm", "role": "both", "tp": 1}


@pytest.fixture
def usage(tmp_path):
    def write(name, step, counts):
        (tmp_path / name).write_text(FORMS[name](step, counts))
        return tmp_path / name

    return write


def length_for(name):
    return {"output": 50} if name in UNCOUNTED else {}


@pytest.mark.parametrize("step", [60, 3600, 86400])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_usage(usage, name, step):
    facts = planner.show(usage(name, step, [0] * 6 + [30, 0, 60, 0]), **length_for(name))
    assert (facts.requests, facts.duration_s) == (90, 3 * step)
    assert (facts.input.mean, facts.output.mean, facts.prefix_reuse) == pytest.approx(
        (700, 50, 0.25)
    )
    assert facts.rates[::20] == pytest.approx([30 / step, 0, 60 / step])
    assert facts.peak_rate_minute == (pytest.approx(1) if step == 60 else None)
    assert not any("page" in warning for warning in facts.warnings)


@pytest.mark.parametrize("name", UNCOUNTED)
def test_a_report_with_no_count_shows_tokens_and_asks_for_a_length(usage, cli, name):
    facts = planner.show(path := usage(name, 60, [30, 90]), scale=2)
    assert (facts.input_tok_s, facts.output_tok_s, facts.prefix_reuse) == (1400, 100, 0.25)
    assert facts.output_rates[::30] == pytest.approx([50, 150])
    assert "700 tok/s" in cli(f"show {path}").stdout
    assert cli(f"show {path} --input 350 --json").json["requests"] == 240
    for command in ("plan", "schedule"):
        result = cli(f"{command} qwen3-8b --trace {path}")
        assert (result.exit_code, "--output" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("openai.csv", {"output": 50}, "has its own lengths"),
        ("anthropic.csv", {"input": 700, "output": 50}, "not both"),
        ("anthropic.csv", {"output": 9000}, "under two requests"),
    ],
)
def test_a_length_that_cannot_count_is_refused(usage, name, options, message):
    with pytest.raises(InputError, match=message):
        planner.show(usage(name, 60, [30, 90]), **options)


@pytest.mark.parametrize("length", [{"output": 100}, {"input": 1400}])
def test_a_plan_keeps_the_length_that_counted_its_requests(usage, tmp_path, length):
    path = usage("anthropic.json", 60, [120, 360])
    plan = planner.plan("qwen3-8b", trace=path, **length, **SMALL)
    load = plan.services[0].workload
    assert (plan.services[0].mean_rate, load.input, load.output) == (2, 1400, 100)
    assert any("counts no requests" in note for note in plan.assumptions)
    (saved := tmp_path / "plan.json").write_text(plan.model_dump_json())
    assert planner.replay(saved, trace=path).rate == pytest.approx(2)
    (case,) = planner.whatif("qwen3-8b", keep=saved, vary=["speed=25"]).cases
    assert case.gpus == plan.gpus


def test_a_tail_from_totals_says_what_it_assumed(usage):
    path = usage("anthropic.csv", 60, [60, 120])
    plan = planner.plan("qwen3-8b", trace=path, output=50, percentile=99, **SMALL)
    assert plan.tail
    assert any("percentile" in note and "at random" in note for note in plan.assumptions)


@pytest.mark.parametrize(("name", "step"), [("openai.csv", 60), ("anthropic.json", 3600)])
def test_totals_give_the_days_curve_with_its_idle_ends(usage, name, step):
    rates = [0] * 8 + [1, 2, 3] * 4 + [0] * 4
    path = usage(name, step, np.repeat(rates, 3600 // step).dot(step).tolist())
    day = planner.schedule("qwen3-8b", trace=path, **length_for(name), **SMALL)
    # An idle hour is sized for one request.
    assert day.rates == pytest.approx([rate or 1 / 3600 for rate in rates])
    assert not any("flat" in note for note in day.assumptions)


@pytest.mark.parametrize("counts", [[86400, 3 * 86400], [3 * 86400]])
def test_totals_by_the_day_size_a_plan_but_show_no_curve(usage, counts):
    asked = {"trace": usage("anthropic.csv", 86400, counts), "output": 50, **SMALL}
    assert planner.plan("qwen3-8b", **asked).services[0].targets.rate == pytest.approx(3)
    with pytest.raises(InputError, match="do not show a day's curve"):
        planner.schedule("qwen3-8b", **asked)


@pytest.mark.parametrize(("second", "seconds"), [("46172", 2 * 86400), ("46171.0416666667", 7200)])
def test_dates_that_a_spreadsheet_saved_as_its_days(tmp_path, second, seconds):
    text = f"usage_date_utc,uncached_input_tokens,output_tokens\n46171,90,9\n{second},90,9\n"
    (path := tmp_path / "log.csv").write_text(text)
    assert planner.show(path).duration_s == pytest.approx(seconds)


def test_a_report_with_no_usage_gets_a_logs_error(usage):
    with pytest.raises(InputError, match='no key for "input"'):
        planner.show(usage("openai.json", 60, [0, 0]))


def test_each_row_has_its_own_period(tmp_path):
    rows = "3000,3600,600,900,900\n3600,7200,3600,4000,4000\n"
    (path := tmp_path / "log.csv").write_text("start,end,requests,in,out\n" + rows)
    assert planner.show(path).rates == pytest.approx([1] * 60)


def test_a_billion_requests_are_planned_without_making_them_up(usage):
    path = usage("openai.csv", 3600, [3600 * (200 + 400 * (h % 24 >= 12)) for h in range(720)])
    tracemalloc.start()
    facts, peak = planner.show(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (facts.requests, facts.rate, facts.peak_rate_hour) == (1_036_800_000, 400, 600)
    assert peak < 50e6
    assert planner.schedule("qwen3-8b", trace=path, **SMALL).rates == (200,) * 12 + (600,) * 12


@pytest.mark.parametrize("counts", [[600, 0, 60, 1200], [0, 1200, 0, 600]])
def test_only_the_busiest_stretch_of_long_totals_is_played(usage, monkeypatch, counts):
    monkeypatch.setattr(totals, "MAX_PLAYED", 1000)
    trace = load_trace(usage("openai.json", 60, counts))
    assert (len(trace), trace.rate) == pytest.approx((1000, 20), rel=0.002)
    assert (set(trace.input), set(trace.cached), set(trace.output)) == ({700}, {175}, {50})
    assert "busiest stretch of 1,000" in trace.warnings[0]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("marks", "warning"),
    [
        ([{"has_more": True, "next_page": "x"}], "one page of a longer answer"),
        ([{"has_more": True}, {"has_more": False}], None),
        ([{"total_pages": 3}, {"total_pages": 3}], "2 pages of 3"),
        ([{"total_pages": 2}, {"total_pages": 2}], None),
    ],
)
def test_pages_are_joined_and_missing_ones_are_named(tmp_path, indent, marks, warning):
    buckets = openai_buckets(60, [30, 30])
    pages = [page([bucket], indent, **mark) for bucket, mark in zip(buckets, marks, strict=False)]
    (path := tmp_path / "usage.json").write_text("".join(pages))
    facts = planner.show(path)
    assert facts.requests == 30 * len(pages)
    assert [warning in note for note in facts.warnings if "page" in note] == (
        [True] if warning else []
    )


PIECES = [*'09,.:-"{}[]\n', "null", "1e999", "9" * 15, "[]", "{}", "true", '"results":[[]],']


@pytest.mark.parametrize("name", FORMS)
def test_damaged_totals_are_sound_or_an_error_that_names_the_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(totals, "MAX_PLAYED", 200)
    rng, read = random.Random(name), 0
    for case in range(120):
        text = FORMS[name](rng.choice([60, 86400]), [3, 0, 40])
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randrange(4) :]
        (path := tmp_path / f"log{case}.csv").write_text(text)
        try:
            facts, trace = planner.show(path), load_trace(path, output=50)
        except InputError as error:
            assert path.name in str(error)
            continue
        read += 1
        json.dumps(facts.model_dump(), allow_nan=False)
        assert trace.arrival[0] == 0 < trace.rate
        assert (np.diff(trace.arrival) >= 0).all()
        assert min(trace.input.min(), trace.output.min()) >= 1
    assert read > 10
