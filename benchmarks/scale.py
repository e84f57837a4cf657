"""Whole processes at production rates: a tail's sizing, and replays of millions of requests.

python benchmarks/scale.py [LARGEST]

LARGEST is the most requests to replay, by default ten million, which take some minutes.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import run

QUESTION = "plan qwen3-8b --gpu h100 --speed 30 --ttft 1s --json"
# The plan for the mean misses these, so there is a search.
LONG = "--input p50=2000,p99=26k --output mean=300,sd=300"


def write_trace(path, count):
    """Waves of ten minutes around 200 req/s, in log-normal lengths."""
    random = np.random.default_rng(0)
    even = np.cumsum(random.exponential(1 / 200, count))
    arrival = even + 40 * np.sin(even * 2 * np.pi / 600)
    input, output = (np.ceil(random.lognormal(np.log(mean), 0.5, count)) for mean in (1500, 300))
    rows = np.column_stack([arrival, input, output])
    np.savetxt(path, rows, "%.4f,%d,%d", header="seconds,input,output", comments="")


def write_hour(path):
    """20,000 requests in an hour, in stretches whose rates differ up to fivefold."""
    random = np.random.default_rng(1)
    arrival = np.cumsum(random.exponential(1 / np.repeat(random.choice([0.5, 1, 1, 2.5], 40), 500)))
    lengths = (np.ceil(random.lognormal(*log, len(arrival))) for log in ((7, 0.9), (5.3, 0.8)))
    rows = np.column_stack([arrival * 3600 / arrival[-1], *lengths])
    np.savetxt(path, rows, "%.3f,%d,%d", header="seconds,input,output", comments="")


def timed(label, arguments, saved):
    with saved.open("w") as output:
        seconds, megabytes = run(arguments, output)
    answer = json.loads(saved.read_text())
    size = f"{answer['gpus']} GPUs, {answer['tail']['replays']} replays" if "tail" in answer else ""
    print(f"| {label} | {seconds:.1f} s | {megabytes:,.0f} MB | {size}", flush=True)


def main(largest):
    with tempfile.TemporaryDirectory() as folder:
        plan, other, trace = (Path(folder, name) for name in ("plan.json", "other.json", "t.csv"))
        write_hour(trace)
        for service in ("qwen3-8b --gpu h100", "qwen3-32b --gpu h100", "deepseek-v3 --gpu h200"):
            asked = f"plan {service} --speed 30 --ttft 2s --trace {trace} --json"
            timed(f"An hour's log, {service}", asked, other)
        for rate, saved in ((100, other), (1000, plan), (4000, other)):
            timed(f"p99 at {rate:,} req/s", f"{QUESTION} --rate {rate} --percentile 99", saved)
        timed("p99 with long prompts", f"{QUESTION} --rate 1000 --percentile 99 {LONG}", other)
        for count in (n for n in (100_000, 1_000_000) if n <= largest):
            timed(f"{count:,} random requests", f"replay {plan} --requests {count} --json", other)
        write_trace(trace, min(largest, 1_000_000))
        timed("p99 on a trace", f"{QUESTION} --trace {trace} --percentile 99", plan)
        for count in (n for n in (100_000, 1_000_000, 10_000_000) if n <= largest):
            write_trace(trace, count)
            timed(f"A trace of {count:,}", f"replay {plan} --trace {trace} --json", other)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
