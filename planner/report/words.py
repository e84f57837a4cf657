"""Format figures, settings and bills for reports."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from planner.spec.periods import each, hours_in
from planner.spec.plan import Plan
from planner.spec.pool import Costed, Pool
from planner.spec.service import ServiceSummary, Targets
from planner.spec.units import DAY, GIB, HOUR, HOURS_A_MONTH, time_text
from planner.spec.wording import people
from planner.spec.workload import Workload

_UNTESTED = " (untested)"
_ASCII = str.maketrans("×█░│└┤┬─·µη", "x#.|+++-.un")


def printable(text: str, encoding: str = "utf-8") -> str:
    """Replace control characters, and any character that the encoding lacks."""
    text = "".join("?" if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_ASCII).encode(encoding, "replace").decode(encoding)
    return text


def figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if value >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value >= 1e-4 else f"{value:.2g}"


def given(value: float) -> str:
    """Format a number that the user typed, or could type, without padding it with zeros."""
    return f"{value:,.0f}" if value >= 1e6 else f"{value:,.6g}"


def abbreviated(number: float) -> str:
    """As in "2.35M"."""
    number = float(f"{number:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return figure(number / size) + suffix
    return figure(number)


def dollars(amount: float) -> str:
    if amount >= 1000 or not amount:
        return f"${amount:,.0f}"
    if amount >= 1:
        return f"${amount:.2f}"
    return f"${amount:.3f}" if amount >= 0.01 else f"${amount:.2g}"


def hourly(amount: float) -> str:
    return f"${amount:,.2f}" if 0.01 <= amount < 1000 else dollars(amount)


def duration(ms: float) -> str:
    return f"{figure(ms / 1000)} s" if ms >= 999.5 else f"{figure(ms)} ms"


def period(seconds: float) -> str:
    units = (("days", DAY), ("h", HOUR), ("min", 60))
    name, unit = next(((n, u) for n, u in units if seconds >= 2 * u), ("s", 1))
    return f"{figure(seconds / unit)} {name}"


def hours(count: float) -> str:
    return period(count * HOUR)


def between(ends: Sequence[float] | None, words_for: Callable[[float], str] = figure) -> str:
    """Ends that read the same are given once."""
    return " to ".join(dict.fromkeys(map(words_for, ends or ())))


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    """Capitalise the first letter, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def layout(pool: Pool) -> str:
    return pool.ways + _UNTESTED if pool.untested else pool.ways


def layouts(plan: Costed) -> str:
    """Each pool's layout: prefill first, then decode."""
    return " + ".join(map(layout, plan.pools))


def batch(pool: Pool, size: int) -> str:
    """As in "decode batch 224 per DP rank"."""
    phase = "" if pool.role == "both" else f"{pool.role} "
    return f"{phase}batch {size:,}{' per DP rank' if pool.dp > 1 else ''}"


def replicas(pool: Pool) -> str:
    working = f"{pool.replicas - pool.spare_replicas:,}"
    return f"{working} + {pool.spare_replicas} spare" if pool.spare_replicas else working


def token_kind(workload: Workload) -> str:
    return "input" if workload.role == "prefill" else "output"


def lengths(workload: Workload) -> str:
    if workload.role == "prefill":
        return f"prefill only, {workload.input:,} in"
    if workload.role == "decode":
        return f"decode only, context {workload.context:,.0f}"
    return f"{workload.input:,} in / {workload.output:,} out"


def question(
    service: ServiceSummary,
    *,
    with_speed: bool = True,
    traffic: str | None = None,
) -> list[str]:
    """The phrases of a report's heading. `traffic` replaces the one for the service's demand."""
    targets, workload = service.targets, service.workload
    subject = service.model_title
    if service.name != service.model:
        subject = f"{service.name}: {subject}"
    if with_speed and targets.speed:
        subject += f" at {given(targets.speed)} tok/s per user"
    elif with_speed and workload.role != "prefill":
        subject += " at any speed"
    parts = [
        subject,
        ttft_slo(targets),
        targets.percentile and f"at p{targets.percentile:g}",
        traffic or demand_as_asked(service),
        lengths(workload),
        workload.images and f"with {plural(workload.images.count, 'image')}",
        *_prefixes(workload),
        targets.spares and f"survives {plural(targets.spares, 'lost machine')}",
        *_shared(targets),
    ]
    return [part for part in parts if part]


def ttft_slo(targets: Targets) -> str | None:
    return f"TTFT {given(targets.ttft_ms / 1000)} s" if targets.ttft_ms else None


