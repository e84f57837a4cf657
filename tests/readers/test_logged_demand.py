"""The demand in a log that turned requests away, lost their lengths or rounded their times."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

import planner
from planner.question.demand import load_trace
from planner.readers.traces import read_log
from planner.spec.errors import InputError

START = datetime(2026, 3, 14)


@pytest.fixture
def log(tmp_path):
    def write(header, rows):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "log.csv").write_text("\n".join(lines))
        return tmp_path / "log.csv"

    return write


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "unserved",
    ["2000,0,429", "0,0,503", ",,200", "2000,0,200", "2000,7,500", "0,0,failure", ",300,"],
)
def test_a_request_that_was_not_served_is_demand(log, unserved):
    rows = [(t / 10, unserved if t % 5 else "2000,300,200") for t in range(101)]
    facts = planner.show(log("time_s,input,output,status", rows))
    assert (facts.rate, facts.input.mean, facts.output.mean) == (10, 2000, 300)


def test_a_request_that_no_server_would_take_is_no_demand(log):
    rows = [(0, 50, 5, 200), (1, 900_000, 0, 400), (2, 0, 0, 401), (4, 50, 5, 200)]
    facts = planner.show(log("time_s,input,output,status", rows))
    assert (facts.requests, facts.input.max, facts.skipped) == (2, 50, {"rejected as invalid": 2})


def test_missing_lengths_follow_all_the_served_requests_and_known_ones_stay(log):
    served = [(0, 100, 10, 50), (1, 300, 30, 150)]
    path = log("t_s,in,out,cached", [*served, *((t, "", "", "") for t in range(2, 10))])
    trace = read_log(path)
    assert (trace.input.mean(), trace.output.mean(), trace.cached.mean()) == (200, 20, 100)
    assert list(trace.input) == list(read_log(path).input)
    trace = read_log(log("t_s,in,out,cached", [*served, (2, 5000, 0, 0)]))
    assert (trace.input[-1], trace.cached[-1]) == (5000, 2500)


def test_a_streams_chunks_and_a_transcripts_other_lines_are_no_requests(tmp_path):
    usage = {"usage": {"prompt_tokens": 40, "completion_tokens": 4}}
    lines = [
        {"t_s": 0, "type": "user"},
        {"t_s": 1, "id": "chatcmpl-a", "usage": None},
        {"t_s": 1, "id": "chatcmpl-a"} | usage,
        {"t_s": 5, "id": "chatcmpl-b", "usage": None},
        {"t_s": 5, "id": "chatcmpl-b", "usage": None},
    ]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    trace = read_log(path)
    assert (list(trace.arrival), list(trace.input)) == ([0, 4], [40, 40])


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("requests,in,out,status", [(0, 60, 6000, 600, 200), (0, 240, 0, 0, 429)]),
        ("successful_requests,in,out,failed_requests", [(0, 60, 6000, 600, 240)]),
    ],
)
def test_totals_count_what_they_turned_away(log, header, rows):
    facts = planner.show(log(f"t_s,{header}", [*rows, *((60, *row[1:]) for row in rows)]))
    assert (facts.rate, facts.input.mean, facts.output.mean) == (5, 100, 10)


@pytest.mark.parametrize(
    ("step", "rows_each", "tokens"),
    [
        (3600, 1, 72e6),
        (86400, 1, 9e9),
        (3600, 1, 9000),
        (60, 1, 9000),
        (300, 1, 9000),
        (60, 3, 6e6),
    ],
)
def test_totals_with_no_count_need_one_or_a_mean_length(log, step, rows_each, tokens):
    rows = [(at(step * n), tokens + k, tokens / 10) for n in range(4) for k in range(rows_each)]
    path = log("time,input_tokens,output_tokens", rows)
    with pytest.raises(InputError, match=r'--output 400.*column "requests"'):
        planner.plan("qwen3-8b", gpu="h100", trace=path)
    facts = planner.show(path, output=100)
    assert facts.rate == pytest.approx(rows_each * tokens / 10 / 100 / step)
    assert facts.input.mean == pytest.approx(1000)


def test_rare_requests_by_the_minute_are_no_totals(log):
    trace = load_trace(log("time,in,out", [(at(60 * m), 900, 90) for m in (0, 7, 9, 31)]))
    assert list(trace.arrival) == [0, 420, 540, 1860]


@pytest.mark.parametrize("step", [1, 60, 300, 3600, 86400])
def test_rounded_times_are_spread_over_their_period(log, step):
    counts = [200, 600, 200, 200]
    rows = [(at(step * n), 100 + n, 10) for n, count in enumerate(counts) for _ in range(count)]
    trace = load_trace(log("time,in,out", rows))
    assert trace.rate == pytest.approx(300 / step, rel=0.01)
    tenths = np.histogram(trace.arrival[trace.input == 101] / step, np.linspace(1, 2, 11))[0]
    assert tenths == pytest.approx([60] * 10, abs=25)
    # As in a Poisson stream, and unlike even gaps.
    gaps = np.diff(trace.arrival[trace.input == 101])
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.2)


def test_bursts_in_seconds_from_a_start_are_meant(log):
    trace = load_trace(log("time_s,in,out", [(t, 9, 9) for t in (0, 0, 0, 60, 60, 60)]))
    assert list(trace.arrival) == [0, 0, 0, 60, 60, 60]


def test_totals_that_lack_one_sum_keep_their_period(log):
    rows = [(at(0), "", 360_000), (at(3600), 7_200_000, 720_000), (at(7200), 3_600_000, "")]
    facts = planner.show(log("time,input_tokens,output_tokens", rows), output=100)
    assert (facts.requests, facts.input.mean) == (14_400, pytest.approx(1000))


def test_sums_at_odd_times_are_no_requests(log):
    with pytest.raises(InputError, match=r'too many for a request.*column "requests"'):
        read_log(log("time,in,out", [(at(3601 * n), 72e6, 9e6) for n in range(3)]))
