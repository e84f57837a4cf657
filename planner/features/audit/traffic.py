"""The traffic that a metrics page shows, as options of `plan`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from planner.features.accuracy.identity import is_name_of, short_name
from planner.features.audit import comparing
from planner.features.audit.answer import Observed
from planner.features.audit.loaded import UNNOTICED_TTFT, Demand
from planner.features.audit.running import Running
from planner.question.options import PLAN
from planner.spec.units import MILLISECOND
from planner.spec.workload import DEFAULT_OUTPUT, MOST_CACHED

DEMANDS = frozenset({"rate", "users"})


def traffic_of(
    observed: Observed | None, pools: Sequence[Running], asked: Mapping[str, Any]
) -> dict[str, Any]:
    """The traffic options. The page is one server's, and the others are assumed to be as busy."""
    if observed is None:
        return dict(asked)
    lead, servers, longest = pools[-1], _servers(pools), pools[-1].served.model.max_context
    input, output = observed.input_tokens, observed.output_tokens
    output = output and min(max(round(output), 1), longest // 2)
    traffic: dict[str, Any] = {
        "input": input and min(max(round(input), 1), longest - (output or DEFAULT_OUTPUT)),
        "output": output,
        "prefix_hit": min(round(observed.prefix_hit or 0, 3), MOST_CACHED),
        "accepted": lead.deployment.draft_tokens and observed.accepted,
    }
    # A decode server's clock starts once the prompt has been computed elsewhere.
    if observed.ttft_ms and not observed.is_decode:
        traffic["ttft"] = f"{max(observed.ttft_ms * MILLISECOND, UNNOTICED_TTFT):.3g}s"
    if observed.tpot_ms and "tpot" not in asked:
        traffic["speed"] = float(f"{1 / (observed.tpot_ms * MILLISECOND):.3g}")
    if not asked.keys() & DEMANDS:
        under_way = round((observed.running or 0) + (observed.waiting or 0))
        rate = observed.arrival_rate or observed.rate
        traffic |= (
            {"rate": float(f"{rate * servers:.4g}")} if rate else {"users": under_way * servers}
        )
    return {name: value for name, value in traffic.items() if value} | dict(asked)


def demand_of(traffic: Mapping[str, Any]) -> Demand:
    return Demand(*(PLAN[name].parse(name, traffic.get(name)) for name in Demand._fields))


def at_once(observed: Observed, pools: Sequence[Running], asked: Mapping[str, Any]) -> float | None:
    """One server's mean concurrency, from the page's rate or else from --rate or --users."""
    demand, servers = demand_of(asked), _servers(pools)
    rate = observed.rate or (demand.rate or 0) / servers
    return comparing.concurrency(observed, rate) or (demand.users or 0) / servers or None


def unfit(observed: Observed, lead: Running, asked: Mapping[str, Any]) -> str | None:
    """Why the metrics page cannot be used to size a deployment, or None if it can."""
    if observed.engine != lead.deployment.engine:
        return f"the page is of {observed.engine}, and the source starts {lead.deployment.engine}."
    if not (observed.arrival_rate or asked.keys() & DEMANDS):
        return comparing.NO_RATE
    lengths = {"input": observed.input_tokens, "output": observed.output_tokens}
    if not all(length or name in asked for name, length in lengths.items()):
        return "the page lacks the length of prompts or of replies. Give --input and --output."
    return None


def page_notes(observed: Observed, lead: Running) -> Iterator[str]:
    name, model = observed.model_name, lead.served.model
    given = (lead.served.checkpoint, lead.arguments.values.get("alias"))
    if name and name not in given and not is_name_of(name, model):
        yield f'The page\'s "{short_name(name)}" is taken for an alias of {model.title}.'
    if lead.replicas > lead.copies:
        yield "The page is one server's. The others are taken to be as busy."


def _servers(pools: Sequence[Running]) -> int:
    """How many servers have the role of the one that the page is from."""
    role = pools[-1].deployment.role
    return sum(pool.replicas // pool.copies for pool in pools if pool.deployment.role == role)