def _prefixes(workload: Workload) -> list[str]:
    turns, is_given = workload.conversation, not (workload.conversation or workload.reuse)
    parts = [
        is_given and workload.prefix_hit and f"{percent(workload.prefix_hit)} cached",
        turns and turns.turns > 1 and f"{turns.turns:,} turns {time_text(turns.think_time)} apart",
        turns and turns.shared_prefix and f"{turns.shared_prefix:,}-token shared prefix",
        workload.offload and f"{figure(workload.offload / GIB)} GiB KV offload",
    ]
    return [part for part in parts if isinstance(part, str)]


def questions(services: Sequence[ServiceSummary], *, with_speed: bool = True) -> list[str]:
    if len(services) == 1:
        return question(services[0], with_speed=with_speed)
    return [f"A fleet of {len(services):,} services", *_shared(services[0].targets)]


def demand(targets: Targets) -> str | None:
    if targets.requests:
        by = f" within {time_text(targets.deadline)}" if targets.deadline else ""
        return plural(targets.requests, "request") + by
    if targets.people:
        return people(targets.people)
    if targets.users:
        return plural(targets.users, "user")
    return f"{given(float(f'{targets.rate:.4g}'))} req/s" if targets.rate else None


def written_rate(service: ServiceSummary) -> str | None:
    """As in "300k conversations a day", unless the rate was asked for in requests a second."""
    written = service.targets.as_written
    if written is None or (written.option, written.period) == ("rate", "second"):
        return None
    noun = " conversations" if written.option == "conversations" else ""
    return f"{written.count}{noun} {each(written.period)}"


def demand_as_asked(service: ServiceSummary) -> str | None:
    """As in "2M a day (23.15 req/s)"."""
    sized_for, written = demand(service.targets), service.targets.as_written
    if service.peak != 1 or (written and written.peak != 1):
        sized_for = f"{sized_for} when busiest"
    asked = written_rate(service)
    return f"{asked} ({sized_for})" if asked else sized_for


def budget(targets: Targets) -> str:
    """In the period that it was given for. One by the hour also has its month."""
    limit, period = targets.budget or 0, targets.budget_period
    text = f"{hourly(limit * hours_in(period))} {each(period)}"
    return text if period == "month" else f"{text} ({dollars(limit * HOURS_A_MONTH)} a month)"


def maximum(plan: Plan) -> str | None:
    """What `--maximize` reached."""
    if plan.max_people:
        return people(plan.max_people)
    most = {"req/s": plan.max_rate, "users": plan.max_users, "tok/s": plan.max_speed}
    return next((f"{given(count)} {unit}" for unit, count in most.items() if count), None)


def _shared(targets: Targets) -> list[str]:
    parts = [
        targets.confidence and f"with {percent(targets.confidence)} confidence",
        targets.max_gpus and f"at most {plural(targets.max_gpus, 'GPU')}",
        targets.budget and f"at most {budget(targets)}",
        targets.power_kw and f"at most {given(targets.power_kw)} kW",
    ]
    return [part for part in parts if part]


def bill(plan: Costed) -> str:
    return ", ".join(bill_parts(plan))


def bill_parts(plan: Costed) -> list[str]:
    return [gpus(plan), *costs(plan)]


def gpus(plan: Costed) -> str:
    """As in "8 × B200 + 4 × H200"."""
    counts: Counter[str] = Counter()
    for pool in plan.pools:
        counts[pool.gpu_title] += pool.gpus
    text = " + ".join(f"{count:,} × {title}" for title, count in counts.items())
    return text + _UNTESTED if plan.untested else text


def per_million(workload: Workload) -> str:
    return f"per million {token_kind(workload)} tokens"


def costs(plan: Costed, token_unit: str | None = None) -> list[str]:
    """The bill, then the cost per token. `token_unit` replaces the usual unit of the latter."""
    parts = []
    tokens = token_unit or per_million(plan.lead.workload)
    if plan.hours:
        total = "" if plan.total_cost is None else f"{dollars(plan.total_cost)} in all, "
        parts.append(f"{total}done in {hours(plan.hours)}")
    elif plan.cost_per_hour is not None and plan.cost_per_million_tokens is not None:
        parts.append(f"{hourly(plan.cost_per_hour)} an hour")
        parts.append(f"{dollars(plan.cost_per_million_tokens)} {tokens}")
    elif plan.gpu_hours_per_million_tokens:
        parts.append(f"{figure(plan.gpu_hours_per_million_tokens)} GPU-hours {tokens}")
    return parts
