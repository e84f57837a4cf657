"""How many measured runs stand behind a prediction, in words."""

import calendar
from collections import defaultdict
from collections.abc import Sequence

from planner.engines import TITLES
from planner.report import renting
from planner.report.blocks import Span
from planner.report.words import percent, plural
from planner.spec.choices import EVIDENCE, Evidence
from planner.spec.deployment import Replica
from planner.spec.errors import listed
from planner.spec.plan import Plan
from planner.spec.pool import Pool

_WHERE = {
    "measured": "of this model on this GPU generation and engine",
    "related": "of this model, few or none on this GPU generation and engine",
}
# An unmeasured GPU or model is already in the level of evidence.
_WIDENING = {"vendor": "vendor", "architecture": "architecture", "regime": "kind of deployment"}


def of_replica(replica: Replica) -> Span | None:
    if replica.evidence is None:
        return None
    if replica.evidence == "none":
        return Span("none: too few measured runs apply, so benchmark it first", "warning")
    runs = plural(replica.evidence_runs, "run")
    if replica.evidence_period is None:
        return Span(f"{replica.evidence}: your calibration's {runs}", "plain")
    months = dict.fromkeys(map(_month, replica.evidence_period))
    where = _WHERE[replica.evidence]
    return Span(f"{replica.evidence}: {runs} {where}, {' to '.join(months)}", "plain")


def of_pools(pools: Sequence[Pool]) -> Span | None:
    """The pools' evidence in full if they share it, and otherwise each one's level."""
    if len({of_replica(pool) for pool in pools}) < 2:
        return of_replica(pools[0]) if pools else None
    is_fleet = len({pool.service for pool in pools}) > 1
    # A service or a GPU type has the evidence of its weakest pool, which comes last.
    by_evidence = sorted(pools, key=lambda pool: EVIDENCE.index(pool.evidence or "none"))
    weakest = {pool.service if is_fleet else pool.gpu_title: pool for pool in by_evidence}
    names: dict[Evidence | None, list[str]] = defaultdict(list)
    for name, pool in weakest.items():
        runs = f" ({plural(pool.evidence_runs, 'run')})" if pool.evidence_runs else ""
        names[pool.evidence].append(name + runs)
    levels = (f"{level} for {listed(names[level])}" for level in EVIDENCE if level in names)
    return Span("; ".join(levels), "warning" if "none" in names else "plain")


def surer_runner_up(plan: Plan) -> Span | None:
    other = plan.with_better_evidence
    if not (other and other.within_error):
        return None
    extra = other.extra_cost or 0
    cost = f"{percent(abs(extra))} {'more' if extra > 0 else 'less'}"
    if abs(extra) < 0.005:
        cost = "the same"
    if plan.objective == "cost_per_million_tokens":
        cost += " per token"
    return Span(
        f"{renting.briefly(other)} with {TITLES[other.lead.engine]} has better evidence "
        f"({other.lead.evidence}), and costs {cost}, which is within the error: {other.flags}",
        "warning",
    )


def of_ranges(replica: Replica) -> str:
    held = "in brackets: 80% likely"
    if replica.evidence:
        held += ", from errors on held-out runs"
    if causes := [_WIDENING[cause] for cause in replica.unmeasured if cause in _WIDENING]:
        return f"{held}; widened, as no run has this {listed(causes, 'or')}"
    return held


def _month(month: str) -> str:
    return f"{calendar.month_abbr[int(month[5:])]} {month[:4]}"
