"""A plan: the decision, then the reasons, then the doubts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from planner.features.plan.alternative_blocks import ladder_blocks, the_rest, worth_taking
from planner.features.plan.summary import (
    api_verdict,
    caveats,
    cost_range,
    limited_by,
    run_out,
    shows_ladder,
    slow_ttft,
    summary,
)
from planner.features.replay.blocks import latency_table, tail_facts
from planner.report import evidence, renting, replica, words
from planner.report.blocks import (
    Block,
    Bullets,
    Detail,
    Facts,
    Heading,
    Headline,
    Note,
    Phrases,
    Report,
    Section,
    Span,
    Table,
    Text,
    Tile,
    Value,
    warnings_and_assumed,
)
from planner.report.no_plan import no_plan
from planner.report.words import dollars, duration, figure, hourly
from planner.spec.plan import Plan, Scarcity
from planner.spec.pool import capacity
from planner.spec.service import ServiceSummary


def plan_page(
    plan: Plan, backdrop: Sequence[Block | None] = (), *, with_next: bool = True
) -> Report:
    """`backdrop` is shown after the decision: the frontier of the same question, or a replay.

    A page is not `with_next`: it has its own commands, and the API's verdict in its decision.
    """
    heading = Heading(words.questions(plan.services))
    warnings, assumed = warnings_and_assumed(plan.assumptions)
    boxed = [] if with_next else list(_api_notes(plan))
    if not plan.pools:
        cause, *remedies = no_plan(plan)
        if isinstance(cause, Headline):
            cause = replace(cause, notes=[*cause.notes, *boxed])
        api = Facts([("an API", api_verdict(plan) if with_next else None)])
        return [heading, *warnings, cause, *remedies, api, *backdrop, assumed]
    decision = verdict(plan), Span(f" ({_proof(plan)})", "plain")
    first, pools = summary(plan, with_next=with_next, with_api=with_next), replica.pool_table(plan)
    # A fleet's tables would push the summary off the screen.
    of_fleet: Report = [first, _service_table(plan), pools] if len(plan.services) > 1 else []
    chosen = headline(plan, decision, *boxed, *map(Detail, _stock_notes(plan)))
    return [
        heading,
        *warnings,
        *([Detail(chosen), *ladder_blocks(plan)] if shows_ladder(plan) else [chosen]),
        Note(_shortfall(plan), "warning"),
        *(of_fleet or [pools, first]),
        latency_table(plan.tail.replayed, plan.services[0].targets) if plan.tail else None,
        worth_taking(plan),
        *backdrop,
        *reasons(plan, "the chosen plan", is_summed_up=True),
        Bullets("Out of stock", [f"{s.gpu_title}: {_saving(s)}." for s in plan.scarce]),
        the_rest(plan),
        assumed,
    ]


def _api_notes(plan: Plan) -> Iterator[Text]:
    if text := api_verdict(plan):
        first, *rest = text.splitlines()
        more = "".join(f" {words.sentence(line)}." for line in rest)
        yield Span(f"An API would cost {first}.", "strong"), more


def _stock_notes(plan: Plan) -> Iterator[Text]:
    for scarce in run_out(plan):
        yield Span(f"{scarce.gpu_title} has run out:", "strong"), f" {_saving(scarce)}."


def _proof(plan: Plan) -> str:
    """A plan that replays chose is `feasible`: nothing proves that none is cheaper."""
    return "not proven optimal" if plan.status == "feasible" else plan.status


def verdict(plan: Plan) -> str:
    lead = f"At most {words.maximum(plan)}" if plan.maximum else "Cheapest"
    if shows_ladder(plan) and len(plan.ladder) > 1:
        lead = "Lowest per token"
    if plan.tail:
        return f"Cheapest found for p{plan.tail.replayed.percentile:g}: {words.bill(plan)}"
    return f"{'Best found' if plan.status == 'feasible' else lead}: {words.bill(plan)}"


def headline(plan: Plan, decision: Text, *notes: Text) -> Headline:
    """The decision. A saved report repeats the main caveats here, ahead of its chart."""
    doubts = plan.rests_on, slow_ttft(plan)
    details = [Detail(f"{words.sentence(doubt)}.") for doubt in doubts if doubt]
    return Headline(decision, "good", [*notes, *details], list(_tiles(plan)))


def _tiles(plan: Plan) -> Iterator[Tile]:
    pool, entry = plan.lead, plan.entry
    tokens = words.per_million(pool.workload)
    if plan.services[0].workload.role == "both":
        tokens += ", input included"
    ranges = entry.ranges | pool.ranges | plan.ranges
    typical = ", typically" if plan.services[0].targets.confidence else ""
    gpu_hours = None if plan.cost_per_hour else plan.gpu_hours_per_million_tokens
    figures: list[tuple[str, float | None, str, Callable[[float], str]]] = [
        ("total_cost", plan.total_cost, "in all", dollars),
        ("cost_per_month", None if plan.hours else plan.cost_per_month, "a month", dollars),
        ("hours", plan.hours, "to the end", words.hours),
        ("cost_per_hour", plan.cost_per_hour, "an hour", hourly),
        ("cost_per_million_tokens", plan.cost_per_million_tokens, tokens, dollars),
        ("gpu_hours_per_million_tokens", gpu_hours, f"GPU-hours {tokens}", figure),
    ]
    if len(plan.services) == 1 and not plan.tail:
        figures.append(("speed", pool.speed, f"tok/s per user{typical}", figure))
        figures.append(("ttft_ms", entry.ttft_ms, f"TTFT{typical}", duration))
    for name, value, unit, words_for in figures:
        if value:
            yield Tile(words_for(value), unit, words.between(ranges.get(name), words_for))


def reasons(plan: Plan, name: str, *, is_summed_up: bool = False) -> Iterator[Block]:
    """The details of the whole plan and, for one service, of each pool."""
    targets, has_demand = plan.services[0].targets, plan.objective == "cost_per_hour"
    of_summary: list[tuple[str, Value | None]] = [
        ("limited by", limited_by(plan)),
        ("rent", renting.in_full(plan)),
        ("needs", renting.needs(plan)),
        ("cost", cost_range(plan)),
        ("serves up to", None if has_demand else f"{figure(capacity(plan.pools))} req/s"),
        *caveats(plan),
    ]
    whole: list[tuple[str, Value | None]] = [
        ("batch", _batch_room(plan) if plan.status == "optimal" else None),
        *(() if is_summed_up else of_summary),
        *(tail_facts(plan, plan.tail) if plan.tail else ()),
        ("power", f"{figure(plan.power_kw)} kW" if plan.power_kw and targets.power_kw else None),
    ]
    pools = plan.pools if len(plan.services) == 1 else ()
    if plan.tail:
        whole += [
            ("settings" if pool.role == "both" else pool.role, Phrases(replica.settings(pool)))
            for pool in plan.pools
        ]
        whole.append(("ranges", evidence.of_ranges(plan.lead)))
    elif len(pools) == 1:
        whole.append(("overlap", None if plan.lead.overlap == "none" else plan.lead.overlap))
        whole += replica.pool_facts(plan.lead, targets)
        pools = ()
    yield Section(Detail(f"Inside {name}"), [Facts(whole)])
    for pool in pools:
        settings = "settings", Phrases(replica.settings(pool))
        title, figures = replica.title(pool), Facts([settings, *replica.pool_facts(pool, targets)])
        if plan.tail:
            # Without this title, these figures would be mistaken for the replay's.
            yield Detail(Section(f"{title}, at full load and the mean lengths", [figures]))
        else:
            yield Section(title, [figures])


def _batch_room(plan: Plan) -> str | None:
    """How far the batch could grow, unless a constraint already stops it."""
    pool, largest = plan.lead, plan.largest_batch
    if plan.batch_for_hits:
        return (
            f"a batch above {plan.batch_for_hits:,} evicts prefixes and serves less, though the "
            f"limits allow {largest:,}"
        )
    if pool.batch == largest:
        return None if plan.binds else f"{words.batch(pool, largest)} is the largest searched"
    if largest:
        return f"{words.batch(pool, pool.batch)} could grow to {largest:,} within the SLOs"
    return None


def _service_table(plan: Plan) -> Table:
    rows = []
    for service in plan.services:
        pools = [pool for pool in plan.pools if pool.service == service.name]
        speed = min((1000 / p.assured.tpot_ms for p in pools if p.assured.tpot_ms), default=None)
        ttft = max(pool.assured.ttft_ms or 0 for pool in pools)
        cost = sum(pool.cost_per_hour or 0 for pool in pools)
        rows.append(
            {
                "service": service.name,
                "model": service.model,
                ">demand": _demand(service),
                ">tok/s": figure(speed) if speed else "",
                ">TTFT": duration(ttft) if ttft else "",
            }
            | ({} if plan.cost_per_hour is None else {">$/hour": hourly(cost)})
        )
    return Table.of(rows)


def _demand(service: ServiceSummary) -> Text:
    sized_for = words.demand(service.targets) or ""
    if written := words.written_rate(service):
        return written, Detail(f" ({sized_for})")
    return sized_for


def _saving(scarce: Scarcity) -> str:
    nothing = "nothing" if scarce.proven else "nothing that a short search found"
    bound = "" if scarce.proven else "at least "
    one, node = (
        f"{bound}{hourly(saved)} an hour" if saved else nothing
        for saved in (scarce.one_more_saves, scarce.node_more_saves)
    )
    more = f"; {scarce.node_gpus} more, {'the same' if node == one else node}"
    return f"one more would save {one + more if scarce.node_gpus > 1 else one}"


def _shortfall(plan: Plan) -> str | None:
    """Say that the time limit stopped the solver, and how far the optimum may be."""
    if plan.status == "optimal" or plan.tail:
        return None
    stopped = "The time limit (--time-limit) came before the proof"
    if not plan.lower_bound:
        return f"{stopped} that no plan is cheaper."
    least = hourly(plan.lower_bound) if plan.cost_per_hour else f"{plan.lower_bound:,.0f} GPUs"
    return (
        f"{stopped}: no plan takes less than {least}, {1 - plan.lower_bound / plan.cost:.2%} below."
    )
