"""Default plans for drawn questions, each replayed on its own traffic.

python benchmarks/holding.py [PLANS [SEED]]

A plan for a rate must keep its SLOs at the median, and one from a log for 90% of the requests.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import planner
from planner.features.plan.api import plan_for

MODELS = (
    *("llama-3.1-8b", "qwen3-32b", "llama-3.1-70b"),
    *("qwen3-30b-a3b", "gpt-oss-120b", "qwen3-235b-a22b", "deepseek-v3"),
)
KINDS = ("one length", "spread", "spread", "conversations", "conversations", "log")


def write_log(path, draw, rate, input, output):
    """Lognormal lengths, in stretches whose rates differ up to sixfold."""
    random = np.random.default_rng(draw.randrange(2**32))
    rates = np.repeat(rate * random.choice([0.5, 1, 3], 10), 300)
    lengths = (np.ceil(mean * random.lognormal(-0.25, 0.7, len(rates))) for mean in (input, output))
    rows = np.column_stack([np.cumsum(random.exponential(1 / rates)), *lengths])
    np.savetxt(path, rows, "%.3f,%d,%d", header="seconds,input,output", comments="")


def question(draw, kind, log):
    input, output = draw.choice([(4000, 1000), (500, 200), (12_000, 100), (1000, 2000)])
    asked = {
        "gpu": draw.choice(["h100", "h200", "b200", "mi300x"]),
        "speed": draw.choice([10, 20, 50]),
        "ttft": draw.choice([None, 0.5, 1.0, 2.0, 5.0]),
        "role": draw.choice([None, "both", "split"]),
    }
    rate = draw.choice([0.5, 3, 15, 60])
    if kind == "log":
        write_log(log, draw, rate, input, output)
        return asked | {"trace": log}
    if kind == "conversations":
        asked |= {"turns": draw.choice([3, 8, 20]), "think_time": draw.choice([5, 30])}
        asked["shared_prefix"] = draw.choice([None, input // 2])
    if kind == "spread" or (kind == "conversations" and draw.random() < 0.5):
        input, output = (f"mean={n},sd={n * draw.choice([0.3, 1, 1.5])}" for n in (input, output))
    return asked | {"rate": rate, "input": input, "output": output}


def main(count=300, seed=0):
    draw, drawn, held, growing = random.Random(seed), Counter(), Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        while (number := drawn.total()) < count:
            kind, model = KINDS[number % len(KINDS)], draw.choice(MODELS)
            asked = question(draw, kind, Path(folder, f"{draw.random()}.csv"))
            try:
                # As `launch` plans: the same plan, without the searches for other options.
                plan = plan_for(model, asked, None, None)
            except planner.InputError:
                continue
            if not plan.pools:
                continue
            replay = planner.replay(plan)
            holds = replay.passes and (kind != "log" or replay.share_meeting_targets >= 0.9)
            drawn[kind] += 1
            held[kind] += holds
            growing += "demand" in replay.missed
            if not holds:
                pools = [(p.role, p.engine, p.replicas, p.ways, p.batch) for p in plan.pools]
                times = f"TTFT {replay.ttft_ms.judged} ms, TPOT {replay.tpot_ms.judged} ms"
                print(number, model, asked, pools, replay.missed, times, flush=True)
    for kind, total in drawn.items():
        print(f"{kind}: {held[kind]} of {total} hold")
    print(f"In all, {held.total()} of {count} hold, and {growing} have a growing queue.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
