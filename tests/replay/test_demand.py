"""A service whose demand is a trace or distributions, and `show` of a trace."""

import math

import numpy as np
import pytest

import planner
from planner.features.replay.playing import poisson
from planner.question.scenario import question_of
from planner.testing import plan_for

MODEL = "qwen3-8b"  # Takes 40,960 tokens.
Z99 = 2.32635


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("t,input,output,cached\n0,100,100,0\n1,1000,300,600\n4,1900,200,0\n,9,9,0\n")
    return path


@pytest.fixture
def scenario(tmp_path, log):
    def write(keys):
        path = tmp_path / "mine.toml"
        path.write_text(f'[[service]]\nmodel = "{MODEL}"\n{keys}\n')
        return path

    return write


def service(source=MODEL, **options):
    return question_of(source, options).service


def test_a_trace_gives_the_rate_and_the_workload(log):
    question = question_of(MODEL, {"trace": log, "scale": "4"})
    own, load = question.service, question.service.workload
    assert (own.targets.rate, own.traffic.trace, own.traffic.scale) == (2, str(log), 4)
    assert (load.input, load.output, load.longest, load.prefix_hit) == (1000, 200, 2100, 0.2)
    assert load.context == pytest.approx((150 * 100 + 1150 * 300 + 2000 * 200) / 600)
    assert "Rows skipped: 1 with no time." in question.notes
    assert service(trace=log, prefix_hit=0).workload.prefix_hit == 0


def test_a_rare_request_beyond_the_models_limit_is_counted(log):
    log.write_text(
        "t,input,output\n0,90000,960\n" + "".join(f"{t},2000,40\n" for t in range(1, 20))
    )
    question = question_of(MODEL, {"trace": log})
    assert question.service.workload.longest == 40_960
    assert "Requests that are too long for Qwen3-8B, and are refused: 1." in question.notes


@pytest.mark.parametrize("key", ["rate", "users", "context"])
def test_a_figure_beside_a_trace_is_refused(log, scenario, key):
    with pytest.raises(planner.InputError, match=f"give trace or {key}"):
        service(trace=log, **{key: 5})
    with pytest.raises(planner.InputError, match=f"mine.toml.*give trace or {key}"):
        service(scenario(f'trace = "log.csv"\n{key} = 5'))


def test_a_length_beside_a_trace_holds(log):
    own, changed = service(trace=log), service(trace=log, output=5)
    assert (changed.workload.output, changed.workload.input) == (5, own.workload.input)
    assert changed.targets.rate == own.targets.rate


def test_a_scale_needs_a_trace():
    with pytest.raises(planner.InputError, match="scale: applies to a trace"):
        service(scale=2)


def test_options_override_a_scenario_either_way(log, scenario):
    assert service(scenario("users = 9\ninput = 77"), trace=log).workload.input == 1000
    traced = scenario('trace = "log.csv"\nscale = 2')
    assert (service(traced).targets.rate, service(traced, scale=6).targets.rate) == (1, 3)
    assert service(traced, rate=5).traffic.scale == 10
    own = service(traced, input=77)
    assert (own.workload.input, own.workload.output, own.targets.rate) == (77, 200, 1)
    assert own.traffic is None


def test_two_percentiles_are_a_lognormal(scenario):
    sigma = math.log(3000 / 800) / Z99
    typed = service(input="p50=800, p99=3,000")
    assert typed.workload.input == round(800 * math.exp(sigma**2 / 2))
    assert service(scenario('input = { median = 800, p99 = "3k" }')) == typed


def test_long_replies_weigh_more_in_the_context():
    load = service(input=500, output={"mean": 1000, "sd": 600}).workload
    assert load.output == 1000
    assert load.context == pytest.approx(500 + (1000**2 + 600**2) / 1000 / 2, rel=1e-3)


def test_samples_have_the_stated_figures_and_fit_the_plan():
    own = service(input="min=50,p50=800,p90=1k,p99=7k,max=9k", output="mean=1000,sd=600")
    trace = poisson(own, 10, 200_000, seed=1)
    assert np.percentile(trace.input, [50, 90, 99]) == pytest.approx([800, 1000, 7000], rel=0.05)
    assert (trace.input.min(), trace.input.max()) == (50, 9000)
    assert (trace.output.mean(), trace.output.std()) == pytest.approx((1000, 600), rel=0.02)
    assert (trace.input + trace.output).max() <= own.workload.longest


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("p50=800", "two or more percentiles"),
        ("mean=800,p99=900", "or a mean and an sd"),
        ("p50=800,p99=700", "cannot be shorter"),
        ("p50=800,median=900", "twice"),
        ("p50=800,q3=900", 'unknown key "q3"'),
        ("p50=800,p99=lots", "p99: .* not a number"),
        ("p50=50k,p99=90k", "takes at most 40,960"),
    ],
)
def test_a_faulty_distribution_is_refused(typed, message):
    with pytest.raises(planner.InputError, match=f"input: .*{message}"):
        service(input=typed)


def test_a_varied_rate_scales_the_trace(log):
    (service,) = plan_for(MODEL, {"rate": 5}, trace=log, gpu="h100").services
    assert service.traffic.scale == 10


@pytest.mark.parametrize("traffic", ["--trace {}", "--rate 1 --input p50=800,p99=7k"])
def test_a_saved_plan_keeps_its_traffic(cli, log, tmp_path, traffic):
    planned = cli(f"plan {MODEL} --gpu h100 {traffic.format(log)} --json")
    (saved := tmp_path / "plan.json").write_text(planned.stdout)
    (kept,) = planner.WhatIf(**cli(f"whatif {MODEL} --keep {saved} --json").json).services
    (asked,) = planner.load_plan(saved).services
    assert (kept.workload, kept.mean_rate) == (asked.workload, pytest.approx(asked.mean_rate))
    assert kept.traffic.model_copy(update={"peak": 1.0}) == asked.traffic


def test_a_report_never_replaces_the_trace(cli, log):
    assert cli(f"plan {MODEL} --gpu h100 --trace {log} --csv {log}").exit_code == 2
    assert log.read_text().startswith("t,input")


def test_show_finds_the_peaks_of_a_file_with_any_name(cli, tmp_path):
    times = [*range(121), *[35.5] * 30]
    (path := tmp_path / "log").write_text("t,in,out\n" + "".join(f"{t},9,3\n" for t in times))
    facts = cli(f"show {path} --json").json
    peaks = [facts[f"peak_rate_{window}"] for window in ("10s", "minute", "hour")]
    assert (facts["requests"], facts["rate"], peaks) == (151, 1.25, [4, 1.5, None])
    assert planner.show(path, scale=2).rate == 2.5
    assert "4.00 req/s over 10 s" in cli(f"show {path}").stdout
    assert cli("show h100 --scale 2").exit_code == 2
