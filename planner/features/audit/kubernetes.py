"""The servers of Kubernetes manifests, and how many replicas each object runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from planner.features.audit import dynamo, kserve, pods, ray_serve
from planner.features.audit.commands import ENGINE_SIGN, left_out
from planner.features.audit.documents import as_count, as_list, as_table, inside
from planner.features.audit.found import Found
from planner.features.audit.holdings import ALONE
from planner.features.audit.pods import Object, Objects
from planner.spec.choices import Role
from planner.spec.errors import InputError, shortened

_WORKLOADS = ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "Rollout")
_RUNTIMES = ("ServingRuntime", "ClusterServingRuntime")
_SCALERS = ("HorizontalPodAutoscaler", "ScaledObject", "PodAutoscaler", "VariantAutoscaling")
_HOLDS_GPUS = re.compile(r"""(nvidia|amd)\.com/gpu': '?[1-9]""")
_PHASES: tuple[Role, ...] = ("prefill", "decode")


def servers(documents: Sequence[Object]) -> Iterator[Found]:
    listed = [as_table(obj) for top in documents for obj in as_list(top.get("items")) or [top]]
    listed = [obj for obj in listed if "kind" in obj]
    objects = {_key(obj): obj for obj in listed}
    scalers = {
        str(inside(obj, "spec", "scaleTargetRef", "name")): as_table(obj.get("spec"))
        for obj in listed
        # KEDA makes an autoscaler of its own for each ScaledObject.
        if obj["kind"] in _SCALERS and not _is_owned(obj, objects)
    }
    found, doubts, seen = [], [], set()
    for obj in (obj for obj in listed if not _is_owned(obj, objects)):
        (kind, name), place = _key(obj), shortened(" ".join(_key(obj)))
        try:
            own = list(_counted(obj, scalers.get(name), objects))
        except InputError as error:
            raise InputError(f"{place}: {error.cause}") from None
        identity = kind, name, str(inside(obj, "metadata", "namespace"))
        if own and identity in seen and inside(obj, "metadata", "name"):
            raise InputError(f"defines {place} twice, and only one of them can run. Keep that one.")
        seen.add(identity)
        found += [replace(s, place=place, role=s.role or _labelled_role(obj)) for s in own]
        if not own and _may_hold_gpus(obj):
            doubts.append(left_out(place, obj.get("spec")))
    yield from (server.doubting(*doubts) for server in found)


def _key(obj: Object) -> tuple[str, str]:
    return str(obj.get("kind")), str(inside(obj, "metadata", "name"))


def _is_owned(obj: Object, objects: Objects) -> bool:
    """`kubectl get` lists each workload again as its ReplicaSet and its pods."""
    owners = as_list(inside(obj, "metadata", "ownerReferences"))
    return any((str(inside(o, "kind")), str(inside(o, "name"))) in objects for o in owners)


def _may_hold_gpus(obj: Object) -> bool:
    spec, kind = str(obj.get("spec")), obj["kind"]
    if kind in _RUNTIMES or inside(obj, "spec", "replicas") == 0:
        return False
    if "'image':" not in spec:
        return kind == "InferenceService" and bool(_HOLDS_GPUS.search(spec))
    is_read = kind in (*_WORKLOADS, "Pod", "LeaderWorkerSet", "DynamoGraphDeployment")
    return bool(_HOLDS_GPUS.search(spec) or (not is_read and ENGINE_SIGN.search(spec)))


def _counted(obj: Object, scaler: Object | None, objects: Objects) -> Iterator[Found]:
    kind, spec = obj["kind"], as_table(obj.get("spec"))
    count, why, doubts = spec.get("replicas"), "", []
    if scaler is not None and kind not in _SCALERS:
        least = scaler.get(
            "minReplicas", scaler.get("minReplicaCount", int("triggers" not in scaler))
        )
        count = scaler.get("maxReplicas", scaler.get("maxReplicaCount"))
        wishes = (inside(t, "metadata", "desiredReplicas") for t in as_list(scaler.get("triggers")))
        if count != least and str(count) in map(str, filter(None, wishes)):
            doubts = ["It scales by the hour. Its busiest is counted, or give --replicas."]
        elif count != least:
            count, why = 1, "it is autoscaled"
    if kind == "DaemonSet":
        why = "it runs on every node that suits it"
    elif kind == "Job" and spec.get("parallelism") not in (None, 1):
        why = "it is a parallel Job"
    for server in _of_object(obj, count, objects):
        yield server.doubting(*doubts).uncounted(why)


def _labelled_role(obj: Object) -> Role | None:
    """The role in a pod's labels. In llm-d both pools have the same connector settings."""
    group = inside(obj, "spec", "leaderWorkerTemplate")
    templates = (inside(obj, "spec", "template"), *as_table(group).values(), obj)
    labels = (as_table(inside(pod, "metadata", "labels")) for pod in templates)
    roles = [value for each in labels for key, value in each.items() if str(key).endswith("role")]
    return next((role for role in _PHASES if role in roles), None)


def _of_object(obj: Object, replicas: object, objects: Objects) -> Iterator[Found]:
    kind, spec = obj["kind"], as_table(obj.get("spec"))
    if kind == "Pod":
        yield from pods.of_pod(spec, 1, 1, objects)
    elif kind in _WORKLOADS:
        pod = as_table(inside(spec, "template", "spec"))
        yield from _of_workload(pod, as_count(replicas, 1, "replicas"), objects)
    elif kind == "LeaderWorkerSet":
        group = as_table(spec.get("leaderWorkerTemplate"))
        leader = inside(group.get("leaderTemplate") or group.get("workerTemplate"), "spec")
        count, size = as_count(replicas, 1, "replicas"), as_count(group.get("size"), 1, "size")
        found = list(pods.of_pod(as_table(leader), count, max(size, 1), objects))
        worker = inside(group, "workerTemplate", "spec")
        each = [pods.pod_gpus(as_table(pod), objects) for pod in (leader, worker) if found]
        if size > 1 and all(each) and len(set(each)) > 1:
            raise InputError(f"its leader and its workers differ in GPUs. Instead, {ALONE}.")
        yield from found
    elif kind == "LLMInferenceService":
        yield from kserve.of_llm_service(obj, objects)
    elif kind == "InferenceService":
        yield from kserve.of_predictor(as_table(spec.get("predictor")), objects)
    elif kind == "DynamoGraphDeployment":
        yield from dynamo.of_graph(spec, objects)
    elif kind == "RayService":
        yield from ray_serve.of_service(spec, objects)
    elif kind == "Kustomization":
        raise InputError("is not read. Give what kubectl kustomize prints.")


def _of_workload(pod: Object, count: int, objects: Objects) -> list[Found]:
    """Pods that work out their own rank, as in a StatefulSet, are the nodes of a replica."""
    found = list(pods.of_pod(pod, count, 1, objects))
    nodes = max((server.flags.nodes for server in found), default=1)
    ranks = (server.flags.values.get(key) for server in found for key in ("node_rank", "dp_rank"))
    has_own_rank = "$" in str(list(ranks)) or any(server.context.branches for server in found)
    if count == 1 or not (
        has_own_rank and any(s.flags.nodes > 1 or s.flags.has("dp_rank") for s in found)
    ):
        return found
    if nodes == 1 or count % nodes:
        return [server.uncounted("its pods may be the ranks of one server") for server in found]
    return list(pods.of_pod(pod, count // nodes, nodes, objects))
