"""Plans for coding agents, against their measured runs: python benchmarks/agents.py DATA.

Each run is planned and replayed as its user would ask: its layout, drafts, rate, mean lengths and
host memory. No measured time or GPU hit rate is an input. The runs state neither turns nor think
time, so these follow from laws:

turns       as many as give an endless cache the run's ideal hit rate. A run with none has the
            median of the others.
think time  by Little's law, sessions / rate, less the time that the plan gives a request.

Measured times are medians. Hit rates are planned for a cache of the size that the server logged.
"""

import csv
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import planner
from planner.features.plan.api import plan_for
from planner.physics.cache import unsharded_sequence_bytes
from planner.spec import catalogue
from planner.spec.deployment import Estimate
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.units import GIGA

# InferenceX's launch files for these runs, by GPU: drafts, their forced yield, the memory fraction.
LAUNCHED = {"b300": (3, 2.99, 0.85), "b200": (3, 2.99, 0.83), "mi355x": (5, 3.61, 0.80)}
_WORDS = ("date", "model", "gpu", "engine", "weight_dtype")


@dataclass
class Row:
    run: dict
    pool: Pool
    plan: Plan
    logged: Estimate
    """The pool with as many tokens of cache as the server logged."""
    cache_tokens: int
    """At the run's memory fraction."""

    @cached_property
    def replay(self):
        return planner.replay(self.plan)

    @property
    def gpu_hit(self):
        return self.logged.prefix_hit - self.logged.host_hit

    @property
    def cache_tokens_as_built(self):
        """The SGLang of these runs kept index keys in the layers that share an index, too.

        Version 1.0.1, which plans are for, leaves those out.
        """
        model = catalogue.find_model(self.run["model"])
        groups = model.model_dump()["layers"]
        for attention in (group["attention"] for group in groups):
            attention |= {"shares_index": False} if "shares_index" in attention else {}
        unshared = model.model_validate(model.model_dump() | {"layers": groups})
        today, then = (unsharded_sequence_bytes(m, 1, value_bytes=1) for m in (model, unshared))
        return self.cache_tokens * today / then

    @property
    def idle_seconds(self):
        """How long an LRU cache of the logged size keeps a prefix, by the run's own figures: the
        room that the sessions leave, over the tokens a second that are new."""
        run = self.run
        new = (1 - run["ideal_hit_rate"]) * run["mean_input_tokens"] + run["mean_output_tokens"]
        room = run["gpu_cache_tokens"] - run["sessions"] * run["mean_input_tokens"]
        return max(room, 0) / (run["rate"] * new)


def runs_of(data):
    with (data / "newer" / "agentic.csv").open(encoding="utf-8") as file:
        runs = [
            {key: text if key in _WORDS else float(text or 0) for key, text in run.items()}
            for run in csv.DictReader(file)
        ]
    usual = median(run["ideal_hit_rate"] for run in runs if run["ideal_hit_rate"])
    return [
        run | {"ideal_hit_rate": run["ideal_hit_rate"] or usual}
        for run in runs
        if run["gpu"] in LAUNCHED
    ]


def options_of(run):
    """Each prompt is the last one, its reply and `new` tokens, which alone miss. The mean prompt of
    n turns is then new + (n - 1) / 2 × (new + output)."""
    input, output = run["mean_input_tokens"], run["mean_output_tokens"]
    new = (1 - run["ideal_hit_rate"]) * input
    drafts, accepted, _ = LAUNCHED[run["gpu"]]
    replicas_a_node = catalogue.find_gpu(run["gpu"]).gpus_per_node / run["tp"]
    return {
        **{name: run[name] for name in ("gpu", "engine")},
        **{"tp": int(run["tp"]), "dp": 1, "ep": int(run["ep"]), "role": "both"},
        **{"weights": run["weight_dtype"], "kv": "fp8"},
        **{"draft_tokens": drafts, "accepted": accepted},
        **{"input": int(input), "output": int(output)},
        "turns": round(1 + 2 * (input - new) / (new + output)),
        "offload": run["host_cache_gb"] * GIGA * replicas_a_node,
    }


