"""How much more plans promise than anyone has measured: python benchmarks/promise.py DATA.

Runs without drafts are grouped by model, GPU, engine, weights, lengths and arrangement. A run that
no other of its group beats in both speed and throughput is a case, if its speed is 15 to 120 tok/s
and the group has five such runs. The planner is asked for that speed, within as many GPUs as the
group's largest run. The ratio is its output tokens per GPU over the run's. What was measured is a
floor on what can be done, so a true model sits a little above 1. `close` is the share of cases
from 0.8 to 1.25.
"""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import median, quantiles

from runs import (
    each_of,
    mean_lengths,
    parser_for,
    plans_at,
    print_table,
    runs_without_drafts,
    vendor_of,
)

GROUP = ("model", "gpu", "engine", "weight_dtype", "input_tokens", "output_tokens", "length_spread")
_SHOWN = ("tp", "dp", "ep", "replicas", "prefill_tp", "prefill_dp", "prefill_replicas")


def gpus(run):
    return sum(
        int(run[side + "tp"]) * int(run[side + "dp"]) * int(run[side + "replicas"])
        for side in ("", "prefill_")
    )


def speed(run):
    return 1000 / float(run["tpot_ms"])


def throughput(run):
    return float(run["output_tok_s"]) / gpus(run)


def is_split(run):
    return run["prefill_replicas"] != "0"


def groups_of(runs):
    """The cases of each group that has any, and the GPUs of its largest run."""
    groups = defaultdict(list)
    for run in runs:
        groups[*(run[key] for key in GROUP), is_split(run)].append(run)
    for group in groups.values():
        points = [(speed(run), throughput(run)) for run in group]
        best = [
            run
            for run, a in zip(group, points, strict=True)
            if not any(b[0] > a[0] and b[1] > a[1] for b in points)
        ]
        cases = [run for run in best if 15 <= speed(run) <= 120]
        if len(best) >= 5 and cases:
            yield cases, max(map(gpus, group))


def promises(group):
    runs, most = group
    first, (input, output) = runs[0], mean_lengths(runs[0])
    options = {
        "gpu": first["gpu"],
        "engine": first["engine"],
        "weights": first["weight_dtype"],
        "input": input,
        "output": output,
        "role": "split" if is_split(first) else "both",
        "max_gpus": most,
        "price": {first["gpu"]: 1},
    }
    return list(map(row_of, runs, plans_at(map(speed, runs), first["model"], options)))


def row_of(run, plan):
    """A case, its plan and their ratio."""
    arrangement = "separate pools" if is_split(run) else "one pool"
    pools = plan.pools if plan else ()
    return {
        "kind": f"{arrangement}, {vendor_of(run['gpu'])}",
        **{key: run.get(key) for key in (*GROUP, *_SHOWN, "concurrency", "kv_dtype", "exported")},
        "model": Path(run["model"]).name.split("--")[-1].lower(),
        "speed": speed(run),
        "measured": throughput(run),
        "promised": plan and plan.tokens_per_s_per_gpu,
        "ratio": plan and plan.tokens_per_s_per_gpu / throughput(run),
        "plan": "; ".join(f"{p.role} {p.replicas} × {p.ways} batch {p.batch}" for p in pools),
    }


def summary(ratios):
    known = [ratio for ratio in ratios if ratio]
    figures = {"cases": len(ratios), "no_plan": len(ratios) - len(known)}
    if len(known) > 1:
        deciles = quantiles(known, n=10)
        figures |= {"p10": deciles[0], "median": median(known), "p90": deciles[-1]}
    return figures | {"close": sum(0.8 <= ratio <= 1.25 for ratio in known) / len(ratios)}


def table_of(rows, columns):
    table = {"all": summary([row["ratio"] for row in rows])}
    for column in ("kind", *columns):
        for name in sorted({row[column] for row in rows}):
            table[name] = summary([row["ratio"] for row in rows if row[column] == name])
    return table


def main():
    parser = parser_for(__doc__)
    by = {"choices": ("gpu", "model", "engine"), "action": "append", "default": []}
    parser.add_argument("--by", **by, help="add a row for each of these; may be repeated")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write each case to this file")
    asked = parser.parse_args()
    groups = list(groups_of(runs_without_drafts(asked.data)))
    if not groups:
        parser.error("no group of these runs has a case")
    rows = each_of(promises, groups, asked.jobs)
    print_table(table_of(rows, asked.by), asked.json, digits=4)
    if asked.csv:
        with asked.csv.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
