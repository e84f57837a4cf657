"""What the equations predict for measured runs. Nothing here reads a run's measurements."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from planner.engines.memory import budget_of
from planner.physics.arrays import FloatArray, IntArray
from planner.physics.budget import CacheLoad
from planner.physics.cache import cache_line
from planner.physics.closed_loop import Loop, Server, Waves, one_pool, split_pools
from planner.physics.coefficients import Coefficients, scaled
from planner.physics.corrections import (
    Build,
    Corrections,
    build_on,
    default_corrections,
    known_name,
)
from planner.physics.datasheet import Datasheet
from planner.physics.drafts import measured_yields, usual_yield
from planner.physics.footprint import footprint
from planner.physics.layouts import Layouts
from planner.physics.serving import Requests
from planner.spec.calibration import Calibration, Factor
from planner.spec.choices import KvDtype, Role
from planner.spec.deployment import Deployment
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.runs import USUAL_DRAFT_TOKENS, Run

Trials = Mapping[str, FloatArray]
"""Several sets of coefficients: each name has one value for each set."""

QUANTITIES = ("tpot", "ttft", "throughput", "queued")

_MONTH = re.compile(r"\d{4}-(0[1-9]|1[0-2])")


@dataclass(frozen=True)
class Case:
    """A run with its names looked up."""

    run: Run
    model: Model
    gpu: Gpu
    since: str | None = None
    """Where the run is a median over several months, the first of them."""

    @cached_property
    def build(self) -> Build:
        """Runs that share it share their kernels, and so most of their error."""
        model = known_name(self.model) or self.model.name
        return build_on(model, self.gpu, self.run.engine, self.run.weight_dtype)

    @property
    def period(self) -> tuple[str, str] | None:
        """Its first and last month, as 2026-05."""
        month = _MONTH.match(self.run.exported or "")
        return (self.since or month[0], month[0]) if month else None


def kv_dtype_of(case: Case) -> KvDtype:
    """The run's KV dtype. If unstated, FP8 if the GEMMs use 8 bits or fewer, as recipes do."""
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

    def __init__(
        self,
        cases: Sequence[Case],
        calibration: Calibration | None = None,
        corrections: Corrections | None = None,
    ) -> None:
        corrections = corrections or default_corrections()
        self._timing = Datasheet(calibration=calibration, corrections=corrections)
        variants = [_variants(case) for case in cases]
        ends = np.cumsum([len(group) for group in variants])
        counts = np.array([len(group) for group in variants])
        self._variants = ends[:, None] - np.minimum(
            np.arange(len(USUAL_DRAFT_TOKENS)) + 1, counts[:, None]
        )
        self._run_of = np.repeat(np.arange(len(cases)), counts)
        cases = [case for group in variants for case in group]
        self._count = len(cases)
        alike: dict[tuple[str, bool, bool], list[int]] = {}
        for row, case in enumerate(cases):
            alike.setdefault((case.run.model, case.run.is_split, case.run.eager), []).append(row)
        self._groups = [
            (np.array(rows), _Group([cases[r] for r in rows])) for rows in alike.values()
        ]

    def __call__(
        self,
        trials: Trials,
        factors: Mapping[Factor, FloatArray] | None = None,
        may_pass_peak: bool = False,
    ) -> dict[str, FloatArray]:
        """Each of `QUANTITIES`, with a row for each set and a column for each run.

        `factors` have a value for each run, and take the place of the corrections.
        """
        sets = len(next(iter(trials.values())))
        predicted = {name: np.empty((sets, self._count)) for name in QUANTITIES}
        for rows, group in self._groups:
            c: Coefficients = {name: np.repeat(v, len(rows)) for name, v in trials.items()}
            timing = replace(self._timing, coefficients=c, may_pass_peak=may_pass_peak)
            if factors is not None:
                tiled = {f: np.tile(v[self._run_of[rows]], sets) for f, v in factors.items()}
                timing = replace(timing, coefficients=scaled(c, tiled), corrections=Corrections())
            for name, values in group.predict(timing, sets).items():
                predicted[name][:, rows] = values.reshape(sets, -1)
        # Where the draft length is unstated, assume that the benchmark used the fastest.
        fastest = predicted["tpot"][:, self._variants].argmin(axis=2)
        chosen = self._variants[np.arange(len(self._variants)), fastest]
        return {
            name: np.take_along_axis(values, chosen, axis=1) for name, values in predicted.items()
        }


class _Group:
    """Runs of one model, alike in their number of pools and in their use of CUDA graphs."""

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
        self._is_split, self._has_graphs = cases[0].run.is_split, not cases[0].run.eager
        self._layouts = layouts_of(cases)
        self._prefill = layouts_of(cases, "prefill_") if self._is_split else None
        self._concurrency = self._concurrency_of("decode" if self._is_split else "both")

    def predict(self, timing: Datasheet, sets: int) -> dict[str, FloatArray]:
        rows: IntArray = np.tile(np.arange(len(self._clients)), sets)
        c, layouts = timing.coefficients, self._layouts.take(rows)
        timing = replace(timing, has_graphs=self._has_graphs)
        input, output, given = self._input[rows], self._output[rows], self._accepted[rows]
        usual = usual_yield(layouts.model, layouts.draft_tokens, c)
        if measured_yields(layouts.model):
            usual = 1 + (usual - 1) * c["benchmark_acceptance"]
        accepted = np.where(given, given, usual)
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
        """The largest batch of each run, which must have fitted, since it was measured.

        If the engine's defaults leave no KV cache, use all memory beside the weights. If the
        weights do not fit either, set no limit.
        """
        layouts, held = self._layouts, footprint(self._layouts, role)
        context, longest = self._input + self._output / 2, self._input + self._output
        usual = budget_of(layouts, CacheLoad(role, context, longest, longest)).largest_batch()
        line = cache_line(layouts, context, longest)
        utmost = np.maximum(line.largest_batch(held.total - held.resident), 1)
        return np.select([usual > 0, held.weights < held.total], [usual, utmost], np.inf)


def layouts_of(cases: Sequence[Case], pool: str = "") -> Layouts:
    """The layouts of one model's runs. `pool` is the prefix of the layout's columns."""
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
