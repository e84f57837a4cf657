"""An answer saved as a file for someone else to read."""

import os
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import planner
from planner.features.plan.alternative_blocks import others
from planner.features.plan.blocks import plan_page
from planner.features.plan.frontier_blocks import curve, frontier_page
from planner.features.plan.frontier_table import including
from planner.features.plan.next_steps import explore_section, launch_section
from planner.features.plan.rival_blocks import rival_section
from planner.features.plan.rivals import rivals_of
from planner.features.replay.blocks import over_time, replay_page
from planner.report import csv, html, markdown, renting
from planner.report.blocks import Block, Bullets, Code, Note, Report, Section
from planner.spec.errors import InputError, listed, unknown
from planner.spec.files import user_path, write_text
from planner.spec.notes import prefixed
from planner.spec.plan import Frontier, Plan
from planner.spec.pool import Costed
from planner.spec.replay import Replay
from planner.spec.rival import Rival

Format = Literal["html", "csv", "markdown"]

_SUFFIXES = {".html": "html", ".htm": "html", ".csv": "csv", ".md": "markdown"}
_ADVICE = "Benchmark a plan before you buy it."
_NOT_MODELLED = (
    "Tail latency. SLOs hold for the typical request; --percentile sizes for a tail.",
    "Demand that changes over the day, which planner schedule sizes for.",
    "What quantised weights or a quantised KV cache do to the quality of replies.",
    "Any cost beyond the GPU-hour, such as storage, traffic and staff.",
)
_PLAN = ("speed", "cost_per_hour", "cost_per_million_tokens", "gpu_hours_per_million_tokens")
_POOL = (
    *("ttft_ms", "tokens_per_s_per_gpu", "gpu", "gpu_title", "price", "gpus", "replicas"),
    *("role", "engine", "tp", "dp", "ep", "pp", "batch", "weight_dtype", "kv_dtype", "overlap"),
    *("chunk_tokens", "draft_tokens", "spare_replicas", "share"),
)
_BILL = (
    *("cost_per_month", "cost_per_thousand_requests"),
    *("cost_per_million_input_tokens", "cost_per_million_output_tokens"),
)
_RANGED = (*_PLAN, "ttft_ms", "tokens_per_s_per_gpu")
_ENDS = ("low", "high")
_COLUMNS = (
    *("service", "model", "kind", "plan", "chosen", *_PLAN, *_POOL),
    *(f"{name}_{end}" for name in _RANGED for end in _ENDS),
    *("confidence", "assured_tpot_ms", "assured_ttft_ms", "reason", "untested"),
    *("prefix_hit", "total_cost", "hours", "cloud", "rent", *_BILL, "evidence"),
)


def save_report(
    path: str | os.PathLike[str],
    *,
    plan: Plan | None = None,
    frontier: Frontier | None = None,
    replay: Replay | None = None,
    rivals: Sequence[Rival] | None = None,
    command: str | None = None,
    format: Format | None = None,
) -> None:
    """Write a plan, a frontier, a replay, or several of one question, whole or not at all.

    `format` defaults to that of the path's suffix. `command` is shown as the way to reproduce it.
    The price at which each rival GPU would win is solved for here, unless `rivals` are given.
    """
    path = user_path(path)
    kind = format or _SUFFIXES.get(path.suffix.lower())
    if kind is None:
        cause = f"has no known format. End it with {listed(_SUFFIXES, 'or')}, or give a format."
        raise InputError(cause, place=str(path))
    if kind not in get_args(Format):
        raise InputError(unknown("format", kind, get_args(Format)), option="format")
    if not (plan or frontier or (replay and kind != "csv")):
        raise InputError("a report needs a plan, a frontier or, unless it is CSV, a replay.")
    if kind == "csv":
        write_text(path, csv.render(_COLUMNS, _rows(plan, frontier)))
        return
    report = _whole_page(plan, frontier, replay, rivals, command)
    write_text(path, html.render(report) if kind == "html" else markdown.render(report))


def page_text(
    *,
    plan: Plan | None = None,
    frontier: Frontier | None = None,
    replay: Replay | None = None,
    rivals: Sequence[Rival] | None = None,
    command: str | None = None,
) -> str:
    """The HTML that `save_report` writes."""
    return html.render(_whole_page(plan, frontier, replay, rivals, command))


