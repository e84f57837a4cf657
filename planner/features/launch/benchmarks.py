"""The benchmarks that test a plan, each with the `calibrate` command that reads its result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from planner.engines.launching.parts import Server, Traffic, launcher_of
from planner.engines.launching.words import Variables, above_one, flags
from planner.spec import catalogue
from planner.spec.catalogue import find_checkpoint
from planner.spec.gpu import Gpu
from planner.spec.launch import LoadTest
from planner.spec.model import Model

# Enough requests per batch slot that ramp-up and drain are a small part of the run.
_ROUNDS = 5
_LEAST_REQUESTS = 20
# Fields that affect no timing, and so may differ between the catalogue and a saved plan.
_UNTIMED = {"consumer", "prices", "sources", "notes", "aliases", "encoder_parameters", "vision"}
_HOW_SOLD = ("node_labels", "host_memory_gb", "instance_sizes", "fabric_sizes", "cloud")


def load_tests(
    name: str, url: str, servers: Mapping[int, Server], variables: Variables
) -> Iterator[LoadTest]:
    """The benchmarks of one aggregated replica, or of a whole disaggregated service.

    `calibrate` does not model prefix caching, so a plan with prefix hits gets a second, uncached
    benchmark to calibrate on.
    """
    decoding = [server for server in servers.values() if server.pool.role != "prefill"]
    lead = decoding[0]
    load = lead.pool.workload
    concurrency = sum(_replicas(s) * s.pool.dp * s.pool.batch for s in decoding)
    hit = max(server.pool.prefix_hit for server in servers.values())
    for prefix in dict.fromkeys([min(round(hit * load.input), load.input - 1), 0]):
        traffic = Traffic(
            url=url,
            checkpoint=lead.weights.checkpoint,
            input=load.input,
            prefix=prefix,
            output=load.output,
            concurrency=concurrency,
            requests=max(_ROUNDS * concurrency, _LEAST_REQUESTS),
            result=f"{name}{'.cached' if prefix else ''}.result.json",
            remote_code=lead.weights.remote_code,
        )
        fits = not prefix and can_calibrate(list(servers.values()))
        yield LoadTest(
            argv=launcher_of(lead.pool.engine).benchmark(traffic),
            service=lead.pool.service,
            pools=tuple(servers),
            concurrency=concurrency,
            prefix_tokens=prefix,
            result=traffic.result,
            calibrate=_calibrate(name, traffic, lead, servers, variables) if fits else None,
        )


def can_calibrate(servers: Sequence[Server]) -> bool:
    """`calibrate` takes one GPU type, one pool per role, and no PP in the prefill pool."""
    pools = [server.pool for server in servers]
    is_plain = all(pool.pp == 1 for pool in pools if pool.role == "prefill")
    return is_plain and len(pools) <= 2 and len({pool.gpu for pool in pools}) == 1


def _replicas(server: Server) -> int:
    return 1 if server.pool.role == "both" else server.pool.replicas


def _calibrate(
    name: str, traffic: Traffic, lead: Server, servers: Mapping[int, Server], variables: Variables
) -> tuple[str, ...]:
    pool = lead.pool
    settings: dict[str, object] = {
        "--model": _model_reference(lead.model, variables),
        "--gpu": _gpu_reference(lead.gpu, variables),
        "--engine": pool.engine,
        "--weights": pool.weight_dtype,
        "--kv": pool.kv_dtype,
        **{f"--{ways}": above_one(getattr(pool, ways)) for ways in ("tp", "dp", "ep", "pp")},
        "--replicas": above_one(_replicas(lead)),
        "--draft-tokens": pool.draft_tokens or None,
    }
    for other in (server.pool for server in servers.values() if server is not lead):
        settings |= {f"--prefill-{n}": getattr(other, n) for n in ("tp", "dp", "ep", "replicas")}
    settings["--out"] = f"{name}.calibration.toml"
    return ("planner", "calibrate", traffic.result, *flags(settings))


def _model_reference(model: Model, variables: Variables) -> str:
    """The --model for `calibrate`: a name, or a variable, since a plan stores no file's path."""
    shipped = catalogue.models()
    by_source = find_checkpoint(model.source or "", shipped.values())
    for reference, known in ((model.name, shipped.get(model.name)), (model.source, by_source)):
        if reference and known and known.name == model.name and _timed(known) == _timed(model):
            return reference
    # A model that was read from the Hub or from a folder is named after that source.
    if (
        model.source
        and model.source.rpartition("/")[2].casefold() == model.name == model.title.casefold()
    ):
        return model.source
    return variables.numbered("MODEL_FILE", f"{model.title}, as you gave it to plan")


def _gpu_reference(gpu: Gpu, variables: Variables) -> str:
    known = catalogue.gpus().get(gpu.name)
    ignored: dict[str, Any] = dict.fromkeys(_UNTIMED, True) | {
        "host_gb_s": True,
        "tflops": {"int8"},
    }
    ignored |= dict.fromkeys(_HOW_SOLD, True)
    # Planning replaces a GPU's node and network with those that the cloud sells.
    if gpu.cloud or gpu.fabric_sizes == ():
        ignored |= dict.fromkeys(("fabric", "nic_gb_s", "gpus_per_node"), True)
    if known and known.model_dump(exclude=ignored) == gpu.model_dump(exclude=ignored):
        return gpu.name
    return variables.numbered("GPU_FILE", f"{gpu.title}, as you gave it to plan")


def _timed(model: Model) -> dict[str, object]:
    return {key: value for key, value in model.shape().items() if key not in _UNTIMED}
