"""The commands of TensorRT-LLM."""

import math
from collections.abc import Iterator, Sequence

from planner.engines.launching.parts import START_SECONDS, Front, Server, Site, Traffic
from planner.engines.launching.words import above_one, flags, yaml_text
from planner.engines.vllm import launch as vllm
from planner.spec.launch import Process

VERSION = "TensorRT-LLM's development tree after 1.2.1 (000f4ba3)"


def processes(server: Server, site: Site) -> Iterator[Process]:
    """Yield one process for the whole replica: MPI starts its ranks."""
    pool, file = server.pool, f"{server.name}.yaml"
    settings = {
        "--tp_size": server.stage_gpus,
        "--pp_size": above_one(pool.pp),
        "--ep_size": pool.ep if server.model.expert_layers else None,
        "--gpus_per_node": server.gpu.gpus_per_node if len(site.nodes) > 1 else None,
        "--max_batch_size": _microbatch(server),
        "--max_num_tokens": server.chunk_tokens,
        "--enable_chunked_prefill": True,
        "--max_seq_len": server.memory.context,
        "--free_gpu_memory_fraction": server.memory.fraction,
        **server.flags,
        "--config": file,
        "--host": site.bound(),
        "--port": site.port,
    }
    env = server.env
    # By default TensorRT-LLM would try an all-to-all that the plan does not assume.
    if pool.dp > 1 and pool.ep == pool.dp and not server.uses_all_to_all:
        env["TRTLLM_FORCE_COMM_METHOD"] = "ALLGATHER"
    argv = ("trtllm-serve", server.weights.checkpoint, *flags(settings))
    yield Process(argv=argv, env=env, files={file: yaml_text(_config(server))})


def launcher(server: Server, site: Site) -> tuple[str, ...]:
    if len(site.nodes) == 1:
        return ()
    tasks = {
        "--nodes": len(site.nodes),
        "--nodelist": ",".join(site.hosts),
        "--ntasks": server.size,
        "--ntasks-per-node": server.gpu.gpus_per_node,
        "--mpi": "pmix",
    }
    return ("srun", *flags(tasks), "trtllm-llmapi-launch")


def router(front: Front) -> Process | None:
    if front.both:
        return None

    def servers(sites: Sequence[Site], policy: str) -> dict[str, object]:
        urls = [site.address for site in sites]
        return {"num_instances": len(sites), "router": {"type": policy}, "urls": urls}

    policy = "load_balancing" if front.is_uneven else "round_robin"
    config = {
        "hostname": front.host,
        "port": front.port,
        "context_servers": servers(
            front.prefill, "kv_cache_aware" if front.caches_prefixes else policy
        ),
        "generation_servers": servers(front.decode, policy),
    }
    file = f"{front.name}.router.yaml"
    # By default the router times out after three minutes, on start-up and on each request.
    waits = {"--server_start_timeout": START_SECONDS, "--request_timeout": START_SECONDS}
    argv = ("trtllm-serve", "disaggregated", "-c", file, *flags(waits))
    return Process(argv=argv, files={file: yaml_text(config)})


def remembers_prefixes(front: Front) -> bool:
    return front.caches_prefixes


def pod_annotations(server: Server, site: Site) -> dict[str, str]:
    return {}


def benchmark(traffic: Traffic) -> tuple[str, ...]:
    """vLLM's client speaks the OpenAI protocol, and `calibrate` reads its result."""
    return vllm.benchmark(traffic)


def notes(server: Server) -> Iterator[str]:
    if server.pool.kv_dtype == "bf16" and server.pool.weight_dtype != "bf16":
        yield "the checkpoint sets the KV cache's dtype. The plan needs one with a 16-bit cache."
    if server.size > server.gpu.gpus_per_node:
        yield (
            "a replica's first node starts the others with srun, which needs an allocation and a "
            "folder that they share. Give the hosts by their Slurm names, in Slurm's order."
        )


def _microbatch(server: Server) -> int:
    """TensorRT-LLM's batch size is per step, and each pipeline stage has a step in flight."""
    return math.ceil(server.batch / server.pool.pp)


def _config(server: Server) -> dict[str, object]:
    pool = server.pool
    graphs = {"max_batch_size": _microbatch(server), "enable_padding": True}
    config: dict[str, object] = {}
    if pool.role == "prefill":
        config["disable_overlap_scheduler"] = True
    else:
        config["cuda_graph_config"] = graphs if server.has_graphs else None
    if server.is_scraped:
        config |= {"return_perf_metrics": True, "enable_iter_perf_stats": True}
    if pool.role == "both" and pool.dp > 1:
        config["attention_dp_config"] = {"enable_balance": True}
    reuse: dict[str, object] = {"enable_block_reuse": True} if server.caches_prefixes else {}
    reuse |= {"host_cache_size": int(server.host_bytes)} if server.host_bytes else {}
    if cache := {**reuse, **server.memory.config}:
        config["kv_cache_config"] = cache
    if pool.draft_tokens:
        drafts = {"decoding_type": "MTP", "max_draft_len": pool.draft_tokens}
        if eagle := server.model.eagle:
            drafts |= {"decoding_type": "Eagle3", "speculative_model": eagle.source}
        config["speculative_config"] = drafts
    return config | server.config
