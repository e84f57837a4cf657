"""The servers of a Kubernetes pod, with its variables, its files and its GPUs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from planner.features.audit.commands import in_container, in_script, left_out
from planner.features.audit.documents import as_count, as_list, as_table, as_words, inside
from planner.features.audit.expansion import LONGEST_WORD, UNREAD, Budget
from planner.features.audit.found import Found, Holding
from planner.features.audit.gpu_types import types_named
from planner.features.audit.holdings import ALONE, PART_OF_A_GPU
from planner.spec.errors import InputError, shortened
from planner.spec.launch import placeholder

Object = Mapping[str, Any]
Objects = Mapping[tuple[str, str], Object]
"""A source's objects, by kind and name."""

_STARTED = ("image", "command", "args")
_RUNS_A_FILE = ("sh", "bash", "/bin/sh", "/bin/bash", "-c")
_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "gpu")
_PART = re.compile(r"(?i)/mig-|[.-]shared$|-mig-|gpu-?(mem|core|fraction|partition|sharing)|vgpu")
_NO_GPU = re.compile(r"/(tpu|gaudi|neuron\w*)$")
_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def of_pod(pod: Object, count: int, size: int, objects: Objects) -> Iterator[Found]:
    """`count` replicas, each of `size` such pods."""
    servers: list[Found] = []
    others = []
    for container in map(as_table, as_list(pod.get("containers"))):
        found = _of_container(container, variables_of(container, size, objects), pod, objects)
        servers += placed(found, pod, container, count, size, objects)
        others += [] if found else [container]
    doubts = [
        left_out(f"container {other.get('name')}", [other.get(key) for key in _STARTED])
        for other in others
        if servers and gpus_of(pod, other, objects)
    ]
    yield from (server.doubting(*doubts) for server in servers)


def _of_container(
    container: Object, variables: Mapping[str, str], pod: Object, objects: Objects
) -> list[Found]:
    """The servers of its command, or else of the script in a ConfigMap that is its command."""
    command, arguments = (filled(container.get(key), variables) for key in ("command", "args"))
    files, words = _files(pod, container, objects), command + arguments
    at = next((at for at, word in enumerate(words) if word not in _RUNS_A_FILE), 0)
    if command and words[at] in files:
        return in_script(files[words[at]], variables, arguments=words[at + 1 :])
    return in_container(container.get("image"), command, arguments, variables)


def placed(
    servers: Sequence[Found],
    pod: Object,
    container: Object,
    count: int,
    size: int,
    objects: Objects,
) -> Iterator[Found]:
    if not servers:
        return
    files = _files(pod, container, objects)
    holding = Holding(gpus_of(pod, container, objects) * size, "resources.limits", size, count)
    for server in servers:
        yield replace(
            server.held_by(holding),
            count=count,
            labels=labels_of(pod),
            files={**files, **server.files},
            machine=None,
        )


def _files(pod: Object, container: Object, objects: Objects) -> dict[str, str]:
    """The texts of a pod's ConfigMaps: by name, and by path where the container mounts them."""
    files, mounts = {}, list(map(as_table, as_list(container.get("volumeMounts"))))
    for volume in as_list(pod.get("volumes")):
        for name, text in _data(inside(volume, "configMap", "name"), objects).items():
            files[str(name)] = str(text)
            for mount in (mount for mount in mounts if mount.get("name") == inside(volume, "name")):
                path, only = str(mount.get("mountPath")).rstrip("/"), mount.get("subPath")
                if only in (None, name):
                    files[path if only else f"{path}/{name}"] = str(text)
    return files


def _data(name: object, objects: Objects) -> Object:
    return as_table(inside(objects.get(("ConfigMap", str(name))), "data"))


def variables_of(container: Object, size: int, objects: Objects) -> dict[str, str]:
    variables = {"LWS_GROUP_SIZE": str(size), "LWS_WORKER_INDEX": "0"}
    for entry in as_list(container.get("envFrom")):
        if name := inside(entry, "configMapRef", "name"):
            prefix, given = inside(entry, "prefix") or "", _data(name, objects) or {UNREAD: ""}
            variables |= {k if k == UNREAD else f"{prefix}{k}": str(v) for k, v in given.items()}
    for entry in as_list(container.get("env")):
        name, value = str(inside(entry, "name")), inside(entry, "value")
        if source := inside(entry, "valueFrom"):
            key = as_table(inside(source, "configMapKeyRef"))
            value = _data(key.get("name"), objects).get(str(key.get("key")), placeholder(name))
        variables[name] = filled([str("" if value is None else value)], variables)[0][:LONGEST_WORD]
    return variables


