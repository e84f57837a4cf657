"""What a plan rents, and the fabric that it needs, in words."""

from collections.abc import Iterator, Mapping
from math import isclose

from planner.report.blocks import Phrases
from planner.report.words import hourly, plural
from planner.spec import catalogue
from planner.spec.choices import FABRIC_TITLES
from planner.spec.errors import listed
from planner.spec.gpu import Gpu
from planner.spec.plan import Plan
from planner.spec.pool import Costed, Rental

_SHORT_NAME = 18


def briefly(plan: Costed, *, with_cloud: bool = False) -> str:
    """Such as "2 × (8 × B200)". A GPU with no price has no rentals, and is counted."""
    lines = [
        _counted(plan, line, by_name=len(line.kind) <= _SHORT_NAME)
        + (_cloud(line) if with_cloud else "")
        for line in plan.rentals
    ]
    return " + ".join(lines) or f"{plan.gpus:,} × {plan.lead.gpu_title}"


def in_full(plan: Costed) -> Phrases:
    lines = []
    for line in plan.rentals:
        holds = f" ({line.gpus} × {_title(plan, line)})" if line.is_named else ""
        is_several = line.count > 1 or not line.is_instance
        price = f" at {hourly(line.usd_per_hour)} an hour{' each' if is_several else ''}"
        what = _counted(plan, line)
        if line.is_instance and not line.is_named:
            what = f"{plural(line.count, 'machine')} of {line.gpus} × {_title(plan, line)}"
        lines.append(what + holds + _cloud(line) + price)
    if plan.paid_gpus > (plan.gpus or 0):
        lines.append(f"with {plan.gpus:,} of the {plan.paid_gpus:,} GPUs in use")
    return Phrases(lines)


def median_prices(plan: Plan) -> str | None:
    """Say so if a price is the catalogue's median, at which no one provider need sell."""
    gpus = {gpu.key: gpu for gpu in plan.inputs.gpus} if plan.inputs else {}
    for line in (line for line in plan.rentals if not line.cloud and line.gpu_key in gpus):
        quote = gpus[line.gpu_key].prices.get("on-demand")
        if quote and quote.quotes and isclose(quote.usd_per_hour * line.gpus, line.usd_per_hour):
            return "at the median list price. For a provider's own, add --cloud"
    return None


def needs(plan: Plan) -> str | None:
    """What must be arranged with the provider: commitments, a fabric, or a shared machine."""
    gpus = {gpu.key: gpu for gpu in plan.inputs.gpus} if plan.inputs else {}
    terms = dict.fromkeys(line.terms for line in plan.rentals if line.terms)
    return "\n".join([*terms, *_fabric(plan, gpus), *_one_machine(plan, gpus)]) or None


def _fabric(plan: Plan, gpus: Mapping[tuple[str, str | None], Gpu]) -> Iterator[str]:
    if not (crossing := [pool for pool in plan.pools if pool.needs_fabric]):
        return
    keys = {pool.gpu_key for pool in crossing}
    lines = [line for line in plan.rentals if line.gpu_key in keys and line.fabric]
    fabrics = dict.fromkeys(FABRIC_TITLES[line.fabric] for line in lines if line.fabric)
    machines = "its machines"
    if len(plan.services) > 1:
        machines = f"the machines of {listed(dict.fromkeys(pool.service for pool in crossing))}"
    elif len(crossing) == len(plan.pools) and lines and all(line.is_instance for line in lines):
        machines = f"the {plural(sum(line.count for line in lines), 'machine')}"
    yield f"{listed(fabrics or [FABRIC_TITLES['rdma']])} between {machines}"
    known = (
        (pool.gpus_per_replica, gpus[pool.gpu_key]) for pool in crossing if pool.gpu_key in gpus
    )
    if any(gpu.gpus_per_node < size <= gpu.island for size, gpu in known):
        yield "each replica's machines within one scale-up domain, such as an NVL72 rack"


def _one_machine(plan: Plan, gpus: Mapping[tuple[str, str | None], Gpu]) -> Iterator[str]:
    for service in plan.services:
        pools = [pool for pool in plan.pools if pool.service == service.name]
        if len({pool.role for pool in pools}) < 2 or any(pool.needs_fabric for pool in pools):
            continue
        gpu = gpus.get(pools[0].gpu_key)
        if gpu is None or sum(pool.gpus for pool in pools) <= gpu.gpus_per_node:
            whose = f"{service.name}'s " if len(plan.services) > 1 else ""
            yield f"{whose}prefill and decode on one machine"


def _counted(plan: Costed, line: Rental, *, by_name: bool = True) -> str:
    if not line.is_instance:
        return f"{line.count:,} × {_title(plan, line)}{', owned' if line.kind == 'owned' else ''}"
    if by_name and line.is_named:
        return f"{line.count:,} × {line.kind}"
    machine = f"{line.gpus} × {_title(plan, line)}"
    return machine if line.count == 1 else f"{line.count:,} × ({machine})"


def _title(plan: Costed, line: Rental) -> str:
    return next((pool.gpu_title for pool in plan.pools if pool.gpu == line.gpu), line.gpu)


def _cloud(line: Rental) -> str:
    cloud = catalogue.clouds().get(line.cloud) if line.cloud else None
    return f" on {cloud.title}" if cloud else ""
