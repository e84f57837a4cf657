"""Traces: the published figures, the ways in which a log is saved, and what is refused."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import planner
from planner.question.demand import load_trace
from planner.readers import traces
from planner.readers.traces import keyed, read_log
from planner.spec import files
from planner.spec.errors import InputError

CLEAN = "time,input,output\n0,1200,30\n1.5,800,2500\n64,15,7\n"
REQUESTS = [(0, 1200, 30), (1.5, 800, 2500), (64, 15, 7)]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        path = tmp_path / "log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path)

    return write_and_read


def requests(trace):
    return list(zip(trace.arrival, trace.input, trace.output, strict=True))


def timed(*times, title="timestamp"):
    return f"{title},input,output\n" + "".join(f'"{time}",5,5\n' for time in times)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "rows", "seconds", "rate", "minute", "input", "output"),
    [
        ("azure_2023_conv.csv", 19_366, 3502, 5.53, 8.45, 1155, 211),
        ("azure_2023_code.csv", 8819, 3436, 2.57, 10.5, 2048, 28),
    ],
)
def test_azure_has_its_published_figures(
    shared_data, name, rows, seconds, rate, minute, input, output
):
    facts = planner.show(shared_data / "samples" / name)
    assert (facts.requests, round(facts.duration_s), round(facts.rate, 2)) == (rows, seconds, rate)
    assert float(f"{facts.peak_rate_minute:.3g}") == minute
    assert (round(facts.input.mean), round(facts.output.mean)) == (input, output)
    assert facts.output.max == (1899 if "code" in name else 1000)
    assert facts.output.p50 == 13 or "conv" in name
    assert not facts.skipped


@pytest.mark.parametrize(
    ("name", "rows", "reuse"), [("conversation", 2000, 0.29), ("synthetic", 1000, 0.17)]
)
def test_mooncake_has_its_published_reuse(shared_data, name, rows, reuse):
    facts = planner.show(shared_data / "samples" / f"mooncake_{name}_head.jsonl")
    assert (facts.requests, round(facts.prefix_reuse, 2)) == (rows, reuse)
    assert 2 < facts.rate < 5  # The whole files have 3.4 and 3.9 req/s.


def test_burstgpt_keeps_its_failed_row_and_counts_from_midnight(shared_data):
    trace = load_trace(shared_data / "samples" / "burstgpt_1_head.csv")
    assert (len(trace), trace.skipped, trace.starts_at) == (30, {}, 5)


VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").rstrip(),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "decimal commas": "time;input;output\n0;1.200;30\n1,5;800;2.500\n64;15;7\n",
    "thousands": 'time,input,output\n0,"1,200",30\n1.5,800,"2,500"\n64,15,7\n',
    "spaces": "time;input;output\n0;1 200;30\n1,5;800;2\u202f500\n64;15;7\n",
    "floats": "time,input,output\n0.0,1200.0,30.0\n1.5,8e2,2500.0\n64.0,15.0,7.0\n",
    "titles": "Requêtes, mai\n\n".encode("cp1252") + CLEAN.encode() + b",,\n\nTotal,2015,2537\n",
    "joined": CLEAN.replace("64,", "\ufefftime,input,output\n64,"),
    "unsorted": "output,input,time\n7,15,64\n30,1200,0\n2500,800,1.5\n",
    "names": "Time (ms),Prompt Tokens,completionTokens\n0,1200,30\n1500,800,2500\n64000,15,7\n",
    "a latency beside the time": "time,timestamp,isl,osl\n9,0,1200,30\n3,1.5,800,2500\n4,64,15,7\n",
    "units": "time,in,out\nms,-,-\n0,1200,30\n1500,800,2500\n64000,15,7\n",
    "comments": CLEAN.replace("64,", "# a, b, c, d, e\n64,").replace(",7", ",7,,,"),
    "full-width digits": CLEAN.replace("15", "\uff11\uff15"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "date apart": "Date,Time,in,out\n"
    "2024-05-01,23:59:00,1200,30\n2024-05-01,23:59:01.5,800,2500\n2024-05-02,00:00:04,15,7\n",
    "json": lines(*({"t": t, "input": i, "output": str(o)} for t, i, o in REQUESTS)),
    "openai": lines(
        *(
            {"created": 1.7e9 + t, "usage": {"prompt_tokens": i, "completion_tokens": o}}
            for t, i, o in REQUESTS
        )
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_files_requests(read, name):
    assert requests(read(VARIANTS[name])) == REQUESTS


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-31 23:59:00.0000000", "2024-02-01 00:00:30.0000000"),
        ("2024-01-31T23:59:00+02:00", "2024-01-31T22:00:30Z"),
        ("2024/01/31 23:59:00", "2024/02/01 00:00:30"),
        ("31/01/2024 23:59", "01/02/2024 00:00:30"),
        ("1/31/24 11:59:00 PM", "2/1/24 12:00:30 AM"),
        ("01.02.2024 23:59:00", "02.02.2024 00:00:30,0"),
        ("Wed, 31 Jan 2024 23:59:00 GMT", "Thu, 01 Feb 2024 00:00:30 GMT"),
        ("January 31, 2024 11:59 pm", "February 1, 2024 12:00:30 am"),
        ("31/Jan/2024:23:59:00 -0500", "01/Feb/2024:00:00:30 -0500"),
        ("2024-01-31 23:59:00 UTC", "2024-02-01 00:00:30 UTC"),
        ("20240131T235900Z", "20240201T000030Z"),
        ("Jan 31, 2024 @ 23:59:00.000", "Feb 1, 2024 @ 00:00:30.000"),
        ("2024-01-31_23:59:00", "2024-01-31-24:00:30"),
        ("2024-01-31 23:59:00 GMT+1", "2024-01-31 18:00:30 EST"),
        ("2024-01-31 23:59:00 +0100 CET", "2024-02-01 00:00:30 +0100 CET"),
        ("2024-01-31 23:59:00:000", "2024-02-01 00:00:30:000"),
        ("Feb 29 23:59:00", "Mar  1 00:00:30"),
        (1706745540, 1706745630),
        (1706745540_000, 1706745630_000),
        (1706745540_000_000_000, 1706745630_000_000_000),
    ],
)
def test_each_spelling_of_a_minute_to_midnight_and_90_seconds_on(read, times):
    trace = read(timed(*times))
    assert (trace.duration, trace.starts_at) == (90, pytest.approx(86340, abs=1e-3))


def test_within_one_day_the_order_of_day_and_month_does_not_matter(read):
    assert read(timed("01/02/2024 10:00", "01/02/2024 10:05")).duration == 300


def mooncake(time, input, ids):
    return {"timestamp": time, "input_length": input, "output_length": 1, "hash_ids": ids}


def test_only_a_leading_run_of_earlier_blocks_is_reused(read):
    rows = [(3000, 1100, [1, 2, 3]), (0, 1100, [1, 2, 3]), (1000, 1500, [1.0, 9, 3])]
    trace = read(lines(*(mooncake(*row) for row in rows)))
    assert (list(trace.arrival), list(trace.cached)) == ([0, 1, 3], [0, 512, 1100])


def test_blocks_of_another_size_are_counted_at_that_size(read):
    trace = read(lines(mooncake(0.5, 40, [1, 2, 3]), mooncake(2.5, 60, [1, 2, 4, 5])))
    assert (trace.duration, list(trace.cached)) == (2, [0, 32])


def test_a_column_of_cached_tokens_is_taken_as_it_is(read):
    assert list(read("t,in,out,cached_tokens\n0,90,1,\n1,90,1,64\n").cached) == [0, 64]


def test_only_a_row_with_no_time_is_skipped(read):
    trace = read(CLEAN + "70,0,0\n71,5,0\n72,0,5\n73,N/A,5\n74,5\n,5,5\n")
    assert list(trace.arrival) == [0, 1.5, 64, 70, 71, 72, 73, 74]
    assert trace.skipped == {"with no time": 1}


def test_a_last_line_that_is_still_being_written_is_skipped(read):
    trace = read(VARIANTS["json"] + '{"t": 70, "inp')
    assert (requests(trace), trace.skipped) == (REQUESTS, {"cut short": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (timed("01/02/2024 10:00", "02/02/2024 10:00"), "line 2: .* day or the month first"),
        (timed("13/02/2024 10:00", "02/14/2024 10:00"), "both day first and month first"),
        (timed("23:59:00", "23:59:30", "00:00:10"), "no date"),
        (timed("2024-02-01 10:00", "10:05"), "no date"),
        (timed("2024-02-01 10:00", "2024-02-01 10:05 XYZ"), "line 3: .* is not a time"),
        (timed("2024-02-01 10:00", "soon"), 'line 3: "soon" is not a time'),
        (timed("2024-02-01 10:00", "1970-01-01 00:00"), "more than 10 years"),
        (timed(45246.76, 45246.77), "a spreadsheet's days"),
        (timed(0, 5e8), 'seconds or milliseconds. Call it "timestamp_s"'),
        (lines(mooncake(0, 5, None), mooncake(3000, 5, None)), "seconds or milliseconds"),
        (timed(4, 4), "two requests at different times"),
        (CLEAN + "70,many,5\n", 'line 5, input: "many" is not a number'),
        (CLEAN + "70,5,-1\n", "line 5, output: .* whole number"),
        (CLEAN + "70,5,2.5\n", "line 5, output: .* whole number"),
        (CLEAN + "inf,5,5\n", "line 5, time"),
        (CLEAN + '70,5,"5\n80,5,5\n', "line 5: has a quote that is never closed"),
        (CLEAN + "70,1,200,,5\n", "line 5: has 5 cells, and the header has 3"),
        ('t,in,out,note\n0,5,5,"a\n\nb"\n\n1,x,5,\n', 'line 6, in: "x" is not a number'),
        (timed("2024-02-01 10:00", "today"), 'line 3: "today" is not a time'),
        (CLEAN + "#REF!,5,5\n", "line 5, time"),
        (VARIANTS["json"] + '{"t": 70,}', "line 4: is not a JSON object"),
        ("time,input\n0,5\n", 'no column "output"'),
        ("time;in;out\n0;1.000;5\n1;5;5\n", "line 2, in: .* decimal or a thousands mark"),
        ("{oops\n" + VARIANTS["json"], "line 1: is not a JSON object"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], "incomplete gzip", id="cut gzip"),
        (b"PAR1\0\0", "not a text file"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("module", "limit", "most", "message"),
    [
        (traces, "MAX_ROWS", 200, "more than 200 rows"),
        (traces, "MAX_BYTES", 1000, "larger than"),
    ],
)
def test_limits_hold_for_what_a_gzip_unpacks_to(read, monkeypatch, module, limit, most, message):
    monkeypatch.setattr(module, limit, most)
    with pytest.raises(InputError, match=message):
        read(gzip.compress((CLEAN + "70,5,5\n" * 1000).encode()))


def test_a_line_that_never_ends_is_refused(read):
    with pytest.raises(InputError, match="line 5: is longer than 16 MiB"):
        read(CLEAN + "7" * 18 * 2**20)


def test_a_file_far_over_the_limit_is_refused_before_its_rows_are_read(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_ROWS", 30_000)
    row = "70,5,5" + " " * 200 + "\n"
    with pytest.raises(InputError, match="more than 30,000 rows"):
        read(CLEAN + row * 25_000 + "70,many,5\n" + row * 50_000)


def test_short_rows_at_the_start_do_not_make_a_file_too_long(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_ROWS", 30_000)
    assert len(read(CLEAN + "70,5,5\n" * 20_000 + f"70,5,5{' ' * 9000}\n" * 500)) == 20_503


def test_keys_and_spellings_may_change_between_batches(read, monkeypatch):
    monkeypatch.setattr(keyed, "_BATCH", 1)
    first = {"time": "2024-01-31T23:59:00+01:00", "in": 90, "out": 1}
    trace = read(lines(first, first | {"time": "31 Jan 2024 23:00 GMT", "cached_tokens": 64}))
    assert (list(trace.arrival), list(trace.cached), trace.starts_at) == ([0, 60], [0, 64], 86340)


def test_a_file_of_many_batches_and_pieces_loses_no_row(read):
    trace = read(
        "time,input,output\r\n" + "".join(f"{t},100,{t % 7 + 1}\r\n" for t in range(98_000))
    )
    assert (len(trace), trace.output.sum()) == (98_000, 14_000 * 28)


@pytest.fixture
def small_blocks(monkeypatch):
    """Once a block has settled the decimal mark, pandas converts fractions too."""
    monkeypatch.setattr(files, "MIB", 30)


@pytest.mark.parametrize("name", ["decimal commas", "thousands", "joined", "comments", "titles"])
def test_a_variant_reads_the_same_in_many_blocks(read, small_blocks, name):
    assert requests(read(VARIANTS[name])) == REQUESTS


def test_a_quoted_cell_may_span_blocks(read, small_blocks):
    prompt = '"' + '# Say ""hi"",\n\n' * 20 + '"'
    text = "t,in,out,prompt\n" + "".join(f"{t},{i},{o},{prompt}\n" for t, i, o in REQUESTS)
    assert requests(read(text)) == REQUESTS
    with pytest.raises(InputError, match=r'line 125, out: "2.5" is not a whole number'):
        read(text + "70,5,2.5,\n")


def test_a_late_date_settles_the_order_of_day_and_month(read, small_blocks):
    trace = read(timed(*(f"{day:02}/02/2024 10:00:01" for day in range(1, 14))))
    assert list(trace.arrival) == [86400 * day for day in range(13)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_character_at_the_end_of_the_encodings_sample_is_whole(read, monkeypatch, encoding):
    text = "t,model,in,out\n" + "".join(f"{t},é🙂,1\u00a0200,5\n" for t in range(20))
    for size in range(90, 130):
        monkeypatch.setattr(files, "MAX_FILE_BYTES", size)
        assert read(text.encode(encoding)).input.sum() == 24_000


def test_a_file_is_read_once_until_it_changes(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(CLEAN)
    assert load_trace(path, 2).input is load_trace(str(path)).input
    assert load_trace(path, 2).duration == 32
    assert files.was_read(path)
    path.write_text(CLEAN + "100,5,5\n")
    assert load_trace(path).duration == 100


DATED = timed("1/31/24 11:59:00 PM", "31 Jan 2024 23:59:30 +0100", "2024-02-01T00:00:30Z")
SEEDS = [CLEAN, DATED, VARIANTS["openai"], lines(mooncake(0, 600, [1, 2]), mooncake(9, 5, [1]))]
PIECES = [*'0123456789,;.:/-+"{}[]\n e', "nan", "1e999", "null", "\ufeff", "²", "9" * 30, "PM"]
EDITS = st.tuples(st.integers(0, 300), st.integers(0, 4), st.sampled_from(PIECES))


@given(st.lists(st.lists(EDITS, min_size=1, max_size=3), min_size=5, max_size=5))
def test_a_damaged_file_is_a_sound_trace_or_an_error_that_names_it(tmp_path, damages):
    path = tmp_path / "log"
    for text, edits in ((seed, edits) for seed in SEEDS for edits in damages):
        for at, cut, piece in edits:
            text = text[: at % len(text)] + piece + text[at % len(text) + cut :]
        path.write_text(text, encoding="utf-8")
        try:
            trace = read_log(path)
        except InputError as error:
            assert error.place.startswith(str(path))
        else:
            assert list(trace.arrival) == sorted(trace.arrival)
            assert trace.arrival[0] == 0 < trace.rate < float("inf")
            assert min(trace.input.min(), trace.output.min()) >= 1
