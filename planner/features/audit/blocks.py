"""The report of `audit`."""

import math
from collections.abc import Callable

from planner.features.audit import advice
from planner.features.audit.answer import Audit, Observed, Predicted
from planner.report import replica, words
from planner.report.blocks import (
    Bullets,
    Facts,
    Heading,
    Headline,
    Note,
    Report,
    Section,
    Table,
)
from planner.report.words import dollars, duration, figure, percent
from planner.spec.errors import listed


def audit_page(audit: Audit) -> Report:
    unknown = audit.unknown_flags
    return [
        Heading(words.questions(audit.services, with_speed=False)),
        advice.start_up(audit),
        *advice.keeping(audit),
        Headline(f"Runs on {advice.bill(audit)}", "strong"),
        replica.pool_table(audit),
        Facts(_load(audit)),
        Bullets("Warnings", audit.warnings, "warning"),
        advice.withheld(audit),
        advice.findings(audit),
        *advice.plans(audit),
        _observed(audit.observed, audit.predicted, audit.correction),
        Note(
            f"Unknown flags, whose effect is not counted: {listed(unknown)}." if unknown else None,
            "warning",
        ),
        Bullets("Assumed", audit.assumptions, "faint"),
    ]


def _load(audit: Audit) -> list[tuple[str, str | None]]:
    full = f"{figure(audit.max_rate)} req/s when full"
    full += f", at {figure(audit.speed)} tok/s per user" if audit.speed else ""
    cost, strain = audit.cost_per_million_tokens, audit.strain
    held = f"{figure(audit.held_rate)} req/s at {figure(audit.held_speed)} tok/s"
    if not audit.held_rate:
        held = f"nothing at {figure(audit.held_speed)} tok/s: one user alone gets less"
    load = None
    if audit.load is not None and audit.load_of == "slots":
        load = f"{percent(audit.load)} of its batch slots"
    elif audit.load is not None and audit.lead.speed and audit.services[0].targets.speed:
        load = f"{percent(audit.load)} of what it serves at {figure(audit.held_speed)} tok/s"
    elif audit.load is not None and audit.max_rate:
        # At today's speed any deployment is nearly full, so that share would say nothing.
        load = f"{percent(audit.load * audit.held_rate / audit.max_rate)} of full"
    if audit.observed:
        how = f"it {listed(strain)}" if strain else "it neither queues nor pre-empts"
        load = "; ".join(filter(None, [load, how]))
    input_or_output = words.token_kind(audit.lead.workload)
    return [
        ("serves", full if audit.max_rate else "nothing"),
        ("", held if audit.max_rate and (audit.speed or math.inf) < audit.held_speed else None),
        (
            "cost",
            f"{dollars(cost)} per million {input_or_output} tokens when full" if cost else None,
        ),
        ("load", load),
    ]


def _observed(
    seen: Observed | None, predicted: Predicted | None, correction: float | None
) -> Section | None:
    if seen is None or predicted is None:
        return None

    def row(name: str, shown: Callable[[float], str], *values: float | None) -> list[str]:
        return [name, *("" if value is None else shown(value) for value in values)]

    rows = [
        row("TPOT", duration, seen.tpot_ms, predicted.tpot_ms),
        row(
            "TTFT, without prefill" if seen.is_decode else "TTFT",
            duration,
            seen.ttft_ms,
            predicted.ttft_ms,
        ),
        row("of which queued", duration, seen.queue_ms, None),
        row("KV cache, in tokens", figure, seen.kv_tokens, predicted.kv_tokens),
        row("KV cache in use", percent, seen.kv_usage, None),
        row("prefix hits", percent, seen.prefix_hit, None),
        row("from offload", percent, seen.host_hit, None),
        row("acceptance length", figure, seen.accepted, None),
        row("running", "{:,.0f}".format, seen.running, None),
        row("waiting", "{:,.0f}".format, seen.waiting, None),
        row("pre-empted", "{:,.0f}".format, seen.preemptions, None),
    ]
    title = f"Observed: {words.plural(seen.requests, 'request')}"
    title += f", {figure(seen.rate)} a second" if seen.rate else ""
    columns = ["", ">observed", f">predicted at batch {predicted.batch:,}"]
    note = correction and (
        f"The TPOT is {correction:.2f} times the predicted one. Every other figure of this "
        "report is corrected for that."
    )
    return Section(
        title, [Table(columns, [cells for cells in rows if cells[1]]), Note(note or None)]
    )
