"""The same traffic as each tracing product and gateway exports it. All of it is made up.

Each form has three requests of 2,000 input tokens, 1,500 of them cached, and 400 output tokens,
300 of them reasoning. Most have rows that are no requests too.
"""

import csv
import io
import json
from datetime import UTC, datetime

import pandas as pd

START = 1_777_885_203.125
OFFSETS = (0, 8.25, 23.5)
NO_ID = "00000000-0000-0000-0000-000000000000"
BUCKETS = {"input": 500, "input_cached_tokens": 1500, "output": 100}
BUCKETS |= {"output_reasoning_tokens": 300, "total": 2400}
USAGE = {"gen_ai.usage.input_tokens": 2000, "gen_ai.usage.output_tokens": 400}
USAGE |= {"gen_ai.usage.cache_read.input_tokens": 1500, "gen_ai.usage.reasoning.output_tokens": 300}
OLD_USAGE = {"gen_ai.usage.prompt_tokens": 2000, "gen_ai.usage.completion_tokens": 400}
OLD_USAGE |= {"gen_ai.usage.cache_read_input_tokens": 1500, "llm.usage.total_tokens": 2400}
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "big"}


def iso(offset, form="%Y-%m-%dT%H:%M:%S.%fZ"):
    return datetime.fromtimestamp(START + offset, UTC).strftime(form)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, nested=json.dumps):
    writer = csv.DictWriter(text := io.StringIO(), list({key: 0 for row in rows for key in row}))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: nested(v) if isinstance(v, dict | list) else v for k, v in row.items()})
    return text.getvalue()


def flattened(rows):
    return pd.json_normalize(rows).to_csv(index=False)


def observations(buckets=BUCKETS):
    for n, at in enumerate(OFFSETS):
        for id, parent, type, usage in [
            ("agent", None, "AGENT", buckets),
            ("event", "agent", "EVENT", {}),
            ("search", "agent", "EMBEDDING", {"input": 30, "total": 30}),
            ("old-search", "agent", "GENERATION", {"input": 30, "total": 30}),
            ("chat", "agent", "GENERATION", buckets),
        ]:
            yield {
                "id": f"{id}-{n}",
                "traceId": f"trace-{n}",
                "type": type,
                "startTime": iso(at),
                "endTime": iso(at + 2),
                "parentObservationId": parent and f"{parent}-{n}",
                "level": "DEFAULT",
                "model": "big" if id == "chat" else None,
                "input": [{"role": "user", "content": 'Un "café",\nvite'}],
                "output": {"role": "assistant", "content": "Voilà"},
                "metadata": {"input_tokens": 7, "timestamp": 5},
                "costDetails": {"input": 0.001, "output": 0.002, "total": 0.003},
                "usage": {"input": usage.get("input", 0), "output": 0, "unit": "TOKENS"},
                "usageDetails": usage,
                "promptTokens": usage.get("input", 0),
                "completionTokens": usage.get("output", 0),
            }


def blobs():
    for row in observations():
        yield {
            "id": row["id"],
            "trace_id": row["traceId"],
            "type": row["type"],
            "parent_observation_id": row["parentObservationId"] or "",
            "start_time": row["startTime"].replace("T", " ").removesuffix("Z"),
            "level": "DEFAULT",
            "input": json.dumps(row["input"]),
            "output": "Voilà",
            "provided_model_name": row["model"] or "",
            "usage_details": row["usageDetails"],
            "cost_details": row["costDetails"],
        }


def helicone():
    plain = {
        "request_path": "https://host.invalid/v1/chat/completions",
        "cache_reference_id": NO_ID,
    }
    body = {"usage": {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 1500}}}
    for n, at in enumerate(OFFSETS):
        row = plain | {
            "response_created_at": iso(at + n),
            "response_status": 200,
            "response_body": body | {"created": 5},
            "request_id": f"r{n}",
            "request_created_at": iso(at, "%Y-%m-%d %H:%M:%S.%f"),
            "model": "big",
            "prompt_tokens": 400,
            "prompt_cache_read_tokens": 1500,
            "prompt_cache_write_tokens": 100,
            "completion_tokens": 100,
            "reasoning_tokens": 300,
            "total_tokens": 500,
        }
        yield row
        yield row | {"request_id": f"hit{n}", "cache_reference_id": f"r{n}"}
        yield row | {"request_id": f"search{n}", "request_path": "/v1/embeddings", "model": "e"}


def helicone_dashboard():
    for n, at in enumerate(OFFSETS):
        marks = {"requestId": f"r{n}", "createdAt": iso(at), "status": {"code": 200}}
        marks |= {"promptTokens": 500, "promptCacheReadTokens": 1500, "completionTokens": 100}
        marks |= {"reasoningTokens": 300, "feedback": {"createdAt": None}}
        reply = {"usage": {"prompt_tokens": 2000, "completion_tokens": 400}}
        yield {"id": f"r{n}", "model": "big", "raw": {"response": reply}, "heliconeMetadata": marks}


def activity():
    for n, at in enumerate(OFFSETS):
        row = {"generation_id": f"gen-{n}", "created_at": iso(at, "%Y-%m-%d %H:%M:%S.%f")}
        row |= {"tokens_prompt": 2000, "tokens_completion": 400, "tokens_reasoning": 300}
        row |= {"tokens_cached": 1500, "model_permaslug": "big", "cancelled": "false"}
        row |= {"finish_reason_normalized": "stop", "generation_time_ms": 900}
        yield row
        yield row | {"generation_id": f"gen-e{n}", "tokens_completion": 0, "tokens_reasoning": 0}


