"""A plan's first screen: the bill, what limits it, how sure it is, and what to run next."""

import shlex
from collections.abc import Callable

from planner.report import bill, evidence, renting, words
from planner.report.blocks import Facts, Span, Text, Tone
from planner.report.words import dollars, duration, figure, percent
from planner.spec import wording
from planner.spec.choices import Constraint
from planner.spec.errors import listed
from planner.spec.invocation import as_typed
from planner.spec.plan import SLOW_FIRST_TOKEN_MS, Plan, Scarcity
from planner.spec.pool import capacity
from planner.spec.units import HOURS_A_MONTH

_COMMAND_WIDTH = 62


def summary(plan: Plan, *, with_next: bool, with_api: bool) -> Facts:
    month = plan.cost_per_month
    is_sized = plan.objective != "cost_per_million_tokens"
    # The ladder has the traffic, and says what a token's cost includes.
    has_ladder = shows_ladder(plan)
    full = "" if is_sized or has_ladder else f"serves up to {figure(capacity(plan.pools))} req/s"
    monthly = "" if month is None or plan.hours else f"{dollars(month)} a month"
    has_prompts = plan.services[0].workload.role == "both" and not (plan.hours or has_ladder)
    thousand = plan.cost_per_thousand_requests
    each = f"{dollars(thousand)} per 1,000 requests" if thousand else ""
    totals = "; ".join(filter(None, [monthly, each, full]))
    prompts = "the cost per output token includes the prompts" if has_prompts else None
    return Facts(
        [
            ("traffic", "\n".join(filter(None, [traffic(plan), _spread_evenly(plan)]))),
            ("rent", renting.in_full(plan)),
            ("", renting.median_prices(plan)),
            ("needs", renting.needs(plan)),
            ("context", context_warning(plan)),
            ("refused", _refused(plan)),
            (
                "size" if month is None and totals else "bill",
                "\n".join(filter(None, [totals, prompts])),
            ),
            ("", bill.token_prices(plan)),
            ("an API", api_verdict(plan) if with_api else None),
            ("limited by", limited_by(plan)),
            ("how sure", f"80% likely {cost_range(plan)}"),
            *caveats(plan),
            ("next", _next(plan, is_sized) if with_next else None),
        ]
    )


def traffic(plan: Plan) -> str | None:
    """The rate and the concurrency that follow from a number of people or conversations."""
    asked = (service.targets for service in plan.services)
    written = (t.people or (t.as_written and t.as_written.option == "conversations") for t in asked)
    if not (any(written) and plan.requests_per_s and plan.concurrency):
        return None
    rate, at_once = figure(plan.requests_per_s), figure(plan.concurrency)
    return f"{rate} req/s, and a mean of {at_once} requests under way at once"


def _spread_evenly(plan: Plan) -> str | None:
    """A total for a day or more says nothing of its peak, which a real day has."""
    totals = (service.targets.as_written for service in plan.services if service.peak == 1)
    if any(t and t.peak == 1 and t.period in ("day", "month") for t in totals):
        return "assumed even all day. For a peak: planner schedule --hourly office"
    return None


def api_verdict(plan: Plan) -> str | None:
    name = "total_cost" if plan.hours else "cost_per_month"
    return bill.against_api(plan.api, getattr(plan, name), plan.ranges.get(name))


def run_out(plan: Plan) -> list[Scarcity]:
    """The GPU types whose stock the plan has used up, or whose stock keeps it from being
    cheaper."""
    used = {pool.gpu for pool in plan.pools}
    return [scarce for scarce in plan.scarce if scarce.node_more_saves or scarce.gpu in used]


def caveats(plan: Plan) -> list[tuple[str, Text | None]]:
    tone: Tone = "warning" if plan.untested else "plain"
    return [
        ("layout", plan.rests_on and Span(plan.rests_on, tone)),
        ("evidence", evidence.of_pools(plan.pools)),
        ("runner-up", evidence.surer_runner_up(plan)),
        ("slow TTFT", slow_ttft(plan)),
    ]


def shows_ladder(plan: Plan) -> bool:
    """The ladder is left out where the speed was maximised, since that speed is the answer."""
    return bool(plan.ladder) and not plan.max_speed


def context_warning(plan: Plan) -> str | None:
    """Warn if the KV cache holds less than the model's context, and the user set no limit."""
    short = {
        pool.service: (limit, most)
        for pool in plan.pools
        if plan.inputs and not pool.workload.max_length
        if (limit := plan.context_limits.get(pool.service))
        if limit < (most := plan.inputs.model_of(pool).max_context)
    }
    if len(plan.services) > 1:
        limits = listed(f"{name} {limit:,}" for name, (limit, _) in short.items()) if short else ""
        return limits and f"longer requests are refused: {limits} tokens. Raise with --max-length"
    for limit, most in short.values():
        return (
            f"requests over {limit:,} tokens are refused. The model takes {most:,}: "
            "ask for more with --max-length"
        )
    return None