def _whole_page(
    plan: Plan | None,
    frontier: Frontier | None,
    replay: Replay | None,
    rivals: Sequence[Rival] | None,
    command: str | None,
) -> Report:
    replayed = plan.tail if plan else not frontier
    rivals = rivals_of(plan, frontier) if rivals is None else rivals
    launch, explore = launch_section(plan, frontier), explore_section(plan, frontier)
    return [
        *answer_page(plan, frontier, replay, rivals, launch=launch, explore=explore),
        Bullets("Not modelled", _NOT_MODELLED[bool(replayed) :]),
        Section("Reproduce it", [Code(command)]) if command else None,
        Note(f"Predicted by planner {planner.__version__}. {_ADVICE}", "faint"),
    ]


def answer_page(
    plan: Plan | None,
    frontier: Frontier | None,
    replay: Replay | None,
    rivals: Sequence[Rival] = (),
    *,
    launch: Block | None = None,
    explore: Block | None = None,
) -> Report:
    """The report of the first answer that is given, with the charts of the others. It solves
    nothing. `launch` follows the decision, and `explore` the rivals' prices."""
    chosen = plan or (frontier.chosen if frontier else None)
    load = over_time(replay) if replay else []
    after = [*load, rival_section(chosen, rivals) if chosen else None, explore]
    if plan and frontier:
        # They show different GPUs, so each has prices that the other lacks.
        more = [line for line in frontier.assumptions if line not in plan.assumptions]
        assumptions = (*plan.assumptions, *(prefixed("For the frontier", line) for line in more))
        plan = plan.model_copy(update={"assumptions": assumptions})
        drawn = curve(frontier, plan if plan.pools else None, after)
        return plan_page(plan, [launch, *drawn], with_next=False)
    if plan:
        return plan_page(plan, [launch, *after], with_next=False)
    if frontier:
        return frontier_page(frontier, [launch], after)
    return replay_page(replay) if replay else []


def _rows(plan: Plan | None, frontier: Frontier | None) -> Iterator[dict[str, object]]:
    """A CSV row for each pool of each plan, with unrounded figures."""
    answer = plan or ((frontier.no_plan or frontier.at_target) if frontier else None)
    if answer and not answer.pools:
        service = answer.services[0]
        names = {"service": service.name, "model": service.model}
        yield {**names, "kind": answer.status, "chosen": 0, "reason": answer.reason}
    asked = plan or frontier
    if frontier and frontier.at_target:
        frontier = including(frontier, frontier.at_target)
    for number, (kind, costed) in enumerate(_plans(plan, frontier), start=1):
        for pool in costed.pools:
            ranges = pool.ranges | {k: v for k, v in costed.ranges.items() if k in _PLAN}
            yield {
                "service": pool.service,
                "model": pool.model,
                "untested": "; ".join(pool.untested),
                "kind": kind,
                "plan": number,
                "chosen": int(answer is not None and costed.pools == answer.pools),
                **{name: getattr(costed, name) for name in (*_PLAN, *_BILL)},
                **{name: getattr(pool, name) for name in _POOL},
                "prefix_hit": pool.prefix_hit,
                "cloud": pool.cloud,
                "evidence": pool.evidence,
                "rent": renting.briefly(costed),
                "total_cost": costed.total_cost,
                "hours": costed.hours,
                "confidence": asked and asked.services[0].targets.confidence,
                "assured_tpot_ms": pool.assured.tpot_ms,
                "assured_ttft_ms": pool.assured.ttft_ms,
                **{
                    f"{name}_{end}": value
                    for name in _RANGED
                    for end, value in zip(_ENDS, ranges.get(name, (None, None)), strict=True)
                },
            }


def _plans(plan: Plan | None, frontier: Frontier | None) -> Iterator[tuple[str, Costed]]:
    if plan:
        if plan.pools:
            yield "plan", plan
        yield from (("ladder", row) for row in plan.ladder[1:-1])
        yield from others(plan).items()
    if frontier:
        yield from (("frontier", point) for point in frontier.points)
        cheapest = [point.pools for point in frontier.points]
        for points in frontier.series.values():
            yield from (("series", point) for point in points if point.pools not in cheapest)
