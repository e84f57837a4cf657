"""The table of corrections: who gets a row, and how a fit makes one."""

from collections import Counter
from dataclasses import replace
from statistics import median

import numpy as np
import pytest

import planner
from planner.features.accuracy.corpus import corpus_around, read_cases
from planner.features.accuracy.fitting import fit_corrections
from planner.features.accuracy.predict import Predictor, as_trials
from planner.features.accuracy.terms import recency_of
from planner.physics.corrections import LEVELS, Build, Corrections, default_corrections
from planner.spec import catalogue
from tests.accuracy.simulated import DEFAULTS, LOADS, simulated, write

SLOW_BUILD = {"gpu": "mi325x", "engine": "sglang", "tp": 8, "batch": 8}


def bare_tpot(cases, corrections=None):
    predictor = Predictor(cases, corrections=corrections or Corrections())
    return predictor(as_trials(DEFAULTS))["tpot"][0]


@pytest.fixture
def runs_at(tmp_path):
    """Runs that take so many times as long as the physics alone says."""

    def make(times, loads=LOADS, **columns):
        cases = read_cases(write(tmp_path / "runs.csv", [load | columns for load in loads]))
        return [
            replace(case, run=case.run.model_copy(update={"tpot_ms": 1000 * tpot * times}))
            for case, tpot in zip(cases, bare_tpot(cases), strict=True)
        ]

    return make


def slowdown(corrections, cases):
    return median(bare_tpot(cases, corrections) / bare_tpot(cases))


def test_a_slow_build_is_corrected_and_its_sibling_gpu_inherits_that(runs_at):
    fitted = fit_corrections(runs_at(1.6) + runs_at(1, engine="sglang"), DEFAULTS)
    assert slowdown(fitted, runs_at(1)) == pytest.approx(1.6, rel=0.06)
    assert slowdown(fitted, runs_at(1, gpu="h200")) == pytest.approx(1.6, rel=0.1)
    for other in ({"engine": "sglang"}, {"gpu": "b200"}, {"model": "qwen3-32b"}):
        assert slowdown(fitted, runs_at(1, **other)) == pytest.approx(1, abs=0.04)


def test_another_dtype_gets_a_part_of_the_correction(runs_at):
    fitted = fit_corrections(runs_at(1.6), DEFAULTS)
    assert 1.1 < slowdown(fitted, runs_at(1, weight_dtype="fp8")) < 1.45


def test_one_run_moves_a_correction_less_than_many(runs_at):
    one, many = (fit_corrections(runs_at(0.8, loads), DEFAULTS) for loads in (LOADS[:1], LOADS))
    lone = runs_at(1, LOADS[:1])
    assert 0.8 < slowdown(many, lone) + 0.01 < slowdown(one, lone) < 1


def test_a_slow_first_build_does_not_condemn_a_gpu(runs_at):
    def after(first, second):
        runs = runs_at(1.8, LOADS * 3, exported=first) + runs_at(1.1, exported=second)
        return slowdown(fit_corrections(runs, DEFAULTS), runs_at(1))

    assert after("2025-10", "2026-06") == pytest.approx(1.1, abs=0.05)
    assert after("2026-06", "2026-06") > 1.6


def test_the_medians_of_july_count_as_older_than_the_runs_of_may(shared_data):
    cases = [c for c in corpus_around(shared_data / "runs.csv").runs if c.gpu.name == "mi325x"]
    cases = [c for c in cases if c.model.name == "deepseek-v3"]
    weights = dict(zip((c.run.exported for c in cases), recency_of(cases), strict=True))
    assert weights["2026-05"] > 2 * weights["2026-07"]


def test_the_fit_has_every_run_with_its_settings(shared_data):
    corpus = corpus_around(shared_data / "runs.csv")
    sources = Counter(case.run.source for case in corpus.all_runs)
    assert (sources["inferencex"], sources["sglang_docs"]) == (2328 + 410 + 4119, 100)
    assert sum(case.run.draft_tokens is not None for case in corpus.runs) >= 250
    assert sum(case.run.kv_dtype is not None for case in corpus.runs) >= 740


def test_each_shipped_row_is_of_a_level_and_has_the_runs_of_those_below_it():
    rows = default_corrections().rows
    builds = [key for key in rows if key.weights]
    assert {key.model for key in builds} <= set(catalogue.models())
    for key, row in rows.items():
        level = next(
            level
            for level in LEVELS
            if key.at(level) == key and all(getattr(key, name) for name in level)
        )
        if key.model:
            assert row.runs == sum(rows[build].runs for build in builds if build.at(level) == key)


