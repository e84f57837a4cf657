"""Files that the tools really wrote. Expected values were read from the files by eye."""

import pytest

from planner.readers.benchmarks import read_benchmarks
from planner.spec.errors import InputError

# file, levels, which; input, output, concurrency, TTFT, TPOT, tok/s, closed loop
READ = [
    ("vllm_2026_capped.json", 1, 0, 4007, 501.1, 25, 1234.8, 196.58, 123.45, True),
    ("vllm_2026_rate.json", 1, 0, 241.1, 205.4, 0.298 * 20.26, 353.5, 98.6, 61.2, False),
    ("vllm_2026_specdecode.json", 1, 0, 4119, 485.5, 0.0811 * 1390.5, None, 3024, 39.37, False),
    ("vllm_2025_appended.json", 6, 0, 999, 269.8, 8.369 * 3.740, 52.87, 13.69, 2258, False),
    ("vllm_2025_appended.json", 6, 2, 999, 266.9, 31.18 * 20.82, None, 53.14, 8321, False),
    ("sglang_2024_rate_sweep.jsonl", 6, 0, 508.7, 534.5, 7.884, 85.75, 14.54, 537.4, False),
    ("sglang_2025_concurrency.jsonl", 2, 1, 265, 61.8, 32, 37.14, 9.195, 3151, True),
    ("sglang_2025_disaggregated.jsonl", 1, 0, 1089, 258.8, 95.03, None, 9.332, 665.5, False),
    ("guidellm_2025_unversioned.json", 1, 0, 257.1, 128, 1, 16.38, 4.924, 198.1, True),
    ("guidellm_0.6_v1_sweep.json", 5, 1, 3031, 30.88, 21.22, None, 28.05, 35.39, False),
    ("guidellm_0.6_v1_sweep.json", 5, 3, 3080, 32.48, 1.66, 1046.7, 27.81, 30.67, False),
    ("aiperf_2025-11_flat.json", 1, 0, 100, 200, 2, 35.5, 18.52, 100.65, True),
    ("aiperf_2026_phases.json", 1, 0, 466.4, 227.9, 8, 84.91, 9.258, 756.9, True),
    ("aiperf_2026.csv", 1, 0, 466.4, 227.9, 3.32 * 2.187, 84.91, 9.26, 756.9, False),
]


@pytest.mark.parametrize("row", READ, ids=lambda row: f"{row[0]}-{row[2]}")
def test_a_sample_gives_its_figures(shared_data, row):
    name, count, index, *figures, is_closed_loop = row
    benchmarks = read_benchmarks(shared_data / "samples" / name).benchmarks
    b = benchmarks[index]
    found = [b.input_tokens, b.output_tokens, b.concurrency, b.ttft_ms, b.tpot_ms, b.output_tok_s]
    assert len(benchmarks) == count
    assert found == [figure and pytest.approx(figure, rel=2e-3) for figure in figures]
    assert b.is_closed_loop == is_closed_loop
    assert name.startswith(b.tool.lower())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("aiperf_2025-10_records.json", "11 of 100 requests failed"),
        ("aiperf_2025-10.csv", "11 of 100 requests failed"),
        ("genai_perf_nonstreaming.json", "not streamed"),
        ("genai_perf_streaming.json", "2,566 output tokens a request where 500"),
        ("genai_perf_analyze.csv", "p99 latencies only"),
        ("guidellm_0.8_v2_mock.json", "mock server"),
        ("mooncake_synthetic_head.jsonl", "is not a benchmark result"),
    ],
)
def test_a_sample_is_refused(shared_data, name, reason):
    with pytest.raises(InputError, match=reason) as caught:
        read_benchmarks(shared_data / "samples" / name)
    assert name in caught.value.place


@pytest.mark.parametrize(
    ("name", "old", "new", "output", "tpot"),
    [
        ("aiperf_2025-10_records.json", '"error_request_count"', '"other"', 242.97, 27.615),
        ("aiperf_2025-10.csv", "Error Request Count", "Other", 242.97, 27.62),
        ("guidellm_0.8_v2_mock.json", "mock", "real", 8, 1.046),
    ],
)
def test_a_refused_layout_is_read_without_its_fault(
    shared_data, tmp_path, name, old, new, output, tpot
):
    text = (shared_data / "samples" / name).read_text(encoding="utf-8")
    (tmp_path / name).write_text(text.replace(old, new), encoding="utf-8")
    found = read_benchmarks(tmp_path / name).benchmarks[0]
    assert (found.output_tokens, found.tpot_ms) == pytest.approx((output, tpot), rel=1e-3)


def test_our_own_runs_are_left_to_their_reader(shared_data):
    assert read_benchmarks(shared_data / "runs.csv") is None
