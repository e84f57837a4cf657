"""The advice in an audit's report: the replicas to keep, then flags, then other hardware."""

import math
from collections.abc import Iterator, Sequence

from planner.features.audit.answer import Audit, Change, Cheaper, Finding, Keep, KeepIfRaised
from planner.report import replica, words
from planner.report.blocks import Facts, Headline, Note, Phrases, Section, Value
from planner.report.no_plan import no_plan
from planner.report.words import dollars, duration, figure
from planner.spec.errors import listed
from planner.spec.units import HOURS_A_MONTH

_SLIGHT = 0.03


def bill(plan: Audit | Cheaper) -> str:
    gpus, cost = words.gpus(plan), plan.cost_per_hour
    if isinstance(plan, Audit) and plan.idle_gpus:
        gpus += f" and {plan.idle_gpus:,} idle"
    if cost is None:
        return gpus
    return f"{gpus}, {words.hourly(cost)} an hour, {dollars(cost * HOURS_A_MONTH)} a month"


def start_up(audit: Audit) -> Section | None:
    rows = [
        row for finding in audit.findings if finding.stops_start for row in _rows(audit, finding)
    ]
    return Section("It is likely to stop at start-up", [Facts(rows)]) if rows else None


def keeping(audit: Audit) -> Iterator[Headline]:
    """The headline: how many replicas the traffic needs, and what users then get."""
    raised, targets = audit.keep_if_raised, audit.services[0].targets
    keep = raised or audit.keep
    if keep is None:
        if audit.cheaper:
            speed = figure(audit.held_speed)
            yield Headline(f"No number of these replicas gives {speed} tok/s per user", "warning")
        return
    who = "Users get" if keep.gpus == audit.gpus and not raised else "Users then get"
    notes = [f"{who} {_experience(keep)}."] if keep.speed or keep.ttft_ms else []
    is_late = bool(targets.ttft_ms and (keep.ttft_ms or 0) > targets.ttft_ms)
    if is_late:
        notes.append(f"That misses the TTFT SLO of {duration(targets.ttft_ms or 0)}.")
    if fewer := audit.keep_if_slower:
        notes.append(
            f"If {_experience(fewer)} will do, keep {_counts(audit, fewer)} and save "
            f"{dollars(fewer.saving_per_month or 0)} a month."
        )
    is_short = _is_short(audit, keep)
    if is_short:
        text = "It then needs" if raised else "Too small for this traffic: it needs"
        text += f" {_counts(audit, keep)}"
    elif keep.gpus == audit.gpus:
        total = sum(keep.replicas)
        few = {1: "the one replica", 2: "both replicas"}
        text = "Keep " + few.get(total, f"all {total:,} replicas")
    elif keep.saving_per_month:
        text = f"Keep {_counts(audit, keep)}, and save {dollars(keep.saving_per_month)} a month"
    else:
        text = f"Keep {_counts(audit, keep)}"
        text += ", though that frees no whole machine" if audit.cost_per_hour else ""
    if raised:
        text = f"Raise the maximum batch. {text}"
        notes = [*_caps(audit, raised), *notes]
        if audit.keep:
            notes.append(f"With today's maximum batch, it needs {_counts(audit, audit.keep)}.")
    yield Headline(text, "warning" if is_late or is_short or raised else "good", notes)


def _caps(audit: Audit, raised: KeepIfRaised) -> Iterator[str]:
    for pool, cap in zip(audit.pools, raised.caps, strict=True):
        where = f" on {replica.title(pool).casefold()}" if len(audit.pools) > 1 else ""
        if cap:
            yield f"Set {_flag_change(cap)}{where}."


def _is_short(audit: Audit, keep: Keep) -> bool:
    return any(n > pool.replicas for n, pool in zip(keep.replicas, audit.pools, strict=True))


def _experience(keep: Keep) -> str:
    speed = keep.speed and f"{figure(keep.speed)} tok/s"
    ttft = keep.ttft_ms and f"a TTFT of {duration(keep.ttft_ms)}"
    return " and ".join(part for part in (speed, ttft) if part)


