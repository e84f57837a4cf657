"""The servers of Kubernetes manifests: workloads, LeaderWorkerSets and KServe's services."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from planner.features.audit import shell
from planner.features.audit.commands import (
    Found,
    as_count,
    as_list,
    as_table,
    as_words,
    in_container,
    in_script,
    inside,
)
from planner.spec.choices import Role
from planner.spec.errors import InputError, listed, shortened

Object = Mapping[str, Any]

_WORKLOADS = ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "Rollout")
_OTHERS = (
    "Pod",
    "LeaderWorkerSet",
    "LLMInferenceService",
    "InferenceService",
    "DynamoGraphDeployment",
)
_SCALERS = ("HorizontalPodAutoscaler", "ScaledObject")
_SIGN = re.compile(r"vllm|sglang|trtllm")
_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_PHASES: tuple[Role, ...] = ("prefill", "decode")
_WAYS = {"tensor": "-tp", "data": "-dp", "pipeline": "-pp"}


def servers(documents: Sequence[Object]) -> Iterator[Found]:
    objects = [as_table(obj) for top in documents for obj in as_list(top.get("items")) or [top]]
    names = {(str(obj.get("kind")), str(inside(obj, "metadata", "name"))) for obj in objects}
    maps = {
        str(inside(obj, "metadata", "name")): as_table(obj.get("data"))
        for obj in objects
        if obj.get("kind") == "ConfigMap"
    }
    scaled = {
        str(inside(obj, "spec", "scaleTargetRef", "name")): _most_scheduled(obj)
        for obj in objects
        if obj.get("kind") in _SCALERS
    }
    found, unread = [], []
    for obj in objects:
        # `kubectl get` lists each workload again as its ReplicaSet and its pods.
        owners = as_list(inside(obj, "metadata", "ownerReferences"))
        if any((str(inside(o, "kind")), str(inside(o, "name"))) in names for o in owners):
            continue
        place = f"{obj.get('kind')} {inside(obj, 'metadata', 'name')}"
        name, spec = str(inside(obj, "metadata", "name")), as_table(obj.get("spec"))
        doubts, counted = list(_about_count(obj, name in scaled)), obj
        if scaled.get(name) and "replicas" not in spec and obj.get("kind") not in _SCALERS:
            doubts = ["It scales by the hour. Its busiest is counted, or give --replicas."]
            counted = {**obj, "spec": {**spec, "replicas": scaled[name]}}
        for server in _of_object(counted, maps):
            role = server.role or _labelled_role(obj)
            found.append(replace(server.doubting(*doubts), place=place, role=role))
        if obj.get("kind") not in (*_WORKLOADS, *_OTHERS) and _may_serve(obj):
            unread.append(shortened(place))
    doubts = (
        [f"{listed(unread[:5])} may start a server, but that kind is not read."] if unread else []
    )
    if doubts and not found:
        raise InputError(f"{doubts[0]} Give the server's command.")
    yield from (server.doubting(*doubts) for server in found)


def _most_scheduled(scaler: Object) -> int:
    """The most replicas that the cron triggers of a ScaledObject ask for, or 0."""
    triggers = as_list(inside(scaler, "spec", "triggers"))
    wishes = (str(inside(trigger, "metadata", "desiredReplicas")) for trigger in triggers)
    return max((int(wish) for wish in wishes if re.fullmatch("[0-9]{1,6}", wish)), default=0)


def _may_serve(obj: Object) -> bool:
    spec = str(obj.get("spec"))
    return "'image':" in spec and bool(_SIGN.search(spec))


def _about_count(obj: Object, is_scaled: bool) -> Iterator[str]:
    if is_scaled or inside(obj, "spec", "predictor", "maxReplicas"):
        yield "It may be autoscaled. The manifest's replicas are counted, or give --replicas."
    is_parallel = obj.get("kind") == "Job" and inside(obj, "spec", "parallelism")
    if is_parallel or obj.get("kind") == "DaemonSet":
        yield f"Its {obj['kind']} is counted as one replica. Give --replicas."


def _labelled_role(obj: Object) -> Role | None:
    """The role in a pod's labels. In llm-d both pools have the same connector settings."""
    group = inside(obj, "spec", "leaderWorkerTemplate")
    pods = (inside(obj, "spec", "template"), *as_table(group).values(), obj)
    labels = (as_table(inside(pod, "metadata", "labels")) for pod in pods)
    roles = [value for each in labels for key, value in each.items() if str(key).endswith("role")]
    return next((role for role in _PHASES if role in roles), None)


