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
_WORKER_WAYS = {"tensorParallelSize": "-tp", "pipelineParallelSize": "-pp"}
_CLAIM = "serving.kserve.io/exp-dra-device-"
_MOUNT = "/mnt/models"


def of_llm_service(service: Object, objects: Objects) -> Iterator[Found]:
    spec = as_table(service.get("spec"))
    if spec.get("baseRefs"):
        raise InputError(
            "has baseRefs, which may set its GPUs and are not read. Give the Deployments or "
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
    count, variables = (
        as_count(pool.get("replicas"), 1, "replicas"),
        pods.variables_of(main, size, objects),
    )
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
    is_scaled = as_count(predictor.get("maxReplicas"), 0, "maxReplicas") > count
    model, workers = as_table(predictor.get("model")), as_table(predictor.get("workerSpec"))
    found = list(pods.of_pod(predictor, count, 1, objects))
    if re.search(
        "(?i)vllm|sglang|huggingface", f"{model.get('runtime')} {model.get('modelFormat')}"
    ):
        container = _in_runtime(model, objects)
        # With workers, the GPUs of a replica follow from its parallelism.
        container = {**container, "resources": None} if workers else container
        if not (
            found := list(pods.of_pod({**predictor, "containers": [container]}, count, 1, objects))
        ):
            raise InputError(f"its runtime starts no server that is known. Instead, {AS_IT_RUNS}.")
    ways = [w for k, flag in _WORKER_WAYS.items() if k in workers for w in (flag, str(workers[k]))]
    for server in found:
        server = _serving(replace(server, words=[*server.words, *ways]), model.get("storageUri"))
        yield server.uncounted("it is autoscaled" if is_scaled else "")


def _in_runtime(model: Object, objects: Objects) -> Object:
    """The model's container, merged into its runtime's."""
    name = str(model.get("runtime", "kserve-huggingfaceserver"))
    runtime = objects.get(("ServingRuntime", name)) or objects.get(("ClusterServingRuntime", name))
    arguments = [re.sub("^--model[_-]id", "--model", word) for word in as_words(model.get("args"))]
    if not runtime and not name.startswith("kserve-"):
        raise InputError(f"its runtime, {shortened(name)}, may set flags. Add it to the source.")
    if not runtime:
        if pods.gpus_of({}, model, objects) > 1 and "parallel" not in str(arguments):
            cause = "its runtime may spread the model over its GPUs, or use one"
            raise InputError(f"{cause}. Add --tensor-parallel-size to its args.")
        return {**model, "command": ["vllm", "serve"], "args": arguments}
    base = as_table(next(iter(as_list(inside(runtime, "spec", "containers"))), None))
    arguments = [re.sub(r"\{\{.*?\}\}", "name", w) for w in as_words(base.get("args"))] + arguments
    return {
        **base,
        **model,
        "args": arguments,
        "env": as_list(base.get("env")) + as_list(model.get("env")),
    }


def _serving(server: Found, uri: object) -> Found:
    """Name the checkpoint that KServe downloads, unless the command names another."""
    if not isinstance(uri, str) or not str(server.flags.values.get("model", _MOUNT)).startswith(
        _MOUNT
    ):
        return server
    checkpoint = re.sub(r"^hf://([^:]*)(:.*)?$", r"\1", uri)
    return replace(server, words=[*server.words, f"--model={checkpoint}"])
