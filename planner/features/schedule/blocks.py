"""A schedule: the decision, the layout, the hours, the saving, and then the doubts."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

from planner.features.plan.summary import caveats, context_warning
from planner.features.replay.blocks import latency_table
from planner.features.schedule.answer import Baseline, Hour, Machines, Schedule
from planner.report import bill, renting, replica, words
from planner.report.blocks import (
    Bullets,
    Facts,
    Heading,
    Headline,
    Phrases,
    Report,
    Section,
    Table,
    Value,
    warnings_and_assumed,
)
from planner.report.no_plan import no_plan
from planner.report.words import dollars, figure, hourly
from planner.spec import catalogue
from planner.spec.errors import listed
from planner.spec.plan import Plan

_BAR_CELLS = 12
_NEXT = "add --json > day.json, then\nplanner launch day.json --format kubernetes"
_RENTED = "with none reserved, "


def schedule_page(schedule: Schedule) -> Report:
    peak = f"{_rate(max(schedule.rates + schedule.weekend_rates))} req/s at the peak"
    asked = words.written_rate(schedule.service)
    parts = words.question(schedule.service, traffic=f"{asked} ({peak})" if asked else peak)
    warnings, assumed = warnings_and_assumed(schedule.assumptions)
    if schedule.no_plan or not (plan := schedule.peak):
        diagnosis = no_plan(schedule.no_plan) if schedule.no_plan else []
        return [Heading(parts), *warnings, *diagnosis, assumed]
    weekdays = "Monday to Friday" if schedule.weekend_hours else "Every day"
    days = {f"{weekdays} ({schedule.timezone})": schedule.hours}
    days |= {"Saturday and Sunday": schedule.weekend_hours} if schedule.weekend_hours else {}
    return [
        Heading(parts),
        *warnings,
        Headline(_decision(schedule), notes=_cost(schedule)),
        *(
            Section(title, [Table.of(list(_hour_rows(schedule, day)))])
            for title, day in days.items()
        ),
        Facts(list(_summary(schedule, plan))),
        Table.of(list(_pool_rows(plan))),
        Facts(list(_at_peak(plan))),
        latency_table(plan.tail.replayed, plan.services[0].targets) if plan.tail else None,
        Section("Against sizing for the peak", [Facts(list(_comparison(schedule)))]),
        Bullets("Checked", _proof(schedule)),
        assumed,
    ]


def _rate(rate: float) -> str:
    return min(words.given(rate), figure(rate), key=len)


def _all_hours(schedule: Schedule) -> tuple[Hour, ...]:
    return schedule.hours + schedule.weekend_hours


def _named(schedule: Schedule, line: Machines, count: str) -> str:
    """Such as "3 × p5.48xlarge", "3 × (8 × H200)" or "3 × H200"."""
    title = next((b.gpu_title for b in schedule.purchases if b.gpu == line.gpu), line.gpu)
    unnamed = title if line.gpus == 1 else f"({line.gpus} × {title})"
    return f"{count} × {line.kind if line.is_named else unnamed}"


def _decision(schedule: Schedule) -> str:
    hours = _all_hours(schedule)
    owned, reserved, rented = (list[str]() for _ in range(3))
    for key in dict.fromkeys((m.gpu, m.cloud, m.kind) for hour in hours for m in hour.instances):
        each = [[m for m in hour.instances if (m.gpu, m.cloud, m.kind) == key] for hour in hours]
        line = next(chain(*each))
        counts = sorted(sum(m.rented for m in lines) for lines in each)
        if line.reserved:
            reserved.append(_named(schedule, line, f"{line.reserved:,}"))
        if counts[-1]:
            span = " to ".join(dict.fromkeys([f"{counts[0]:,}", f"{counts[-1]:,}"]))
            (owned if line.kind == "owned" else rented).append(_named(schedule, line, span))
    steps = {"Use {} that you own": owned, "Reserve {}": reserved, "Rent {} on demand": rented}
    return "\n".join(step.format(listed(names)) for step, names in steps.items() if names)


def _cost(schedule: Schedule) -> list[str]:
    tokens = words.per_million(schedule.service.workload)
    saving = f"{schedule.saving:.0%} less than" if schedule.saving else "the same as"
    mean = " on average" if schedule.weekend_hours else ""
    return [
        f"{dollars(schedule.cost_per_month or 0)} a month, {saving} holding the peak",
        f"{dollars(schedule.cost_per_day or 0)} a day{mean}, "
        f"{dollars(schedule.cost_per_million_tokens or 0)} {tokens}",
    ]


def _summary(schedule: Schedule, plan: Plan) -> Iterator[tuple[str, Value | None]]:
    month, ends = schedule.cost_per_month or 0, schedule.cost_per_month_range
    clouds = dict.fromkeys(catalogue.find_cloud(p.cloud).title for p in plan.pools if p.cloud)
    yield "cloud", listed(clouds) if clouds else None
    yield "needs", renting.needs(plan)
    yield "context", context_warning(plan)
    yield "an API", bill.against_api(schedule.api, month, ends, _RENTED)
    if ends:
        yield "how sure", f"80% likely {words.between(ends, dollars)} a month for this traffic"
    yield from caveats(plan)
    if plan.can_launch:
        yield "next", _NEXT


def _pool_rows(plan: Plan) -> Iterator[dict[str, str]]:
    for pool in plan.pools:
        yield {
            "pool": "aggregated" if pool.role == "both" else pool.role,
            "replica": f"{pool.gpus_per_replica:,} × {pool.gpu}",
            "engine": pool.engine,
            "layout": words.layout(pool),
            ">max batch": f"{pool.at_limit.batch:,}",
        }


def _at_peak(plan: Plan) -> Iterator[tuple[str, Value]]:
    pools = plan.pools
    for pool in pools:
        yield pool.role if len(pools) > 1 else "settings", Phrases(replica.settings(pool))
    if plan.tail:
        down = ", with the spare replicas down" if plan.services[0].targets.spares else ""
        yield "at the peak", f"{plan.tail.replayed.requests:,} requests were replayed{down}:"
        return
    speed, first_token = replica.speed(pools[-1]), replica.first_token(pools[0])
    yield "at the peak", "\n".join(filter(None, [speed, first_token and f"TTFT {first_token}"]))


def _hour_rows(schedule: Schedule, day: Sequence[Hour]) -> Iterator[dict[str, str]]:
    """Hours in a row that run the same replicas on the same machines share a line. Its cost
    leaves out the machines that start for the next."""
    everywhere = _all_hours(schedule)
    most = max(sum(pool.gpus for pool in hour.pools) for hour in everywhere)
    has_spares = bool(schedule.service.targets.spares)

    def machines(hour: Hour) -> str:
        held = ((line, line.reserved + line.rented) for line in hour.instances)
        names = (
            _named(schedule, m, f"{n:,} owned" if m.kind == "owned" else f"{n:,}")
            for m, n in held
            if n
        )
        return " + ".join(names) or "none"

    def row(hour: Hour) -> dict[str, str]:
        spares = "+".join(f"{pool.spare_replicas:,}" for pool in hour.pools) or "0"
        steady = sum(
            m.reserved * (m.reserved_usd_per_hour or 0) + m.rented * (m.usd_per_hour or 0)
            for m in hour.instances
        )
        return {
            ">replicas": "+".join(f"{pool.replicas:,}" for pool in hour.pools) or "0",
            **({">spare": spares} if has_spares else {}),
            "machines": machines(hour),
            ">$/hour": hourly(steady).lstrip("$"),
            " ": "█" * math.ceil(sum(pool.gpus for pool in hour.pools) / most * _BAR_CELLS),
        }

    for cells, run in groupby(day, row):
        hours = list(run)
        rates = sorted(hour.rate for hour in hours)
        yield {
            "hours": f"{hours[0].hour:02}-{hours[-1].hour + 1:02}",
            ">req/s": "-".join(dict.fromkeys([_rate(rates[0]), _rate(rates[-1])])),
        } | cells


def _comparison(schedule: Schedule) -> Iterator[tuple[str, str]]:
    def line(baseline: Baseline) -> str:
        counts = (
            f"{bought.most_owned + bought.reserved + bought.most_rented:,} × {bought.gpu_title}"
            for bought in baseline.purchases
        )
        return f"{dollars(baseline.cost_per_day)} a day: {' + '.join(counts)}"

    rented, reserved = schedule.peak_rented, schedule.peak_reserved
    yield "peak, rented", line(rented) if rented else "over the budget"
    yield "peak, reserved", line(reserved) if reserved else ""
    yield "this schedule", f"{dollars(schedule.cost_per_day or 0)} a day"
    against = " against the cheaper of those" if reserved else ""
    saved = f"{dollars(schedule.saving_per_day or 0)} a day{against}"
    yield "saving", saved if schedule.saving else "none"


def _proof(schedule: Schedule) -> list[str]:
    if percentile := schedule.service.targets.percentile:
        layouts = words.plural(schedule.layouts_compared, "layout")
        return [
            f"Replays at p{percentile:g} counted the replicas of {layouts}, and CP-SAT chose among "
            "those. That is no proof that no other layout is cheaper.",
            "An hour whose rate lies between two that need the same replicas was not replayed.",
        ]
    proof = "Presolve and CP-SAT prove that no schedule on one layout and batch is cheaper."
    if schedule.status != "optimal":
        proof = "The time limit (--time-limit) came before the proof that no schedule is cheaper."
    return [proof, "Every hour was evaluated again, and meets the SLOs and limits."]
