"""The parts of a server's pod, which plain Kubernetes and KServe share."""

import re
from collections.abc import Iterable

from planner.engines.launching.parts import START_SECONDS
from planner.features.launch.manifests import nodes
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
SHARED_MEMORY = {"name": "dshm", "emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}}
_PROBE_PERIOD_SECONDS = 10
# SGLang's /health may take 20 seconds.
_PROBE_TIMEOUT_SECONDS = 30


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


def probes(port: int, *more: int) -> Document:
    """Start-up, readiness and liveness probes of the servers on these ports."""
    ask = {"httpGet": {"path": "/health", "port": port}}
    probe = {
        **({"exec": {"command": health_check(port, *more)}} if more else ask),
        "periodSeconds": _PROBE_PERIOD_SECONDS,
        "timeoutSeconds": _PROBE_TIMEOUT_SECONDS,
    }
    return {
        "startupProbe": probe | {"failureThreshold": START_SECONDS // _PROBE_PERIOD_SECONDS},
        "readinessProbe": probe,
        # A full server answers late, and a restart costs minutes.
        "livenessProbe": probe | {"failureThreshold": 10},
    }


def resources(pool: PoolContainers) -> Document:
    return {"limits": {pool.vendor.resource: pool.gpus} | nodes.rdma(pool).limits}


def capabilities(pool: PoolContainers) -> Document:
    """RDMA pins the memory that it transfers."""
    return present(capabilities=nodes.needs_rdma(pool) and {"add": ["IPC_LOCK"]})


def placement(pool: PoolContainers) -> Document:
    taint = {"key": pool.vendor.resource, "operator": "Exists", "effect": "NoSchedule"}
    # A Service named vllm would set VLLM_PORT, which the engine reads as a number.
    return {"enableServiceLinks": False} | nodes.selection(pool) | {"tolerations": [taint]}
