"""The exports of Langfuse, Helicone, OpenRouter and OpenTelemetry."""

import json
import random
from contextlib import suppress

import pytest

import planner
from planner.question.demand import load_trace
from planner.spec.errors import InputError
from planner.spec.notes import is_warning
from tests.readers import product_forms as forms
from tests.readers.product_forms import CHAT, FORMS, OFFSETS, lines, observations, otlp, span

WHOLE, THOUGHTS = {"prompt_tokens": 2000, "completion_tokens": 400}, {"reasoning_tokens": 300}


@pytest.fixture
def log(tmp_path):
    def write(content, name="log.jsonl"):
        (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        return tmp_path / name

    return write


def used(input, output, **more):
    counts = {"input_tokens": input, "output_tokens": output} | more
    return {f"gen_ai.usage.{name}": count for name, count in counts.items()}


def warnings_of(path):
    return list(filter(is_warning, load_trace(path).warnings))


def assert_is_the_traffic(trace):
    assert list(trace.arrival) == list(OFFSETS)
    assert [set(trace.input), set(trace.cached), set(trace.output)] == [{2000}, {1500}, {400}]


@pytest.mark.parametrize("name", FORMS)
def test_each_export_gives_the_same_traffic(log, name):
    assert_is_the_traffic(load_trace(path := log(FORMS[name](), name)))
    assert planner.show(path, trace_model="big").requests == 3


@pytest.mark.parametrize("name", FORMS)
def test_exports_that_overlap_count_a_request_once(log, name):
    assert_is_the_traffic(load_trace(log(f"{FORMS[name]()}\n" * 2, name)))


@pytest.mark.parametrize(
    "buckets",
    [
        {"input": 400, "cache_read_input_tokens": 1500, "cache_creation_input_tokens": 100}
        | {"output": 400, "total": 2400},
        {"input": 450, "input_audio": 50, "input_cache_read": 1500, "output_audio": 20}
        | {"output": 80, "output_reasoning": 300},
        {"input": "500", "cached_tokens": "1500", "output": "100", "reasoning_tokens": "300"},
        {"input": 0, "input_modality_1": 500, "cached_modality_1": 1500, "output": 100}
        | {"cached_content_token_count": 1500, "thoughts_token_count": 300, "prompt_time": 2},
        # Clients whose buckets overlap, as their totals show.
        forms.BUCKETS | {"input": 2000, "output": 400},
        forms.BUCKETS | {"output": 400},
        forms.BUCKETS | {"cache_creation_input_tokens": 100},
    ],
)
def test_langfuses_buckets_count_each_token_once(log, buckets):
    assert_is_the_traffic(load_trace(log(lines(observations(buckets)))))


@pytest.mark.parametrize(
    "usage",
    [
        used(500, 400, cache_read_input_tokens=1500, total_tokens=2400),
        used(2000, 100, cached_tokens=1500, reasoning_tokens=300, total_tokens=2400),
        {"input_tokens": 400, "cache_read_tokens": 1500, "cache_creation_tokens": 100}
        | {"output_tokens": 400},
        used(2000, 400) | {"ai.usage.cachedInputTokens": 1500},
        {"llm.token_count.prompt": 2000, "llm.token_count.completion": 400}
        | {"llm.token_count.prompt_details.cache_read": 1500},
    ],
)
def test_spans_that_leave_the_convention_but_say_how(log, usage):
    assert_is_the_traffic(load_trace(log(lines([otlp(forms.spans(usage))]))))


@pytest.mark.parametrize(
    ("parent", "children", "outputs"),
    [
        (used(30, 12), [used(10, 5), used(20, 7)], [5, 7]),
        (CHAT | used(30, 12), [used(10, 5), used(20, 7)], [5, 7]),
        (CHAT | used(20, 7), [used(10, 5), used(20, 7)], [5, 7]),
        (CHAT, [used(10, 5)], [5]),
        (CHAT | used(10, 5), [CHAT], [5]),
        pytest.param(used(30, 12), [used(10, 5)], [5], id="a child is missing"),
        pytest.param(CHAT | used(30, 12), [used(10, 5)], [12, 5], id="a tool calls a model"),
    ],
)
def test_a_request_that_two_spans_log_counts_once(log, parent, children, outputs):
    rows = [span(f"c{n}", "p", child, 1 + n) for n, child in enumerate(children)]
    rows += [span("p", "", parent), span("last", "", used(9, 99), 9)]
    assert list(load_trace(log(lines([otlp(rows)]))).output) == [*outputs, 99]


def test_only_the_outermost_of_three_spans_has_the_lengths(log):
    rows = [span("a", "", used(10, 5)), span("b", "a", CHAT), span("c", "b", CHAT)]
    rows += [span("last", "", used(9, 99), 9)]
    assert list(load_trace(log(lines([otlp(rows)]))).output) == [5, 99]


@pytest.mark.parametrize(
    ("served", "failed"),
    [
        (
            [otlp(forms.spans())],
            otlp([span("x", "", {"gen_ai.usage.input_tokens": 2000}, 30, status={"code": 2})]),
        ),
        (
            list(observations()),
            {"id": "x", "type": "GENERATION", "startTime": forms.iso(30), "level": "ERROR"}
            | {"usageDetails": {"input": 2000, "output": 0, "total": 2000}},
        ),
        (
            list(forms.helicone()),
            {"request_created_at": forms.iso(30), "response_status": -3, "prompt_tokens": 2000},
        ),
        (
            list(forms.activity()),
            {"created_at": forms.iso(30), "cancelled": True, "tokens_prompt": 2000},
        ),
    ],
)
def test_a_failed_request_is_demand_and_no_embedding(log, served, failed):
    trace = load_trace(log(lines([*served, failed])))
    assert (list(trace.input), list(trace.output)) == ([2000] * 4, [400] * 4)


TRACE = {"id": "a", "timestamp": forms.iso(0), "release": "", "public": False, "bookmarked": False}
TRACE |= {"inputTokens": 9000, "outputTokens": 900}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines([TRACE]), "Export the observations"),
        (forms.table([TRACE]), "Export the observations"),
        (lines(observations({"input": 9, "extra_tokens": 5})), 'line 1: .* "extra_tokens"'),
        (lines(observations({"input": 9, "output": 9, "total": 90})), "not input plus output"),
        (lines(observations({"input": 9, "output": 9, "unit": "CHARACTERS"})), "not in tokens"),
        (lines([otlp(forms.spans(used(9, 9, cache_read_input_tokens=90)))]), "more cached tokens"),
        (lines([otlp(forms.spans(used(9, 9, reasoning_tokens=90)))]), 'reasoning_tokens" exceeds'),
        (FORMS["openrouter.csv"]().replace(",400,", ",100,"), '"tokens_reasoning" exceeds'),
        (
            FORMS["langfuse-blob.csv"]().replace("'input': 500", "input=500"),
            "line 2: .* not a JSON",
        ),
        (lines([otlp([span("a", "", {"http.route": "/"})])]), 'no key for "input" and "output"'),
    ],
    ids=lambda value: value[:20],
)
def test_what_may_mean_two_things_is_refused_by_name(log, content, message):
    with pytest.raises(InputError, match=message):
        planner.show(log(content))


