"""The command that asks a saved plan's question again."""

import shlex
from collections.abc import Iterator

from planner.spec import catalogue
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.plan import Plan, ServiceSummary
from planner.spec.scenario import Margins
from planner.spec.traffic import Distribution, Traffic

_NOT_KEPT = "Add your own --engine, --kv, --role or --stock, which a plan does not record."


def replanning(plan: Plan, name: str) -> str:
    """For one service, on the plan's GPUs. The engine and the layout are left to the solver."""
    assert plan.inputs is not None
    service = next(service for service in plan.services if service.name == name)
    pools = [pool for pool in plan.pools if pool.service == name]
    model = plan.inputs.model_of(pools[0])
    gpus = {pool.gpu: plan.inputs.gpu_of(pool) for pool in pools}
    weights = dict.fromkeys(pool.weight_dtype for pool in pools)
    owned = [line for line in plan.rentals if line.kind == "owned" and line.gpu in gpus]
    options = {
        **_traffic(service),
        **_targets(service, alone=len(plan.services) == 1),
        "gpu": ",".join(map(_gpu_name, gpus.values())),
        "price": ",".join(dict.fromkeys(_own_prices(plan, gpus))),
        "owned": ",".join(f"{line.gpu}={line.gpus * line.count}" for line in owned),
        "weights": ",".join(weights) if list(weights) != [model.weights.dtype] else None,
        "draft": _own_draft(model),
        "draft-tokens": "auto" if any(pool.draft_tokens for pool in pools) else None,
        "calibration": "CALIBRATION_FILE" if plan.inputs.calibration else None,
    }
    found = {"rate": plan.max_rate, "users": plan.max_users, "speed": plan.max_speed}
    for aim in (aim for aim, most in found.items() if most):
        options |= {aim: None, "maximize": aim}
    words = ["planner", "plan", _model_name(model), *["--text-only"] * model.text_only]
    for option, value in options.items():
        if value:
            words += [f"--{option}", f"{value:.10g}" if isinstance(value, float) else str(value)]
    return f"{_NOT_KEPT} Plan it again: {shlex.join(words)}"


def _traffic(service: ServiceSummary) -> dict[str, object]:
    load, traffic = service.workload, service.traffic or Traffic()
    options: dict[str, object] = {
        "role": load.role != "both" and load.role,
        "max-length": load.max_length,
        "offload": load.offload and round(load.offload),
        "requests": service.targets.requests,
        "deadline": service.targets.deadline and f"{service.targets.deadline:.10g}s",
    }
    if turns := load.conversation:
        options |= {"turns": turns.turns, "shared-prefix": turns.shared_prefix}
        options["think-time"] = f"{turns.think_time:.10g}s"
    if load.images:
        options |= {"images": load.images.count, "image-size": load.images.size}
    if traffic.trace:
        options["trace-model"] = traffic.trace_model
        options |= {"input": traffic.mean_input, "output": traffic.mean_output}
        return options | {"trace": traffic.trace, "scale": traffic.scale != 1 and traffic.scale}
    is_usual = load.role == "prefill" or load.context == load.input + load.output / 2
    return options | {
        "rate": service.targets.rate,
        "users": service.targets.users,
        "input": _lengths(traffic.input) or load.input - load.image_tokens,
        "output": _lengths(traffic.output) or load.output,
        "context": None if is_usual or traffic.output else round(load.context - load.image_tokens),
        "prefix-hit": not load.conversation and load.prefix_hit,
    }


def _lengths(lengths: Distribution | None) -> str | None:
    if lengths is None:
        return None
    if lengths.mean:
        return f"mean={lengths.mean:.10g},sd={lengths.sd or 0:.10g}"
    return ",".join(f"p{p:g}={tokens}" for p, tokens in lengths.percentiles)


def _targets(service: ServiceSummary, *, alone: bool) -> dict[str, object]:
    """A fleet's limits are for all of its services together."""
    targets, usual = service.targets, Margins()
    shared = {"max-gpus": targets.max_gpus, "budget": targets.budget, "power": targets.power_kw}
    return {
        "speed": targets.speed,
        "ttft": targets.ttft_ms and f"{targets.ttft_ms:.10g}ms",
        "percentile": targets.percentile,
        "confidence": targets.confidence,
        "spares": targets.spares,
        "headroom": targets.headroom != usual.headroom and targets.headroom,
        "link-load": targets.link_load != usual.link_load and targets.link_load,
        **(shared if alone else {}),
    }


def _own_prices(plan: Plan, gpus: dict[str, Gpu]) -> Iterator[str]:
    for line in plan.rentals:
        if line.kind != "owned" and line.gpu in gpus:
            price, quote = line.usd_per_hour / line.gpus, gpus[line.gpu].prices.get("on-demand")
            if quote is None or quote.usd_per_hour != price:
                yield f"{line.gpu}={price:g}"


def _own_draft(model: Model) -> str | None:
    known = catalogue.models().get(model.name)
    return (
        model.eagle.source if model.eagle and not (known and known.eagle == model.eagle) else None
    )


def _model_name(model: Model) -> str:
    """A plan keeps the content of a user's file, but not its path."""
    known = catalogue.models().get(model.name)
    if known and known.layers == model.layers and model.title == known.title:
        return model.name
    return model.source or "MODEL_FILE"


def _gpu_name(gpu: Gpu) -> str:
    known = catalogue.gpus().get(gpu.name)
    return gpu.name if known and known.memory_mib == gpu.memory_mib else "GPU_FILE"
