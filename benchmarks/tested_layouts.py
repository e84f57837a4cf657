"""Writes planner/spec/tested.toml: python benchmarks/tested_layouts.py DATA."""

import csv
import json
import sys
from functools import cache
from pathlib import Path

from planner.physics.layouts import Layouts
from planner.question.models import resolve_model
from planner.solve.tested import class_of, levers_of, link_of
from planner.spec import catalogue
from planner.spec.deployment import Deployment
from planner.spec.tested import EXTRAS, LEVERS, LINKS, SHIPPED, Rule, Shape

HEADER = """\
# Layouts that runs, recipes or published deployments show. NOTICE credits the sources.
# benchmarks/tested_layouts.py writes this.
"""
RULES = """\
# Aggregated pools: engine, vendor, link, the levers that went together, the most TP, DP and PP, the
# shortest prompt, whether only on two nodes for a model too large for one, and the sources."""
SHAPES = """\
# Prefill and decode pools: engine, GPU generation, role, class of model, link, the exact TP, DP, EP
# and PP, the other levers that went with them, and the sources."""
SOURCES = {
    "recipes.csv": "InferenceX",
    "runs.csv": "InferenceX",
    "runs_first_token.csv": "InferenceX",
    "runs_one_stream.csv": "AccelMark",
    "labs/accelmark.csv": "AccelMark",
    "labs/open_loop_accelmark.csv": "AccelMark",
    "labs/cloudrift.csv": "CloudRift",
    "labs/sglang_cookbook.csv": "SGLang's cookbook",
    "labs/dstack_split.csv": "dstack",
    "labs/lmsys_pipeline.csv": "LMSYS",
    "labs/one_phase_lmsys.csv": "LMSYS",
    "labs/qwen_h20.csv": "the Qwen team",
    "labs/tandemn.csv": "Tandemn",
    "labs/offline_trtllm.csv": "NVIDIA",
    "newer/inferencex.csv": "InferenceX",
    "newer/runs_settings.csv": "InferenceX",
    "newer/sglang_docs.csv": "SGLang's docs",
}
# Deployments of DeepSeek-V3 that are described in an article, on an engine that can be launched.
_ANT = {"gpu": "h20", "engine": "sglang"}
PUBLISHED = [
    ("Ant Group", _ANT | {"role": "prefill", "tp": 8}),
    ("Ant Group", _ANT | {"role": "decode", "dp": 16, "ep": 16, "overlap": "single-batch"}),
    ("vLLM's blog", {"gpu": "gb200", "engine": "vllm", "role": "decode", "dp": 8, "ep": 8}),
]
# What the engines' docs give for a model that is too large for one node. They show NVIDIA's GPUs.
TWO_NODES = [
    # vllm-project/vllm: docs/serving/parallelism_scaling.md
    ("vLLM's docs", {"engine": "vllm", "tp": 8, "pp": 2}),
    ("vLLM's docs", {"engine": "vllm", "tp": 16}),
    # vllm-project/vllm: docs/serving/expert_parallel_deployment.md
    ("vLLM's docs", {"engine": "vllm", "dp": 16, "ep": 16}),
    # sgl-project/sglang: docs/references/multi_node_deployment/multi_node.md
    ("SGLang's docs", {"engine": "sglang", "tp": 16}),
    # sgl-project/sglang: docs/basic_usage/deepseek_v3.md
    ("SGLang's docs", {"engine": "sglang", "tp": 8, "dp": 2}),
]
_WAYS = ("tp", "dp", "ep", "pp")

