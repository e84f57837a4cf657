"""Writes the manifests of varied plans and schedules, in every format that can express each.

python benchmarks/manifests.py FOLDER [COUNT]

A Kubernetes API server can then judge FOLDER/*.kubernetes.yaml and *.kserve.yaml, and
`docker-compose config` the *.compose.yaml. The first few plans have every kind of object.
"""

import sys
from pathlib import Path

import planner

QUESTIONS = [
    "qwen3-8b gpu=p5.48xlarge engine=vllm speed=50 rate=30 spares=1",
    "deepseek-v3 gpu=gb200 engine=vllm speed=20 rate=20 role=both dp=16 ep=16 listen=0.0.0.0",
    "qwen3-32b gpu=h100 engine=trtllm speed=30 rate=3 role=split listen=10.0.0.5",
    "deepseek-v3 gpu=h100 engine=vllm speed=20 rate=4M/day role=split turns=4 spares=1 "
    "hourly=office weekend=0.2 timezone=Europe/Paris",
    "qwen3-32b gpu=h100 engine=vllm speed=30 rate=3 role=both",
    "qwen3-8b cloud=aws engine=sglang speed=30 rate=1M/day spares=1 hourly=office listen=0.0.0.0",
    "deepseek-v3 gpu=h100 engine=vllm speed=20 rate=100 role=split",
    "qwen3-32b gpu=mi300x engine=sglang speed=30 rate=2 role=split",
    "deepseek-v3 gpu=p5en.48xlarge engine=vllm speed=20 rate=100 role=split image=team/efa:1",
    "qwen3-8b gpu=h100 cloud=aws engine=vllm speed=50 rate=45",
    "deepseek-v3 gpu=a3-ultragpu-8g engine=vllm speed=20 rate=20 dp=16 ep=16",
    "deepseek-v3 gpu=h200 cloud=oracle engine=vllm speed=20 rate=100 role=split",
    "deepseek-v3 gpu=h100 cloud=coreweave engine=sglang speed=20 rate=5",
    "deepseek-v3 gpu=h100 cloud=nebius engine=vllm speed=20 rate=5",
    "deepseek-v3 gpu=h100 cloud=azure engine=vllm speed=20 rate=5",
    "qwen3-32b gpu=h100 engine=trtllm speed=30 rate=20 role=split",
    "qwen3-8b gpu=l4 engine=vllm speed=10",
    "qwen3-8b gpu=l40s engine=sglang speed=20 rate=5 prefix_hit=0.5",
    "qwen3-8b gpu=h100 engine=trtllm speed=50 rate=20 role=both",
    "qwen3-8b gpu=h100 engine=vllm speed=50 rate=10 role=split",
    "qwen3-8b gpu=a100 engine=vllm speed=30 rate=5 checkpoint=/models/qwen3-8b",
    "deepseek-v3 gpu=h200 engine=vllm speed=20 rate=100 role=split",
    "qwen3-30b-a3b gpu=h200 engine=sglang speed=50 rate=20 role=split",
    "qwen3-32b gpu=mi355x engine=vllm speed=30 rate=10 role=both",
    "qwen3-32b gpu=h100 engine=vllm role=decode speed=30 rate=5",
    "qwen3-32b gpu=h100 engine=sglang role=prefill ttft=2s rate=5",
    "llama-3.1-70b gpu=h100 engine=vllm speed=30 rate=2 weights=fp8",
    "llama-3.1-70b gpu=b200 engine=trtllm speed=50 rate=5",
    "llama-3.1-70b gpu=mi300x engine=vllm speed=20 rate=20 role=split",
    "gpt-oss-120b gpu=h100 engine=vllm speed=100 rate=10",
    "gpt-oss-120b gpu=b200 engine=trtllm speed=100 rate=100 role=split",
    "mixtral-8x7b gpu=a100 engine=sglang speed=20 rate=10",
    "qwen3-235b-a22b gpu=h100 engine=vllm speed=20 rate=50 role=both",
    "qwen3.5-397b-a17b gpu=b200 engine=sglang speed=50 rate=10",
    "minimax-m2.5 gpu=mi325x engine=vllm speed=30 rate=5",
    "deepseek-v3 gpu=h100 engine=vllm speed=20 rate=20 role=both",
    "deepseek-v3 gpu=h100 engine=sglang speed=20 rate=100 role=split",
    "deepseek-v3 gpu=h200 engine=vllm speed=50 rate=2 draft_tokens=2",
    "deepseek-v3 gpu=mi355x engine=sglang speed=20 rate=10",
    "kimi-k2.5 gpu=gb200 engine=sglang speed=30 rate=50",
    "glm-5 gpu=h200 engine=vllm speed=20 rate=20 role=both",
    "qwen3-8b gpu=h100 engine=vllm speed=50 rate=30 turns=5 listen=::",
    "shared-cluster",
]


def main(folder, count=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, question in enumerate(QUESTIONS[: count and int(count)], start=1):
        source, *pairs = question.split()
        options = dict(pair.split("=") for pair in pairs)
        given = {name: options.pop(name, None) for name in ("checkpoint", "listen")}
        image = options.pop("image", "team/trtllm:1" if "engine=trtllm" in pairs else None)
        is_by_the_hour = "hourly" in options
        plan = (planner.schedule if is_by_the_hour else planner.plan)(source, **options)
        if not plan.pools:
            sys.exit(f"{question}: {(plan.no_plan if is_by_the_hour else plan).reason}")
        print(number, question, flush=True)
        for format in ("kubernetes", "kserve", "compose"):
            is_scaled = is_by_the_hour and format == "kubernetes"
            namespace = "llm" if is_scaled or (number % 2 and format != "compose") else None
            given["prometheus"] = "http://prometheus.monitoring:9090" if is_scaled else None
            try:
                launch = planner.launch(
                    plan, format=format, image=image, namespace=namespace, **given
                )
            except planner.InputError as error:
                print(f"  {format}: {error.cause}")
            else:
                Path(folder, f"{number:02}.{format}.yaml").write_text(launch.text, "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
