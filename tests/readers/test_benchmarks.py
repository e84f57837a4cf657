"""Each tool's traps, on tiny files. Unless a test changes it, the run is 8 users whose requests
take 100 ms + 100 × 19 ms = 2 s, so 4 requests a second."""

import json
import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner.readers.benchmarks import read_benchmarks
from planner.spec.errors import InputError

FLAT = {
    "request_rate": "inf",
    "max_concurrency": 8,
    "duration": 50,
    "completed": 200,
    "total_input_tokens": 60_000,
    "total_output_tokens": 20_200,
    "output_throughput": 404,
    "median_ttft_ms": 90,
    "median_itl_ms": 7,
}
TIMES = {"mean_ttft_ms": 100, "mean_tpot_ms": 19, "median_tpot_ms": 18}
VLLM = FLAT | TIMES | {"tokenizer_id": "t", "num_prompts": 200}
SGLANG_2024 = FLAT | {
    "total_output_tokens_retokenized": 1,
    "request_rate": math.inf,
    "random_input_len": 600,
    "mean_e2e_latency_ms": 2000,
}
SGLANG = SGLANG_2024 | TIMES | {"concurrency": 7.9, "server_info": {"api_key": "SECRET"}}
METRICS = {
    "request_throughput": {"avg": 4},
    "request_latency": {"unit": "ms", "avg": 2000},
    "time_to_first_token": {"unit": "ms", "avg": 100, "p50": 90},
    "inter_token_latency": {"unit": "ms", "avg": 19, "p50": 18},
    "input_sequence_length": {"avg": 300},
    "output_sequence_length": {"avg": 101},
    "output_token_count": {"avg": 20},
    "output_token_throughput": {"avg": 404},
    "request_count": {"avg": 200},
    "error_request_count": None,
}
AIPERF = METRICS | {"input_config": {"loadgen": {"concurrency": 8}}}
GENAI = METRICS | {"input_config": {"concurrency": 8, "output_tokens_mean": 100}}
WARM_UP = {"concurrency": 2, "exclude_from_results": True}
CSV = """Metric,avg,min,p99,p50
Time To First Token (ms),100.00,N/A,"1,200.00",90.00
Request Latency (ms),"2,000.00",N/A,N/A,N/A
Inter Token Latency (ms),19.00,1.00,40.00,18.00
Output Sequence Length (tokens),101.00,1.00,1.00,1.00
Input Sequence Length (tokens),300.00,1.00,1.00,1.00

Metric,Value
Output Token Throughput (per sec),404.00
Request Throughput (per sec),4.00

Metric,GPU,avg
GPU Power Usage (W),gpu0,80.00
"""


def guidellm(strategy=None, *, in_flight=7.9, old=False, backend=None, **totals):
    means = {
        "requests_per_second": 4,
        "request_concurrency": in_flight,
        "request_latency": 2,
        "prompt_token_count": 300,
        "output_token_count": 101,
        "output_tokens_per_second": 404,
    }
    medians = {
        "time_to_first_token_ms": 90,
        "inter_token_latency_ms": 18,
        "time_per_output_token_ms": 55,
    }
    metrics = {k: {"successful": {"mean": v, "median": 1}} for k, v in means.items()}
    metrics |= {k: {"successful": {"mean": v + 1, "median": v}} for k, v in medians.items()}
    metrics["request_concurrency"]["total"] = {"mean": 12}
    counts = {"request_totals": {"successful": 200, "errored": 0} | totals}
    config = {"strategy": strategy or {"type_": "concurrent", "streams": 8}, "backend": backend}
    if old:
        return {"args": config, "metrics": metrics} | counts
    return {"config": config, "metrics": metrics | counts}


def report(*levels):
    return {"benchmarks": list(levels)}


def without(data, *keys):
    return {key: value for key, value in data.items() if key not in keys}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("benchmarks") / "result"

    def run(*parts, encoding="utf-8"):
        text = "\n".join(part if isinstance(part, str) else json.dumps(part) for part in parts)
        path.write_bytes(text.encode(encoding))
        return read_benchmarks(path)

    return run


@pytest.fixture
def one(read):
    def run(content):
        (benchmark,) = read(content).benchmarks
        return benchmark

    return run


def figures(b):
    return b.input_tokens, b.output_tokens, b.concurrency, b.ttft_ms, b.tpot_ms, b.output_tok_s


LAYOUTS = [
    ("vLLM", VLLM),
    ("vLLM", [VLLM]),
    ("SGLang", SGLANG),
    ("GuideLLM", report(guidellm())),
    ("GuideLLM", report(guidellm(old=True))),
    ("AIPerf", AIPERF),
    ("AIPerf", METRICS | {"input_config": {"phases": [WARM_UP, {"concurrency": 8}]}}),
    (
        "AIPerf",
        {
            "records": without(METRICS, "time_to_first_token")
            | {"ttft": METRICS["time_to_first_token"]},
            "input_config": AIPERF["input_config"],
        },
    ),
    ("genai-perf", GENAI),
    ("genai-perf", METRICS | {"input_config": {"perf_analyzer": {"stimulus": {"concurrency": 8}}}}),
    ("genai-perf", GENAI | {"inter_token_latency": {"unit": "ns", "p50": 18e6}}),
]


