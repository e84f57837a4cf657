"""A replay's report: whether the SLOs hold, the percentiles, and the load over time."""

import math
from collections.abc import Iterator

from planner.report import replica, words
from planner.report.blocks import (
    Detail,
    Facts,
    Heading,
    Headline,
    Report,
    Section,
    Table,
    TimeSeries,
    warnings_and_assumed,
)
from planner.report.words import duration, figure, percent
from planner.spec import wording
from planner.spec.errors import listed
from planner.spec.plan import Plan, Tail
from planner.spec.replay import Latencies, Percentiles, Replay
from planner.spec.service import Targets


def replay_page(replay: Replay) -> Report:
    subject = f"{replay.service.model_title} on {words.gpus(replay.deployment)}"
    warnings, assumed = warnings_and_assumed(replay.assumptions)
    done = f"{replay.completed:,} of {replay.requests:,} completed; {_meeting(replay)}"
    spares = sum(pool.spare_replicas for pool in replay.deployment.pools)
    down = [f"with {words.plural(spares, 'spare replica')} down"] if spares else []
    return [
        Heading([subject, replay.source, f"{figure(replay.rate)} req/s", *down]),
        *warnings,
        Headline(_verdict(replay), "good" if replay.passes else "bad"),
        latency_table(replay, replay.service.targets),
        Facts(
            [
                ("requests", done),
                ("pre-emptions", f"{replay.preemptions:,}"),
                ("prefix hits", _hits(replay)),
            ]
        ),
        *over_time(replay),
        Detail(Section("Pools", [replica.pool_table(replay.deployment)])),
        assumed,
    ]


def _hits(replay: Replay) -> str | None:
    planned = sum(pool.share * pool.prefix_hit for pool in replay.deployment.pools)
    if not (planned or replay.prefix_hit):
        return None
    return f"{percent(replay.prefix_hit)} of prompt tokens; {percent(planned)} planned"


def _verdict(seen: Latencies) -> str:
    if seen.passes:
        return f"Every SLO holds at p{seen.percentile:g}"
    unserved = (
        "requests are refused" if seen.completed < seen.requests else "the queue keeps growing"
    )
    missed = (
        f"{wording.name_of(name)} ({unserved})" if name == "demand" else wording.name_of(name)
        for name in seen.missed
    )
    return f"Misses at p{seen.percentile:g}: {listed(missed)}"


def latency_table(seen: Latencies, targets: Targets) -> Table:
    def row(name: str, times: Percentiles, target: float | None) -> dict[str, str]:
        values = {"p50": times.p50, "p90": times.p90, "p99": times.p99}
        values[f"p{seen.percentile:g}"] = times.judged
        ordered = sorted(values.items(), key=lambda item: float(item[0][1:]))
        cells = {f">{p}": "never" if ms is None else duration(ms) for p, ms in ordered}
        return {" ": name} | cells | {">SLO": duration(target) if target else "none"}

    rows = [row("TTFT", seen.ttft_ms, targets.ttft_ms)]
    if seen.tpot_ms.p50 is not None:
        rows.append(row("TPOT", seen.tpot_ms, targets.speed and 1000 / targets.speed))
    return Table.of(rows)


def _meeting(seen: Latencies) -> str:
    return f"{math.floor(seen.share_meeting_targets * 1000) / 10:.1f}% meet all SLOs at once"


def over_time(replay: Replay) -> Report:
    timeline, seconds = replay.timeline, replay.timeline.seconds[-1]
    waiting = "requests that wait for their first token"
    return [
        TimeSeries("arrivals, req/s", timeline.arrivals_per_s, seconds),
        TimeSeries(waiting, timeline.waiting, seconds, "{:,.0f}".format),
        TimeSeries("KV cache in use on the fullest rank", timeline.kv_use, seconds, percent, top=1),
    ]


def tail_facts(plan: Plan, tail: Tail) -> Iterator[tuple[str, str]]:
    """What is only replayed, what is proven, and what the tail costs."""
    seen = tail.replayed
    served = f"{seen.requests:,} requests served"
    if seen.completed < seen.requests:
        served = f"{seen.completed:,} of {served}"
    text = f"{served}; {_meeting(seen)}."
    if any(pool.replicas > 1 for pool in plan.pools):
        text += " With one replica fewer, any pool misses an SLO, at this percentile or on average."
    text += f" This is the cheapest in {words.plural(tail.replays, 'replay')}, which is no proof."
    yield "replayed", text
    least = words.hourly(plan.lower_bound or 0) + " an hour"
    least = least if plan.cost_per_hour is not None else f"{plan.lower_bound:,.0f} GPUs"
    yield "proven", f"nothing under {least} serves even the mean load at this speed"
    if tail.for_mean and (mean := tail.mean_replayed) and mean != seen:
        times = {"TTFT": mean.ttft_ms.judged, "TPOT": mean.tpot_ms.judged}
        judged = listed(
            [f"{name} {duration(ms)}" for name, ms in times.items() if ms]
            or ["requests are refused"]
        )
        bill = ", ".join(words.bill_parts(tail.for_mean)[:2])
        met = _meeting(mean)
        bill += f", batch {' + '.join(f'{pool.batch:,}' for pool in tail.for_mean.pools)}"
        yield "for the mean", f"{bill}: at p{mean.percentile:g}, {judged}; {met}"
    if tail.extra_cost:
        yield "the tail costs", f"{tail.extra_cost:+.0%} over sizing for the mean"
