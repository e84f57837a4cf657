"""Checks of the latency and memory models against measurements, for accuracy.py and the tests."""

import csv
from collections import defaultdict

import numpy as np

import planner

TWO, SINGLE = {"overlap": "two-microbatch"}, {"overlap": "single-batch"}
H20 = {"gpu": "h20", "dp": 16, "ep": 16, "redundant_experts": 32, "context": 4864, "kv": "fp8"}
H20 |= {"draft_tokens": 1, "accepted": 1.85, **SINGLE}
ASCEND = {"gpu": "ascend-910c", "dp": 160, "ep": 160, "redundant_experts": 64, "context": 4096}
ASCEND |= {"draft_tokens": 1, "accepted": 1.7, **TWO}
PROFILE = {"gpu": "h800", "context": 4096, "balanced": True, **TWO}
PRODUCTION = {"gpu": "h800", "dp": 144, "ep": 144, "redundant_experts": 32, "context": 4989, **TWO}
PREFILL = {"role": "prefill", "context": 4096, "batch": 4}

# Published tokens a second per GPU of DeepSeek-V3 or R1. None of these is fitted.
PUBLISHED = {
    "DeepSeek production, H800 decode": (PRODUCTION | {"batch": 96}, 1850),
    "DeepSeek profile, H800 decode": (PROFILE | {"dp": 128, "ep": 128, "batch": 128}, 2325),
    "Ant Group, H20 decode at 32": (H20 | {"batch": 32}, 675),
    "Ant Group, H20 decode at 48": (H20 | {"batch": 48}, 714),
    "Huawei, Ascend 910C decode at 96": (ASCEND | {"batch": 96}, 1943),
    "Huawei, Ascend 910C decode at 8": (ASCEND | {"batch": 8}, 538),
    "DeepSeek profile, H800 prefill": (PROFILE | PREFILL | {"dp": 32, "ep": 32}, 7839),
    "Ant Group, H20 prefill": (PREFILL | {"gpu": "h20", "tp": 8}, 2063),
}
# vLLM's batch of 1,024 on GB200 may be per GPU or per instance.
GB200 = {"gpu": "gb200", "dp": 8, "ep": 8, "weights": "fp4", "kv": "fp8", "context": 3000}
UNCLEAR = {
    "vLLM, GB200 decode at 1,024 per GPU": (GB200 | {"batch": 1024}, 10_108),
    "vLLM, GB200 decode at 128 per GPU": (GB200 | {"batch": 128}, 10_108),
}

_LOGGED_MODELS = {
    "llama-3.1-8b": "llama-3.1-8b",
    "llama-3.3-70b": "llama-3.1-70b",
    "qwen3-8b": "qwen3-8b",
    "gpt-oss-20b": "gpt-oss-20b",
}
_LOGGED_DTYPES = {"bfloat16": "bf16", "fp8": "fp8", "compressed-tensors": "fp8"}
_LOGGED_DTYPES |= {"gptq_marlin": "int4", "mxfp4": "fp4"}


def published_errors(rows):
    def predicted(options):
        options = {"engine": "custom", "role": "decode"} | options
        return planner.estimate("deepseek-v3", **options).tokens_per_s_per_gpu

    return {name: predicted(options) / measured - 1 for name, (options, measured) in rows.items()}


def memory_errors(data):
    """For each H100 log of vLLM 0.17 or later: the weights' error, and the KV room's in GiB."""
    with (data / "memory.csv").open(encoding="utf-8") as file:
        logs = [row for row in csv.DictReader(file) if row["gpu"].startswith("H100")]
    errors = []
    for row in logs:
        model = next(
            (ours for key, ours in _LOGGED_MODELS.items() if key in row["model"].lower()), None
        )
        weights = _LOGGED_DTYPES.get(row["weight_dtype"].split(" ")[0])
        if model and weights and int(row["engine_version"].split(".")[1]) >= 17:
            ways = {name: float(row[name]) for name in ("tp", "pp")}
            memory = planner.estimate(
                model, gpu="h100", weights=weights, memory_fraction=row["mem_fraction"], **ways
            ).memory
            weights_error = memory.weights_gib / float(row["weights_gib_per_gpu"]) - 1
            errors.append((weights_error, memory.kv_room_gib - float(row["kv_cache_gib"])))
    return np.array(errors)


def choices(rows, tpot_of=lambda row: row.tpot_ms):
    """Among like runs, take the one predicted best at a speed. Gives the 90th percentile of the
    throughput per GPU lost by that, and the share of choices over 15% short of their speed."""
    alike = defaultdict(list)
    for row in rows:
        run = row.run
        if run.output_tok_s and not run.is_split:
            lengths = run.input_tokens, run.output_tokens
            alike[run.model, run.gpu, run.engine, run.weight_dtype, lengths].append(row)
    losses, misses = [], []
    for group in alike.values():
        for speed in (20, 50, 100):
            if fast := [row for row in group if tpot_of(row) * speed <= 1000]:
                chosen = max(fast, key=lambda row: row.output_tok_s / row.run.gpus).run
                misses.append(1000 / chosen.tpot_ms < 0.85 * speed)
                truly = [
                    r.run.output_tok_s / r.run.gpus for r in group if r.run.tpot_ms * speed <= 1000
                ]
                if truly:
                    losses.append(max(0, 1 - chosen.output_tok_s / chosen.gpus / max(truly)))
    return float(np.quantile(losses, 0.9)), float(np.mean(misses))


def coverage(rows):
    """The share of TPOTs inside an 80% range that is made from the other GPUs' errors alone."""
    errors = np.log([row.run.tpot_ms / row.tpot_ms for row in rows])
    gpus = np.array([row.run.gpu for row in rows])
    inside = 0
    for gpu in set(gpus):
        alike = [g for g in set(gpus) - {gpu} if planner.show(g).vendor == planner.show(gpu).vendor]
        low, high = np.quantile(errors[np.isin(gpus, alike)], [0.1, 0.9])
        inside += ((gpus == gpu) & (low <= errors) & (errors <= high)).sum()
    return inside / len(rows)


def newest_runs(data):
    """Dated from May 2026 on. The fit takes only the TTFT of this file, so their TPOTs test it."""
    rows = planner.validate(data / "runs_first_token.csv").rows
    return [row for row in rows if row.run.exported >= "2026-05"]
