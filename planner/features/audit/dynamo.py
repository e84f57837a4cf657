"""The workers of a Dynamo graph, and their roles."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from planner.engines.launching.arguments import AS_IT_RUNS
from planner.features.audit import pods
from planner.features.audit.documents import as_count, as_list, as_table, inside
from planner.features.audit.found import Found
from planner.features.audit.pods import Object, Objects
from planner.spec.choices import Role
from planner.spec.errors import InputError, shortened

_TYPES = ("componentType", "subComponentType", "type")


def of_graph(graph: Object, objects: Objects) -> Iterator[Found]:
    components = {name: as_table(part) for name, part in as_table(graph.get("services")).items()}
    components |= {str(inside(c, "name")): as_table(c) for c in as_list(graph.get("components"))}
    has_planner = any("planner" in map(part.get, _TYPES) for part in components.values())
    workers: list[Found] = []
    for name, component in components.items():
        pod = _pod(component, graph)
        count = as_count(component.get("replicas"), 1, "replicas")
        size = max(as_count(inside(component, "multinode", "nodeCount"), 1, "nodeCount"), 1)
        found = list(pods.of_pod(pod, count, size, objects))
        if not found and count and pods.pod_gpus(pod, objects):
            cause = f"the command of its worker {shortened(name)} is not one that is known"
            raise InputError(f"{cause}. Remove that worker, or {AS_IT_RUNS}.")
        if found and _is_on(as_table(component.get("experimental", component)).get("failover")):
            cause = f"its worker {shortened(name)} has failover, which may hold more GPUs"
            raise InputError(f"{cause}. To audit it without that, remove it.")
        is_scaled = has_planner or inside(component, "autoscaling", "enabled")
        is_scaled = is_scaled or _is_on(component.get("scalingAdapter"))
        role: Role | None = "prefill" if "prefill" in map(component.get, _TYPES) else None
        why = "it is autoscaled" if is_scaled else ""
        workers += [replace(server, role=role).uncounted(why) for server in found]
    yield from _with_roles(workers)


def with_roles(servers: Iterable[Found]) -> list[Found]:
    """The servers of a script or a Compose file, with the roles that Dynamo gives its workers."""
    workers: list[Found] = []
    others: list[Found] = []
    for server in servers:
        is_worker = any(word.startswith("dynamo.") for word in server.launcher)
        (workers if is_worker else others).append(server)
    return others + _with_roles(workers)


def _with_roles(workers: list[Found]) -> list[Found]:
    """If some of the workers only prefill, the rest decode."""
    prefills = [
        "prefill" in (worker.role, worker.flags.values.get("role"))
        or worker.flags.has("prefill_worker")
        for worker in workers
    ]
    if not any(prefills):
        return workers
    return [
        replace(worker, role="prefill" if only else "decode")
        for worker, only in zip(workers, prefills, strict=True)
    ]


def _is_on(feature: object) -> bool:
    """In v1beta1 even an empty table turns a feature on. Before, `enabled` did."""
    return isinstance(feature, dict) and feature.get("enabled") is not False


def _pod(component: Object, graph: Object) -> Object:
    """A component's pod, with the variables and the GPUs that the operator adds to it."""
    pod = as_table(component.get("extraPodSpec") or inside(component, "podTemplate", "spec"))
    given = [pod["mainContainer"]] if "mainContainer" in pod else as_list(pod.get("containers"))
    shared = [
        v for part in (graph, component) for k in ("envs", "env") for v in as_list(part.get(k))
    ]
    containers = [
        {"resources": component.get("resources"), **main, "env": shared + as_list(main.get("env"))}
        for main in map(as_table, given or [{}])
    ]
    return {**pod, "containers": containers}