@pytest.mark.parametrize(("tool", "content"), LAYOUTS)
def test_every_layout_gives_the_same_run(one, tool, content):
    found = one(content)
    assert figures(found) == pytest.approx((300, 101, 8, 90, 18, 404))
    assert (found.tool, found.is_closed_loop) == (tool, True)


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("genai-perf", CSV),
        ("genai-perf", "My run\n\n" + CSV),
        ("AIPerf", CSV.replace("Metric,Value", "Metric,Value\nBenchmark Duration (sec),50.00")),
    ],
)
def test_a_csv_has_no_concurrency_so_littles_law_gives_it(one, tool, text):
    found = one(text)
    assert figures(found) == pytest.approx((300, 101, 8, 90, 18, 404))
    assert (found.tool, found.is_closed_loop) == (tool, False)
    assert "mean in flight" in found.remarks[0]


def test_a_csv_may_have_decimal_commas(one):
    plain = CSV.replace('"1,200.00"', "1200.00").replace('"2,000.00"', "2000.00")
    assert one(plain.replace(",", ";").replace(".", ",")) == one(CSV)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_are_read(read, encoding):
    text = json.dumps(VLLM, indent=2).replace("\n", "\r\n")
    assert read(text, encoding=encoding) == read(VLLM)


def test_lines_above_the_json_are_listed_as_skipped(read):
    reading = read("Starting the benchmark", VLLM)
    assert (len(reading.benchmarks), len(reading.skipped)) == (1, 1)


def test_a_file_may_be_larger_than_other_inputs(one):
    assert one(VLLM | {"generated_texts": ["x" * 5_000_000]}).tpot_ms == 18


@pytest.mark.parametrize(
    "content",
    [
        VLLM | {"request_rate": 4, "max_concurrency": 64, "max_concurrent_requests": 70},
        SGLANG | {"request_rate": "trace", "max_concurrency": None, "concurrency": 8},
        report(guidellm({"type_": "constant", "rate": 4, "max_concurrency": 512}, in_flight=8)),
        METRICS | {"input_config": {"phases": [{"rate": 4, "concurrency": 64}]}},
        METRICS | {"input_config": {"request_rate": 4, "concurrency": 1}},
    ],
)
def test_a_cap_that_a_rate_never_reached_is_not_the_concurrency(one, content):
    found = one(content)
    assert (found.concurrency, found.is_closed_loop, found.ttft_ms) == (8, False, 90)


def test_a_rate_that_stands_at_its_cap_is_a_closed_loop(one):
    found = one(VLLM | {"request_rate": 50})
    assert (found.concurrency, found.is_closed_loop, found.ttft_ms) == (8, True, 90)


@pytest.mark.parametrize(
    ("content", "sign"),
    [
        (VLLM | {"max_concurrency": None}, "at once"),
        (VLLM | {"max_concurrency": 256}, "at once"),
        (report(guidellm({"type_": "throughput", "max_concurrency": 512})), "at once"),
        (VLLM | {"max_concurrency": None, "request_rate": 10}, "finished 4 of 10"),
        (VLLM | {"max_concurrency": 48, "mean_ttft_ms": 1e4, "median_ttft_ms": 1e4}, "about 40"),
    ],
)
def test_a_ttft_that_measures_a_queue_is_left_out(one, content, sign):
    found = one(content)
    assert (found.ttft_ms, found.tpot_ms) == (None, 18)
    assert sign in found.remarks[-1]


def test_a_mean_stands_in_for_a_median_with_a_remark(one):
    found = one(without(VLLM, "median_tpot_ms"))
    assert (found.tpot_ms, found.remarks) == (19, ("TPOT is a mean: the file has no median.",))


def test_a_missing_ttft_is_remarked_on(one):
    assert one(AIPERF | {"time_to_first_token": None}).remarks == ("The file has no TTFT.",)


def test_sglang_of_2024_takes_tpot_from_latency_and_not_from_itl(one):
    assert one(SGLANG_2024).tpot_ms == pytest.approx((2000 - 90) / 100)


def test_accepted_is_tokens_a_step_and_not_the_percentage(one):
    drafts = {"spec_decode_acceptance_rate": 50.0, "spec_decode_acceptance_length": 2.5}
    assert one(VLLM | drafts).accepted == one(SGLANG | {"accept_length": 2.5}).accepted == 2.5
    assert one(SGLANG | {"accept_length": None}).accepted is None


def test_replies_of_one_token_give_a_ttft_alone(one):
    found = one(VLLM | {"total_output_tokens": 200, "mean_tpot_ms": 0, "median_tpot_ms": 0})
    assert (found.ttft_ms, found.tpot_ms) == (90, None)


def test_a_few_failures_are_a_remark(one):
    assert one(VLLM | {"failed": 3}).remarks == ("Failed requests are not counted: 3.",)