model_of, gpu_of = cache(resolve_model), cache(catalogue.find_gpu)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def pools_of(row, model):
    """A row's pools, as settings of a deployment."""
    is_split = int(row.get("prefill_replicas") or 0) > 0
    roles = {"": "decode", "prefill_": "prefill"} if is_split else {"": row.get("role") or "both"}
    experts = max((layer.experts for layer in model.expert_layers), default=0)
    for prefix, role in roles.items():
        ways = {name: int(row.get(prefix + name) or 1) for name in _WAYS}
        redundant = int(row.get(prefix + "redundant_experts") or 0)
        # A balancer's slots hold every expert once, and then the redundant ones.
        redundant = redundant or max(int(row.get(prefix + "balancer_slots") or 0) - experts, 0)
        if row["engine"] == "sglang":
            # Only SGLang needs EP to divide the experts, so an EP that does not implies more.
            redundant = redundant or -experts % ways["ep"]
        settings = {"engine": row["engine"], "role": role, "overlap": row.get("overlap") or "none"}
        yield ways | settings | {"redundant_experts": redundant}


def shown(data):
    """Each source, model, GPU, pool and prompt length."""
    for name, source in SOURCES.items():
        folder = (data / name).parent
        for row in rows_of(data / name):
            model = model_of(row["model"], folder)
            gpu, prompt = gpu_of(row["gpu"], folder), int(float(row["input_tokens"] or 0))
            yield from ((source, model, gpu, pool, prompt) for pool in pools_of(row, model))
    for source, settings in PUBLISHED:
        pool = dict(settings)
        yield source, model_of("deepseek-v3"), gpu_of(pool.pop("gpu")), pool, 0


def described(model, gpu, pool):
    """A pool's deployment, link and levers."""
    deployment = Deployment(gpu=gpu.name, weight_dtype="bf16", **pool)
    layouts = Layouts.of(model, [gpu], [deployment])
    bits = levers_of(layouts)[0]
    levers = tuple(name for i, name in enumerate(LEVERS) if bits >> i & 1)
    return deployment, LINKS[link_of(layouts, layouts.size)[0]], levers


def tables_of(data):
    """The rules and the shapes."""
    rules, shapes = {}, {}
    for source, model, gpu, settings, prompt in shown(data):
        pool, link, levers = described(model, gpu, settings)
        if pool.role != "both":
            ways = (getattr(pool, name) for name in _WAYS)
            extras = tuple(lever for lever in levers if lever in EXTRAS)
            key = (pool.engine, gpu.generation, pool.role, class_of(model), link, *ways, extras)
            shapes.setdefault(key, set()).add(source)
            continue
        # Beside a fast link, a pipeline pays only for the sake of very long prompts.
        shortest = prompt if pool.pp > 1 and link != "pcie" else 0
        key = (pool.engine, gpu.vendor, link, levers)
        old = rules.get(key) or Rule(*key, 1, 1, 1, shortest, False, [])
        widest = (max(getattr(old, ways), getattr(pool, ways)) for ways in ("tp", "dp", "pp"))
        sources = sorted({*old.sources, source})
        rules[key] = Rule(*key, *widest, min(old.prompt, shortest), False, sources)
    # An aggregated pool that runs on several GPUs joined by a scale-up link also runs on one.
    for rule in list(rules.values()):
        if rule.link == "scale-up":
            key = (rule.engine, rule.vendor, "none", ())
            rules.setdefault(key, Rule(*key, 1, 1, 1, 0, False, rule.sources))
    return (
        sorted([*rules.values(), *two_node_rules()]),
        sorted(Shape(*key, sorted(sources)) for key, sources in shapes.items()),
    )


def two_node_rules():
    model, gpu = model_of("deepseek-v3"), gpu_of("h100")
    for source, settings in TWO_NODES:
        pool, link, levers = described(model, gpu, settings | {"role": "both"})
        ways = pool.tp, pool.dp, pool.pp
        yield Rule(pool.engine, gpu.vendor, link, levers, *ways, 0, True, [source])


def text_of(data):
    lines = [HEADER]
    for name, comment, rows in zip(
        ("rules", "shapes"), (RULES, SHAPES), tables_of(data), strict=True
    ):
        lines += [comment, f"{name} = [", *(f"    {json.dumps(row)}," for row in rows), "]", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    SHIPPED.write_text(text_of(Path(sys.argv[1])), encoding="utf-8")
