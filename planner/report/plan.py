"""A plan: the decision, then the reasons, then the doubts."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from planner.report import fleet, replica, words
from planner.report.replay import latency_rows, tail_facts
from planner.report.terminal import Phrases, bullets, facts, page, records
from planner.report.words import duration, figure, percent
from planner.spec.errors import listed
from planner.spec.plan import Alternative, Plan, Pool, Targets

_OUT_OF_TIME = "the solver ran out of time. Raise --time-limit."


def plan_page(plan: Plan) -> RenderableType:
    heading = Phrases(words.questions(plan.services))
    if not plan.pools:
        return page(heading, *no_plan(plan), bullets("Assumed", plan.assumptions))
    is_fleet, shortfall = len(plan.services) > 1, fleet.shortfall(plan)
    return page(
        heading,
        Text.assemble((words.headline(plan), "bold green"), f" ({plan.status})"),
        Text(shortfall, "yellow") if shortfall else None,
        records(fleet.service_rows(plan)) if is_fleet else None,
        records(fleet.pool_rows(plan)),
        records(latency_rows(plan.tail.replayed, plan.services[0].targets)) if plan.tail else None,
        *_details(plan),
        bullets("Out of stock", list(fleet.scarcity_lines(plan))),
        _alternatives(plan),
        bullets("Assumed", plan.assumptions),
    )


def _details(plan: Plan) -> Iterator[RenderableType]:
    targets = plan.services[0].targets
    rentals = fleet.rental_lines(plan)
    whole: list[tuple[str, RenderableType | None]] = [
        ("binds", _binds(plan) if plan.status == "optimal" else None),
        ("cost", _cost(plan)),
        *(tail_facts(plan, plan.tail) if plan.tail else ()),
        ("paid for", Phrases(rentals) if rentals else None),
        ("power", f"{figure(plan.power_kw)} kW" if plan.power_kw and targets.power_kw else None),
    ]
    if plan.tail:
        # The figures of full load at the mean lengths would only be mistaken for the replay's.
        settings = [(pool.role, Phrases(replica.settings(pool))) for pool in plan.pools]
        yield facts([*whole, *settings, ("ranges", replica.doubt(plan.lead))])
        return
    if len(plan.pools) == 1:
        overlap = None if plan.lead.overlap == "none" else plan.lead.overlap
        yield facts([*whole, ("overlap", overlap), *_figures(plan.lead, targets)])
        return
    yield facts(whole)
    for pool in plan.pools if len(plan.services) == 1 else ():
        own = [("settings", Phrases(replica.settings(pool))), *_figures(pool, targets)]
        yield Group(Text(replica.title(pool), "bold"), facts(own))


def no_plan(plan: Plan) -> Iterator[RenderableType | None]:
    if plan.status == "unknown":
        yield Text(f"No answer: {plan.reason or _OUT_OF_TIME}", "bold red")
        return
    whose = f", for {listed(plan.conflicting_services)}" if plan.conflicting_services else ""
    yield Group(
        Text(f"No plan: {plan.reason}", "bold red"),
        Text(f"In conflict: {listed(_name(name) for name in plan.conflict)}{whose}."),
    )
    if plan.without_confidence:
        yield Text(f"Without --confidence there is one: {words.bill(plan.without_confidence)}")
    singly = [r.advice for r in plan.relaxations if r.advice]
    yield bullets("The nearest that gives a plan" + (", any one of" * (len(singly) > 1)), singly)
    together = [r.advice for r in plan.combined_relaxation if r.advice]
    if any(" in service " in advice for advice in together):
        yield bullets("Each has a plan of its own with", together)
    elif len(together) > 1:
        title = "Or these together" if singly else "No one change is enough. These together"
        yield bullets(f"{title} give a plan", together)
    elif not singly:
        yield bullets("The nearest that gives a plan", together)


def _name(constraint: str) -> str:
    return words.CONSTRAINT_NAMES.get(constraint, constraint)


def _binds(plan: Plan) -> Text:
    pool = plan.lead
    names = listed(map(_name, plan.binds)) if plan.binds else "no limit"
    if plan.largest_batch is None:
        return Text(names, "yellow")
    batch = "decode batch" if plan.is_split else "batch"
    per_rank = " per DP rank" if pool.dp > 1 else ""
    if pool.batch == plan.largest_batch:
        why = "can go no higher" if plan.binds else "is the largest searched"
        return Text.assemble((names, "yellow"), f"; the {batch}{per_rank} {why}")
    return Text.assemble(
        (names, "yellow"), f"; the {batch} could grow to {plan.largest_batch:,}{per_rank}"
    )


def _figures(pool: Pool, targets: Targets) -> Iterator[tuple[str, RenderableType | None]]:
    yield "speed", replica.speed(pool)
    if pool.ttft_ms:
        yield "first token", f"{replica.first_token(pool)}{replica.delays(pool)}"
    if targets.confidence:
        sure = pool.assured
        edges = [
            sure.tpot_ms and f"at most {duration(sure.tpot_ms)} a token",
            sure.ttft_ms and f"first token within {duration(sure.ttft_ms)}",
        ]
        yield f"at {percent(targets.confidence)}", Phrases([edge for edge in edges if edge])
    yield "capacity", replica.throughput(pool)
    yield "memory", replica.memory(pool)
    if pool.redundant_experts:
        yield "experts", f"{pool.redundant_experts} redundant copies a layer even out the load"
    shares = [f"{name} {percent(share)}" for name, _, share in replica.time_shares(pool)]
    yield "step time", Phrases(shares)
    links = replica.links(pool)
    yield "links", links and f"{links}; limit {percent(targets.link_load)}"
    yield "ranges", replica.doubt(pool)


def _cost(plan: Plan) -> str:
    """The range of what the plan minimised."""
    if plan.objective not in plan.ranges:
        low, high = plan.ranges["gpu_hours_per_million_tokens"]
        return f"{figure(low)} to {figure(high)} GPU-hours per million tokens"
    low, high = plan.ranges[plan.objective]
    if plan.objective == "cost_per_hour":
        return f"{words.hourly(low)} to {words.hourly(high)} an hour for this demand"
    return f"{words.dollars(low)} to {words.dollars(high)} per million tokens"


def _alternatives(plan: Plan) -> RenderableType | None:
    def line(other: Alternative) -> str:
        """The percentage stands beside the cost that it compares."""
        gpus, *costs = words.bill_parts(other)
        if plan.objective == "cost_per_hour":
            costs = costs[:-1]
        short = (
            cost.removesuffix(f" {words.token_kind(plan.lead.workload)} tokens") for cost in costs
        )
        return f"{', '.join([gpus, *short])}" + (
            f" ({extra})" if (extra := words.extra(other)) else ""
        )

    rows: list[tuple[str, str]] = []
    if plan.one_pool:
        rows.append(("one pool", line(plan.one_pool)))
    if plan.split_pools:
        rows.append(("separate pools", line(plan.split_pools)))
    if plan.next_best:
        close = "\nwithin the model's error: benchmark both" * plan.next_best.within_error
        rows.append(("next best GPU", line(plan.next_best) + close))
    if plan.compact:
        rows.append(("nearly as cheap", line(plan.compact)))
    if plan.smallest:
        same = plan.smallest.pools == plan.pools
        rows.append(("smallest", "the plan above" if same else line(plan.smallest)))
    if plan.with_16_bit_kv:
        rows.append(("16-bit KV cache", line(plan.with_16_bit_kv)))
    if drafting := plan.with_draft_tokens:
        lead = drafting.lead
        how = f"--draft-tokens {lead.draft_tokens}, if a step yields {lead.accepted:.2f} tokens"
        rows.append(("with MTP", f"{line(drafting)}\n{how}"))
    if plan.without_confidence:
        rows.append(("at even odds", line(plan.without_confidence)))
    return Group(Text("Alternatives", "bold"), facts(rows)) if rows else None
