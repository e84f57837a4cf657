"""Plans made without a trace, replayed at their own rate.

python benchmarks/medians.py [PLANS]
"""

import random
import sys

import numpy as np

import planner

MODELS = (
    "llama-3.1-8b",
    "qwen3-32b",
    "llama-3.1-70b",
    "qwen3-30b-a3b",
    "gpt-oss-120b",
    "deepseek-v3",
)


def plans(count, seed=0):
    draw = random.Random(seed)
    while count:
        input, output = draw.choice([(4000, 1000), (500, 200), (12_000, 100), (1000, 2000)])
        plan = planner.plan(
            draw.choice(MODELS),
            gpu=draw.choice(["h100", "h200", "b200", "mi300x"]),
            speed=draw.choice([10, 20, 50, 100]),
            ttft=draw.choice([0.3, 1.0, 3.0]),
            rate=draw.choice([0.5, 3, 15, 60]),
            role=draw.choice(["both", "split"]),
            input=input,
            output=output,
        )
        if plan.pools:
            count -= 1
            yield plan


def main(count):
    shares = []
    for plan in plans(count):
        replay, targets = planner.replay(plan), plan.services[0].targets
        tpot, ttft = replay.tpot_ms.p50, replay.ttft_ms.p50
        shares.append((replay.passes, tpot * plan.speed / 1000, ttft / plan.ttft_ms))
        if not replay.passes:
            pools = [(pool.role, pool.replicas, pool.ways, pool.batch) for pool in plan.pools]
            print(plan.services[0].model, pools, targets, replay.missed, shares[-1], tpot, ttft)
    passes, *ratios = np.array(shares).T
    print(f"{passes.sum():.0f} of {count} plans meet their targets at the median.")
    for name, own in zip(("TPOT", "TTFT"), ratios, strict=True):
        least, middle, most = np.percentile(own, [0, 50, 100])
        print(f"Median {name} over the plan's: {middle:.2f}, from {least:.2f} to {most:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
