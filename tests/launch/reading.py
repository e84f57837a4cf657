"""A command read as its engine would read it, by the engines' documented meanings."""

import json
from types import SimpleNamespace

import yaml


def options(argv):
    """Each flag with its value, or True."""
    found = {}
    for word, after in zip(argv, [*argv[1:], "--"], strict=False):
        if word.startswith("--"):
            assert word not in found
            found[word] = True if after.startswith("--") else after
    return found


def dotted(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def config(command):
    return dict(dotted(yaml.safe_load(command.files[options(command.argv)["--config"]])))


def read(command, experts):
    reader = {"vllm": _vllm, "sglang": _sglang, "trtllm": _trtllm}[command.engine]
    return SimpleNamespace(**reader(command, options(command.argv), experts))


def _vllm(command, o, experts):
    tp, dp = int(o["--tensor-parallel-size"]), int(o.get("--data-parallel-size", 1))
    ep = tp * dp if "--enable-expert-parallel" in o else 1
    backend = o.get("--all2all-backend") if ep > 1 and dp > 1 else None
    drafts = json.loads(o.get("--speculative-config", '{"num_speculative_tokens": 0}'))
    side = json.loads(o.get("--kv-transfer-config", '{"kv_role": null}'))["kv_role"]
    return {
        "tp": tp,
        "dp": dp,
        "ep": ep,
        "pp": int(o.get("--pipeline-parallel-size", 1)),
        "batch": int(o["--max-num-seqs"]),
        "chunk_tokens": int(o["--max-num-batched-tokens"]),
        "kv_dtype": {"bfl": "bf16", "fp8": "fp8", "nvf": "fp4"}[o["--kv-cache-dtype"][:3]],
        "overlap": "two-microbatch" if "--enable-dbo" in o else "none",
        "redundant_experts": json.loads(o.get("--eplb-config", "{}")).get(
            "num_redundant_experts", 0
        ),
        "draft_tokens": drafts["num_speculative_tokens"],
        "role": {None: "both", "kv_producer": "prefill", "kv_consumer": "decode"}[side],
        "all_to_all": backend not in (None, "allgather_reducescatter"),
        "backend": backend,
        "context": int(o["--max-model-len"]),
        "fraction": float(o["--gpu-memory-utilization"]),
        "nodes": int(o.get("--nnodes", 1)),
        "caches_prefixes": "--enable-prefix-caching" in o,
    }


def _sglang(command, o, experts):
    stage, dp = int(o["--tp-size"]), int(o.get("--attn-dp-size", 1))
    backend = o.get("--moe-a2a-backend", "none")
    overlaps = {"two-batch": "two-microbatch", "single-batch": "single-batch"}
    return {
        "tp": stage / dp,
        "dp": dp,
        "ep": int(o.get("--ep-size", 1)) if backend == "none" else stage,
        "pp": int(o.get("--pp-size", 1)),
        "batch": int(o.get("--prefill-max-requests", 0)) * int(o.get("--pp-size", 1))
        or int(o["--max-running-requests"]) // dp,
        "chunk_tokens": int(o["--chunked-prefill-size"]) // dp,
        "kv_dtype": {"bf16": "bf16", "fp8_e4m3": "fp8", "nvfp4": "fp4"}[o["--kv-cache-dtype"]],
        "overlap": next((v for k, v in overlaps.items() if f"--enable-{k}-overlap" in o), "none"),
        "redundant_experts": int(o.get("--ep-num-redundant-experts", 0)),
        "draft_tokens": int(o.get("--speculative-num-draft-tokens", 1)) - 1,
        "role": o.get("--disaggregation-mode", "both"),
        "all_to_all": backend != "none",
        "backend": backend,
        "context": int(o["--context-length"]),
        "fraction": float(o["--mem-fraction-static"]),
        "nodes": int(o.get("--nnodes", 1)),
        "caches_prefixes": "--disable-radix-cache" not in o,
    }


def _trtllm(command, o, experts):
    stage, ep, keys = int(o["--tp_size"]), int(o.get("--ep_size", 1)), config(command)
    dp = stage if "--enable_attention_dp" in o else 1
    backend = command.env.get("TRTLLM_FORCE_COMM_METHOD")
    phase = "prefill" if keys.get("disable_overlap_scheduler") else "decode"
    return {
        "tp": stage // dp,
        "dp": dp,
        "ep": ep,
        "pp": int(o.get("--pp_size", 1)),
        "batch": int(o["--max_batch_size"]) * int(o.get("--pp_size", 1)),
        "chunk_tokens": int(o["--max_num_tokens"]),
        "kv_dtype": {"auto": "bf16", "fp8": "fp8", "nvfp4": "fp4"}[o["--kv_cache_dtype"]],
        "overlap": "none",
        "redundant_experts": keys.get("moe_config.load_balancer.num_slots", experts) - experts,
        "draft_tokens": keys.get("speculative_config.max_draft_len", 0),
        "role": phase if "cache_transceiver_config.backend" in keys else "both",
        "all_to_all": dp > 1 and ep == stage and backend != "ALLGATHER",
        "backend": backend,
        "context": int(o["--max_seq_len"]),
        "fraction": float(o["--free_gpu_memory_fraction"]),
        "nodes": int(options(command.launcher).get("--nodes", 1)),
        "caches_prefixes": keys.get("kv_cache_config.enable_block_reuse", False),
    }
