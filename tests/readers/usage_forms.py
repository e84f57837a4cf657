"""One made-up usage in each provider's form: a request has 700 tokens in, 175 of them read from
the cache, and 50 out."""

import json
from datetime import UTC, datetime

START = 1_780_012_800
"""A midnight."""


def iso(seconds, form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def periods(step, counts):
    return [(START + i * step, START + (i + 1) * step, n) for i, n in enumerate(counts)]


def csv_of(rows):
    lines = [rows[0], *([row.get(key, "") for key in rows[0]] for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def page(data, indent=1, **marks):
    return json.dumps({"data": data, "has_more": False, "next_page": None} | marks, indent=indent)


def openai(n):
    tokens = {"input_tokens": 700, "output_tokens": 50, "input_cached_tokens": 175}
    tokens |= {"input_cache_write_tokens": 125, "input_uncached_tokens": 400}
    return {"num_model_requests": n, "model": "m"} | {key: each * n for key, each in tokens.items()}


def openai_buckets(step, counts):
    return [
        {"object": "bucket", "start_time": start, "end_time": end, "results": [openai(n)] * bool(n)}
        for start, end, n in periods(step, counts)
    ]


def openai_csv(step, counts):
    rows = [
        {"start_time": start, "end_time": end, "start_time_iso": iso(start)}
        | {key: value if n else "" for key, value in openai(float(n)).items()}
        for start, end, n in periods(step, counts)
    ]
    return csv_of(rows)


def anthropic(n):
    return {
        "uncached_input_tokens": 400 * n,
        "cache_creation": {
            "ephemeral_1h_input_tokens": 25 * n,
            "ephemeral_5m_input_tokens": 100 * n,
        },
        "cache_read_input_tokens": 175 * n,
        "output_tokens": 50 * n,
        "server_tool_use": {"web_search_requests": 3},
    }


def anthropic_report(step, counts):
    return page(
        [
            {"starting_at": iso(start), "ending_at": iso(end)}
            | {"results": [anthropic(n) | {"model": "m"}] * bool(n)}
            for start, end, n in periods(step, counts)
        ]
    )


def anthropic_analytics(step, counts):
    return page(
        [
            {"starting_at": iso(start), "ending_at": iso(end), "group": {"model": "m"}}
            | {"usage": anthropic(n) | {"requests": n}}
            for start, end, n in periods(step, counts)
            if n
        ]
    )


def anthropic_csv(step, counts):
    tokens = {"no_cache": 400, "cache_write_5m": 100, "cache_write_1h": 25, "cache_read": 175}
    rows = [
        {"usage_date_utc": iso(start, "%Y-%m-%d" + " %H:%M" * (step < 86400)), "model_version": "m"}
        | {f"usage_input_tokens_{key}": each * n for key, each in tokens.items()}
        | {"usage_output_tokens": 50 * n, "web_search_count": 0}
        for start, _, n in periods(step, counts)
        if n
    ]
    return csv_of(rows)


COUNTED = {
    "openai.json": lambda step, counts: page(openai_buckets(step, counts)),
    "openai-line.json": lambda step, counts: page(openai_buckets(step, counts), indent=None),
    "openai.csv": openai_csv,
    "analytics.json": anthropic_analytics,
}
UNCOUNTED = {"anthropic.json": anthropic_report, "anthropic.csv": anthropic_csv}
FORMS = COUNTED | UNCOUNTED