def generations():
    for n, at in enumerate(OFFSETS):
        row = {"id": f"gen-{n}", "created_at": iso(at), "model": "big", "usage": 0.002}
        row |= {"tokens_prompt": 1700, "tokens_completion": 90, "native_tokens_prompt": 2000}
        row |= {"native_tokens_completion": 400, "native_tokens_reasoning": 300}
        yield {"data": row | {"native_tokens_cached": 1500, "finish_reason": "stop"}}


def span(id, parent, attributes, at=0, trace="t", **more):
    row = {"traceId": trace, "spanId": id, "parentSpanId": parent, "name": id, "status": {}}
    nanoseconds = str(round((START + at) * 1000) * 10**6)
    return row | {"startTimeUnixNano": nanoseconds, "attributes": attributes} | more


def spans(usage=USAGE):
    embedding = {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 30}
    for n, at in enumerate(OFFSETS):
        for id, parent, attributes in [
            ("http", "", {"http.response.status_code": 500, "input": "text"}),
            ("agent", "http", usage | {"gen_ai.operation.name": "invoke_agent"}),
            ("tool", "agent", {"gen_ai.operation.name": "execute_tool"}),
            ("search", "tool", embedding),
            ("framework", "agent", usage),
            ("step", "framework", {}),
            ("chat", "step", CHAT | usage),
        ]:
            yield span(id, parent, attributes, at, f"trace-{n}")


def typed(attributes):
    def value(plain):
        return {"intValue": str(plain)} if isinstance(plain, int) else {"stringValue": plain}

    return [{"key": key, "value": value(plain)} for key, plain in attributes.items()]


def otlp(rows):
    listed = [row | {"attributes": typed(row["attributes"])} for row in rows]
    resource = {"attributes": typed({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": listed}]}]}


def jaeger(row):
    return {
        "traceID": row["traceId"],
        "spanID": row["spanId"],
        "references": [{"refType": "CHILD_OF", "spanID": row["parentSpanId"]}],
        "startTime": int(row["startTimeUnixNano"]) // 1000,
        "tags": [{"key": key, "value": value} for key, value in row["attributes"].items()],
    }


def console(row):
    return {
        "context": {"trace_id": row["traceId"], "span_id": row["spanId"]},
        "parent_id": row["parentSpanId"] or None,
        "start_time": iso(int(row["startTimeUnixNano"]) / 1e9 - START),
        "status": {"status_code": "UNSET"},
        "attributes": row["attributes"],
    }


def go_console(row):
    return {
        "SpanContext": {"TraceID": row["traceId"], "SpanID": row["spanId"]},
        "Parent": {"TraceID": row["traceId"], "SpanID": row["parentSpanId"] or "0" * 16},
        "StartTime": console(row)["start_time"],
        "Attributes": [
            {"Key": key, "Value": {"Type": "ANY", "Value": value}}
            for key, value in row["attributes"].items()
        ],
    }


def javascript(row):
    start = divmod(int(row["startTimeUnixNano"]), 10**9)
    return {key: row[key] for key in row if key != "startTimeUnixNano"} | {"startTime": start}


def clickhouse(row):
    ids = {"TraceId": row["traceId"], "SpanId": row["spanId"], "ParentSpanId": row["parentSpanId"]}
    attributes = {key: str(value) for key, value in row["attributes"].items()}
    return {"Timestamp": console(row)["start_time"], **ids, "SpanAttributes": attributes}


FORMS = {
    "langfuse-api.json": lambda: json.dumps(
        {"data": list(observations()), "meta": {"page": 1, "totalPages": 1}}
    ),
    "langfuse-ui.json": lambda: json.dumps(list(observations()), indent=1),
    "langfuse-ui.csv": lambda: table(list(observations())),
    "langfuse-pandas.csv": lambda: flattened(list(observations())),
    "langfuse-blob.jsonl": lambda: lines(blobs()),
    "langfuse-blob.csv": lambda: table(list(blobs()), repr),
    "helicone-api.json": lambda: json.dumps({"data": list(helicone()), "error": None}),
    "helicone.jsonl": lambda: lines(helicone()),
    "helicone.csv": lambda: table(list(helicone())),
    "helicone-dashboard.jsonl": lambda: lines(helicone_dashboard()),
    "helicone-dashboard.csv": lambda: table(list(helicone_dashboard())),
    "openrouter.csv": lambda: table(list(activity())),
    "openrouter.jsonl": lambda: lines(generations()),
    "otlp.json": lambda: json.dumps(otlp(spans()), indent=1),
    "otlp-children-first.jsonl": lambda: lines(otlp([row]) for row in list(spans())[::-1]),
    "otlp-old-names.jsonl": lambda: lines([otlp(spans(OLD_USAGE))]),
    "spans-jaeger.json": lambda: json.dumps({"data": [{"spans": list(map(jaeger, spans()))}]}),
    "spans-console.log": lambda: "\n".join(json.dumps(console(s), indent=4) for s in spans()),
    "spans-go.log": lambda: "\n".join(json.dumps(go_console(s), indent="\t") for s in spans()),
    "spans-javascript.jsonl": lambda: lines(map(javascript, spans())),
    "spans-clickhouse.csv": lambda: table(list(map(clickhouse, spans())), repr),
    "spans-pandas.csv": lambda: flattened([*list(spans())[:7], *list(spans(OLD_USAGE))[7:]]),
}