def _of_object(obj: Object, maps: Mapping[str, Object]) -> Iterator[Found]:
    kind, spec = obj.get("kind"), as_table(obj.get("spec"))
    count = as_count(spec.get("replicas"), 1, "replicas")
    if kind == "Pod":
        yield from _of_pod(spec, 1, 1, maps)
    elif kind in _WORKLOADS:
        for found in _of_pod(as_table(inside(spec, "template", "spec")), count, 1, maps):
            # The pods of a StatefulSet may be the nodes of one replica.
            nodes = found.arguments()[0].rank("nodes") if kind == "StatefulSet" else 0
            nodes = nodes if 1 < nodes <= count else 1
            yield replace(found, count=found.count // nodes, gpus=found.gpus * nodes)
    elif kind == "LeaderWorkerSet":
        group = as_table(spec.get("leaderWorkerTemplate"))
        leader = as_table(
            inside(group.get("leaderTemplate") or group.get("workerTemplate"), "spec")
        )
        # A script may start either the leader or a worker.
        yield from list(_of_pod(leader, count, as_count(group.get("size"), 1, "size"), maps))
    elif kind == "LLMInferenceService":
        prefill = as_table(spec.get("prefill"))
        yield from _of_kserve(spec, spec, "decode" if prefill else None, maps)
        yield from _of_kserve(spec, prefill, "prefill", maps) if prefill else ()
    elif kind == "InferenceService":
        yield from _of_predictor(as_table(spec.get("predictor")), maps)
    elif kind == "DynamoGraphDeployment":
        yield from _of_dynamo(as_table(spec.get("services")), maps)


def _of_dynamo(services: Object, maps: Mapping[str, Object]) -> Iterator[Found]:
    """A Dynamo graph's workers. If some are prefill workers, the rest are decode workers."""
    workers = []
    for service in services.values():
        pod = as_table(inside(service, "extraPodSpec"))
        count = as_count(inside(service, "replicas"), 1, "replicas")
        for found in _of_pod({**pod, "containers": [pod.get("mainContainer")]}, count, 1, maps):
            is_named = inside(service, "subComponentType") == "prefill"
            workers.append((found, is_named or found.arguments()[0].has("prefill_worker")))
    for found, prefills in workers:
        is_split = any(is_prefill for _, is_prefill in workers)
        yield replace(found, role="prefill" if prefills else "decode") if is_split else found


def _of_pod(pod: Object, count: int, size: int, maps: Mapping[str, Object]) -> Iterator[Found]:
    for container in map(as_table, as_list(pod.get("containers"))):
        variables = _variables(container, size, maps)
        command, arguments = (_filled(container.get(key), variables) for key in ("command", "args"))
        for found in in_container(container.get("image"), command, arguments, variables):
            yield _placed(found, pod, container, count, size, maps)


def _of_kserve(
    service: Object, pool: Object, role: Role | None, maps: Mapping[str, Object]
) -> Iterator[Found]:
    """An LLMInferenceService's pool. Presets run `vllm serve`, and pass flags through `eval`."""
    pod, ways = as_table(pool.get("template")), as_table(pool.get("parallelism"))
    containers = [as_table(container) for container in as_list(pod.get("containers"))]
    main = next((container for container in containers if container.get("name") == "main"), {})
    count, variables = as_count(pool.get("replicas"), 1, "replicas"), _variables(main, 1, maps)
    first = [_checkpoint(inside(service, "model", "uri"))]
    for key, flag in _WAYS.items():
        if ways.get(key) and (key == "tensor" or "worker" in pool):
            first += [flag, str(as_count(ways[key], 1, key))]
    if ways.get("expert") and "worker" in pool:
        first.append("-ep")
    flags = [variables.get("VLLM_ADDITIONAL_ARGS", ""), *_filled(main.get("args"), variables)]
    found = list(_of_pod(pod, count, 1, maps)) if main.get("command") else []
    for server in found or in_script(" ".join(["vllm serve", *flags]), variables):
        server = replace(server, words=[*first, *server.words], role=role)
        yield replace(_placed(server, pod, main, count, 1, maps), gpus=0)


def _of_predictor(predictor: Object, maps: Mapping[str, Object]) -> Iterator[Found]:
    count = as_count(predictor.get("minReplicas"), 1, "minReplicas")
    model = as_table(predictor.get("model"))
    yield from _of_pod(predictor, max(count, 1), 1, maps)
    if re.search("vllm|huggingface", f"{inside(model, 'runtime')} {inside(model, 'modelFormat')}"):
        words = [_checkpoint(model.get("storageUri")), *as_words(model.get("args"))]
        yield _placed(Found("vllm", words), predictor, model, max(count, 1), 1, maps)


def _checkpoint(uri: object) -> str:
    return re.sub(r"^hf://([^:]*)(:.*)?$", r"\1", uri) if isinstance(uri, str) else ""


def _variables(container: Object, size: int, maps: Mapping[str, Object]) -> dict[str, str]:
    variables = {"LWS_GROUP_SIZE": str(size), "LWS_WORKER_INDEX": "0"}
    for entry in as_list(container.get("envFrom")):
        given = maps.get(str(inside(entry, "configMapRef", "name")), {})
        variables |= {str(name): value for name, value in given.items() if isinstance(value, str)}
    for entry in as_list(container.get("env")):
        key = as_table(inside(entry, "valueFrom", "configMapKeyRef"))
        value = inside(entry, "value") or maps.get(str(key.get("name")), {}).get(
            str(key.get("key"))
        )
        if isinstance(value, str | int | float):
            variables[str(inside(entry, "name"))] = _filled([value], variables)[0][:100_000]
    return variables


def _filled(words: object, variables: Mapping[str, str]) -> list[str]:
    """`$(NAME)` stays as it is where the name is not known, and `$$` is one dollar."""

    budget = shell.Budget()

    def one(found: re.Match[str]) -> str:
        value = variables.get(found[1], found[0]) if found[1] else "$"
        budget.spend(1, len(value))
        return value

    return [re.sub(r"\$\$|\$\((\w+)\)", one, word) for word in as_words(words)]


def _placed(
    found: Found, pod: Object, container: Object, count: int, size: int, maps: Mapping[str, Object]
) -> Found:
    labels = dict(as_table(pod.get("nodeSelector")))
    for term in as_list(inside(pod, *_AFFINITY, "nodeSelectorTerms"))[:1]:
        for rule in as_list(inside(term, "matchExpressions")):
            if inside(rule, "operator") == "In" and (values := as_list(inside(rule, "values"))):
                labels[label := str(inside(rule, "key"))] = values[0]
                if values[1:] and re.search("gpu|accelerator|instance-type", label):
                    found = found.doubting(
                        f"Of its choices of {shortened(label)}, the first is taken."
                    )
    for resource in as_table(inside(container, "resources", "limits")):
        if str(resource).startswith(("nvidia.com/mig-", "nvidia.com/gpu.shared")):
            found = found.doubting(
                f"It asks for {shortened(resource)}, which is taken for a whole GPU."
            )
    mounted = (str(inside(volume, "configMap", "name")) for volume in as_list(pod.get("volumes")))
    files = {
        str(name): str(text)
        for config_map in mounted
        for name, text in maps.get(config_map, {}).items()
    }
    asked = (
        inside(container, "resources", section, name)
        for section in ("limits", "requests")
        for name in _GPUS
    )
    return replace(
        found,
        count=count,
        labels={str(key): value for key, value in labels.items() if isinstance(value, str)},
        files={**files, **found.files},
        gpus=as_count(next(filter(None, asked), 0), 0, "a count of GPUs") * size,
    )
