"""The servers of KServe's LLMInferenceService and InferenceService."""

import re
from collections.abc import Iterator
from dataclasses import replace

from planner.engines.launching.arguments import AS_IT_RUNS
from planner.features.audit import pods
from planner.features.audit.commands import in_script
from planner.features.audit.documents import as_count, as_list, as_table, as_words, inside
from planner.features.audit.found import Found
from planner.features.audit.pods import Object, Objects
from planner.spec.choices import Role
from planner.spec.errors import InputError, shortened

_WAYS = {"tensor": "-tp", "data": "-dp", "pipeline": "-pp"}
_WORKER_WAYS = ("tensorParallelSize", "pipelineParallelSize")
_ENGINE = re.compile("vllm|sglang|huggingface", re.IGNORECASE)
_CLAIM = "serving.kserve.io/exp-dra-device-"
_MOUNT = "/mnt/models"


def of_llm_service(service: Object, objects: Objects) -> Iterator[Found]:
    spec = as_table(service.get("spec"))
    for key in filter(spec.get, ("baseRefs", "runtime")):
        raise InputError(
            f"its {key} may set its engine and its GPUs, and is not read. Give the Deployments or "
            "LeaderWorkerSets that KServe made of it."
        )
    prefill = as_table(spec.get("prefill"))
    yield from _of_pool(service, spec, "decode" if prefill else None, objects)
    yield from _of_pool(service, prefill, "prefill", objects) if prefill else ()


