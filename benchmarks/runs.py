"""What promise.py and delivered.py share: the measured runs, and plans with no alternatives."""

import argparse
import csv
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from planner.features.plan.api import timing_for
from planner.features.whatif.cases import Solvers
from planner.question.scenario import Source
from planner.spec.errors import InputError

INFERENCEX = ("runs.csv", "newer/inferencex.csv")


def parser_for(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", type=Path, help="the data folder, or files of runs")
    parser.add_argument("--jobs", type=int, default=2, help="processes at once (default: 2)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def runs_without_drafts(paths):
    """A folder stands for InferenceX's files in it."""
    for given in paths:
        for path in [given / name for name in INFERENCEX] if given.is_dir() else [given]:
            with path.open(encoding="utf-8") as file:
                for run in csv.DictReader(file):
                    if "/" in run["model"]:
                        run["model"] = str((path.parent / run["model"]).resolve())
                    if run["mtp"] == "0" and run["tpot_ms"] and run["output_tok_s"]:
                        yield run


def mean_lengths(run):
    mean = 1 - float(run["length_spread"]) / 2
    return tuple(round(mean * float(run[key])) for key in ("input_tokens", "output_tokens"))


def vendor_of(gpu):
    return "AMD" if gpu.startswith("mi") else "NVIDIA"


def plans_at(speeds, model, options):
    """The pools and figures that `planner.plan` gives at each speed, or None where it has none.

    The speeds share a solver, so that each layout is timed once.
    """
    source, solvers = None, Solvers()
    for speed in speeds:
        try:
            source = source or Source(model, options)
            question = source.question({"speed": speed})
            timing = timing_for(question, options)
            yield solvers.for_question(question, timing).plan()
        except InputError:
            yield None


def each_of(work, groups, jobs):
    """Everything in the lists that `work` returns for the groups, in order and with progress."""
    found = []
    with ProcessPoolExecutor(jobs) if jobs > 1 else nullcontext() as pool:
        for done, results in enumerate((pool.map if pool else map)(work, groups), start=1):
            found += results
            if done * 20 // len(groups) > (done - 1) * 20 // len(groups):
                print(f"{done} of {len(groups)} groups", file=sys.stderr)
    return found


def print_table(table, as_json, digits):
    if as_json:
        print(json.dumps(table))
        return
    width = max(map(len, table), default=0)
    for kind, figures in table.items():
        cells = (f"{name} {value:.{digits}g}" for name, value in figures.items())
        print(kind.ljust(width), *cells, sep="  ")