def test_requests_cut_by_guidellms_time_limit_are_load_and_not_failures(one):
    assert one(report(guidellm({"type_": "poisson", "rate": 5}, incomplete=40))).concurrency == 12


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (VLLM | {"failed": 50}, "50 of 250 requests failed"),
        (VLLM | {"num_prompts": 400}, "200 of 400 requests failed"),
        (VLLM | {"completed": 0}, "no request succeeded"),
        (VLLM | {"model_id": "org/mock-model"}, "mock server"),
        (SGLANG | {"mean_tpot_ms": 1e-4, "median_tpot_ms": 1e-4}, "not streamed"),
        (SGLANG_2024 | {"median_itl_ms": 0}, "not streamed"),
        (SGLANG_2024 | {"request_rate": 20, "max_concurrency": None}, "cannot be split"),
        (report(guidellm(backend={"stream": False})), "not streamed"),
        (report(guidellm(backend={"model": "mock"})), "mock server"),
        (report(guidellm(errored=100)), "100 of 300"),
        (report(), "holds no benchmark results"),
        (AIPERF | {"was_cancelled": True}, "was cancelled"),
        (AIPERF | {"request_count": None, "error_request_count": {"avg": 9}}, "no request"),
        (AIPERF | {"inter_token_latency": None}, "not streamed"),
        (AIPERF | {"inter_token_latency": {"unit": "ms", "p99": 9}}, "neither a median nor"),
        (AIPERF | {"request_latency": {"unit": "days", "avg": 1}}, "the unit of"),
        (METRICS | {"input_config": {"phases": [{"rate": 1}, {"rate": 2}]}}, "mixes phases"),
        (GENAI | {"output_sequence_length": {"avg": 510}}, "five times"),
        (without(GENAI, "inter_token_latency"), "not streamed"),
        ({"experiments": []}, "log of requests"),
        ("Config Name,Concurrency,p99 Request Latency (ms)\na,1,2\n", "p99 latencies only"),
        (CSV.replace("19.00", "NaN"), 'line 4: the column "avg" must hold a number'),
        (CSV[:52], "line 2: has 2 cells"),
        (CSV + CSV.replace("19.00", "21.00"), "repeats a metric"),
        ({"name": "other"}, "Expected the JSON or console text of vllm"),
        (json.dumps(VLLM, indent=1)[:70], "line 5: is cut off"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
        pytest.param('{"a": ' + "9" * 5000 + "}", "too many digits", id="digits"),
        (VLLM | {"median_tpot_ms": math.nan}, '"median_tpot_ms" must be a finite number'),
        (VLLM | {"request_rate": None}, '"request_rate" is missing or null'),
        (VLLM | {"duration": -1}, '"duration" must be'),
        (VLLM | {"completed": True}, '"completed" must be'),
        (VLLM | {"total_input_tokens": None}, '"total_input_tokens" is missing or null'),
        (VLLM | {"total_input_tokens": 0}, "input_tokens"),
    ],
)
def test_a_file_is_refused_with_its_place_and_the_reason(read, content, reason):
    with pytest.raises(InputError, match=reason) as caught:
        read(content)
    assert "result" in caught.value.place


def test_bad_levels_are_skipped_and_the_rest_are_kept(read):
    reading = read(VLLM, VLLM | {"failed": 99}, json.dumps(VLLM)[:40], "", SGLANG)
    assert [b.place.split(", ")[-1] for b in reading.benchmarks] == ["line 1", "line 5"]
    assert "line 2: 99 of 299" in reading.skipped[0]
    assert "line 3: is cut off" in reading.skipped[1]
    assert "level 2: no request" in read(report(guidellm(), guidellm(successful=0))).skipped[0]


@pytest.mark.parametrize("text", ["", "model,gpu,tpot_ms\na,b,1\n", "Metric,Value\nHeight,3\n"])
def test_other_text_is_left_to_another_reader(read, text):
    assert read(text) is None


def spoil(data, value, draw):
    if not isinstance(data, dict | list) or not data or draw(st.integers(0, 9)) == 0:
        return value
    copy = data.copy()
    key = draw(st.sampled_from(list(data) if isinstance(data, dict) else range(len(data))))
    copy[key] = spoil(data[key], value, draw)
    return copy


ODD = [None, True, 0, -1, 1e-320, 1e308, 10**400, math.nan, math.inf, "SECRET", ["SECRET"], {}]


@pytest.mark.parametrize("content", [content for _, content in LAYOUTS] + [SGLANG_2024])
@given(value=st.sampled_from(ODD), data=st.data())
def test_no_odd_value_crashes_or_is_echoed(read, content, value, data):
    try:
        said = repr(read(spoil(content, value, data.draw)))
    except InputError as error:
        said = str(error)
    assert "SECRET" not in said


@given(st.sampled_from([CSV, json.dumps(SGLANG)]), st.integers(0, 500))
def test_a_file_cut_anywhere_does_not_crash(read, text, length):
    with suppress(InputError):
        read(text[:length])


def test_a_saved_run_that_ramps_up_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(VLLM | {"ramp_up_strategy": "linear"}))
    with pytest.raises(InputError, match="mixes loads"):
        read_benchmarks(tmp_path / "run.json")
