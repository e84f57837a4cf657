"""Fleets under binding stock, as whole processes: `python benchmarks/fleets.py [SERVICES ...]`.

The services are drawn from seeds. The cheapest GPU types run out in each fleet.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from commands import run

GPUS = {"b200": 0.12, "h200": 0.25, "h100": 0.45, "mi300x": 0.2, "a100": 0.5, "l40s": 0.5}
"""Each type's stock, as a share of `GPUS_PER_SERVICE` for each service."""
MODELS = (
    *("deepseek-v3", "qwen3-235b-a22b", "gpt-oss-120b", "llama-3.1-70b", "qwen3-32b"),
    *("qwen3-30b-a3b", "mixtral-8x7b", "gpt-oss-20b", "llama-3.1-8b", "qwen3-8b"),
)
GPUS_PER_SERVICE = 24


def scenario(services: int, seed: int = 0) -> str:
    draw, lines = random.Random(seed), []
    for number in range(services):
        lines += [
            "[[service]]",
            f'name = "s{number}"',
            f'model = "{MODELS[number % len(MODELS)]}"',
            f"speed = {draw.choice([15, 20, 30, 50])}",
            f'ttft = "{draw.choice([1, 2, 5])}s"',
            f"rate = {draw.uniform(2, 40):.1f}",
            f"input = {draw.randrange(500, 6000, 100)}",
            f"output = {draw.randrange(100, 1200, 50)}",
        ]
    for gpu, share in GPUS.items():
        lines += [f"[gpu.{gpu}]", f"stock = {round(share * GPUS_PER_SERVICE * services)}"]
    return "\n".join(lines) + "\n"


def main(sizes):
    print("| Services | Seed | Seconds | Peak MB | Status | Gap | Types out of stock |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        file, answer = Path(folder, "fleet.toml"), Path(folder, "plan.json")
        for services in sizes:
            for seed in range(5 if services <= 20 else 1):
                file.write_text(scenario(services, seed))
                with answer.open("w") as output:
                    seconds, megabytes = run(f"plan {file} --json", output)
                plan = json.loads(answer.read_text())
                cost = plan["cost_per_hour"]
                gap = f"{1 - (plan['lower_bound'] or cost) / cost:.2%}" if cost else ""
                figures = f"{seconds:.1f} | {megabytes:.0f} | {plan['status']} | {gap}"
                print(f"| {services} | {seed} | {figures} | {len(plan['scarce'])} |", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [20, 200])
