"""A schedule: the decision, the layout, the hours, the saving, and then the doubts."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from planner.features.schedule.answer import Baseline, Hour, Purchase, Schedule
from planner.report import bill, evidence, replica, words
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
from planner.spec.errors import listed
from planner.spec.pool import Pool

_BAR_CELLS = 14
_RENTED = "with none reserved, "


def schedule_page(schedule: Schedule) -> Report:
    peak = f"{_rate(max(schedule.rates))} req/s at the peak"
    parts = words.question(schedule.service, traffic=peak)
    warnings, assumed = warnings_and_assumed(schedule.assumptions)
    if schedule.no_plan:
        return [Heading(parts), *warnings, *no_plan(schedule.no_plan), assumed]
    return [
        Heading(parts),
        *warnings,
        Headline(_decision(schedule.purchases), notes=_cost(schedule)),
        Facts([("an API", bill.against_api(schedule.api, schedule.cost_per_month, None, _RENTED))]),
        Table.of(list(_pool_rows(schedule))),
        Facts(
            [
                *_at_peak(schedule.pools),
                ("layout", schedule.rests_on),
                ("evidence", evidence.of_pools(schedule.pools)),
            ]
        ),
        Section("By hour", [Table.of(list(_hour_rows(schedule)))]),
        Section("Against sizing for the peak", [Facts(list(_comparison(schedule)))]),
        Bullets("Checked", _proof(schedule)),
        assumed,
    ]


def _rate(rate: float) -> str:
    return min(words.given(rate), figure(rate), key=len)


def _decision(purchases: Sequence[Purchase]) -> str:
    def gpus(field: str) -> str:
        counts = [
            f"{n:,} × {bought.gpu_title}" for bought in purchases if (n := getattr(bought, field))
        ]
        return " + ".join(counts)

    owned, reserved, rented = gpus("most_owned"), gpus("reserved"), gpus("most_rented")
    steps = [f"Use {owned} that you own"] if owned else []
    steps.append(f"Reserve {reserved or 'nothing'}")
    steps.append(f"Rent up to {rented} by the hour" if rented else "Rent nothing")
    return "\n".join(steps)


def _cost(schedule: Schedule) -> list[str]:
    tokens = words.per_million(schedule.service.workload)
    saving = f"{schedule.saving:.1%} less than" if schedule.saving else "the same as"
    return [
        f"{dollars(schedule.cost_per_day or 0)} a day, {saving} sizing for the peak",
        f"{dollars(schedule.cost_per_month or 0)} a month, "
        f"{dollars(schedule.cost_per_million_tokens or 0)} {tokens}",
    ]


def _pool_rows(schedule: Schedule) -> Iterator[dict[str, str]]:
    for position, pool in enumerate(schedule.pools):
        batch = max(hour.pools[position].batch for hour in schedule.hours if hour.pools)
        yield {
            "pool": "aggregated" if pool.role == "both" else pool.role,
            "replica": f"{pool.gpus_per_replica:,} × {pool.gpu}",
            "engine": pool.engine,
            "layout": words.layout(pool),
            ">max batch": f"{batch:,}",
        }


def _at_peak(pools: Sequence[Pool]) -> Iterator[tuple[str, Value]]:
    for pool in pools:
        yield pool.role if len(pools) > 1 else "settings", Phrases(replica.settings(pool))
    speed, first_token = replica.speed(pools[-1]), replica.first_token(pools[0])
    yield (
        "at the peak",
        "\n".join(filter(None, [speed, first_token and f"TTFT {first_token}"])),
    )


def _hour_rows(schedule: Schedule) -> Iterator[dict[str, str]]:
    """Hours in a row that run the same replicas share a line."""
    most = max(sum(pool.gpus for pool in hour.pools) for hour in schedule.hours)
    owns = any(bought.most_owned for bought in schedule.purchases)
    kinds = ("owned", "reserved", "rented") if owns else ("reserved", "rented")
    for replicas, run in groupby(schedule.hours, lambda hour: [p.replicas for p in hour.pools]):
        hours = list(run)
        first, rates = hours[0], sorted(hour.rate for hour in hours)
        yield {
            "hours": f"{first.hour:02}-{hours[-1].hour + 1:02}",
            ">req/s": "-".join(dict.fromkeys([_rate(rates[0]), _rate(rates[-1])])),
            ">replicas": "+".join(f"{count:,}" for count in replicas) or "0",
            **{
                f">{k}": "+".join(f"{getattr(bought, k):,}" for bought in first.gpus) for k in kinds
            },
            ">$/hour": hourly(first.cost),
            "GPUs, ░ rented": _bar(first, most),
        }


def _bar(hour: Hour, most: int) -> str:
    used, rented = sum(pool.gpus for pool in hour.pools), sum(bought.rented for bought in hour.gpus)
    held, whole = (round(gpus / most * _BAR_CELLS) for gpus in (used - rented, used))
    return "█" * held + "░" * (whole - held)


def _comparison(schedule: Schedule) -> Iterator[tuple[str, str]]:
    def line(baseline: Baseline) -> str:
        counts = (
            f"{bought.most_owned + bought.reserved + bought.most_rented:,} × {bought.gpu_title}"
            for bought in baseline.purchases
        )
        return f"{dollars(baseline.cost_per_day)} a day: {' + '.join(counts)}"

    rented, reserved = schedule.peak_rented, schedule.peak_reserved
    yield "peak, rented", line(rented) if rented else "over the budget"
    yield "peak, reserved", line(reserved) if reserved else "no reserved price makes it cheaper"
    yield "this schedule", f"{dollars(schedule.cost_per_day or 0)} a day"
    saved = f"{dollars(schedule.saving_per_day or 0)} a day against the cheaper of those"
    yield "saving", saved if schedule.saving else "none"


def _proof(schedule: Schedule) -> list[str]:
    rates = listed(dict.fromkeys(map(_rate, schedule.searched_rates)))
    layouts = words.plural(schedule.layouts_compared, "layout")
    return [
        f"By enumeration, no schedule is cheaper on the {layouts} compared: the best of each "
        f"GPU type and size at {rates} req/s. Other layouts are not ruled out.",
        "Every hour was evaluated again, and meets the SLOs and limits.",
    ]