def test_no_two_catalogue_models_share_their_corrections():
    models = catalogue.models()
    assert [catalogue.same_shape(model).name for model in models.values()] == list(models)


def test_corrections_go_by_shape_and_not_by_name(edited):
    known = planner.estimate("glm-5", **SLOW_BUILD)
    file = "models/glm-5.toml"
    renamed = planner.estimate(edited(file, "title = ", 'name = "ours"\ntitle = '), **SLOW_BUILD)
    assert (renamed.model, renamed.evidence, renamed.tpot_ms) == ("ours", "measured", known.tpot_ms)
    named = 'name = "glm-5"\nhidden = 6272'
    wider = planner.estimate(edited(file, "hidden = 6144", named), **SLOW_BUILD)
    assert (wider.model, wider.evidence) == ("glm-5", "none")
    assert wider.tpot_ms < known.tpot_ms / 1.1


def test_a_quantised_checkpoint_has_its_catalogue_models_runs(shared_data):
    on = {"gpu": "b200", "engine": "sglang", "tp": 8}
    converted = planner.estimate(shared_data / "configs" / "nvidia--DeepSeek-V3.1-NVFP4", **on)
    assert converted.model != "deepseek-v3"
    assert converted.evidence_runs == planner.estimate("deepseek-v3", **on).evidence_runs > 100


def test_an_engine_with_no_table_has_the_physics_alone():
    build = Build("amd", "deepseek-v4-pro", "cdna3", "vllm", "fp4")
    assert not np.allclose(default_corrections().of(build), 1)
    assert np.allclose(default_corrections().of(build._replace(engine="custom")), 1)


def test_a_calibration_multiplies_the_table_unless_it_was_fitted_without_it(tmp_path):
    load = {"input_tokens": 1000, "output_tokens": 500, "length_spread": 1e-6, "concurrency": 8}
    server = {"model": "deepseek-v4-pro", "gpu": "mi300x", "engine": "vllm", "weight_dtype": "fp4"}
    path = write(tmp_path / "runs.csv", [server | load | {"tp": 8}])
    (bare,), shipped = 1000 * bare_tpot(read_cases(path)), planner.validate(path).rows[0].tpot_ms
    assert shipped > 1.3 * bare

    def under(lines):
        head = 'model = "deepseek-v4-pro"\ngpu = "mi300x"\nengines = ["vllm"]\n'
        (tmp_path / "c.toml").write_text(f"{head}{lines}factors = {{ latency = 1 }}")
        return planner.validate(path, calibration=tmp_path / "c.toml").rows[0].tpot_ms

    assert (under(""), under("corrected = true\n")) == pytest.approx((bare, shipped))


def test_calibrating_on_the_predictions_changes_nothing(tmp_path):
    server = {"model": "deepseek-v4-pro", "gpu": "mi300x"}
    loads = [load | server | {"weight_dtype": "fp4", "tp": 8} for load in LOADS[:3]]
    calibration = planner.calibrate(simulated(tmp_path / "runs.csv", loads), **server).calibration
    assert calibration.corrected
    assert list(calibration.factors.values()) == pytest.approx([1] * 10, abs=0.01)


@pytest.mark.parametrize(
    ("group", "other", "evidence"),
    [
        ("layout", {"tp": 2}, "measured"),
        ("build", {"engine": "vllm", "gpu": "b200"}, "related"),
        ("model", {"model": "qwen3-32b"}, "none"),
    ],
)
def test_left_out_runs_cannot_pull_their_own_predictions(tmp_path, group, other, evidence):
    ten = (LOADS * 2)[:10]
    path = simulated(tmp_path / "runs.csv", ten + [load | other for load in ten])
    first = planner.validate(path, hold_out=group).rows
    rows = [row.run.model_dump(exclude_none=True) for row in first]
    slower = rows[:10] + [row | {"tpot_ms": 1.3 * row["tpot_ms"]} for row in rows[10:]]
    second = planner.validate(write(path, slower), hold_out=group)
    assert [r.tpot_ms for r in second.rows[10:]] == pytest.approx([r.tpot_ms for r in first[10:]])
    assert second.rows[0].tpot_ms > first[0].tpot_ms
    assert list(second.groups["evidence"]) == [evidence]
