"""Usage exports, gateway logs, and the columns that change what a row means."""

import json
import random

import pytest

import planner
from planner.question.demand import load_trace
from planner.spec.errors import InputError
from planner.spec.notes import is_warning

START = 1_780_012_800
MODELS = "t_s,model,status,in,out\n" + "".join(
    f"{t},{'big' if t % 2 else 'small'},{429 if t == 4 else 200},{900 if t % 2 else 100},9\n"
    for t in range(20)
)


@pytest.fixture
def log(tmp_path):
    def write(content, name="log.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write


def reply(second, id, output, input="input_tokens"):
    usage = {input: 1000, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 400}
    message = {"id": id, "usage": usage | {"output_tokens": output}}
    return json.dumps({"timestamp": START + second, "message": message}) + "\n"


def test_rows_of_totals_give_a_rate_and_means_and_say_what_is_assumed(log):
    rows = "".join(f"2026-03-01 10:0{m},90,45000,901\n" for m in range(4))
    facts = planner.show(log("time,requests,input,output\n" + rows))
    assert (facts.requests, facts.rate, facts.input.mean) == (360, pytest.approx(1.5), 500)
    assert facts.output.mean == pytest.approx(901 / 90)
    assert facts.peak_rate_10s is None
    assert "at random" in facts.warnings[0]


@pytest.mark.parametrize(("key", "input"), [("input_tokens", 2000), ("prompt_tokens", 1000)])
def test_anthropics_input_leaves_out_the_cache_and_a_gateways_does_not(log, key, input):
    trace = load_trace(log(reply(0, "a", 5, key) + reply(7, "a", 5, key)))
    assert (list(trace.input), list(trace.cached)) == ([input] * 2, [600] * 2)


def test_the_lines_of_one_reply_are_one_request(log):
    trace = load_trace(log(reply(0, "msg_a", 1) + reply(3, "msg_b", 8) + reply(4, "msg_a", 70)))
    assert (list(trace.arrival), list(trace.output)) == ([0, 3], [70, 8])
    assert trace.skipped == {"repeating a request": 1}


@pytest.mark.parametrize("wrap", [list, lambda rows: {"data": rows, "total": 3}])
def test_a_gateways_list_of_requests(log, wrap):
    rows = [
        {"startTime": f"2026-03-01T10:00:0{s}Z", "prompt_tokens": 40, "completion_tokens": 4}
        | {"status": "success" if s else "failure"}
        for s in (5, 3, 0)
    ]
    facts = planner.show(log(json.dumps(wrap(rows), indent=1), "spend.json"))
    assert (facts.requests, facts.rate, facts.skipped) == (3, 0.4, {})


def test_models_are_pooled_under_a_warning_or_picked(log):
    pooled, big = planner.show(path := log(MODELS)), planner.show(path, trace_model="BIG")
    assert pooled.requests == 20
    assert all(word in pooled.warnings[0] for word in ("big", "small", "--trace-model"))
    assert (big.requests, big.input.mean, big.warnings) == (10, 900, ())
    with pytest.raises(InputError, match=r'no model "huge". It has small'):
        planner.show(path, trace_model="huge")


def test_a_saved_plan_remembers_its_model(log):
    plan = planner.plan("qwen3-8b", gpu="h100", trace=(path := log(MODELS)), trace_model="big")
    assert plan.services[0].workload.input == 900
    saved = log(plan.model_dump_json(), "plan.json")
    assert planner.replay(saved, trace=path).rate == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("columns", "input"),
    [
        ("input_tokens,cached_tokens,cache_write_tokens", 900),
        ("input_uncached_tokens,input_cached_tokens,cache_write_tokens", 1600),
    ],
)
def test_cached_tokens_are_within_the_input_unless_that_is_called_uncached(log, columns, input):
    trace = load_trace(log(f"t_s,out,{columns}\n1,5,900,600,100\n7,5,900,600,100\n"))
    assert (list(trace.input), list(trace.cached)) == ([input] * 2, [600] * 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,in,out\n07:10.2,5,5\n07:12.9,5,5\n", "line 2: .* lost the date and the hours"),
        ("t,in,out\n1.76E+12,5,5\n1.76E+12,5,5\n", "spreadsheet has rounded"),
        ("t,in,out\n1760010000000,5,5\n1760020000000,5,5\n", "spreadsheet has rounded"),
        ("t,end,requests,in,out\n60,0,3,90,90\n", "not the end"),
        ("t,requests,in,out\n0,3e8,9e9,9e9\n60,1,5,5\n", "1,000,000 requests a second"),
        ("t,requests,in,out\n0,3,90,90\n", "one period"),
        ("t_s,in,out\n0,5,5\n7,9e8,9e6\n", "line 3, in: .* If the rows are totals"),
        ("t_s,in,cached,out\n0,12,900,9\n7,950,900,9\n", 'call it "uncached_input_tokens"'),
        ("t_s,requests,input_len,output_len\n0,6,900,90\n60,6,900,90\n", "look like means"),
        ("t_s,requests,in,out\n0,600,900,90\n60,600,900,90\n", "look like means"),
        ("t_s,requests,in,out\n0,6,900,90\n60,6,900,90\n60,6,900,90\n", "delete the repeats"),
        ("t_s,requests,in,out\n0,6,900,90\n60,,900,90\n", "line 3, requests: .* no count"),
        ("t_s,in,out,status\n0,900,0,429\n7,900,0,503\n", "no served request"),
        pytest.param(
            "time,in,out\n" + "".join(f"{107 * t},9,9\n" for t in range(300)),
            'Call it "time_s" or "time_ms"',
            id="milliseconds with no unit",
        ),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(log, content, message):
    with pytest.raises(InputError, match=message):
        planner.show(log(content))


def test_a_damaged_log_is_a_sound_trace_or_an_error(log):
    rng = random.Random(0)
    seeds = [MODELS, reply(0, "msg_a", 1) * 2 + reply(5, "msg_b", 1)]
    for case in range(150):
        text = rng.choice(seeds)
        at = rng.randrange(len(text))
        piece = rng.choice([*'09,:-"{}[]\n', "null", "1e999"])
        try:
            trace = load_trace(log(text[:at] + piece + text[at + rng.randrange(4) :], f"{case}"))
        except InputError:
            continue
        assert trace.arrival[0] == 0 < trace.rate
        assert min(trace.input.min(), trace.output.min()) >= 1


@pytest.mark.parametrize(
    "content",
    [
        "t_s,request_size,response_size,context_length,prompt_tokens,completion_tokens\n"
        + "".join(f"{t},6400,1900,128000,1500,200\n" for t in (0, 7)),
        "t_s,context_length,response_size,input_len,output_len\n"
        + "".join(f"{t},128000,1900,1500,200\n" for t in (0, 7)),
        "".join(
            json.dumps(
                {"t_s": t, "limits": {"input_tokens": 128000}}
                | {"prompt_tokens": 1500, "completion_tokens": 200}
            )
            + "\n"
            for t in (0, 7)
        ),
    ],
)
def test_a_count_of_tokens_is_preferred_to_a_size_or_a_limit(log, content):
    facts = planner.show(log(content))
    assert (facts.input.mean, facts.output.mean) == (1500, 200)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_gateways_daily_activity_is_not_read_from_its_breakdown(log, is_sorted):
    def metrics(n):
        tokens = {"prompt_tokens": 700 * n, "completion_tokens": 50 * n}
        return tokens | {"api_requests": n + 9, "successful_requests": n}

    day = {"metrics": metrics(8640), "breakdown": {"models": {"a": metrics(640)}}}
    days = [{"date": f"2026-03-0{d}"} | day for d in (1, 2)]
    page = {"results": days, "metadata": {"total_prompt_tokens": 12_096_000, "has_more": False}}
    facts = planner.show(log(json.dumps(page, indent=1, sort_keys=is_sorted), "activity.json"))
    assert (facts.rate, facts.input.mean, facts.output.mean) == (0.1, 700, 50)
    assert "breakdown" in facts.warnings[-1]


def test_a_gateways_own_answers_reach_no_model(log):
    ids = ["chatcmpl-a", "chatcmpl-a_cache_hit1780012803.5", "chatcmpl-b"]
    rows = "".join(f"{id},{2 * t},40,4\n" for t, id in enumerate(ids))
    facts = planner.show(log("request_id,t_s,prompt_tokens,completion_tokens\n" + rows))
    assert (facts.rate, facts.skipped) == (0.25, {"answered from the gateway's cache": 1})


def test_ids_from_a_few_numbers_are_no_repeats(log):
    rows = "".join(f"chatcmpl-{t % 3},{t},40,4\n" for t in range(9))
    assert planner.show(log("id,t_s,in,out\n" + rows)).requests == 9


def test_a_plan_warns_that_models_were_pooled(log):
    plan = planner.plan("qwen3-8b", gpu="h100", trace=log(MODELS))
    assert any("models are pooled" in note and is_warning(note) for note in plan.assumptions)


def test_bare_input_and_output_leave_out_the_keys_named_after_them(log):
    usage = {"input": 500, "input_cached_tokens": 1500, "output": 100}
    usage["output_reasoning_tokens"] = 300
    facts = planner.show(log("".join(json.dumps({"t_s": t, "u": usage}) + "\n" for t in (0, 7))))
    assert (facts.input.mean, facts.output.mean, facts.prefix_reuse) == (2000, 400, 0.75)


def test_ids_with_no_time_are_a_plain_error(log):
    with pytest.raises(InputError, match='no key for "time"'):
        planner.show(log('{"request_id": "a", "in": 5, "out": 5}\n', "log.jsonl"))


def test_a_launch_says_that_models_were_pooled(log):
    assert "pooled" in planner.launch("qwen3-8b", gpu="h100", trace=log(MODELS)).model_dump_json()


def test_a_length_beside_a_log_keeps_the_notes_on_its_reading(log):
    plan = planner.plan("qwen3-8b", gpu="h100", trace=log(MODELS.replace("t_s", "t")), output=50)
    assert any("turned away or lack a length: 1." in note for note in plan.assumptions)
    assert any("read as seconds" in note for note in plan.assumptions)


@pytest.mark.parametrize(
    "content",
    [
        "start_time,end_time,input_tokens,output_tokens\n"
        + "".join(f"{START + d * 86400},{START + (d + 1) * 86400},8.64e8,864000\n" for d in (0, 1)),
        "date,uncached_input_tokens,output_tokens\n"
        + "".join(f"2026-03-0{d}T00:00:00+08:00,8.64e8,864000\n" for d in (1, 2)),
    ],
)
def test_days_with_no_count_are_totals_by_their_ends_or_in_their_zone(log, content):
    facts = planner.show(log(content))
    assert (facts.input_tok_s, facts.output_tok_s) == (10_000, 10)


def test_a_requests_own_end_makes_no_period(log):
    rows = "".join(f"5/29/2026 0:0{m},5/29/2026 0:0{m + m % 2},9,9\n" for m in range(4))
    assert planner.show(log("startTime,endTime,in,out\n" + rows)).requests == 4
