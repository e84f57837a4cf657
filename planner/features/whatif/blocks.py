"""Plans under variations: a grid, a ranking of the inputs, or what a search found."""

from collections.abc import Iterator

from planner.features.whatif.answer import OneGpu, Outcome, Periods, WhatIf
from planner.features.whatif.inputs import readable, spelt_out, typed
from planner.question.options import ONGOING
from planner.report import renting, words
from planner.report.blocks import (
    Block,
    Bullets,
    Facts,
    Heading,
    Note,
    Phrases,
    Report,
    Section,
    Table,
    warnings_and_assumed,
)
from planner.report.words import plural
from planner.spec.errors import listed
from planner.spec.pool import Pool

_UNNOTICED = 5e-4


def whatif_page(answer: WhatIf) -> Report:
    base = answer.base
    summary = words.bill(base) if base.pools else "no plan"
    warnings, assumed = warnings_and_assumed(answer.assumptions)
    blocks = {"grid": _grid, "ranking": _ranking, "search": _search}[answer.mode]
    return [
        Heading(words.question(answer.services[0])),
        *warnings,
        Note(f"Base: {summary}", "strong"),
        *blocks(answer),
        assumed,
    ]


def _grid(answer: WhatIf) -> Iterator[Block]:
    first, targets = answer.cases[0].values, answer.services[0].targets
    has_demand = targets.has_traffic or first.keys() & {*ONGOING, "trace"}
    figure, title = (
        ("cost_per_hour", ">$/hour") if has_demand else ("cost_per_million_tokens", ">$/M tok")
    )
    if any(case.hours for case in answer.cases):
        figure, title = "total_cost", ">$ in all"
    names = [name if isinstance(value, str) else f">{name}" for name, value in first.items()]
    columns = [*names, "plan", title, ">vs base", "changed"]
    yield Table(columns, [_row(case, figure, answer.periods) for case in answer.cases])
    if answer.one_gpu:
        yield Note(_one_gpu(answer.one_gpu, answer.periods), "strong")
    flips = [
        f"{b.input} = {readable(b.input, b.value, answer.periods)}: "
        f"{b.below} gives way to {b.above}"
        for b in answer.break_evens
    ]
    yield Bullets("Break-evens, with the other inputs at their base", flips)
    failed = [case for case in answer.cases if case.failures]
    if not answer.passes:
        title = f"Fails in {len(failed)} of {plural(len(answer.cases), 'case')}"
        yield Bullets(title, [_failure(case, answer.periods) for case in failed])
    elif answer.requirements:
        yield Note(f"Holds in every case: {listed(answer.requirements)}", "good")
    else:
        refused = (case for case in failed if not case.is_infeasible)
        yield Bullets("No plan", [_failure(case, answer.periods) for case in refused])


def _one_gpu(choice: OneGpu, periods: Periods) -> str:
    if choice.gpu is None:
        return "No one GPU type serves every case that has a plan."
    serves = f"To keep to one GPU type, take {choice.gpu_title} (--gpu {choice.gpu}). It serves"
    serves += " every case that has a plan"
    where = spelt_out(choice.worst_case or {}, periods)
    if choice.extra_cost is None:
        return f"{serves}, but is paid for at {where}, where the best plan is free."
    if choice.extra_cost < _UNNOTICED:
        return f"{serves}, at no extra cost."
    return f"{serves}, for at most {choice.extra_cost:.1%} more, at {where}."


def _row(case: Outcome, figure: str, periods: Periods) -> list[str]:
    values = [typed(name, value, periods) for name, value in case.values.items()]
    if not case.pools:
        return [*values, "no plan", "", "", ""]
    cost = getattr(case, figure)
    plan = "\n".join(_pool(pool, with_role=case.is_split) for pool in case.pools)
    if case.paid_gpus > (case.gpus or 0) or case.lead.cloud:
        plan += f"\nin {renting.briefly(case, with_cloud=True)}"
    return [
        *values,
        plan,
        words.dollars(cost)[1:] if cost is not None else "",
        _change(case.extra_cost, ""),
        "fails" if case.failures else ", ".join(case.changes),
    ]


def _pool(pool: Pool, *, with_role: bool) -> str:
    role = f"{pool.role} " if with_role else ""
    layout = f" {words.layout(pool)}" if pool.gpus_per_replica > 1 or pool.untested else ""
    return f"{role}{pool.gpus:,} × {pool.gpu}{layout}"


def _ranking(answer: WhatIf) -> Iterator[Block]:
    yield Bullets("Fails", answer.base.failures)
    if answer.sensitivities:
        rows = [
            (s.input, typed(s.input, s.value, answer.periods), _change(s.lower), _change(s.higher))
            for s in answer.sensitivities
        ]
        yield Section(
            "The change in cost for 10% of each input, the largest first",
            [Table(["input", ">now", ">10% less", ">10% more"], rows)],
        )
        has_no_plan = any(s.higher is None for s in answer.sensitivities)
        if answer.services[0].workload.max_length and has_no_plan:
            yield Note("A request longer than --max-length has no plan.")
    elif not answer.base.failures:
        yield Note("The deployment meets its SLOs.", "good")


def _search(answer: WhatIf) -> Iterator[Block]:
    ends = [
        f"{name}={typed(name, low, answer.periods)}..{typed(name, high, answer.periods)}"
        for name, (low, high) in (answer.ranges or {}).items()
    ]
    found, tried = answer.counterexample, plural(answer.tried, "case")
    yield Facts(
        [("ranges", Phrases(ends)), ("required", Phrases(["the SLOs", *answer.requirements]))]
    )
    if found is None:
        yield Note(
            f"Holds in {tried}, corners included (seed {answer.seed}). That is no proof.", "good"
        )
        return
    yield Note(f"Fails at {_failure(found, answer.periods)}.", "bad")
    nearest = (
        f"This is the failing case nearest to the base that {tried} found (seed {answer.seed})."
    )
    yield Note(f"Its plan: {words.bill(found)}\n{nearest}" if found.pools else nearest)


def _failure(case: Outcome, periods: Periods) -> str:
    return f"{spelt_out(case.values, periods)}: {listed(case.failures)}"


def _change(share: float | None, absent: str = "no plan") -> str:
    return absent if share is None else f"{share:+.1%}" if abs(share) >= _UNNOTICED else "0%"
