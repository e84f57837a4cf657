"""The nodes that a pool's pods select, and the RDMA NICs that they ask for."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from planner.features.launch.manifests.stack import Document, PoolContainers, Stack, present
from planner.spec import catalogue
from planner.spec.cloud import Cloud, CloudInstance, Kubernetes
from planner.spec.errors import listed
from planner.spec.gpu import Gpu

# On a cluster without this resource the pods stay pending, which is better than silently using TCP.
_USUAL_RDMA = "rdma/ib"


class Rdma(NamedTuple):
    """What a pod adds to its limits and its annotations."""

    limits: dict[str, int]
    annotations: dict[str, str]


def needs_rdma(pool: PoolContainers) -> bool:
    return pool.nodes > 1 or pool.server.kv_crosses


def selection(pool: PoolContainers) -> Document:
    """The pod's node selector: by the plan's instance types, or else by its GPU's label."""
    cluster, instances = _cluster(pool), _instances(pool)
    if not (cluster and instances):
        # A selector must match all of its labels, and a cluster may have only one, so use the
        # first.
        return present(nodeSelector=dict(list(_gpu_labels(pool.server.gpu).items())[:1]))
    values = list(dict.fromkeys(offer.node_type or name for name, offer in instances.items()))
    if len(values) == 1:
        return {"nodeSelector": {cluster.node_label: values[0]}}
    term = {"matchExpressions": [{"key": cluster.node_label, "operator": "In", "values": values}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


def rdma(pool: PoolContainers) -> Rdma:
    """The RDMA limits and annotations of a pool's pods; empty if they need no RDMA."""
    cluster, instances = _cluster(pool), _on_fabric(pool)
    if not (cluster and instances):
        return Rdma({pool.rdma_resource or _USUAL_RDMA: 1} if needs_rdma(pool) else {}, {})
    nics = range(min(_share(pool, cluster, instance) for instance in instances.values()))
    limits = Counter(cluster.rdma_resource.replace("{nic}", str(nic)) for nic in nics)
    attachments = ",".join(cluster.attachment.replace("{nic}", str(nic)) for nic in nics)
    annotations = cluster.annotations.items()
    return Rdma(dict(limits), {k: v.replace("{attachments}", attachments) for k, v in annotations})


def refusals(stack: Stack) -> Iterator[str]:
    clouds = dict.fromkeys(filter(None, (pool.server.gpu.cloud for pool in stack.pools)))
    if len(clouds) > 1:
        yield f"a cluster is in one cloud, and this plan rents from {listed(clouds)}."
    for pool in stack.pools:
        cluster = _cluster(pool)
        for name, instance in _on_fabric(pool).items():
            if not cluster or _share(pool, cluster, instance):
                continue
            if instance.nics is None:
                yield f"{pool.name} crosses machines, and how a pod gets {name}'s NICs is unknown."
            else:
                yield (
                    f"{pool.name} crosses machines, and the NICs of {name} cannot be divided among "
                    f"pods of {pool.gpus} of its {instance.gpus} GPUs."
                )


def notes(pool: PoolContainers) -> Iterator[str]:
    cluster, gpu = _cluster(pool), pool.server.gpu
    if not (cluster and _instances(pool)):
        yield from _label_notes(gpu)
    if cluster and _on_fabric(pool):
        if cluster.needs:
            yield f"for RDMA the cluster needs {cluster.needs}."
    elif needs_rdma(pool) and not pool.rdma_resource:
        yield f"its pods wait for nodes with {_USUAL_RDMA}. --rdma-resource names another."


def _label_notes(gpu: Gpu) -> Iterator[str]:
    labels = ["=".join(pair) for pair in _gpu_labels(gpu).items()]
    if not labels:
        yield f"no node label is known for {gpu.title}. Add a nodeSelector, or any GPU may be used."
    elif labels[1:]:
        yield f"if your nodes lack the label {labels[0]}, select {' or '.join(labels[1:])}."


def _share(pool: PoolContainers, cluster: Kubernetes, instance: CloudInstance) -> int:
    """The units of the RDMA resource that one pod can have, beside the others on its node."""
    if cluster.rdma_is_shared:
        return 1
    # All pods of a workload would ask for the same numbered NICs.
    if "{nic}" in cluster.rdma_resource and pool.gpus < instance.gpus:
        return 0
    return (instance.nics or 0) * pool.gpus // instance.gpus


def _cloud(pool: PoolContainers) -> Cloud | None:
    name = pool.server.gpu.cloud
    return catalogue.clouds().get(name) if name else None


def _cluster(pool: PoolContainers) -> Kubernetes | None:
    cloud = _cloud(pool)
    return cloud.kubernetes if cloud else None


def _instances(pool: PoolContainers) -> dict[str, CloudInstance]:
    """The pool's instance types, or nothing unless all of them are sold by its cloud."""
    sold = cloud.instances if (cloud := _cloud(pool)) else {}
    known = {name: sold[name] for name in pool.instances if name and name in sold}
    if len(known) < len(pool.instances):
        return {}
    # A schedule's other pool may rent kinds with no fabric.
    joined = {name: instance for name, instance in known.items() if instance.fabric}
    return (joined or known) if pool.floor and needs_rdma(pool) else known


def _on_fabric(pool: PoolContainers) -> dict[str, CloudInstance]:
    """The pool's instance types, if it needs RDMA, all have it, and no --rdma-resource is given."""
    instances = {} if pool.rdma_resource else _instances(pool)
    return instances if needs_rdma(pool) and all(i.fabric for i in instances.values()) else {}


def _gpu_labels(gpu: Gpu) -> dict[str, str]:
    """The GPU's node labels, from the plan or else from the catalogue."""
    known = catalogue.gpus().get(gpu.name)
    return gpu.node_labels or (known.node_labels if known and known.title == gpu.title else {})
