"""The outcome of one case: its cheapest plan, or how a kept deployment fares."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from planner.features.whatif.answer import Outcome, Value
from planner.features.whatif.inputs import Inputs
from planner.features.whatif.requirements import Requirement
from planner.physics.operators import Timing
from planner.solve.cpsat import OutOfTimeError
from planner.solve.evaluate.kept import kept_plan
from planner.solve.limits import Only
from planner.solve.reuse import RecentServices
from planner.solve.solver import Solver
from planner.spec import wording
from planner.spec.choices import Constraint
from planner.spec.errors import InputError
from planner.spec.plan import Plan
from planner.spec.pool import Costed
from planner.spec.question import Question

_SERVICES_KEPT = 4


class Cases:
    """Solves each case once. Cases that differ only in limits or prices share timed layouts."""

    def __init__(
        self,
        inputs: Inputs,
        requirements: Sequence[Requirement] = (),
        on_case: Callable[[], None] = lambda: None,
    ) -> None:
        self.inputs, self._requirements, self._on_case = inputs, requirements, on_case
        self._recent = RecentServices(_SERVICES_KEPT)
        self._seen: dict[frozenset[tuple[str, Value]], Outcome] = {}
        self._base_plan = None
        with suppress(OutOfTimeError):
            self._base_plan = self._plan(*inputs.question({}))[0]
        self.base = self({})

    def __call__(self, values: Mapping[str, Value]) -> Outcome:
        key = frozenset(values.items())
        if key not in self._seen:
            self._seen[key] = self._outcome(values)
            self._on_case()
        return self._seen[key]

    def extra_costs(
        self, values: Mapping[str, Value], gpus: Sequence[str]
    ) -> dict[str, float | None]:
        """What a case costs on each GPU type alone, as a share over its plan; None for no plan."""
        solver, best = self._cheapest(*self.inputs.question(values))

        def extra(gpu: str) -> float | None:
            if best is None or (plan := solver.plan(only=Only(gpus=frozenset([gpu])))) is None:
                return None
            if plan.cost <= best.cost:
                return 0.0
            return plan.cost / best.cost - 1 if best.cost else math.inf

        return {gpu: extra(gpu) for gpu in gpus}

    def _outcome(self, values: Mapping[str, Value]) -> Outcome:
        question, timing = self.inputs.question(values)
        try:
            plan, broken = self._plan(question, timing)
        except OutOfTimeError:
            return Outcome(values=values, failures=("the solver ran out of time",))
        except InputError as error:
            # One engine or way of several may have no layout, and the others are still of use.
            return Outcome(values=values, failures=(error.cause.removesuffix("."),))
        if plan is None:
            return Outcome(values=values, failures=("there is no plan",), is_infeasible=True)
        failures = [requirement.failure(plan) for requirement in self._requirements]
        failures[:0] = [wording.miss(name, plan) for name in broken]
        base = self._base_plan
        alike = base is not None and _unit(base) == _unit(plan)
        return Outcome(
            **{name: getattr(plan, name) for name in Costed.model_fields},
            values=values,
            extra_cost=plan.cost / base.cost - 1 if base and alike and base.cost else None,
            changes=_changes(base, plan) if base else (),
            broken=broken,
            failures=tuple(filter(None, failures)),
        )

    def _plan(
        self, question: Question, timing: Timing
    ) -> tuple[Plan | None, tuple[Constraint, ...]]:
        if self.inputs.kept_pools:
            return kept_plan(question, self.inputs.kept_pools, timing)
        return self._cheapest(question, timing)[1], ()

    def _cheapest(self, question: Question, timing: Timing) -> tuple[Solver, Plan | None]:
        with self._recent.reused():
            solver = Solver([question], timing)
        return solver, solver.plan()


def _unit(plan: Plan) -> tuple[str, bool]:
    """Costs compare only with the same objective and kind of token: prefill counts input."""
    return plan.objective, plan.services[0].workload.role == "prefill"


def shape_of(plan: Costed) -> str:
    """What a break-even flips: the GPU types, and the layout of a single pool.

    The layouts of several pools change with nearly every replica, and would flip everywhere.
    """
    if len(plan.pools) == 1:
        pool = plan.lead
        return f"{pool.gpu} {pool.ways}" if pool.gpus_per_replica > 1 else pool.gpu
    gpus = " + ".join(sorted({pool.gpu for pool in plan.pools}))
    return f"disaggregated on {gpus}" if plan.is_split else gpus


def _changes(base: Costed, plan: Costed) -> tuple[str, ...]:
    if [pool.role for pool in base.pools] != [pool.role for pool in plan.pools]:
        return ("pools",)
    settings = {"GPU": "gpu", "layout": "ways", "engine": "engine", "KV": "kv_dtype"}
    settings |= {"weights": "weight_dtype", "overlap": "overlap", "replicas": "replicas"}
    return tuple(
        name
        for name, field in settings.items()
        if [getattr(p, field) for p in base.pools] != [getattr(p, field) for p in plan.pools]
    )
