"""What the equations predict for measured runs. Nothing here reads a run's measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from planner.engines.memory import budget_of
from planner.physics.arrays import FloatArray, IntArray
from planner.physics.budget import CacheLoad
from planner.physics.cache import cache_line
from planner.physics.closed_loop import Loop, Server, Waves, one_pool, split_pools
from planner.physics.datasheet import Datasheet
from planner.physics.footprint import footprint
from planner.physics.layouts import Layouts
from planner.physics.serving import Requests, expected_yield
from planner.spec.calibration import Calibration
from planner.spec.choices import KvDtype, Role
from planner.spec.deployment import Deployment
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.runs import USUAL_DRAFT_TOKENS, Run

Trials = Mapping[str, FloatArray]
"""Several sets of coefficients: each name has one value for each set."""

QUANTITIES = ("tpot", "ttft", "throughput", "queued")


@dataclass(frozen=True)
class Case:
    """A run with its names looked up."""

    run: Run
    model: Model
    gpu: Gpu


def build_of(case: Case) -> tuple[str, ...]:
    """Runs that share these share their kernels, and so most of their error."""
    return case.model.name, case.gpu.name, case.run.engine, case.run.weight_dtype


def kv_dtype_of(case: Case) -> KvDtype:
    """Where a run does not say: recipes that multiply in 8 bits or fewer keep an 8-bit cache."""
    quantised = case.gpu.math_dtype(case.run.weight_dtype) != "bf16"
    return case.run.kv_dtype or ("fp8" if quantised else "bf16")


def _variants(case: Case) -> list[Case]:
    """The run at each draft length that it may have had."""
    run = case.run
    if run.draft_tokens is not None:
        return [case]
    lengths = [n for n in USUAL_DRAFT_TOKENS if n + 1 >= (run.accepted or 1)] if run.mtp else [0]
    return [replace(case, run=run.model_copy(update={"draft_tokens": n})) for n in lengths]


def as_trials(coefficients: Mapping[str, Any]) -> Trials:
    return {name: np.atleast_1d(value) for name, value in coefficients.items()}


class Predictor:
    """Lays the runs out once, to predict them under many sets of coefficients."""

    def __init__(self, cases: Sequence[Case], calibration: Calibration | None = None) -> None:
        self._calibration = calibration
        variants = [_variants(case) for case in cases]
        ends = np.cumsum([len(group) for group in variants])
        counts = np.array([len(group) for group in variants])
        self._variants = ends[:, None] - np.minimum(
            np.arange(len(USUAL_DRAFT_TOKENS)) + 1, counts[:, None]
        )
        cases = [case for group in variants for case in group]
        self._count = len(cases)
        alike: dict[tuple[str, bool], list[int]] = {}
        for row, case in enumerate(cases):
            alike.setdefault((case.run.model, case.run.is_split), []).append(row)
        self._groups = [
            (np.array(rows), _Group([cases[r] for r in rows])) for rows in alike.values()
        ]

    def __call__(self, trials: Trials) -> dict[str, FloatArray]:
        """Each of `QUANTITIES`, with a row for each set and a column for each run."""
        sets = len(next(iter(trials.values())))
        predicted = {name: np.empty((sets, self._count)) for name in QUANTITIES}
        for rows, group in self._groups:
            for name, values in group.predict(trials, sets, self._calibration).items():
                predicted[name][:, rows] = values.reshape(sets, -1)
        # Whoever ran it will have picked the draft length that is fastest.
        fastest = predicted["tpot"][:, self._variants].argmin(axis=2)
        chosen = self._variants[np.arange(len(self._variants)), fastest]
        return {
            name: np.take_along_axis(values, chosen, axis=1) for name, values in predicted.items()
        }


class _Group:
    """Runs of one model, either all in one pool or all in two."""

    def __init__(self, cases: Sequence[Case]) -> None:
        def column(name: str) -> FloatArray:
            return np.array([getattr(case.run, name) or 0 for case in cases], dtype=float)

        mean = 1 - column("length_spread") / 2
        self._input, self._output = column("input_tokens") * mean, column("output_tokens") * mean
        # A benchmark draws its lengths evenly from a range.
        self._input_sd = column("input_tokens") * column("length_spread") / np.sqrt(12)
        self._clients, self._accepted = column("concurrency"), column("accepted")
        self._replicas, self._prefill_replicas = column("replicas"), column("prefill_replicas")
        self._in_waves, prompts = column("has_fixed_lengths"), column("num_prompts")
        self._waves = np.where(prompts, prompts / self._clients, np.inf)
        self._is_split = cases[0].run.is_split
        self._layouts = layouts_of(cases)
        self._prefill = layouts_of(cases, "prefill_") if self._is_split else None
        self._concurrency = self._concurrency_of("decode" if self._is_split else "both")

    def predict(
        self, trials: Trials, sets: int, calibration: Calibration | None
    ) -> dict[str, FloatArray]:
        count = len(self._clients)
        rows: IntArray = np.tile(np.arange(count), sets)
        c = {name: np.repeat(values, count) for name, values in trials.items()}
        timing, layouts = Datasheet(c, calibration), self._layouts.take(rows)
        input, output, given = self._input[rows], self._output[rows], self._accepted[rows]
        accepted = np.where(
            given, given, expected_yield(layouts.draft_tokens, c["draft_acceptance"])
        )
        requests = Requests("both", input, output, input + output / 2, accepted)
        requests = requests.with_spread(self._input_sd[rows])
        server = Server(timing(layouts), self._replicas[rows], self._concurrency[rows])
        loop: Loop
        if self._prefill is None:
            waves = Waves(self._in_waves[rows], self._waves[rows])
            loop = one_pool(server, requests, self._clients[rows], waves)
        else:
            prefill = Server(timing(self._prefill.take(rows)), self._prefill_replicas[rows], np.inf)
            loop = split_pools(prefill, server, requests, self._clients[rows])
        throughput = loop.requests_per_second * output * c["benchmark_duty"]
        values = (loop.tpot, loop.ttft, throughput, loop.queued)
        return {name: np.asarray(value) for name, value in zip(QUANTITIES, values, strict=True)}

    def _concurrency_of(self, role: Role) -> FloatArray:
        """A run that was measured did fit. Where the engine's defaults leave it no room, it has
        all that the weights leave; where those overflow too, its room is unknown."""
        layouts, held = self._layouts, footprint(self._layouts, role)
        context, longest = self._input + self._output / 2, self._input + self._output
        usual = budget_of(layouts, CacheLoad(role, context, longest, longest)).largest_batch()
        line = cache_line(layouts, context, longest)
        utmost = np.maximum(line.largest_batch(held.total - held.resident), 1)
        return np.select([usual > 0, held.weights < held.total], [usual, utmost], np.inf)


def layouts_of(cases: Sequence[Case], pool: str = "") -> Layouts:
    """Runs of one model. `pool` is the prefix of the columns that give the layout."""
    gpus = {case.gpu.name: case.gpu for case in cases}
    deployments = [
        Deployment.model_construct(
            gpu=case.gpu.name,
            engine=case.run.engine,
            weight_dtype=case.run.weight_dtype,
            kv_dtype=kv_dtype_of(case),
            pp=1 if pool else case.run.pp,
            draft_tokens=0 if pool else case.run.draft_tokens or 0,
            **{ways: getattr(case.run, pool + ways) for ways in ("tp", "dp", "ep")},
        )
        for case in cases
    ]
    return Layouts.of(cases[0].model, list(gpus.values()), deployments)
