"""The commands of vLLM."""

import math
from collections.abc import Iterator

from planner.engines.launching.parts import Front, Server, Site, Traffic
from planner.engines.launching.words import above_one, flags
from planner.spec.launch import Process
from planner.spec.units import GIB

VERSION = "vLLM 0.35.0"

_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_SIDE_CHANNEL_PORT = 5600
_DEFAULT_GRAPH_TOKENS = 512
_OVERLAP_THRESHOLDS = {"decode": 32, "prefill": 512}


def processes(server: Server, site: Site) -> Iterator[Process]:
    pool, nodes = server.pool, len(site.nodes)
    settings = flags(_layout(server) | _limits(server) | _features(server) | server.flags)
    for rank, host in enumerate(site.hosts):
        of_node: dict[str, object] = {}
        if nodes > 1:
            # With DP the first node binds to this address, which can fail for a name.
            head = host if rank == 0 and pool.dp > 1 else site.head
            of_node = {"--nnodes": nodes, "--master-addr": head, "--node-rank": site.rank(rank)}
        of_node |= {"--headless": True} if rank else {"--host": site.bound(), "--port": site.port}
        env = site.inner_env(server, "VLLM_HOST_IP", rank)
        if pool.role != "both":
            # Each DP rank adds its number to the port, and has at least one GPU.
            port = str(_SIDE_CHANNEL_PORT + site.first_gpu)
            env |= {"VLLM_NIXL_SIDE_CHANNEL_HOST": host, "VLLM_NIXL_SIDE_CHANNEL_PORT": port}
        argv = ("vllm", "serve", server.weights.checkpoint, *settings, *flags(of_node))
        yield Process(argv=argv, env=server.env | env)


def launcher(server: Server, site: Site) -> tuple[str, ...]:
    return ()


def router(front: Front) -> Process:
    workers = ["--worker-urls", *(site.url for site in front.both)]
    if not front.both:
        workers = [word for site in front.prefill for word in ("--prefill", site.url)]
        workers += [word for site in front.decode for word in ("--decode", site.url)]
    workers = front.discovery.flags if front.discovery else workers
    # In this mode it retries no request, so a lost server fails its share until three checks have.
    split = {"--vllm-pd-disaggregation": True, "--health-check-interval-secs": 10}
    mode = () if front.both else flags(split)
    return Process(argv=("vllm-router", *mode, *workers, *front.flags))


def remembers_prefixes(front: Front) -> bool:
    return bool(front.prefix_flags)


def pod_annotations(server: Server, site: Site) -> dict[str, str]:
    return {}


def benchmark(traffic: Traffic) -> tuple[str, ...]:
    settings = {
        "--base-url": traffic.url,
        "--model": traffic.checkpoint,
        "--trust-remote-code": traffic.remote_code,
        "--dataset-name": "random",
        "--random-prefix-len": traffic.prefix or None,
        "--random-input-len": traffic.input - traffic.prefix,
        "--random-output-len": traffic.output,
        "--ignore-eos": True,
        # A new seed, since the prompts of a run with no prefix may still be cached.
        "--seed": traffic.prefix or None,
        "--max-concurrency": traffic.concurrency,
        "--num-prompts": traffic.requests,
        "--save-result": True,
        "--result-filename": traffic.result,
    }
    return ("vllm", "bench", "serve", *flags(settings))


def notes(server: Server) -> Iterator[str]:
    return iter(())


def _layout(server: Server) -> dict[str, object]:
    pool = server.pool
    return {
        "--tensor-parallel-size": pool.tp,
        "--data-parallel-size": above_one(pool.dp),
        "--pipeline-parallel-size": above_one(pool.pp),
        # The default backend depends on the GPU, so name it. The support table may override this.
        "--all2all-backend": "allgather_reducescatter" if pool.dp > 1 and pool.ep > 1 else None,
    }


def _limits(server: Server) -> dict[str, object]:
    pool, tokens = server.pool, server.decode_tokens
    needs_graphs = pool.role != "prefill" and tokens > _DEFAULT_GRAPH_TOKENS
    return {
        "--quantization": "fp8" if server.weights.quantize else None,
        "--max-num-seqs": server.batch,
        "--max-num-batched-tokens": server.chunk_tokens,
        "--max-model-len": server.memory.context,
        "--gpu-memory-utilization": server.memory.fraction,
        "--max-cudagraph-capture-size": tokens if needs_graphs else None,
    }


def _features(server: Server) -> dict[str, object]:
    pool = server.pool
    features: dict[str, object] = {"--enable-prefix-caching": server.caches_prefixes}
    if pool.overlap == "two-microbatch":
        features["--enable-dbo"] = True
        # The plan assumes overlap in every step, but vLLM overlaps only above a token threshold.
        steps = {"decode": server.decode_tokens, "prefill": server.prompt_tokens}
        for phase, tokens in steps.items():
            if pool.role in ("both", phase) and tokens < 2 * _OVERLAP_THRESHOLDS[phase]:
                features[f"--dbo-{phase}-token-threshold"] = max(tokens // 2, 2)
    if pool.draft_tokens:
        eagle = server.model.eagle
        drafts = {"method": "eagle3", "model": eagle.source} if eagle else {"method": "mtp"}
        features["--speculative-config"] = {**drafts, "num_speculative_tokens": pool.draft_tokens}
    return features | _connectors(server)


def _connectors(server: Server) -> dict[str, object]:
    """The flags for KV transfer and offloading, whose size is for all of a DP rank's GPUs.

    --kv-offloading-size would replace the transfer's connector, so both go in a MultiConnector.
    """
    pool = server.pool
    size = int(server.host_bytes * pool.tp * pool.pp)
    if pool.role == "both":
        return {"--kv-offloading-size": math.floor(size / GIB * 100) / 100 or None}
    config: dict[str, object] = {"kv_connector": "NixlConnector", "kv_role": _KV_ROLES[pool.role]}
    if server.config:
        config["kv_connector_extra_config"] = server.config
    if size:
        both = [config, _connector("OffloadingConnector", cpu_bytes_to_use=size)]
        config = _connector("MultiConnector", connectors=both)
    return {"--kv-transfer-config": config}


def _connector(name: str, **settings: object) -> dict[str, object]:
    return {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": settings}
