"""Runs files made from known coefficients, so that a fit has a right answer."""

import csv
from itertools import product

from planner.features.accuracy.corpus import read_cases
from planner.features.accuracy.predict import Predictor, as_trials
from planner.physics import coefficients
from planner.physics.coefficients import scaled

DEFAULTS = coefficients.default_coefficients()
SERVER = {"model": "llama-3.1-8b", "gpu": "h100", "engine": "vllm", "weight_dtype": "bf16"}
LOADS = [
    SERVER | {"input_tokens": input, "output_tokens": 500, "concurrency": clients}
    for input, clients in product((200, 4000), (1, 4, 16, 64))
]


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def simulated(path, rows, **factors):
    """A runs file of a world in which these factors hold."""
    truth = Predictor(read_cases(write(path, rows)))(as_trials(scaled(DEFAULTS, factors)))
    figures = zip(*(truth[name][0] for name in ("tpot", "ttft", "throughput")), strict=True)
    seen = [{"tpot_ms": a * 1000, "ttft_ms": b * 1000, "output_tok_s": c} for a, b, c in figures]
    return write(path, [row | own for row, own in zip(rows, seen, strict=True)])