def _refused(plan: Plan) -> str | None:
    seen = plan.tail.replayed if plan.tail else None
    if not seen or seen.completed == seen.requests:
        return None
    limit = plan.context_limits.get(plan.services[0].name)
    over = f"over {limit:,} tokens" if limit else "too long"
    return f"{seen.requests - seen.completed:,} of the {seen.requests:,} requests are {over}"


def limited_by(plan: Plan) -> str | None:
    """What keeps the plan from being cheaper, then any other constraint that binds."""
    # Nobody has looked for what binds a frontier's point, which has no inputs.
    if plan.status != "optimal" or not (plan.binds or plan.inputs):
        return None
    targets = plan.services[0].targets
    if plan.maximum:
        shared: dict[Constraint, float | None]
        shared = {"budget": targets.budget, "stock": targets.max_gpus, "power": targets.power_kw}
        return listed([wording.name_of(n) for n in shared if shared[n]] or ["the GPUs in stock"])
    if not plan.binds and plan.batch_for_hits == plan.lead.batch:
        return "prefix cache hits: a larger batch would evict prefixes"
    if not plan.binds:
        return "no SLO: a larger batch would save nothing"
    if "demand" in plan.binds and (least := _smallest_order(plan)):
        return least
    if len(plan.services) > 1:
        return listed(_limit_name(plan, name) for name in plan.binds)
    first = "demand" if plan.hours and "demand" in plan.binds else plan.binds[0]
    limit, cheaper = first, "a cheaper plan"
    has_room = (plan.largest_batch or 0) > plan.lead.batch
    if first == "demand" or ("demand" in plan.binds and has_room):
        limit, cheaper = "demand", "fewer GPUs"
    elif plan.largest_batch and _caps_the_batch(plan, first):
        cheaper = words.batch(plan.lead, plan.largest_batch + 1)
    line = f"{wording.name_of(limit, targets)}: {cheaper} would {wording.breach(first, targets)}"
    others = [_limit_name(plan, name) for name in plan.binds if name not in (first, "demand")]
    return f"{line}\nand by {listed(others)}" if others else line


def _limit_name(plan: Plan, constraint: Constraint) -> str:
    short = [scarce.gpu_title for scarce in plan.scarce if scarce.node_more_saves]
    if constraint == "stock" and short:
        return f"the stock of {listed(short)}, which has run out"
    return wording.name_of(constraint)


def _caps_the_batch(plan: Plan, constraint: Constraint) -> bool:
    """An SLO may also bind by ruling out a cheaper layout, while something else caps this batch."""
    if constraint != "speed" or {"first_token", "bandwidth"} & set(plan.binds):
        return constraint == "memory"
    batch, slo = plan.lead.batch, plan.services[0].targets.speed or 0
    return (plan.speed or 0) * batch / (batch + 1) < slo


def _smallest_order(plan: Plan) -> str | None:
    """The reason, where less traffic would not lower the bill."""
    paid = plan.paid_gpus
    is_one_order = len(plan.rentals) == 1 and (plan.rentals[0].count == 1 or plan.gpus == 1)
    if is_one_order and paid > (plan.gpus or 0):
        return f"instance sizes: the smallest that holds it has {paid:,} GPUs"
    if plan.gpus != 1:
        return None
    targets = plan.services[0].targets
    rate = plan.requests_per_s if targets.people else targets.rate
    load = f", and is {percent(rate / capacity(plan.pools))} loaded" if rate else ""
    return f"nothing: one GPU is the least that you can rent{load}"


def cost_range(plan: Plan) -> str:
    """The 80% range of the plan's objective."""

    def of(name: str, words_for: Callable[[float], str] = figure) -> str:
        return words.between(plan.ranges[name], words_for)

    if plan.hours:
        time = of("hours", words.hours)
        return time if plan.cost_per_hour is None else f"{of('total_cost', dollars)} in all, {time}"
    if plan.objective not in plan.ranges:
        return f"{of('gpu_hours_per_million_tokens')} GPU-hours per million tokens"
    if plan.objective == "cost_per_hour":
        monthly = of("cost_per_hour", lambda cost: dollars(cost * HOURS_A_MONTH))
        return f"{monthly} a month for this traffic"
    return f"{of(plan.objective, dollars)} per million tokens"


def slow_ttft(plan: Plan) -> str | None:
    """Warn of a TTFT that users would notice, where no SLO was set for it."""
    asked = any(service.targets.ttft_ms or service.targets.requests for service in plan.services)
    if asked or (plan.ttft_ms or 0) <= SLOW_FIRST_TOKEN_MS:
        return None
    return f"the TTFT is {duration(plan.ttft_ms or 0)}. Set an SLO with --ttft"


def _next(plan: Plan, is_sized: bool) -> Text | None:
    if not plan.asked or not plan.can_launch:
        return None
    more = "" if is_sized else "\nor size it for your traffic: add --rate 5, or --rate 2M/day"
    lines = [shlex.join(["planner", "launch", plan.asked.model])]
    for option in plan.asked.options.items():
        typed = shlex.join(as_typed([option]))
        if len(f"{lines[-1]} {typed}") > _COMMAND_WIDTH:
            lines.append(typed)
        else:
            lines[-1] += f" {typed}"
    return " \\\n".join(lines) + more
