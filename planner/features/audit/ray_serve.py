"""The servers of Ray Serve's LLM applications, in a Serve config or a RayService."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from planner.features.audit import pods
from planner.features.audit.documents import as_count, as_list, as_table, inside, load_yaml
from planner.features.audit.found import Found, Holding
from planner.features.audit.holdings import PART_OF_A_GPU
from planner.spec.choices import Role
from planner.spec.errors import InputError, shortened

_ROLES: dict[str, Role | None] = {
    "llm_config": None,
    "prefill_config": "prefill",
    "decode_config": "decode",
}
_AS_COMMAND = "Give its engine's settings as a vllm serve command, with --replicas."


def servers(config: Mapping[str, Any]) -> Iterator[Found]:
    for application in map(as_table, as_list(config.get("applications"))):
        if "import_path" not in application:
            continue
        place = f"Ray Serve application {shortened(application.get('name', 'default'))}"
        given = as_table(application.get("args"))
        models: list[tuple[object, Role | None]]
        models = [(model, None) for model in as_list(given.get("llm_configs"))]
        models += [(given[key], role) for key, role in _ROLES.items() if key in given]
        if not models or not all(isinstance(model, Mapping) for model, _ in models):
            raise InputError(f"{place} has its settings in code or in another file. {_AS_COMMAND}")
        for model, role in models:
            server = replace(_of_model(as_table(model)), place=place, role=role)
            is_overridden = "replicas" in str(application.get("deployments"))
            yield server.uncounted("its deployments set their own" if is_overridden else "")


def of_service(spec: Mapping[str, Any], objects: pods.Objects) -> Iterator[Found]:
    """A RayService's servers, on the GPUs of its cluster."""
    found = list(servers(as_table(next(iter(load_yaml(str(spec.get("serveConfigV2")))), None))))
    cluster = as_table(spec.get("rayClusterConfig"))
    total, kinds = 0, []
    for group in (cluster.get("headGroupSpec"), *as_list(cluster.get("workerGroupSpecs"))):
        pod = as_table(inside(group, "template", "spec"))
        if each := pods.pod_gpus(pod, objects):
            count = as_count(inside(group, "replicas"), 1, "replicas")
            count = max(count, as_count(inside(group, "minReplicas"), 0, "minReplicas"))
            total += each * count * as_count(inside(group, "numOfHosts"), 1, "numOfHosts")
            kinds.append((each, pods.labels_of(pod)))
    holding = None if cluster.get("enableInTreeAutoscaling") else Holding(total, "workerGroupSpecs")
    each, labels = kinds[0] if kinds and kinds.count(kinds[0]) == len(kinds) else (0, {})
    yield from (replace(s.held_by(holding), labels=labels, node_gpus=each) for s in found)


def _refuse_other_bundles(model: Mapping[str, Any], server: Found) -> None:
    """Ray holds the GPUs of a replica's bundles, whatever the engine uses."""
    workers = server.flags.count("tp", 1) * server.flags.count("pp", 1)
    group = as_table(model.get("placement_group_config"))
    each = group.get("bundle_per_worker") or model.get("resources_per_bundle")
    bundles = as_list(group.get("bundles")) or [each] * workers
    held = sum(as_count(inside(bundle, "GPU"), 0, "GPU") for bundle in bundles)
    if held not in (0, workers):
        raise InputError(
            f"has a Ray Serve model whose bundles hold {held:,} GPUs, and whose engine uses "
            f"{workers:,}. {_AS_COMMAND}"
        )


def _of_model(model: Mapping[str, Any]) -> Found:
    if str(model.get("llm_engine", "vllm")).casefold() != "vllm" or "server_cls" in model:
        raise InputError(f"has a Ray Serve model on an engine that is not read. {_AS_COMMAND}")
    bundles = [model.get(key) for key in ("resources_per_bundle", "placement_group_config")]
    if part := re.search(r"GPU': (0\.\d+)", f"{bundles} {model.get('deployment_config')}"):
        raise InputError(f"asks for {part[1]} of a GPU, {PART_OF_A_GPU}")
    loading, keys = (
        as_table(model.get("model_loading_config")),
        as_table(model.get("engine_kwargs")),
    )
    source = loading.get("model_source") or loading.get("model_id")
    keys = {
        "model": str(inside(source, "bucket_uri") or source or ""),
        "served_model_name": loading.get("model_id"),
        **keys,
    }
    server = Found("vllm", (), keys=keys, gpu_name=str(model.get("accelerator_type") or ""))
    _refuse_other_bundles(model, server)
    deployment = as_table(model.get("deployment_config"))
    scaling, count = as_table(deployment.get("autoscaling_config")), deployment.get("num_replicas")
    if count in (None, "auto"):
        count = scaling.get("max_replicas")
        if count is None or count != scaling.get("min_replicas", 1):
            return server.uncounted("it fixes no num_replicas, so it may be autoscaled")
    server = replace(server, count=as_count(count, 1, "num_replicas"))
    # Releases differ on whether the count is of DP ranks or of whole groups.
    is_ambiguous = server.count > 1 and server.flags.count("dp", 1) > 1
    return server.uncounted("num_replicas may count its DP ranks" if is_ambiguous else "")
