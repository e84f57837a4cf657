"""The commands of SGLang."""

import math
from collections.abc import Iterator

from planner.engines.launching.parts import Front, Server, Site, Traffic
from planner.engines.launching.words import THIS_MACHINE, above_one, flags
from planner.engines.sglang.memory import offload_flags
from planner.spec.launch import Process

VERSION = "SGLang 1.0.1"

_BOOTSTRAP_PORT = 9000
_RENDEZVOUS_PORT = 20_000
# DP attention also uses up to 13 ports above the rendezvous port.
_RENDEZVOUS_STRIDE = 20


def processes(server: Server, site: Site) -> Iterator[Process]:
    pool, nodes = server.pool, len(site.nodes)
    # A prefill rank looks for its bootstrap server at the address of the rendezvous.
    is_reached = nodes > 1 or (server.kv_crosses and not site.is_contained)
    head = site.head if is_reached else THIS_MACHINE
    rendezvous = f"{head}:{_RENDEZVOUS_PORT + _RENDEZVOUS_STRIDE * site.first_gpu}"
    settings = {"--model-path": server.weights.checkpoint}
    shared = flags(settings | _layout(server) | _limits(server) | _features(server) | server.flags)
    bootstrap = _bootstrap(site) if pool.role == "prefill" else None
    for rank in range(nodes):
        of_node = {
            "--host": site.bound(rank),
            "--port": site.port,
            "--disaggregation-bootstrap-port": bootstrap,
            "--nnodes": above_one(nodes),
            "--dist-init-addr": rendezvous if nodes > 1 or pool.dp > 1 else None,
            "--node-rank": site.rank(rank) if nodes > 1 else None,
        }
        env = server.env | site.inner_env(server, "SGLANG_HOST_IP", rank)
        yield Process(argv=("sglang", "serve", *shared, *flags(of_node)), env=env)


def launcher(server: Server, site: Site) -> tuple[str, ...]:
    return ()


def router(front: Front) -> Process:
    workers = ["--worker-urls", *(site.url for site in front.both)]
    if not front.both:
        workers = []
        for site in front.prefill:
            workers += ["--prefill", site.url, str(_bootstrap(site))]
        workers += [word for site in front.decode for word in ("--decode", site.url)]
    workers = front.discovery.flags if front.discovery else workers
    mode = flags({"--pd-disaggregation": not front.both})
    program = ("python3", "-m", "sglang_router.launch_router")
    return Process(argv=(*program, *mode, *workers, *front.flags))


def remembers_prefixes(front: Front) -> bool:
    return bool(front.prefix_flags)


def pod_annotations(server: Server, site: Site) -> dict[str, str]:
    is_prefill = server.pool.role == "prefill"
    return {"sglang.ai/bootstrap-port": str(_bootstrap(site))} if is_prefill else {}


def benchmark(traffic: Traffic) -> tuple[str, ...]:
    prompts: dict[str, object] = {
        "--dataset-name": "random-ids",
        "--random-input-len": traffic.input,
        "--random-output-len": traffic.output,
        # The default draws lengths from 0 up, and so halves their mean.
        "--random-range-ratio": 1,
        "--num-prompts": traffic.requests,
    }
    if traffic.prefix:
        prompts = {
            "--dataset-name": "generated-shared-prefix",
            "--gsp-system-prompt-len": traffic.prefix,
            "--gsp-question-len": traffic.input - traffic.prefix,
            "--gsp-output-len": traffic.output,
            "--gsp-num-groups": 1,
            "--gsp-prompts-per-group": traffic.requests,
        }
    settings = {
        "--backend": "sglang",
        "--base-url": traffic.url,
        "--model": traffic.checkpoint,
        **prompts,
        "--tokenize-prompt": True,
        "--max-concurrency": traffic.concurrency,
        "--output-file": traffic.result,
    }
    return ("python3", "-m", "sglang.benchmark.server_traffic", *flags(settings))


def notes(server: Server) -> Iterator[str]:
    return iter(())


def _bootstrap(site: Site) -> int:
    return _BOOTSTRAP_PORT + site.first_gpu


def _layout(server: Server) -> dict[str, object]:
    """The parallelism flags. By default SGLang shards dense layers over all DP ranks' GPUs."""
    pool, has_experts = server.pool, bool(server.model.expert_layers)
    return {
        "--tp-size": server.stage_gpus,
        "--attn-dp-size": above_one(pool.dp),
        "--enable-dp-lm-head": pool.dp > 1,
        "--moe-dense-tp-size": 1 if pool.dp > 1 and (pool.tp == 1 or has_experts) else None,
        "--pp-size": above_one(pool.pp),
        "--ep-size": above_one(pool.ep),
    }


def _limits(server: Server) -> dict[str, object]:
    """The batch and memory flags. SGLang counts batch and chunk size over all DP ranks."""
    pool, batch, spare = server.pool, server.batch, server.memory.spare_slots
    return {
        "--quantization": "fp8" if server.weights.quantize else None,
        "--max-running-requests": (batch + spare) * pool.dp,
        # Limits one rank's step, so that spare slots do not make a step larger.
        "--prefill-max-requests": math.ceil(batch / pool.pp) if spare else None,
        "--cuda-graph-max-bs-decode": _graph_batch(server),
        "--chunked-prefill-size": server.chunk_tokens * pool.dp,
        "--context-length": server.memory.context,
        "--mem-fraction-static": server.memory.fraction,
    }


def _graph_batch(server: Server) -> int | None:
    """The batch rounded up to a size for which SGLang captures a CUDA graph, if it is not one.

    Those sizes divide evenly over TP and microbatches. With no graph as large as the batch, SGLang
    would decode without graphs, or not start.
    """
    pool, batch = server.pool, server.batch
    step = (pool.tp if pool.dp > 1 else 1) * (2 if pool.overlap == "two-microbatch" else 1)
    return batch + -batch % step if batch % step else None


def _features(server: Server) -> dict[str, object]:
    """Speculative decoding, offloading and disaggregation. Prefix caching is on by default."""
    pool = server.pool
    features: dict[str, object] = {"--enable-metrics": True}
    if pool.draft_tokens:
        eagle = server.model.eagle
        features |= {
            "--speculative-algorithm": "EAGLE3" if eagle else "EAGLE",
            "--speculative-draft-model-path": eagle and eagle.source,
            "--speculative-num-steps": pool.draft_tokens,
            "--speculative-eagle-topk": 1,
            "--speculative-num-draft-tokens": pool.draft_tokens + 1,
        }
    features |= offload_flags(server.layouts, server.host_bytes, server.memory.room)
    if pool.role != "both":
        features["--disaggregation-mode"] = pool.role
    return features
