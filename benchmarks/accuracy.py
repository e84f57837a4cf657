"""The figures of docs/how-it-works/accuracy.md that `planner validate` does not print.

python benchmarks/accuracy.py DATA
"""

import sys
from pathlib import Path

import checks

import planner
from planner.features.accuracy.corpus import KEYS, Folds, corpus_around
from planner.features.accuracy.predict import build_of
from planner.features.accuracy.scores import predictions
from planner.physics.uncertainty import default_uncertainty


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

    corpus, _ = corpus_around(data / "runs.csv")
    folds = Folds(corpus, KEYS["gpu"])
    fitted = corpus.fit_each(
        folds.left_out, lambda done, total: print(f"fit {done} of {total}", file=sys.stderr)
    )
    rows = predictions(corpus.runs, folds.predict(fitted), default_uncertainty(), "GPU")
    print_choices("GPU left out", rows)
    print(f"Inside a range from the other GPUs' errors alone: {checks.coverage(rows):.0%}")
    by_gpu = dict(zip(folds.groups, fitted, strict=True))
    for label, alike, runs in [
        ("5 runs of a model and engine", lambda case: build_of(case)[:3], 5),
        ("5 runs of a model, engine and dtype", build_of, 5),
        ("all runs of a model and engine", lambda case: build_of(case)[:3], None),
    ]:
        before, after = checks.calibration_gain(corpus.runs, by_gpu, alike, runs)
        print(f"Calibrating a GPU left out on {label}: {before:.1%} before, {after:.1%} after")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
