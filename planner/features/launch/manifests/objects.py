"""The plain Kubernetes objects that servers and proxies are both made of."""

import hashlib
from collections.abc import Iterator

from planner.engines.launching.parts import FIRST_PORT
from planner.features.launch.manifests import pods
from planner.features.launch.manifests.pods import resource
from planner.features.launch.manifests.stack import CONFIG_FOLDER, Document, Stack, present
from planner.spec.launch import Process

NAME = "app.kubernetes.io/name"
# A surge would wait for GPUs, or for a node, that the plan does not have.
NO_SURGE = {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}


def container_of(image: str, process: Process, port: int | None, **paths: str) -> Document:
    """A container. With no `port` it serves no requests, and gets no probes."""
    program, *words = pods.arguments(process.argv)
    container: Document = {"name": "main", "image": image, "command": [program], "args": words}
    container |= {"env": pods.environment(process)}
    if port is None:
        return container
    return (
        container
        | {"ports": [{"name": "http", "containerPort": port}]}
        | pods.probes(port, **paths)
    )


def pod_of(
    name: str,
    process: Process,
    container: Document,
    labels: dict[str, str],
    annotations: dict[str, str],
    volumes: list[tuple[Document, Document]],
) -> Document:
    """A pod template with these (volume, mount) pairs, and the process's files as a ConfigMap."""
    sources = [volume for volume, _ in volumes]
    mounts = [{"name": volume["name"], **mount} for volume, mount in volumes]
    if process.files:
        sources.append({"name": "config", "configMap": {"name": name}})
        # Pods are replaced when their template changes, and not when a ConfigMap does.
        digest = hashlib.sha256("".join(process.files.values()).encode()).hexdigest()
        annotations = annotations | {"checksum/config": digest}
    return {
        "metadata": present(labels={NAME: name} | labels, annotations=annotations),
        "spec": present(containers=[container | mounted(process, mounts)], volumes=sources),
    }


def mounted(process: Process, mounts: list[Document]) -> Document:
    files = [
        {"name": "config", "mountPath": f"{CONFIG_FOLDER}/{file}", "subPath": file}
        for file in process.files
    ]
    return present(workingDir=process.files and CONFIG_FOLDER, volumeMounts=[*mounts, *files])


def workload(
    stack: Stack, kind: str, name: str, replicas: int, pod: Document, more: Document
) -> Document:
    spec = {"replicas": replicas, **more, "selector": {"matchLabels": {NAME: name}}}
    return resource("apps/v1", kind, name, stack, spec=spec | {"template": pod})


def config_map(stack: Stack, name: str, process: Process) -> Iterator[Document]:
    if process.files:
        yield resource("v1", "ConfigMap", name, stack, data=process.files)


def service_of(stack: Stack, name: str, selector: dict[str, str], **more: str) -> Document:
    ports = [{"name": "http", "port": FIRST_PORT, "targetPort": "http"}]
    spec = {**more, "selector": selector, "ports": ports}
    return resource("v1", "Service", name, stack, spec=spec)


def addressed(stack: Stack, name: str, replicas: int, pod: Document) -> Iterator[Document]:
    """A StatefulSet and its headless Service, which give each pod a DNS name."""
    named = {"serviceName": name, "podManagementPolicy": "Parallel"}
    yield workload(stack, "StatefulSet", name, replicas, pod, named)
    yield service_of(stack, name, {NAME: name}, clusterIP="None")


def pod_names(name: str, replicas: int) -> list[str]:
    return [f"{name}-{replica}.{name}" for replica in range(replicas)]
