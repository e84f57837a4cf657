"""The accuracy figures of benchmarks/README.md that `planner validate` does not print.

python benchmarks/accuracy.py DATA
"""

import sys
from pathlib import Path

import checks
import labs

import planner
from planner.features.accuracy.corpus import corpus_around
from planner.features.accuracy.folds import fit_each, folds_of
from planner.features.accuracy.validate import left_out


def print_choices(label, rows):
    edges = {"the prediction": lambda r: r.tpot_ms, "90% confidence": lambda r: r.tpot_high_ms}
    for edge, tpot_of in edges.items():
        loss, misses = checks.choices(rows, tpot_of)
        print(f"Choosing, {label}, by {edge}: p90 loss {loss:.1%}, {misses:.1%} miss their speed")


def main(data):
    for name, error in checks.published_errors(checks.PUBLISHED | checks.UNCLEAR).items():
        print(f"{name}: {error:+.0%}")
    weights, room = checks.memory_errors(data).T
    print(f"Weights, {len(weights)} logs: {weights.min():+.1%} to {weights.max():+.1%}")
    print(f"KV room: {room.min():+.2f} to {room.max():+.2f} GiB")
    print_choices("shipped", planner.validate(data / "runs.csv").rows)

    newest = checks.newest_runs(data)
    on_amd = [row for row in newest if row.run.gpu.startswith("mi")]
    print(f"Newest dated runs: {labs.summary(newest)}")
    print(f"Of those, on AMD: {labs.summary(on_amd)}")

    corpus = corpus_around(data / "runs.csv")
    cases = [
        case for case in corpus.all_runs if case.run.source == "inferencex" and case.run.tpot_ms
    ]
    fitted = fit_each(
        corpus,
        folds_of(cases, "gpu"),
        lambda done, total: print(f"fit {done} of {total}", file=sys.stderr),
    )
    rows = left_out(cases, fitted)
    print(f"GPU left out: {labs.summary(rows)}")
    print_choices("GPU left out", rows)
    print(f"Inside a range from the other GPUs' errors alone: {checks.coverage(rows):.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
