"""The workers of a Dynamo graph."""

from collections.abc import Iterator
from dataclasses import replace

from planner.engines.launching.arguments import AS_IT_RUNS
from planner.features.audit import pods
from planner.features.audit.documents import as_count, as_list, as_table, inside
from planner.features.audit.found import Found
from planner.features.audit.pods import Object, Objects
from planner.spec.errors import InputError, shortened

_TYPES = ("componentType", "subComponentType", "type")


def of_graph(graph: Object, objects: Objects) -> Iterator[Found]:
    """If some of the workers only prefill, the rest decode."""
    components = {name: as_table(part) for name, part in as_table(graph.get("services")).items()}
    components |= {str(inside(c, "name")): as_table(c) for c in as_list(graph.get("components"))}
    has_planner = any("planner" in map(part.get, _TYPES) for part in components.values())
    workers = []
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
        for server in found:
            prefills = "prefill" in (*map(component.get, _TYPES), server.flags.values.get("role"))
            server = server.uncounted("it is autoscaled" if is_scaled else "")
            workers.append((server, prefills or server.flags.has("prefill_worker")))
    is_split = any(prefills for _, prefills in workers)
    for server, prefills in workers:
        yield replace(server, role="prefill" if prefills else "decode") if is_split else server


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
