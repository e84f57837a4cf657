"""The command that asks a saved plan's question again."""

import math
import shlex
from collections.abc import Iterator, Sequence

from planner.spec import catalogue
from planner.spec.cloud import CloudInstance
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.plan import Plan, Rental, ServiceSummary
from planner.spec.scenario import Margins
from planner.spec.support import released_engines
from planner.spec.traffic import Distribution, Traffic

_NOT_KEPT = "Add your own --engine, --kv, --role or --stock, which a plan does not record."


def replanning(plan: Plan, name: str) -> str:
    """For one service, on the plan's GPUs. The layout and a released engine are the solver's."""
    assert plan.inputs is not None
    service = next(service for service in plan.services if service.name == name)
    pools = [pool for pool in plan.pools if pool.service == name]
    model = plan.inputs.model_of(pools[0])
    gpus = {pool.gpu: plan.inputs.gpu_of(pool) for pool in pools}
    weights = dict.fromkeys(pool.weight_dtype for pool in pools)
    lines = [line for line in plan.rentals if line.gpu_key in {gpu.key for gpu in gpus.values()}]
    owned = [line for line in lines if line.kind == "owned"]
    rented = {
        gpu: [line for line in lines if line.gpu == gpu and line.kind != "owned"] for gpu in gpus
    }
    used = dict.fromkeys(pool.engine for pool in pools)
    options = {
        **_traffic(service),
        **_targets(service, alone=len(plan.services) == 1),
        "cloud": pools[0].cloud,
        "gpu": ",".join(n for gpu in gpus.values() for n in _gpu_names(gpu, rented[gpu.name])),
        "price": ",".join(p for gpu in gpus.values() for p in _own_price(gpu, rented[gpu.name])),
        "engine": not used.keys() <= set(released_engines()) and ",".join(used),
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
    if len(gpus) > 1:
        words.append("--mix")
    if any(line.kind == "rented" and gpus[line.gpu].instance_sizes for line in lines):
        words.append("--no-whole-instances")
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


def _own_price(gpu: Gpu, rented: Sequence[Rental]) -> Iterator[str]:
    """The mean that was paid for a GPU, unless each line has the price that is listed today."""
    quote = gpu.prices.get("on-demand")
    listed = [quote.usd_per_hour] if quote else []
    if gpu.cloud:
        prices = ((own.price or own.reserved_price, own.gpus) for own in _sold(gpu).values())
        listed = [price / gpus for price, gpus in prices if price]
    paid = (line.usd_per_hour / line.gpus for line in rented if line.count)
    if not all(any(math.isclose(price, known) for known in listed) for price in paid):
        bill = sum(line.count * line.usd_per_hour for line in rented)
        yield f"{gpu.name}={bill / sum(line.count * line.gpus for line in rented):g}"


def _sold(gpu: Gpu) -> dict[str, CloudInstance]:
    cloud = catalogue.clouds().get(gpu.cloud or "")
    instances = cloud.instances if cloud else {}
    return {name: own for name, own in instances.items() if own.gpu == gpu.name}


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


def _gpu_names(gpu: Gpu, rented: Sequence[Rental]) -> list[str]:
    """The instances themselves, where a search of their cloud would offer other ones."""
    sold = _sold(gpu)
    named = [line.kind for line in rented if line.kind in sold]
    open_sizes = {own.gpus for own in sold.values() if not own.must_be_named}
    is_picked = open_sizes != set(gpu.instance_sizes)
    if named and (is_picked or any(sold[name].must_be_named for name in named)):
        return named
    known = catalogue.gpus().get(gpu.name)
    return [gpu.name if known and known.memory_mib == gpu.memory_mib else "GPU_FILE"]
