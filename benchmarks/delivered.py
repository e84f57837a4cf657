"""Whether the layout that the planner picks delivers: python benchmarks/delivered.py DATA.

A layout's runs at several loads make a curve of throughput against speed. At each speed of a
ladder, the planner prices every layout whose curve reaches across that speed, and picks one.
Nothing is extrapolated, so unlike the best run of a sparse sweep, the truth is known. Of separate
pools only the decode pool is judged, per decode GPU, which an idle prefill pool does not change.

promise  the plan's tokens per GPU over those measured at the picked layout. Runs include their
         ramp-up, so a true model gives about 1.05.
regret   how much more a token really costs at the pick than at the best measured candidate, where
         there were two or more. "any GPU" also lets the planner pick the GPU and the engine, at
         its own prices.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from runs import (
    each_of,
    mean_lengths,
    parser_for,
    plans_at,
    print_table,
    runs_without_drafts,
    vendor_of,
)

SPEEDS = (20, 30, 45, 65, 100)


class Layout(NamedTuple):
    model: str
    weights: str
    input: int
    output: int
    role: str
    gpu: str
    engine: str
    tp: int
    dp: int
    ep: int


class Offer(NamedTuple):
    layout: Layout
    speed: int
    promised: float
    measured: float
    price: float


def curves_of(runs):
    """Each layout's speeds and tokens per GPU, less the runs that another beats in both."""
    points = defaultdict(list)
    for run in runs:
        role = "both" if run["prefill_replicas"] == "0" else "decode"
        tp, dp, ep, replicas = (int(run[key]) for key in ("tp", "dp", "ep", "replicas"))
        work = run["model"], run["weight_dtype"], *mean_lengths(run), role
        point = 1000 / float(run["tpot_ms"]), float(run["output_tok_s"]) / (tp * dp * replicas)
        points[Layout(*work, run["gpu"], run["engine"], tp, dp, ep)].append(point)
    for layout, curve in points.items():
        yield (
            layout,
            sorted(a for a in curve if not any(b[0] > a[0] and b[1] > a[1] for b in curve)),
        )


def offers_of(layout_and_curve):
    """A layout that ran at a speed, and that the planner refuses there, promises 0."""
    layout, curve = layout_and_curve
    options = layout._asdict() | {"within": 0}
    model = options.pop("model")
    speeds = [speed for speed in SPEEDS if curve[0][0] <= speed <= curve[-1][0]]
    offers = []
    for speed, plan in zip(speeds, plans_at(speeds, model, options), strict=True):
        measured = float(np.exp(np.interp(np.log(speed), *np.log(curve).T)))
        pool = plan and plan.pools[0]
        promised, price = (pool.tokens_per_s_per_gpu, pool.price) if pool else (0, np.nan)
        offers.append(Offer(layout, speed, promised, measured, price))
    return offers


def judged(choices):
    priced = ([offer for offer in choice if offer.promised] for choice in choices)
    known = [offers for offers in priced if offers]
    figures = {"cases": len(choices), "no_plan": len(choices) - len(known)}
    if not known:
        return figures
    picks = [max(offers, key=lambda offer: offer.promised / offer.price) for offers in known]
    regrets = [
        max(offer.measured / offer.price for offer in offers) * pick.price / pick.measured - 1
        for offers, pick in zip(known, picks, strict=True)
        if len(offers) > 1
    ]
    promises = np.quantile([pick.promised / pick.measured for pick in picks], [0.1, 0.5, 0.9])
    return figures | {
        **dict(zip(("p10", "promise", "p90"), promises, strict=True)),
        "choices": len(regrets),
        "regret": np.mean(regrets or 0),
        "regret_p90": np.quantile(regrets or 0, 0.9),
    }


def table_of(offers):
    kinds = defaultdict(lambda: defaultdict(list))
    for offer in offers:
        layout = offer.layout
        pool = "one pool" if layout.role == "both" else "decode pool"
        work = layout.model, layout.weights, layout.input, layout.output, offer.speed
        kinds[f"{pool}, {vendor_of(layout.gpu)}"][work, layout.gpu, layout.engine].append(offer)
        kinds[f"{pool}, any GPU"][work].append(offer)
    return {kind: judged(list(choices.values())) for kind, choices in sorted(kinds.items())}


def main():
    asked = parser_for(__doc__).parse_args()
    curves = list(curves_of(runs_without_drafts(asked.data)))
    print_table(table_of(each_of(offers_of, curves, asked.jobs)), asked.json, digits=3)


if __name__ == "__main__":
    main()
