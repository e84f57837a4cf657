"""An LLMInferenceService for each service. KServe merges it into presets that start vLLM."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from planner.engines import TITLES
from planner.engines.launching.parts import FIRST_PORT, Site
from planner.features.launch.manifests import nodes, pods
from planner.features.launch.manifests.stack import (
    Document,
    PoolContainers,
    ServiceContainers,
    Stack,
    present,
)
from planner.spec.errors import shortened

USAGE = f"Start it with kubectl apply, on KServe 0.20 or later. {pods.TOKEN_USAGE}"
HAS_ROUTER = True
BALANCER: str | None = None

# A model's name and URI go into a shell script and a Go template as they stand.
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_URI = re.compile(r"[a-z][a-z0-9+]*://[\w./:@-]+", re.ASCII)
# A sidecar takes the usual port of a decode pod.
_DECODE_PORT = FIRST_PORT + 1
# The presets refuse root, and vLLM's image has this user.
_USER = 2000
_EXPERT_FLAG = "--enable-expert-parallel"
_FLAGS = {
    "tensor": "--tensor-parallel-size",
    "data": "--data-parallel-size",
    "expert": _EXPERT_FLAG,
}


def refusals(stack: Stack) -> Iterator[str]:
    for pool in stack.pools:
        planned, checkpoint = pool.server.pool, pool.server.weights.checkpoint
        if planned.engine != "vllm":
            yield f"KServe's presets run vLLM only, and this plan is for {TITLES[planned.engine]}."
        if pool.nodes > 1 and (planned.pp > 1 or pool.gpus % planned.tp):
            ways = "PP" if planned.pp > 1 else "TP"
            yield f"KServe spans nodes only with DP, and {pool.name} does so with {ways}."
        if pool.folders or not (_HUB_ID.fullmatch(checkpoint) or _URI.fullmatch(checkpoint)):
            yield (
                "KServe loads a Hugging Face id, or a URI such as pvc://claim/folder, and not "
                f'"{shortened([*pool.folders, checkpoint][0])}".'
            )
    yield from nodes.refusals(stack)
    for service in stack.services:
        if service.shares_a_machine:
            yield (
                f"the prefill and decode of {service.name} share one machine with no fabric, and "
                "KServe's separate pods cannot reach each other's GPUs."
            )
        roles = sorted(pool.server.pool.role for pool in service.pools)
        if roles not in (["both"], ["decode", "prefill"]):
            yield (
                "a KServe service has one pool that does both phases, or one for each. Those of "
                f"{service.name} are: {', '.join(roles)}."
            )
        if len({pool.server.weights.checkpoint for pool in service.pools}) > 1:
            yield f"a KServe service has one checkpoint, and the pools of {service.name} differ."


def notes(stack: Stack) -> Iterator[tuple[str, str]]:
    return ((pool.name, note) for pool in stack.pools for note in nodes.notes(pool))


def documents(stack: Stack) -> Iterator[Document]:
    for service in stack.services:
        model = _model(service)
        spec: Document = {"model": model, "router": {"gateway": {}, "route": {}, "scheduler": {}}}
        for pool in service.pools:
            workload = _workload(pool, from_hub=model["uri"].startswith("hf://"))
            spec |= {"prefill": workload} if pool.server.pool.role == "prefill" else workload
        api = "serving.kserve.io/v1alpha2"
        yield pods.resource(api, "LLMInferenceService", service.name, stack, spec=spec)


def _model(service: ServiceContainers) -> dict[str, str]:
    checkpoint = service.pools[0].server.weights.checkpoint
    if _HUB_ID.fullmatch(checkpoint):
        return {"uri": f"hf://{checkpoint}", "name": checkpoint}
    return {"uri": checkpoint, "name": service.name}


def _workload(pool: PoolContainers, *, from_hub: bool) -> Document:
    """The preset writes the model, the addresses, and the flags of `parallelism`."""
    planned = pool.server.pool
    (process,) = pool.processes(Site((0,), (pods.POD_IP,)))
    parallelism: Document = {"tensor": planned.tp}
    if pool.nodes > 1:
        is_expert = _EXPERT_FLAG in process.argv
        parallelism |= present(data=planned.dp, dataLocal=pool.gpus // planned.tp, expert=is_expert)
    written = {"--host", "--port", *(flag for key, flag in _FLAGS.items() if key in parallelism)}
    _, _, _, *words = process.argv
    container = {
        "name": "main",
        "image": pool.image,
        "args": pods.arguments(map(_quoted, _without(written, words))),
        "env": pods.environment(process),
        "resources": pods.resources(pool),
        "securityContext": {"runAsUser": _USER} | pods.capabilities(pool),
    }
    download = {"name": "storage-initializer", "env": [pods.TOKEN_ENV]}
    pod = present(initContainers=from_hub and [download], volumes=[pods.SHARED_MEMORY])
    pod |= pods.placement(pool)
    probes = pods.probes(_DECODE_PORT if planned.role == "decode" else FIRST_PORT)
    return present(
        replicas=planned.replicas,
        annotations=nodes.rdma(pool).annotations,
        parallelism=parallelism,
        template={"containers": [container | probes]} | pod,
        worker=pool.nodes > 1 and {"containers": [container]} | pod,
    )


def _without(flags: Collection[str], words: Sequence[str]) -> Iterator[str]:
    """Leave out these flags, and their values."""
    flag = ""
    for word in words:
        flag = word if word.startswith("--") else flag
        if flag not in flags:
            yield word


def _quoted(word: str) -> str:
    """For the preset's `eval`. Empty quotes part two braces, which would open a Go template."""
    return re.sub(r"\{(?=\{)", "{''", shlex.quote(word))
