"""How pods are spread over nodes, and how many of them may be evicted at once."""

from collections import Counter
from collections.abc import Iterator

from planner.features.launch.manifests.stack import Document, PoolContainers, Stack
from planner.report.words import plural

_NODE = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# maxSkew alone is measured from the emptiest node, so a lone node could take every pod. With fewer
# nodes than minDomains it is measured from 0, which makes it a limit for each node.
_MORE_NODES_THAN_ANY_CLUSTER = 1_000_000


def place(pod: Document, stack: Stack, pool: PoolContainers, label: str) -> None:
    """Add the pool's rules to a pod's spec. The pods' `label` has their pool's name."""
    most, packed = pool.most_on_a_node, _in_the_way(stack, pool)
    if most == 1:
        keep_apart(pod, {label: pool.name}, is_required=True)
    elif most:
        limit = {"minDomains": _MORE_NODES_THAN_ANY_CLUSTER}
        _spread(pod, {label: pool.name}, most, "DoNotSchedule", limit)
    elif pool.name not in packed and not pool.floor and _spans_nodes(pool):
        # Karpenter rents nodes to meet even this wish, so allow what the bill puts on one.
        _spread(pod, {label: pool.name}, _fullest(pool), "ScheduleAnyway", {})
    if pool.name in packed:
        among = {"matchExpressions": [{"key": label, "operator": "In", "values": packed}]}
        _prefer(pod, "podAffinity", {"labelSelector": among, "topologyKey": _NODE})


def keep_apart(pod: Document, labels: dict[str, str], *, is_required: bool) -> None:
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": _NODE}
    if is_required:
        pod.setdefault("affinity", {})["podAntiAffinity"] = {_REQUIRED: [term]}
    else:
        _prefer(pod, "podAntiAffinity", term)


def budget(labels: dict[str, str], pods: int) -> Document:
    """A PodDisruptionBudget's spec. A replica across nodes is lost with any of its pods, so pods
    are counted as replicas."""
    return {
        "maxUnavailable": pods,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": labels},
    }


def notes(stack: Stack, pool: PoolContainers) -> Iterator[str]:
    if most := pool.most_on_a_node:
        version = " That takes Kubernetes 1.30 or later." if most > 1 else ""
        yield (
            f"a node takes at most {plural(most, 'pod')} of it, which is what the spares cover. "
            f"With too few nodes, the others stay pending.{version}"
        )
    if pool.name in _in_the_way(stack, pool):
        yield (
            "its pods prefer to share nodes, to leave room for larger ones. If one of those stays "
            "pending, drain a node that is partly full."
        )


def _spread(pod: Document, labels: dict[str, str], skew: int, when: str, more: Document) -> None:
    rule = {"topologyKey": _NODE, "maxSkew": skew, **more, "whenUnsatisfiable": when}
    pod["topologySpreadConstraints"] = [rule | {"labelSelector": {"matchLabels": labels}}]


def _prefer(pod: Document, kind: str, term: Document) -> None:
    rules = pod.setdefault("affinity", {}).setdefault(kind, {})
    rules[_PREFERRED] = [{"weight": 100, "podAffinityTerm": term}]


def _spans_nodes(pool: PoolContainers) -> bool:
    """Whether the bill has several nodes for a pool of single pods."""
    return pool.nodes == 1 and _fullest(pool) < len(pool.sites)


def _fullest(pool: PoolContainers) -> int:
    return max(Counter(site.nodes[0] for site in pool.sites).values(), default=0)


def _in_the_way(stack: Stack, pool: PoolContainers) -> list[str]:
    """The pools on the same kind of node whose pods, if spread, would leave no room for the
    largest."""
    rivals = [
        other
        for other in stack.pools
        if other.server.gpu.key == pool.server.gpu.key and {*other.instances} & {*pool.instances}
    ]
    largest = max(map(_pod_gpus, rivals), default=0)
    return [other.name for other in rivals if _pod_gpus(other) < largest]


def _pod_gpus(pool: PoolContainers) -> int:
    return max((len(site.shared_gpus) for site in pool.sites), default=0) or pool.gpus