def checked(run):
    model, options, turn = run["model"], options_of(run), run["sessions"] / run["rate"]

    def planned(think_time):
        asked = {"think_time": think_time, "rate": run["rate"], "max_gpus": options["tp"]}
        return plan_for(model, options | asked, None, None)

    first = planned(turn).lead
    think_time = max(turn - first.batch / first.requests_per_s_per_replica, 0)
    plan = planned(think_time)

    def estimated(fraction):
        given = {"think_time": think_time, "batch": plan.lead.batch, "memory_fraction": fraction}
        return planner.estimate(model, **options, **given)

    # The cache is linear in the fraction.
    fraction = LAUNCHED[run["gpu"]][-1]
    tokens, fewer = (estimated(share).memory.kv_tokens for share in (fraction, fraction - 0.1))
    logged = estimated(fraction - 0.1 * (tokens - run["gpu_cache_tokens"]) / (tokens - fewer))
    return Row(run, plan.lead, plan, logged, tokens)


def rows_of(data):
    return [checked(run) for run in runs_of(data)]


TIMES = {
    "TPOT, planned": ("tpot_ms", lambda row: row.pool.tpot_ms),
    "TPOT, replayed": ("tpot_ms", lambda row: row.replay.tpot_ms.p50),
    "TPOT p90, replayed": ("p90_tpot_ms", lambda row: row.replay.tpot_ms.p90),
    "TTFT, planned": ("ttft_ms", lambda row: row.pool.ttft_ms),
    "TTFT, replayed": ("ttft_ms", lambda row: row.replay.ttft_ms.p50),
    "TTFT p90, replayed": ("p90_ttft_ms", lambda row: row.replay.ttft_ms.p90),
}
CACHES = {
    "Cache tokens": ("gpu_cache_tokens", lambda row: row.cache_tokens),
    "Cache tokens, as built then": ("gpu_cache_tokens", lambda row: row.cache_tokens_as_built),
}


def errors_of(rows, name):
    """Each prediction over its measurement, less 1."""
    column, predicted = (TIMES | CACHES)[name]
    return [predicted(row) / row.run[column] - 1 for row in rows]


def line_of(row):
    run, pool, replay = row.run, row.pool, row.replay
    measured = f"{run['gpu_hit_rate']:.3f}" if run["gpu_hit_rate"] else "-"
    return (
        f"{run['gpu']:7}{run['tp']:3.0f}{run['sessions']:9.0f}{pool.batch:6} |"
        f"{pool.tpot_ms:6.2f}{replay.tpot_ms.p50:7.2f}{run['tpot_ms']:7.2f} |"
        f"{pool.ttft_ms:6.0f}{replay.ttft_ms.p50:7.0f}{run['ttft_ms']:7.0f} |"
        f"{row.gpu_hit:6.3f}{measured:>7} |{row.logged.prefix_hit:6.3f}"
        f"{run['ideal_hit_rate']:7.3f} |{row.idle_seconds:7.0f}"
    )


def main(data):
    print(f"{'':25} | {'TPOT, ms':19}| {'TTFT, ms':19}| GPU hits    | All hits    | Idle")
    times = "  plan replay    run |"
    print(f"GPU     TP sessions batch |{times}{times}  plan    run |  plan  ideal | kept, s")
    rows = []
    for run in runs_of(data):
        rows.append(checked(run))
        print(line_of(rows[-1]), flush=True)
    print("\nMedian error; and for each GPU, the median of prediction / measurement - 1:")
    by_gpu = {gpu: [row for row in rows if row.run["gpu"] == gpu] for gpu in LAUNCHED}
    for name in TIMES | CACHES:
        biases = (f"{gpu} {median(errors_of(own, name)):+.0%}" for gpu, own in by_gpu.items())
        print(f"{name:28}{median(map(abs, errors_of(rows, name))):6.1%}", *biases, sep="  ")
    gaps = [row.gpu_hit - hit for row in rows if (hit := row.run["gpu_hit_rate"])]
    print(f"GPU hits: the plan has a median of {100 * median(gaps):.1f} points more.")
    lost = max(row.run["ideal_hit_rate"] - row.logged.prefix_hit for row in rows)
    print(f"All hits: the plan is at most {100 * lost:.1f} points under the ideal.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
