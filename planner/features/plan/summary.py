"""A plan's first screen, for someone new: the bill, what limits it, how sure it is, what next."""

import re
import shlex
import textwrap
from collections.abc import Callable, Sequence

from planner.report import bill, evidence, renting, words
from planner.report.blocks import Facts, Span, Text
from planner.report.words import dollars, duration, figure
from planner.spec.errors import listed
from planner.spec.plan import SLOW_FIRST_TOKEN_MS, Plan, capacity
from planner.spec.units import HOURS_A_MONTH

_COMMAND_WIDTH = 62
_LIMITS = {
    "memory": "GPU memory: no more requests fit at once",
    "speed": "the speed you asked for: a busier GPU answers more slowly",
    "first_token": "the first token: a busier GPU starts its replies later",
    "bandwidth": "the links between GPUs, which carry no more",
    "demand": "your traffic: fewer GPUs would not keep up",
    "stock": "the number of GPUs that you allow",
    "budget": "your budget",
    "power": "the power that you allow",
}
_WITH_FEWER = {
    "memory": "run out of memory",
    "speed": "answer too slowly",
    "first_token": "start their replies too late",
}


def summary(plan: Plan, typed: Sequence[str]) -> Facts:
    """`typed` are the model and the options that asked for the plan."""
    month = None if plan.cost_per_hour is None else plan.cost_per_hour * HOURS_A_MONTH
    is_sized = plan.objective != "cost_per_million_tokens"
    # The ladder has the traffic, and says what a token's cost includes.
    has_ladder = shows_ladder(plan)
    full = "" if is_sized or has_ladder else f"full at {figure(capacity(plan.pools))} req/s"
    monthly = "" if month is None or plan.hours else f"{dollars(month)} a month"
    has_prompts = plan.services[0].workload.role == "both" and not (plan.hours or has_ladder)
    thousand = plan.cost_per_thousand_requests
    each = f"{dollars(thousand)} per 1,000 requests" if thousand else ""
    name, own = ("total_cost", plan.total_cost) if plan.hours else ("cost_per_month", month)
    rests_on = Span(f"rests on {plan.rests_on}", "warning" if plan.untested else "plain")
    return Facts(
        [
            ("rent", renting.in_full(plan)),
            ("needs", renting.needs(plan)),
            ("context", _context(plan)),
            ("refused", _refused(plan)),
            ("size" if month is None else "bill", "; ".join(filter(None, [monthly, each, full]))),
            ("", "the cost per output token includes the prompts" if has_prompts else None),
            ("", bill.token_prices(plan)),
            ("an API", bill.against_api(plan.api, own, plan.ranges.get(name))),
            ("limited by", _limit(plan)),
            ("how sure", f"80% likely {cost_range(plan)}"),
            ("", plan.rests_on and rests_on),
            ("evidence", evidence.of_pools(plan.pools)),
            ("runner-up", evidence.surer_runner_up(plan)),
            ("slow start", slow_start(plan)),
            ("next", _next(plan, typed, is_sized)),
        ]
    )


def shows_ladder(plan: Plan) -> bool:
    """Where a figure was maximised, that is the answer."""
    return bool(plan.ladder) and not plan.max_speed


def _context(plan: Plan) -> str | None:
    """Where the cache holds less than the model takes, and the user set no limit."""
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


def _limit(plan: Plan) -> str | None:
    if plan.status != "optimal" or not plan.inputs:
        return None
    targets = plan.services[0].targets
    if plan.max_rate or plan.max_users or plan.max_speed:
        given = {"budget": targets.budget, "stock": targets.max_gpus, "power": targets.power_kw}
        named = [_LIMITS[name] for name, limit in given.items() if limit]
        return " and ".join(named) or "the GPUs that there are"
    paid = sum(line.gpus * line.count for line in plan.rentals)
    is_one_order = len(plan.rentals) == 1 and (plan.rentals[0].count == 1 or plan.gpus == 1)
    if "demand" in plan.binds and is_one_order and paid > (plan.gpus or 0):
        return f"the sizes on sale: nothing under {paid:,} GPUs holds it"
    if plan.gpus == 1 and "demand" in plan.binds:
        return "no target: one GPU is the least that you can rent"
    if plan.hours and "demand" in plan.binds:
        return "the deadline: fewer GPUs would end too late"
    if not plan.binds:
        return "no target: a busier GPU would save nothing"
    if "demand" in plan.binds and (plan.largest_batch or 0) > plan.lead.batch:
        return f"your traffic: fewer GPUs would {_WITH_FEWER.get(plan.binds[0], 'not keep up')}"
    return _LIMITS[plan.binds[0]]


def cost_range(plan: Plan) -> str:
    """That of what the plan minimised."""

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


def slow_start(plan: Plan) -> str | None:
    """A first token that nobody asked about, and that users would notice."""
    asked = any(service.targets.ttft_ms or service.targets.requests for service in plan.services)
    if asked or (plan.ttft_ms or 0) <= SLOW_FIRST_TOKEN_MS:
        return None
    return f"the first token takes {duration(plan.ttft_ms or 0)}. Set a limit with --ttft"


def _next(plan: Plan, typed: Sequence[str], is_sized: bool) -> Text | None:
    if not typed or any(pool.engine == "custom" for pool in plan.pools):
        return None
    more = "" if is_sized else "\nor size it for your traffic: add --rate 5, or --rate 2M/day"
    # A line may end only before a flag, and never inside a quoted word.
    parts = [shlex.quote(word).replace(" ", "\0") for word in ("planner", "launch", *typed)]
    command = re.sub(r" (?!--)", "\0", " ".join(parts))
    lines = textwrap.wrap(command, _COMMAND_WIDTH, break_long_words=False, break_on_hyphens=False)
    return " \\\n".join(lines).replace("\0", " ") + more