def _counts(audit: Audit, keep: Keep) -> str:
    def count(needed: int, present: int, role: str) -> str:
        if needed > present:
            return f"{needed:,} {role}replicas, not {present:,}"
        return f"{needed:,} of {words.plural(present, f'{role}replica')}"

    return listed(
        count(needed, pool.replicas, "" if pool.role == "both" else f"{pool.role} ")
        for needed, pool in zip(keep.replicas, audit.pools, strict=True)
    )


def withheld(audit: Audit) -> Note | None:
    if audit.withheld:
        return Note(f"No saving is given: {audit.withheld}", "warning")
    if audit.cheaper is None:
        return Note("Give --metrics or --rate, to see how many replicas your traffic needs.")
    return None


def findings(audit: Audit) -> Section | Note:
    speed = f" at {figure(audit.held_speed)} tok/s" if audit.speed else ""
    # Findings that gain neither throughput nor money come last.
    ranked = sorted(
        audit.findings,
        key=lambda finding: not (finding.capacity_change or finding.saving_per_month),
    )
    rows = [row for finding in ranked if not finding.stops_start for row in _rows(audit, finding)]
    if not rows:
        return Note(f"No single flag would serve 3% more requests{speed}.")
    return Section(f"Flags that each serve more requests{speed}", [Facts(rows)])


def _rows(audit: Audit, finding: Finding) -> list[tuple[str, Value]]:
    pool, change, text = audit.pools[finding.pool], finding.capacity_change, finding.text
    if len(audit.pools) > 1:
        text = f"{pool.service}, {replica.title(pool).casefold()}: {text}"
    if saved := finding.saving_per_month:
        needed = finding.replicas
        text += f" With {words.plural(needed, 'replica')}, that saves" if needed else " That saves"
        is_further = needed and audit.keep and audit.keep.saving_per_month
        text += f" {'a further ' if is_further else ''}{dollars(saved)} a month."
    label = "fix" if finding.stops_start else f"{change:+.0%}" if change else "also"
    return [(label, text), ("", _flags(finding.changes))]


def plans(audit: Audit) -> Iterator[Section | Note]:
    """The cheaper plans. Each is shown only if it saves more than the advice before it."""
    if (best := audit.cheaper) is None:
        return
    if not best.pools:
        yield Section("The cheapest plan", [Facts([_asked(best)]), *no_plan(best)])
        return
    is_elsewhere = {pool.gpu for pool in best.pools} - {pool.gpu for pool in audit.pools}
    same = audit.cheaper_on_same_gpu if is_elsewhere else best
    to_beat = _cost_as_kept(audit)
    if same and _cost(same) < (1 - _SLIGHT) * to_beat:
        yield _plan("A new layout on the same GPU type", same)
        to_beat = _cost(same)
    if is_elsewhere and _cost(best) < (1 - _SLIGHT) * to_beat:
        yield _plan("Other hardware", best)
    elif best.cost_per_hour is not None:
        yield Note("No other hardware is much cheaper.")


def _cost(plan: Audit | Cheaper) -> float:
    """In dollars an hour, or in GPUs where they have no price."""
    return plan.cost_per_hour or plan.gpus or 0


def _cost_as_kept(audit: Audit) -> float:
    if (keep := audit.keep_if_raised or audit.keep) is None:
        return math.inf
    if audit.cost_per_hour is None or _is_short(audit, keep):
        return _cost(audit) * keep.gpus / (audit.gpus or 1)
    return audit.cost_per_hour - (keep.saving_per_month or 0) / HOURS_A_MONTH


def _plan(title: str, plan: Cheaper) -> Section:
    saving = plan.saving_per_month
    headline = f"Saves {dollars(saving)} a month: " if saving else "It takes "
    how: Value = _flags(plan.changes)
    if plan.is_split:
        how = "disaggregated pools need a router too: give --out, then run planner launch"
    facts = Facts([_asked(plan), ("flags", how)])
    return Section(title, [Headline(headline + bill(plan)), replica.pool_table(plan), facts])


def _asked(plan: Cheaper) -> tuple[str, Value]:
    return "for", Phrases(words.question(plan.services[0]))


def _flags(changes: Sequence[Change]) -> Phrases:
    return Phrases(list(map(_flag_change, changes)))


def _flag_change(change: Change) -> str:
    if change.then is None:
        return f"no {change.flag}"
    return " ".join(filter(None, [change.flag, change.then, change.now and f"(now {change.now})"]))
