"""The parts of a server's pod, which plain Kubernetes and KServe share."""

import re
from collections.abc import Iterable, Iterator

from planner.engines.launching.parts import START_SECONDS
from planner.features.launch.manifests import nodes, spread
from planner.features.launch.manifests.stack import (
    TOKEN,
    Document,
    PoolContainers,
    Stack,
    health_check,
    present,
)
from planner.spec.launch import Process


def variable(name: str) -> str:
    """Mark a container variable for `arguments` to write. No user's text can hold a NUL."""
    return f"\0{name}\0"


POD_IP, POD_NAMESPACE = variable("POD_IP"), variable("POD_NAMESPACE")
_FIELDS = {POD_IP: "status.podIP", POD_NAMESPACE: "metadata.namespace"}

_SECRET, _KEY = "hf-token", "token"
TOKEN_USAGE = f'A gated model needs the Secret {_SECRET}, with the key "{_KEY}".'
TOKEN_ENV = {
    "name": TOKEN,
    "valueFrom": {"secretKeyRef": {"name": _SECRET, "key": _KEY, "optional": True}},
}

# KServe's presets use the same volume name, so ours replaces theirs.
SHARED_MEMORY: Document = {"name": "dshm", "emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}}
_PROBE_PERIOD_SECONDS = 10
# SGLang's /health may take 20 seconds.
_PROBE_TIMEOUT_SECONDS = 30
# For routers and Services to stop sending requests to a deleted pod.
_UNLISTED_SECONDS = 15
_EXIT_SECONDS = 30


def resource(api: str, kind: str, name: str, stack: Stack, **body: object) -> Document:
    metadata = present(name=name, namespace=stack.namespace)
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def arguments(words: Iterable[str]) -> list[str]:
    """Escape arguments so that the kubelet expands our variables and nothing else."""
    return [re.sub("\0(\\w+)\0", r"$(\1)", word.replace("$", "$$")) for word in words]


def environment(process: Process) -> list[Document]:
    used = {mark.strip("\0"): mark for mark in _FIELDS if any(mark in w for w in process.argv)}
    entries: list[Document] = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": _FIELDS[value]}}}
        if value in _FIELDS
        else {"name": name, "value": arguments([value])[0]}
        for name, value in (used | process.env).items()
    ]
    return [*entries, TOKEN_ENV]


def probes(port: int, *more: int, alive: str = "/health", ready: str = "/health") -> Document:
    """Start-up, readiness and liveness probes of the servers on these ports."""

    def probe(path: str) -> Document:
        ask = {"httpGet": {"path": path, "port": port}}
        return {
            **({"exec": {"command": health_check(port, *more)}} if more else ask),
            "periodSeconds": _PROBE_PERIOD_SECONDS,
            "timeoutSeconds": _PROBE_TIMEOUT_SECONDS,
        }

    return {
        "startupProbe": probe(alive) | {"failureThreshold": START_SECONDS // _PROBE_PERIOD_SECONDS},
        "readinessProbe": probe(ready),
        # A full server answers late, and a restart costs minutes.
        "livenessProbe": probe(alive) | {"failureThreshold": 10},
    }


def drain(pod: Document, reply_seconds: int, *, drains_itself: bool = False) -> None:
    """Let a pod that is deleted finish its requests. An engine may abort them on SIGTERM, so that
    is held back until they are done. A proxy finishes them by itself."""
    wait = _UNLISTED_SECONDS if drains_itself else _UNLISTED_SECONDS + reply_seconds
    for container in pod["containers"]:
        container["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(wait)]}}}
    pod["terminationGracePeriodSeconds"] = _UNLISTED_SECONDS + reply_seconds + _EXIT_SECONDS


def disruption_budget(stack: Stack, name: str, label: str, pods: int) -> Document:
    spec = spread.budget({label: name}, pods)
    return resource("policy/v1", "PodDisruptionBudget", name, stack, spec=spec)


def resources(pool: PoolContainers) -> Document:
    return {"limits": {pool.vendor.resource: pool.gpus} | nodes.rdma(pool).limits} | disk([pool])


def disk(pools: Iterable[PoolContainers]) -> Document:
    """Without this request, a download can fill a node's disk and get other pods evicted."""
    gib = sum({pool.server.weights.checkpoint: pool.download_gib for pool in pools}.values())
    return present(requests=gib and {"ephemeral-storage": f"{gib}Gi"})


def disk_notes(pool: PoolContainers) -> Iterator[str]:
    if pool.download_gib:
        yield (
            f"each new pod downloads the weights, and waits for a node with {pool.download_gib:,} "
            "GiB of free disk. If you mount a claim instead, delete its ephemeral-storage request."
        )


def capabilities(pool: PoolContainers) -> Document:
    """RDMA pins the memory that it transfers."""
    return present(capabilities=nodes.needs_rdma(pool) and {"add": ["IPC_LOCK"]})


def placement(pool: PoolContainers) -> Document:
    # A Service named vllm would set VLLM_PORT, which the engine reads as a number.
    return {"enableServiceLinks": False} | nodes.selection(pool) | tolerations([pool])


def tolerations(pools: Iterable[PoolContainers]) -> Document:
    """Let a pod run on the nodes of these pools."""
    keys = dict.fromkeys(pool.vendor.resource for pool in pools)
    return {"tolerations": [{"key": k, "operator": "Exists", "effect": "NoSchedule"} for k in keys]}
