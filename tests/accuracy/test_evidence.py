"""What an answer says of the runs behind it, and the ranges that follow."""

import csv
from collections import defaultdict

import pytest

import planner
from planner.physics.drafts import measured_yields
from planner.report import evidence
from planner.spec import catalogue
from tests.accuracy.simulated import LOADS, write

LLAMA = {"model": "llama-3.1-70b", "tp": 4, "weights": "fp8", "batch": 8}


def estimate(**options):
    options = LLAMA | options
    return planner.estimate(options.pop("model"), **options)


def width(replica):
    low, high = replica.ranges["tpot_ms"]
    return high / low


def test_ranges_are_narrow_where_we_know_and_wide_where_we_do_not():
    levels = [
        estimate(gpu="h100", engine="vllm"),
        estimate(gpu="h100", engine="sglang"),
        estimate(gpu="h100", engine="vllm", model="llama-3.1-405b", tp=8),
    ]
    assert [each.evidence for each in levels] == ["measured", "related", "none"]
    assert width(levels[0]) < width(levels[1]) <= width(levels[2])
    assert 0 == levels[2].evidence_runs < levels[0].evidence_runs < levels[1].evidence_runs


def test_the_runs_and_their_period_are_those_of_the_files(shared_data):
    with (shared_data / "runs.csv").open(encoding="utf-8") as file:
        runs = [run for run in csv.DictReader(file) if run["model"] == "llama-3.1-70b"]
    months = [run["exported"] for run in runs if run["gpu"] in ("mi300x", "mi325x")]
    seen = estimate(gpu="mi300x", engine="vllm")
    assert (seen.evidence_runs, seen.evidence_period) == (len(months), (min(months), max(months)))


@pytest.mark.parametrize("elsewhere", [{"gpu": "h100", "engine": "custom"}, {"gpu": "ascend-910c"}])
def test_a_models_runs_say_nothing_of_an_unmeasured_engine_or_vendor(elsewhere):
    assert estimate(**elsewhere).evidence == "none"


def test_the_first_screen_has_the_runs_and_their_period(cli):
    text = cli("plan llama-3.1-70b --gpu mi300x --engine vllm --speed 20 --rate 2").stdout
    first_screen = " ".join(" ".join(text.splitlines()[:24]).split())
    line = "evidence measured: 120 runs of this model on this GPU generation and engine, Oct 2025"
    assert line in first_screen


def test_a_runner_up_with_better_evidence_is_named_only_within_the_error(cli):
    """On vLLM this model has runs on Hopper, and too few on Ampere."""
    options = {"engine": "vllm", "weights": "bf16", "speed": 20, "rate": 5}
    gpus = {
        gpu: planner.plan("llama-3.1-70b", gpu=gpu, whole_instances=False, **options).gpus
        for gpu in ("h100", "a100")
    }

    def first_screen(h100_over_a100):
        price = h100_over_a100 * gpus["a100"] / gpus["h100"]
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        prices = f"--gpu h100,a100 --price a100=1,h100={price} --no-whole-instances"
        return " ".join(cli(f"plan llama-3.1-70b {flags} {prices}").stdout.splitlines()[:24])

    said = " ".join(first_screen(1.05).split())
    assert "with vLLM has better evidence (measured), and costs 5% more" in said
    assert "--gpu h100 --engine vllm" in said
    assert "better evidence" not in first_screen(3)
    assert "better evidence" not in first_screen(0.95)


def test_of_equal_bills_the_one_with_more_evidence_is_chosen():
    asked = {"model": "gpt-oss-120b", "gpu": "b200", "speed": 50, "rate": 3}
    each = [planner.plan(**asked, engine=engine) for engine in ("vllm", "sglang")]
    assert [(plan.gpus, plan.lead.evidence) for plan in each] == [(1, "measured"), (1, "related")]
    assert planner.plan(**asked).lead.engine == "vllm"


def test_only_a_calibrations_runs_with_a_tpot_are_evidence(tmp_path):
    def evidence_with(**measured):
        runs = [load | {"model": "qwen3-8b"} | measured for load in LOADS[:1] * 3]
        out = tmp_path / "c.toml"
        planner.calibrate(write(tmp_path / "runs.csv", runs), model="qwen3-8b", gpu="h100", out=out)
        return planner.estimate("qwen3-8b", gpu="h100", calibration=out).evidence

    assert (evidence_with(ttft_ms=30), evidence_with(tpot_ms=8)) == ("none", "measured")


def test_pools_with_different_evidence_are_told_apart():
    plan = planner.plan("llama-3.1-70b", gpu="h100", engine="vllm", speed=20, rate=2)
    unknown = {"service": "code", "evidence": "none", "evidence_runs": 0}
    line = evidence.of_pools([plan.lead, plan.lead.model_copy(update=unknown)])
    measured = f"measured for {plan.lead.service} ({plan.lead.evidence_runs} runs)"
    assert (line.text, line.tone) == (f"{measured}; none for code", "warning")


def test_a_step_yields_what_was_measured_for_that_model_and_length():
    on = {"gpu": "b200", "engine": "sglang", "tp": 8}
    drafting = planner.estimate("glm-5.2", draft_tokens=3, **on)
    assert drafting.accepted == 2.99
    assert any("as measured on coding prompts" in note for note in drafting.assumptions)
    assert planner.plan("glm-5.2", speed=50, draft_tokens=1, **on).lead.accepted == 1.84
    assert planner.estimate("glm-5.2", draft_tokens=3, accepted=2, **on).accepted == 2


def test_each_models_yields_are_the_least_that_were_measured(shared_data):
    least = defaultdict(dict)
    with (shared_data / "newer" / "acceptance.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            curve = least[row["model"].removesuffix("-fp8").removesuffix("-nvfp4")]
            length, tokens = int(row["draft_tokens"]), float(row["accepted"])
            curve[length] = min(curve.get(length, tokens), tokens)
    models = [m for m in catalogue.models().values() if m.can_draft and m.name in least]
    assert len(models) >= 5
    for model in models:
        assert dict(enumerate(model.accepted, start=1)) == least[model.name]


def test_yields_belong_to_a_draft_and_not_to_a_name():
    kimi = catalogue.find_model("kimi-k2.5")
    tuned = kimi.model_copy(update={"name": "ours", "accepted": ()})
    assert measured_yields(tuned) == kimi.accepted
    other = kimi.draft.model_copy(update={"source": "ours/draft"})
    assert measured_yields(tuned.model_copy(update={"draft": other})) == ()


def test_a_model_file_cannot_accept_more_than_it_drafts(edited):
    with pytest.raises(planner.InputError, match=r"2 draft tokens cannot yield 3\.5"):
        planner.show(edited("models/glm-5.2.toml", "[1.84, 2.5,", "[1.84, 3.5,"))