def filled(words: object, variables: Mapping[str, str]) -> list[str]:
    """`$(NAME)` stays as it is where the name is not known, and `$$` is one dollar."""
    budget = Budget()

    def one(found: re.Match[str]) -> str:
        value = variables.get(found[1], found[0]) if found[1] else "$"
        budget.spend(1, len(value))
        return value

    return [re.sub(r"\$\$|\$\((\w+)\)", one, word) for word in as_words(words)]


def labels_of(pod: Object) -> dict[str, str]:
    """The labels that its node is sure to have. Where there is a choice, none is."""
    terms = [
        {
            str(inside(rule, "key")): values[0]
            for rule in as_list(inside(term, "matchExpressions"))
            if inside(rule, "operator") == "In"
            and len(values := as_list(inside(rule, "values"))) == 1
        }
        for term in as_list(inside(pod, *_AFFINITY, "nodeSelectorTerms"))
    ]
    shared = {
        k: v for term in terms[:1] for k, v in term.items() if all(t.get(k) == v for t in terms)
    }
    labels = {**as_table(pod.get("nodeSelector")), **shared}
    return {str(key): value for key, value in labels.items() if isinstance(value, str)}


def pod_gpus(pod: Object, objects: Objects) -> int:
    return sum(gpus_of(pod, as_table(each), objects) for each in as_list(pod.get("containers")))


def gpus_of(pod: Object, container: Object, objects: Objects) -> int:
    """The GPUs that a container asks for, as a resource or by claims; or 0."""
    resources = as_table(container.get("resources"))
    asked = {**as_table(resources.get("requests")), **as_table(resources.get("limits"))}
    labels = labels_of(pod)
    of_gpus = (text for pair in labels.items() if "gpu" in pair[0] for text in pair)
    for name in (*map(str, asked), str(asked.get("gpuType")), *of_gpus):
        if _PART.search(name):
            raise InputError(f"asks for {shortened(name)}, {PART_OF_A_GPU}")
        if _NO_GPU.search(name):
            raise InputError(f"asks for {shortened(name)}, which is no GPU. For GPUs, {ALONE}.")
    for name, count in asked.items():
        if name in _GPUS or types_named(str(name).partition("nvidia.com/")[2]):
            return as_count(count, 0, "a count of GPUs")
    names = [inside(claim, "name") for claim in as_list(resources.get("claims"))]
    claims = (c for c in as_list(pod.get("resourceClaims")) if inside(c, "name") in names)
    return sum(_claimed(as_table(claim), objects) for claim in claims)


def _claimed(claim: Object, objects: Objects) -> int:
    """The GPUs of a claim of dynamic resource allocation."""
    name = str(claim.get("resourceClaimTemplateName") or claim.get("resourceClaimName"))
    if ("ComputeDomain", name) in objects:
        return 0
    spec = inside(objects.get(("ResourceClaimTemplate", name)), "spec", "spec")
    spec = spec or inside(objects.get(("ResourceClaim", name)), "spec")
    requests = [
        as_table(inside(r, "exactly") or r) for r in as_list(inside(spec, "devices", "requests"))
    ]
    if not requests or any(
        r.get("allocationMode") == "All" or "firstAvailable" in r for r in requests
    ):
        raise InputError(
            f"claims {shortened(name)}, whose count of devices is not in the source. Add a claim "
            "with an exact count, or state the GPUs under resources.limits."
        )
    return sum(claimed_gpus(r.get("deviceClassName"), r.get("count")) for r in requests)


def claimed_gpus(device_class: object, count: object) -> int:
    if str(device_class).startswith("mig"):
        raise InputError(f"asks for {shortened(device_class)}, {PART_OF_A_GPU}")
    return as_count(count, 1, "a count of devices") if "gpu" in str(device_class) else 0