def _of_pool(service: Object, pool: Object, role: Role | None, objects: Objects) -> Iterator[Found]:
    """Presets run `vllm serve`, and pass flags through `eval`."""
    pod, given = as_table(pool.get("template")), as_table(pool.get("parallelism"))
    containers = [as_table(container) for container in as_list(pod.get("containers"))]
    main = next((container for container in containers if container.get("name") == "main"), {})
    ways = {key: max(as_count(given.get(key), 1, key), 1) for key in (*_WAYS, "dataLocal")}
    first, size = ["-tp", str(ways["tensor"])] if given.get("tensor") else [], 1
    if "worker" in pool:
        first = [w for key, flag in _WAYS.items() if given.get(key) for w in (flag, str(ways[key]))]
        first += ["-ep"] if given.get("expert") else []
        size = max(ways["data"] // ways["dataLocal"], ways["pipeline"])
    annotations = as_table(inside(service, "metadata", "annotations"))
    if device_class := annotations.get(f"{_CLAIM}class"):
        gpus = pods.claimed_gpus(device_class, annotations.get(f"{_CLAIM}count"))
        main = {**main, "resources": {"limits": {"gpu": gpus}}} if gpus else main
    count = as_count(pool.get("replicas"), 1, "replicas")
    variables = pods.variables_of(main, size, objects)
    flags = [variables.get("VLLM_ADDITIONAL_ARGS", ""), *pods.filled(main.get("args"), variables)]
    if main.get("command"):
        found = list(pods.of_pod({**pod, "containers": [main]}, count, size, objects))
    else:
        preset = in_script(" ".join(["vllm serve", *flags]).replace("\n", " "), variables)
        found = list(pods.placed(preset, pod, main, count, size, objects))
    for server in found:
        # A command of its own gets no flags from the presets.
        words = server.words if main.get("command") else [*first, *server.words]
        server = _serving(
            replace(server, words=words, role=role), inside(service, "spec", "model", "uri")
        )
        yield server.uncounted("it is autoscaled" if pool.get("scaling") else "")


def of_predictor(predictor: Object, objects: Objects) -> Iterator[Found]:
    count = max(as_count(predictor.get("minReplicas"), 1, "minReplicas"), 1)
    # With a target and no maximum, Knative scales without limit.
    most = count + any(key in predictor for key in ("scaleTarget", "autoScaling"))
    is_scaled = as_count(predictor.get("maxReplicas"), most, "maxReplicas") > count
    model = as_table(predictor.get("model"))
    name = str(model.get("runtime"))
    runtime = objects.get(("ServingRuntime", name)) or objects.get(("ClusterServingRuntime", name))
    runtime = as_table(inside(runtime, "spec"))
    found = list(pods.of_pod(predictor, count, 1, objects))
    if _ENGINE.search(f"{name} {model.get('modelFormat')} {runtime.get('containers')}"):
        found = _of_model(predictor, runtime, count, objects)
    for server in found:
        server = _serving(server, model.get("storageUri"))
        yield server.uncounted("it is autoscaled" if is_scaled else "")


def _of_model(predictor: Object, runtime: Object, count: int, objects: Objects) -> list[Found]:
    model, has_workers = as_table(predictor.get("model")), "workerSpec" in predictor
    container = _in_runtime(model, runtime)
    gpus = pods.gpus_of(predictor, container, objects)
    # With workers, the GPUs of a replica follow from its parallelism.
    container = {**container, "resources": None} if has_workers else container
    if not (
        found := list(pods.of_pod({**predictor, "containers": [container]}, count, 1, objects))
    ):
        raise InputError(f"its runtime starts no server that is known. Instead, {AS_IT_RUNS}.")
    if has_workers:
        workers = {**as_table(runtime.get("workerSpec")), **as_table(predictor["workerSpec"])}
        return [_with_workers(server, workers, objects) for server in found]
    if runtime:
        return found
    name, used = str(model.get("runtime", "kserve-huggingfaceserver")), found[0].flags.gpus
    if gpus > used and "tp" not in found[0].flags.values:
        cause = "its runtime may spread the model over its GPUs, or use one"
        raise InputError(f"{cause}. Add the runtime to the source, or --tensor-parallel-size.")
    if name.startswith("kserve-") and "sglang" not in name:
        return found
    # Where its own flags use every GPU that it holds, no runtime can change their number.
    if gpus != used or "vllm" not in f"{name} {model.get('modelFormat')}".casefold():
        raise InputError(f"its runtime, {shortened(name)}, may set flags. Add it to the source.")
    doubt = f"Its runtime, {shortened(name)}, is not in the source, so its flags are not counted."
    return [server.doubting(doubt) for server in found]


def _with_workers(server: Found, workers: Object, objects: Objects) -> Found:
    """A replica of TP x PP GPUs, on nodes that each have a worker's GPUs or else one stage."""
    if "pipelineParallelSize" not in workers:
        cause = "its workerSpec leaves the count of nodes to a default that releases differ on"
        raise InputError(f"{cause}. Add pipelineParallelSize and tensorParallelSize.")
    tp, pp = (as_count(workers.get(key), 1, key) for key in _WORKER_WAYS)
    words = [*server.words, "-tp", str(tp), "-pp", str(pp)]
    return replace(server, words=words, node_gpus=pods.pod_gpus(workers, objects) or tp)


def _in_runtime(model: Object, runtime: Object) -> Object:
    """The model's container, merged into its runtime's. KServe's own server wraps vLLM."""
    base = as_table(next(iter(as_list(runtime.get("containers"))), None))
    arguments = [re.sub(r"\{\{.*?\}\}", "name", word) for word in as_words(base.get("args"))]
    arguments += as_words(model.get("args"))
    env = as_list(base.get("env")) + as_list(model.get("env"))
    container = {**base, **model, "args": arguments, "env": env}
    if base and ("huggingfaceserver" not in str(base.get("image")) or base.get("command")):
        return container
    if re.search("--backend[= ]huggingface", " ".join(arguments)):
        raise InputError("runs Transformers, which is not modelled. For vLLM, remove --backend.")
    arguments = [re.sub("^--model[_-](id|dir)", "--model", word) for word in arguments]
    arguments = [re.sub("^--model[_-]name", "--served-model-name", word) for word in arguments]
    return {**container, "command": ["vllm", "serve"], "args": arguments}


def _serving(server: Found, uri: object) -> Found:
    """Name the checkpoint that KServe downloads, unless the command names another."""
    if not isinstance(uri, str) or not str(server.flags.values.get("model", _MOUNT)).startswith(
        _MOUNT
    ):
        return server
    checkpoint = re.sub(r"^hf://([^:]*)(:.*)?$", r"\1", uri)
    return replace(server, words=[*server.words, f"--model={checkpoint}"])
