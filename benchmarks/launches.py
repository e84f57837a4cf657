"""Draws questions that have a plan, one line of `planner launch` arguments each.

python benchmarks/launches.py [COUNT [SEED]] > questions.txt

The engine checks put each one's commands through the engines' own start-up code.
"""

import random
import sys

import planner

# Conversions whose config the engine checks have. Other models are quantised as they load.
CONVERSIONS = {
    "deepseek-v3": ["--weights fp4 --checkpoint nvidia/DeepSeek-V3.1-NVFP4"],
    "glm-5": ["--weights fp8"],
    "llama-3.1-70b": ["--weights fp8"],
    "mixtral-8x7b": ["--weights fp8"],
    "qwen3-235b-a22b": ["--weights fp8"],
    "qwen3-32b": ["--weights fp8"],
    "qwen3.5-397b-a17b": ["--weights fp4"],
}
IDS = ["deepseek-ai/DeepSeek-R1", "Qwen/Qwen3-30B-A3B --weights fp8", "Qwen/Qwen3-8B --weights fp8"]


def question(draw, model, gpus):
    def sometimes(share, *choices):
        return draw.choice(choices) if draw.random() < share else ""

    name = model.name
    words = [
        sometimes(0.08, *IDS) or f"{name} {sometimes(0.4, *CONVERSIONS.get(name, ['']))}",
        f"--speed {draw.choice([10, 20, 30, 50, 100])}",
        sometimes(0.8, *(f"--rate {rate}" for rate in (1, 5, 20, 100, 400)), "--users 64"),
        sometimes(0.9, *(f"--gpu {gpu}" for gpu in gpus)),
        sometimes(0.25, "--cloud aws", "--cloud gcp", "--cloud lambda"),
        sometimes(0.9, "--engine vllm", "--engine sglang"),
        sometimes(0.4, "--role both", "--role split"),
        sometimes(0.3, "--kv bf16", "--kv fp8", "--kv bf16,fp8,fp4"),
        sometimes(0.5 * bool(model.draft_layers), *(f"--draft-tokens {n}" for n in (1, 2, "auto"))),
        sometimes(0.3, "--input 500 --output 200", "--input 24k --output 500", "--output 8k"),
        sometimes(0.15, "--prefix-hit 0.5", "--max-length 32Ki", "--ttft 1s"),
    ]
    return " ".join(words).split()


def has_plan(words):
    options = {
        flag[2:].replace("-", "_"): v for flag, v in zip(words[1::2], words[2::2], strict=True)
    }
    try:
        return bool(planner.launch(words[0], **options).commands)
    except planner.InputError:
        return False


def main(count=160, seed=0):
    draw, catalogue = random.Random(seed), planner.catalogue()
    models = catalogue.models
    gpus = [gpu.name for gpu in catalogue.gpus if "on-demand" in gpu.prices]
    print("deepseek-v3 --speed 20")
    for number in range(1, count):
        while not has_plan(words := question(draw, models[number % len(models)], gpus)):
            pass
        print(*words, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
