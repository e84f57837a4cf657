"""The shipped coefficients must not get worse. The limits are today's figures, rounded up."""

from statistics import fmean

import pytest

import planner
from benchmarks import checks, labs, memory


@pytest.fixture(scope="module")
def runs(shared_data):
    return planner.validate(shared_data / "runs.csv")


@pytest.fixture(scope="module")
def newer(shared_data):
    return planner.validate(shared_data / "newer" / "inferencex.csv")


def test_every_run_is_predicted_and_errors_stay_where_they_are(runs):
    errors = runs.overall
    assert errors.tpot.runs == len(runs.rows) >= 2328
    assert errors.tpot.median < 0.083
    assert errors.tpot.p90 < 0.27
    assert errors.throughput.median < 0.093
    assert errors.ttft.median < 0.16
    assert 0.75 < errors.inside_range < 0.95
    assert max(group.tpot.median for group in runs.groups["gpu"].values()) < 0.115


def test_the_newer_runs(newer):
    assert newer.overall.tpot.runs >= 4119
    assert newer.overall.tpot.median < 0.08
    assert newer.overall.tpot.p90 < 0.33


@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_dp_attention_in_one_pool_is_not_predicted_too_fast(newer, engine):
    rows = [r for r in newer.rows if r.run.dp > 1 and not r.run.is_split and r.run.engine == engine]
    assert len(rows) > 50
    assert abs(labs.errors_of(rows).tpot.bias) < 0.1


def test_the_newest_dated_runs_whose_tpot_was_not_fitted(shared_data):
    assert labs.errors_of(checks.newest_runs(shared_data)).tpot.median < 0.11


def test_other_laboratories(shared_data):
    files = labs.closed_loops(shared_data)
    errors = labs.errors_of([row for rows in files.values() for row in rows])
    assert errors.tpot.median < 0.135
    assert errors.tpot.p90 < 0.35
    assert errors.ttft.median < 0.3
    assert labs.worst_first_token(files["lmsys_pipeline"]) < 0.07


def test_choosing_loses_little(runs):
    loss, misses = checks.choices(runs.rows)
    assert loss < 0.15
    assert misses < 0.09


def test_one_stream_on_older_and_consumer_cards(shared_data):
    assert planner.validate(shared_data / "runs_one_stream.csv").overall.tpot.median < 0.11


def test_first_tokens_of_earlier_builds(shared_data):
    assert planner.validate(shared_data / "runs_first_token.csv").overall.ttft.median < 0.21


def test_memory_agrees_with_vllms_logs(shared_data):
    weights, room = checks.memory_errors(shared_data).T
    assert len(weights) >= 12
    assert abs(weights).max() < 0.02
    assert room.min() > -2.5
    assert room.max() < 1


@pytest.mark.parametrize(
    ("on_h100", "logs", "weights", "room"), [(True, 45, 0.1, 0.18), (False, 17, 0.42, 0.87)]
)
def test_mean_memory_errors_over_all_logs_in_gib(shared_data, on_h100, logs, weights, room):
    errors = [error for error in memory.errors(shared_data) if error.on_h100 == on_h100]
    assert len(errors) >= logs
    assert fmean(abs(error.weights) for error in errors) < weights
    assert fmean(abs(error.room) for error in errors) < room


@pytest.mark.parametrize(("name", "error"), checks.published_errors(checks.PUBLISHED).items())
def test_published_deployments_that_were_not_fitted(name, error):
    assert abs(error) < (0.28 if name == "Ant Group, H20 prefill" else 0.25)
