"""Metrics pages as people save them, too large, and damaged."""

import random
import re

import pytest

import planner
from planner.features.audit import pages
from planner.features.audit.metrics import observe
from tests.audit.test_metrics import COMMAND, page

CLEAN = "# HELP vllm:request_prompt_tokens Tokens.\n" + page(300)
METER = (
    "  % Total    % Received % Xferd\n\r100 52317  100 52317    0     0  5M      0 --:--:--  5M\n"
)
HEADERS = (
    "HTTP/1.1 200 OK\r\ncontent-length: 900\r\ncontent-type: text/plain; version=0.0.4\r\n\r\n"
)
VARIANTS = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace("} ", "}\t"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "curly quotes": CLEAN.replace('"ours"', "\u201cours\u201d"),
    "indented": CLEAN.replace("\n", "\n    "),
    "fenced": f"```text\n{CLEAN}```\n",
    "prompts": f"$ curl -s localhost:8000/metrics | grep vllm:\n{CLEAN}me@box:~$ ",
    "headers": HEADERS + CLEAN,
    "verbose": f"*   Trying 127.0.0.1:8000...\n> GET /metrics\n< HTTP/1.1 200\n{CLEAN}* Closing\n",
    "progress": METER + CLEAN,
    "timestamps": page(300).replace("\n", " 1760000000000\n"),
    "exponents": CLEAN.replace(" 600000", " 6e+05"),
    "NaN elsewhere": CLEAN + 'vllm:other NaN\nvllm:more +Inf\nvllm:a_bucket{le="+Inf"} 3\n',
    "the same twice": CLEAN * 2,
}


def labelled(text, label):
    return text.replace("{", "{" + label + ",")


@pytest.fixture
def read(tmp_path):
    def of(*texts, encoding="utf-8"):
        paths = [tmp_path / f"{number}.txt" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        return observe(paths, 300 if texts[1:] else None, None)

    return of


@pytest.mark.parametrize("name", VARIANTS)
def test_a_page_as_people_save_it_gives_the_clean_result(read, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        assert read(VARIANTS[name], encoding=encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN + page(40).replace("ours", "other"), "model_name other and ours"),
        (labelled(page(300), 'pod="a"') + labelled(page(90), 'pod="b"'), "busiest, a,"),
        (labelled(page(100), 'tier="a"') + labelled(page(200), 'tier="b"'), "differ in tier"),
        (CLEAN.replace("} 4\n", "} NaN\n"), "negative: num_requests_running"),
        (CLEAN.replace(" 600000", " +Inf"), "negative: request_prompt_tokens_sum"),
        (CLEAN.rstrip(), "may be cut off"),
    ],
    ids=range(6),
)
def test_what_could_change_the_meaning_is_named(read, text, note):
    observed, notes = read(text)
    assert (observed.requests, observed.output_tokens) == (300, 300)
    assert note in " ".join(notes)


def test_the_ranks_of_one_server_are_added_without_a_note(read):
    observed, notes = read(labelled(page(100), 'engine="0"') + labelled(page(200), 'engine="1"'))
    assert (observed.requests, notes) == (300, read(CLEAN)[1])


REFUSED = {
    "second value, at line 13": [page(100) + page(300)],
    "cut off, at line 13": [CLEAN[:-12]],
    "cut off, at line 14": [CLEAN + 'vllm:a_bucket{le="1'],
    "no series, at line 3": [CLEAN.replace(" 600000", " 60" + METER.partition("\n")[2] + "0000")],
    "no series, at line 2": [CLEAN.replace(" 600000", " 600,000")],
    "sglang and vllm": [CLEAN + "sglang:num_running_reqs 1\n"],
    "no count of finished": [re.sub("(success_total.*) 300", r"\1 NaN", CLEAN)],
    "only one page has": [page(100).partition("vllm:request_success")[0], CLEAN],
    "200,000 lines": [CLEAN + "\n" * pages.MAX_LINES],
    "20,000 series": [CLEAN + "a 1\n" * pages.MAX_SERIES],
    "4 MiB": [CLEAN + f'a{{b="{"c" * 9000}"}} 1\n' * 500],
    "10,000 characters": [labelled(CLEAN, f'a="{"b" * pages.MAX_LINE_CHARACTERS}"')],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_page_that_could_be_misread_is_refused(read, cause):
    with pytest.raises(planner.InputError, match=cause):
        read(*REFUSED[cause])


def test_series_may_appear_with_a_servers_first_request(read):
    assert read("vllm:num_requests_running 0\n", CLEAN)[0].rate == 1


MORE = """prefix_cache_hits_total prefix_cache_queries_total spec_decode_num_drafts_total
spec_decode_num_accepted_tokens_total generation_tokens_total scheduler_stage_seconds_total
kv_cache_usage_perc max_total_num_tokens request_queue_time_seconds_sum
request_queue_time_seconds_count"""
NUMBERS = ["0", "1", "-1", "NaN", "+Inf", "1e-320", "1e-8", "9e17", "1e999", "9" * 400, "0.5"]
PIECES = [*'{}",=\\# \n\t', "vllm:", '{a="b"}', "_bucket", "\u00e9"]


def damaged(draw, requests):
    text = page(requests) + "".join(f"vllm:{name} {requests}\n" for name in MORE.split())
    for _ in range(draw.randint(0, 4)):
        if draw.random() < 0.85:
            start, end = draw.choice(list(re.finditer(r"\S+$", text, re.MULTILINE))).span()
            text = text[:start] + draw.choice(NUMBERS) + text[end:]
        else:
            at = draw.randrange(len(text))
            text = text[:at] + draw.choice(PIECES) + text[at + draw.randrange(4) :]
    return text


def test_damaged_pages_give_finite_figures_or_a_short_message(read, tmp_path):
    draw, answers = random.Random(0), 0
    for turn in range(300):
        texts = [damaged(draw, requests) for requests in draw.choice([[300], [100, 400]])]
        try:
            answer = read(*texts)[0]
            if turn % 40 == 0:
                last = tmp_path / f"{len(texts) - 1}.txt"
                answer = planner.audit(COMMAND, gpu="h100", metrics=last)
        except planner.InputError as error:
            assert len(error.cause) < 1000
        else:
            assert not re.search(r"=-?(nan|inf)\b", repr(answer))
            answers += 1
    assert answers > 30


def test_a_total_beside_its_priorities_is_counted_once(tmp_path):
    gauges = {"": 5, "0": 2, "1": 3}
    text = page(300).replace("vllm:", "sglang:").replace("num_requests_running", "other")
    text += "".join(f'sglang:num_running_reqs{{priority="{k}"}} {n}\n' for k, n in gauges.items())
    (tmp_path / "page").write_text(text)
    assert observe([tmp_path / "page"], None, None)[0].running == 5
