"""NVLink between the pods of a replica, where a rack joins its nodes."""

from collections.abc import Iterator

from planner.features.launch.manifests.pods import resource
from planner.features.launch.manifests.stack import Document, PoolContainers, Stack

NEEDS = "the cluster needs NVIDIA's DRA driver for GPUs, which joins pods by NVLink."

_CLAIM = "compute-domain-channel"
_GROUP = "leaderworkerset.sigs.k8s.io/group-key"


def refusals(stack: Stack) -> Iterator[str]:
    for pool in stack.pools:
        gpu = pool.server.gpu
        if pool.server.spans_a_rack and not pool.vendor.rack_label:
            yield f"no way is known to give pods the link between the nodes of {gpu.title}."
        if pool.server.spans_a_rack and pool.server.size > gpu.island:
            yield f"{pool.name} spans racks of {gpu.island} GPUs, and pods would not fill them."


def domain(stack: Stack, pool: PoolContainers) -> Iterator[Document]:
    """One ComputeDomain for a pool. The driver finds its nodes from the pods that claim it."""
    if pool.server.spans_a_rack:
        spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": pool.name}}}
        yield resource("resource.nvidia.com/v1beta1", "ComputeDomain", pool.name, stack, spec=spec)


def join(pool: PoolContainers, pod: Document) -> None:
    """Make a pod's spec claim the domain, and share a rack with the other pods of its replica."""
    if not pool.server.spans_a_rack:
        return
    pod["resourceClaims"] = [{"name": _CLAIM, "resourceClaimTemplateName": pool.name}]
    pod["containers"][0]["resources"]["claims"] = [{"name": _CLAIM}]
    term = {
        "labelSelector": {"matchLabels": {"leaderworkerset.sigs.k8s.io/name": pool.name}},
        "matchLabelKeys": [_GROUP],
        "topologyKey": pool.vendor.rack_label,
    }
    together = pod.setdefault("affinity", {}).setdefault("podAffinity", {})
    together["requiredDuringSchedulingIgnoredDuringExecution"] = [term]