def test_one_of_langfuses_pages_is_said_to_be_a_part(log):
    page = {"data": list(observations()), "meta": {"page": 1, "totalPages": 4}}
    assert "one page of 4" in planner.show(log(json.dumps(page))).warnings[0]


def test_a_cursor_on_the_last_page_says_that_more_follow(log):
    page = json.dumps({"data": list(observations()), "meta": {"cursor": "next"}})
    last = json.dumps({"data": [], "meta": {}})
    assert "one page of a longer" in warnings_of(log(page))[0]
    assert not warnings_of(log(page + last))


def test_a_servers_span_takes_the_cached_tokens_that_only_its_client_logs(log):
    rows = [span("client", "", CHAT | forms.USAGE, at, str(at)) for at in OFFSETS]
    rows += [span("server", "client", used(2000, 400), at, str(at)) for at in OFFSETS]
    assert_is_the_traffic(load_trace(log(lines([otlp(rows)]))))


def test_openrouters_normalised_counts_stand_in_for_null_native_ones(log):
    rows = list(forms.generations())
    rows[1]["data"] |= {"native_tokens_prompt": None, "tokens_prompt": 1900}
    assert list(load_trace(log(lines(rows))).input) == [2000, 1900, 2000]


@pytest.mark.parametrize(
    ("time", "lengths", "cached"),
    [
        ("request_created_at", {"prompt_tokens": 2000, "completion_tokens": 100} | THOUGHTS, 0),
        ("request_created_at", WHOLE | THOUGHTS | {"cached_tokens": 1500}, 1500),
        ("created_at", {"tokens_prompt": 2000, "tokens_out": 400, "tokens_cached": 1500}, 1500),
        ("time", {"usage": {"input": 500, "input_cache_read": 1500, "output": 400}}, 1500),
        ("time", {"promptTokens": 2000, "out": 400, "retry": {"prompt_tokens": 9}}, 0),
    ],
)
def test_a_few_of_a_products_columns_keep_their_meaning(log, time, lengths, cached):
    trace = load_trace(log(lines({time: forms.iso(at)} | lengths for at in OFFSETS)))
    assert (set(trace.input), set(trace.output)) == ({2000}, {400})
    assert trace.cached is None if not cached else set(trace.cached) == {cached}


@pytest.mark.parametrize("write", [lines, forms.table])
def test_helicones_lengths_are_said_to_be_short_without_their_parts(log, write):
    whole = list(forms.helicone())
    cut = [{key: row[key] for key in ("request_created_at", *WHOLE)} for row in whole]
    assert "leave cached and reasoning tokens out" in warnings_of(log(write(cut)))[0]
    assert not warnings_of(log(write(whole)))


def test_a_plain_log_with_ids_of_spans_is_read_as_before(log):
    rows = [{"t_s": t, "span_id": "a", "spans": [{"name": "b"}], "in": 9, "out": 5} for t in (0, 7)]
    assert planner.show(log(lines(rows))).requests == 2


@pytest.mark.parametrize("name", ["langfuse-api.json", "otlp-old-names.jsonl", "helicone-api.json"])
def test_any_value_in_any_place_is_a_trace_or_an_error(log, name):
    rng = random.Random(0)
    for case in range(25):
        at = document = json.loads(FORMS[name]())
        while True:
            key = rng.choice(list(at) if isinstance(at, dict) else range(len(at)))
            if not (isinstance(at[key], dict | list) and at[key]) or rng.random() < 0.1:
                break
            at = at[key]
        at[key] = rng.choice([None, [], {}, [[1]], {"a": {}}, "{", -1, 1e300, True, 10**400])
        with suppress(InputError):
            trace = load_trace(log(json.dumps(document), f"{case}.json"))
            assert trace.rate > 0 < min(trace.input.min(), trace.output.min())
