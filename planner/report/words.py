"""Figures and settings as a reader expects to see them."""

from planner.spec.deployment import Deployment
from planner.spec.plan import Costed, ServiceSummary
from planner.spec.workload import Workload

CONSTRAINT_NAMES = {"first_token": "first token"}


def figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if value >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value >= 1e-4 else f"{value:.2g}"


def given(value: float) -> str:
    """A number that the user typed, or could type."""
    return f"{value:,.0f}" if value >= 1e6 else f"{value:,.6g}"


def dollars(amount: float) -> str:
    if amount >= 1000:
        return f"${amount:,.0f}"
    return (
        f"${amount:.2f}"
        if amount >= 1
        else f"${amount:.3f}"
        if amount >= 0.01
        else f"${amount:.2g}"
    )


def hourly(amount: float) -> str:
    return f"${amount:,.2f}" if 0.01 <= amount < 1000 else dollars(amount)


def duration(ms: float) -> str:
    return f"{figure(ms / 1000)} s" if ms >= 999.5 else f"{figure(ms)} ms"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def layout(deployment: Deployment) -> str:
    return deployment.ways


def token_kind(workload: Workload) -> str:
    return "input" if workload.role == "prefill" else "output"


def lengths(workload: Workload) -> str:
    if workload.role == "prefill":
        return f"prefill only, {workload.input:,} in"
    if workload.role == "decode":
        return f"decode only, context {workload.context:,.0f}"
    return f"{workload.input:,} in / {workload.output:,} out"


def question(service: ServiceSummary, *, with_speed: bool = True) -> list[str]:
    """The parts of the question."""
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
        targets.ttft_ms and f"first token in {given(targets.ttft_ms / 1000)} s",
        targets.rate and f"{given(targets.rate)} req/s",
        targets.users and plural(targets.users, "user"),
        lengths(workload),
        targets.confidence and f"with {percent(targets.confidence)} confidence",
        targets.max_gpus and f"at most {plural(targets.max_gpus, 'GPU')}",
        targets.budget and f"at most {hourly(targets.budget)} an hour",
    ]
    return [part for part in parts if part]


def bill(plan: Costed) -> str:
    return ", ".join(bill_parts(plan))


def bill_parts(plan: Costed) -> list[str]:
    """The GPUs and what they cost."""
    pool = plan.pools[0]
    parts = [" + ".join(f"{each.gpus:,} × {each.gpu_title}" for each in plan.pools)]
    tokens = f"per million {token_kind(pool.workload)} tokens"
    if plan.cost_per_hour and plan.cost_per_million_tokens:
        parts.append(f"{hourly(plan.cost_per_hour)} an hour")
        parts.append(f"{dollars(plan.cost_per_million_tokens)} {tokens}")
    elif plan.gpu_hours_per_million_tokens:
        parts.append(f"{figure(plan.gpu_hours_per_million_tokens)} GPU-hours {tokens}")
    return parts
