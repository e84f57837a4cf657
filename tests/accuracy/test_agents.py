"""Long conversations, against InferenceX's runs of coding agents."""

from statistics import median

import pytest

from benchmarks import agents


@pytest.fixture(scope="module")
def rows(shared_data):
    return agents.rows_of(shared_data)


def test_the_cache_holds_as_many_tokens_as_the_servers_logged(rows):
    assert len(rows) >= 14
    assert max(map(abs, agents.errors_of(rows, "Cache tokens, as built then"))) < 0.035


def test_the_planned_tpot_is_near_the_measured_one(rows):
    assert median(map(abs, agents.errors_of(rows, "TPOT, planned"))) < 0.25


def test_gpu_hits_are_near_the_measured_ones(rows):
    """Even a lone session measured 4.5 to 19 points under its ideal, which no cache explains."""
    gaps = [row.gpu_hit - hit for row in rows if (hit := row.run["gpu_hit_rate"])]
    assert median(map(abs, gaps)) < 0.12


def test_the_run_that_lost_most_gpu_hits_is_the_one_planned_to(rows):
    measured = [row for row in rows if row.run["gpu_hit_rate"]]
    worst = min(measured, key=lambda row: row.run["gpu_hit_rate"])
    assert min(measured, key=lambda row: row.gpu_hit) is worst


def test_the_host_keeps_what_the_gpus_evict(rows):
    """A miss takes many seconds, so a median TTFT under one shows that prefixes were found."""
    quick = [row for row in rows if row.run["ttft_ms"] < 1000]
    assert max(row.logged.host_hit for row in quick) > 0.2
    for row in quick:
        assert row.logged.prefix_hit == pytest.approx(row.run["ideal_hit_rate"], abs=0.005)
