"""Measured runs played request by request, beside the steady-state equations.

python benchmarks/closed_loop.py DATA
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from planner.features.accuracy.corpus import read_cases
from planner.features.accuracy.predict import Predictor, as_trials, layouts_of
from planner.features.replay.cluster import play
from planner.features.replay.server import Server
from planner.physics.coefficients import default_coefficients
from planner.physics.datasheet import Datasheet
from planner.physics.drafts import usual_yield
from planner.readers.traces.trace import Trace
from planner.solve.evaluate.estimate import estimate
from planner.spec.workload import Workload

WAVES, LEAST_REQUESTS, MOST_CLIENTS = 6, 120, 2048


def sample(data, count, seed=0):
    """Runs with MTP do not say how many tokens they drafted, and get two. The largest runs are left
    out, as they take minutes."""
    runs = read_cases(data / "runs.csv")
    known = [case for case in runs if case.run.concurrency <= MOST_CLIENTS]
    return [
        replace(case, run=case.run.model_copy(update={"draft_tokens": 2 * case.run.mtp}))
        for case in random.Random(seed).sample(known, count)
    ]


def compared(cases):
    """For each run, its TPOT and TTFT in seconds: by replay, by the equations, and measured."""
    predicted = Predictor(cases)(as_trials(default_coefficients()))
    for case, tpot, ttft in zip(cases, predicted["tpot"][0], predicted["ttft"][0], strict=True):
        life = ttft + tpot * case.run.output_tokens
        measured = [(ms or np.nan) / 1000 for ms in (case.run.tpot_ms, case.run.ttft_ms)]
        yield _replayed(case, life), (tpot, ttft), measured


def _replayed(case, life):
    run, draw = case.run, np.random.default_rng(0)
    clients = round(run.concurrency)
    count = max(clients * WAVES, LEAST_REQUESTS)
    input, output = (
        np.rint(tokens * (1 - run.length_spread * draw.random(count))).astype(int)
        for tokens in (run.input_tokens, run.output_tokens)
    )
    pools = [_pool(case, "decode" if run.is_split else "both", input, output, run.replicas)]
    if run.is_split:
        pools.append(_pool(case, "prefill", input, output, run.prefill_replicas))
    trace = Trace("clients", np.arange(count) * life / clients, input, output)
    played = play(pools, trace, clients=clients)
    # The first clients find the server empty, and the last leave it so.
    steady = slice(2 * clients, count - clients)
    return np.median(played.tpot[steady]), np.median(played.ttft[steady])


def _pool(case, role, input, output, replicas):
    layouts = layouts_of([case], "prefill_" * (role == "prefill"))
    deployment = layouts.deployment(0, role, round(case.run.concurrency))
    workload = Workload.of_lengths(role, round(input.mean()), round(output.mean()))
    usual = usual_yield(case.model, deployment.draft_tokens, default_coefficients())
    accepted = case.run.accepted or usual
    replica = estimate(case.model, case.gpu, deployment, workload, Datasheet(), accepted=accepted)
    server = Server.of(replica, case.model, case.gpu, Datasheet())
    # A run that was measured did fit, whatever room the engine's defaults would leave.
    fits = server.room > input.max() + output.max() + server.state + 2
    return server if fits else replace(server, room=np.inf), replicas


def main(data):
    cases = sample(data, 400)
    replayed, predicted, measured = np.array(list(compared(cases))).transpose(1, 2, 0)
    apart = np.abs(replayed[0] / predicted[0] - 1)
    print(f"TPOT against the equations: median {np.median(apart):.1%}, most {apart.max():.0%}")
    print(f"Within 5%: {(apart < 0.05).sum()} of {len(cases)}")
    is_split = np.array([case.run.is_split for case in cases])
    for name, rows in {"One pool": ~is_split, "Separate pools": is_split}.items():
        errors = (np.abs(own[1] / measured[1] - 1)[rows] for own in (replayed, predicted))
        figures = " | ".join(f"{np.nanmedian(own):.0%}" for own in errors)
        print(f"| {name} | {np.isfinite(measured[1][rows]).sum()} | {figures} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
