"""An LLMInferenceService for each service. KServe merges it into presets that start vLLM."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from planner.engines import TITLES
from planner.engines.launching.parts import FIRST_PORT, Site
from planner.features.launch.manifests import nodes, pods, spread
from planner.features.launch.manifests.stack import (
    Document,
    PoolContainers,
    ServiceContainers,
    Stack,
    present,
)
from planner.spec.errors import shortened

USAGE = (
    f"Start it with kubectl apply, on KServe 0.20 or later. Each NAME answers within the cluster, "
    f"at NAME-kserve-workload-svc:{FIRST_PORT}. {pods.TOKEN_USAGE}"
)
BALANCES = True

# KServe puts a model's name and URI into a shell script and a Go template unescaped.
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_URI = re.compile(r"[a-z][a-z0-9+]*://[\w./:@-]+", re.ASCII)
# The presets refuse root, and vLLM's image has this user.
_USER = 2000
# KServe's own limit of 1 GiB ends the download of a large model.
_DOWNLOADER = {"requests": {"memory": "1Gi"}, "limits": {"memory": "24Gi"}}
_WRITTEN_BY_PRESET = ("--host", "--port", "--tensor-parallel-size")
# KServe selects its pods by the other common labels.
_POOL = "app.kubernetes.io/instance"
_UPDATES = (
    "KServe updates it by starting a pod before it stops one, and stops up to a quarter at once. "
    "With under four replicas, an update waits for free GPUs."
)
_OPEN_GATEWAY = "KServe's gateway is open outside the cluster and checks no API key"


def refusals(stack: Stack) -> Iterator[str]:
    if stack.listen:
        yield f"{_OPEN_GATEWAY}, so it cannot serve --listen."
    for pool in stack.pools:
        planned, checkpoint = pool.server.pool, pool.server.weights.checkpoint
        if planned.engine != "vllm":
            yield f"KServe's presets run vLLM only, and this plan is for {TITLES[planned.engine]}."
        if pool.nodes > 1:
            yield f"{pool.name} spans nodes, for which KServe writes flags that vLLM refuses."
        if planned.role != "both" or pool.server.router_flags:
            purpose = "its prefix hits" if planned.role == "both" else "the KV transfer"
            yield f"{pool.name} needs a router for {purpose}, and {_OPEN_GATEWAY}."
        if pool.folders or not (_HUB_ID.fullmatch(checkpoint) or _URI.fullmatch(checkpoint)):
            yield (
                "KServe loads a Hugging Face id, or a URI such as pvc://claim/folder, and not "
                f'"{shortened([*pool.folders, checkpoint][0])}".'
            )
    yield from nodes.refusals(stack)
    for service in (service for service in stack.services if service.pools[1:]):
        yield f"a KServe service has one pool, and {service.name} has {len(service.pools)}."


def notes(stack: Stack) -> Iterator[tuple[str, str]]:
    for pool in stack.pools:
        remarks = [*nodes.notes(pool), *spread.notes(stack, pool), *pods.disk_notes(pool), _UPDATES]
        yield from ((pool.name, note) for note in remarks)


def documents(stack: Stack) -> Iterator[Document]:
    """With no `router`, KServe makes no gateway and no route."""
    for service in stack.services:
        model, (pool,) = _model(service), service.pools
        spec = {"model": model, **_workload(pool, from_hub=model["uri"].startswith("hf://"))}
        spec["labels"] = {_POOL: pool.name}
        spread.place(spec["template"], stack, pool, _POOL)
        pods.drain(spec["template"], pool.reply_seconds)
        api = "serving.kserve.io/v1alpha2"
        yield pods.resource(api, "LLMInferenceService", service.name, stack, spec=spec)
        if pool.server.pool.replicas > 1:
            yield pods.disruption_budget(stack, pool.name, _POOL, pool.may_be_down)


def _model(service: ServiceContainers) -> dict[str, str]:
    checkpoint = service.pools[0].server.weights.checkpoint
    if _HUB_ID.fullmatch(checkpoint):
        return {"uri": f"hf://{checkpoint}", "name": checkpoint}
    return {"uri": checkpoint, "name": service.name}


def _workload(pool: PoolContainers, *, from_hub: bool) -> Document:
    """One pool's spec, without the model, address and TP flags, which the preset writes."""
    planned = pool.server.pool
    (process,) = pool.processes(Site((0,), (pods.POD_IP,), is_contained=True))
    _, _, _, *words = process.argv
    container = {
        "name": "main",
        "image": pool.image,
        "args": pods.arguments(map(_quoted, _without(_WRITTEN_BY_PRESET, words))),
        "env": pods.environment(process),
        "resources": pods.resources(pool),
        "securityContext": {"runAsUser": _USER},
        **pods.probes(FIRST_PORT),
    }
    download = {"name": "storage-initializer", "env": [pods.TOKEN_ENV], "resources": _DOWNLOADER}
    pod = present(initContainers=from_hub and [download], volumes=[pods.SHARED_MEMORY])
    return {
        "replicas": planned.replicas,
        "parallelism": {"tensor": planned.tp},
        "template": {"containers": [container]} | pod | pods.placement(pool),
    }


def _without(flags: Collection[str], words: Sequence[str]) -> Iterator[str]:
    """Leave out these flags, and their values."""
    flag = ""
    for word in words:
        flag = word if word.startswith("--") else flag
        if flag not in flags:
            yield word


def _quoted(word: str) -> str:
    """Quote for the preset's `eval`. Empty quotes split "{{", which would open a Go template."""
    return re.sub(r"\{(?=\{)", "{''", shlex.quote(word))
