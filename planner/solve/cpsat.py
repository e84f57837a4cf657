"""An integer linear program, which CP-SAT solves or which is written as MPS."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# The layer below `cp_model`, which would import pandas and double the time of a short command.
from ortools.sat.python import cp_model_helper as sat

from planner.spec.errors import InputError

Sum = Mapping[int, float]
"""A linear expression: the coefficient of each variable, by its index."""
Sense = Literal["<=", "==", ">="]

_DIGITS = 12
# CP-SAT refuses a sum whose terms, each at its largest, could pass 2**62 together.
_LARGEST_SUM = 2**60
_SMALL = 150
_SECONDS_BETWEEN_STOPS = 0.01


class OutOfTimeError(InputError):
    """CP-SAT stopped with neither a plan nor a proof that there is none."""

    def __init__(self, bound: float = 0.0) -> None:
        super().__init__("the solver ran out of time. Give it more.", option="time_limit")
        self.bound = bound


class Row(NamedTuple):
    name: str
    terms: Sum
    sense: Sense
    limit: float


class Solution(NamedTuple):
    """No solution has a smaller objective than `bound`."""

    values: list[int]
    bound: float
    proven: bool

    def of(self, terms: Sum) -> float:
        return sum(weight * self.values[variable] for variable, weight in terms.items())


def plus(*sums: Sum, times: tuple[float, ...] = ()) -> dict[int, float]:
    total: dict[int, float] = defaultdict(float)
    for terms, factor in zip(sums, times or [1] * len(sums), strict=True):
        for variable, weight in terms.items():
            total[variable] += factor * weight
    return total


@dataclass
class Program:
    """Variable i is an integer from 0 to `most[i]`."""

    names: list[str] = field(default_factory=list)
    most: list[int] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    steps: dict[int, float] = field(default_factory=dict)
    """For each continuous variable, the unit in which CP-SAT counts it."""

    def variable(self, name: str, most: int = 1) -> int:
        self.names.append(name)
        self.most.append(most)
        return len(self.most) - 1

    def continuous(self, name: str, most: float, step: float) -> int:
        self.steps[variable := self.variable(name, round(most / step))] = step
        return variable

    def add(self, name: str, terms: Sum, sense: Sense, limit: float) -> None:
        self.rows.append(Row(name, terms, sense, limit))

    def solve(
        self,
        objective: Sum,
        seconds: float,
        *,
        effort: float = math.inf,
        any_plan: bool = False,
        hint: Solution | None = None,
    ) -> Solution | None:
        """The solution that minimises `objective`, or None if CP-SAT proves that there is none.

        `effort` limits CP-SAT's deterministic time, so that a search that is cut short still gives
        the same answer on every machine. `any_plan` stops at the first solution.
        """
        model = sat.CpModelProto()
        for most in self.most:
            model.variables.add().domain.extend([0, most])
        for row in self.rows:
            linear = model.constraints.add().linear
            scale, divisor = self._write(row.terms, linear)
            # Divided last: 49 × (1 / 49) is below 1, and would round down to 0.
            limit = min(row.limit * scale / divisor, 2 * _LARGEST_SUM)
            low = -2 * _LARGEST_SUM if row.sense == "<=" else math.ceil(limit)
            linear.domain.extend(
                [low, 2 * _LARGEST_SUM if row.sense == ">=" else math.floor(limit)]
            )
        scale, divisor = self._write(objective, model.objective)
        if hint:
            model.solution_hint.vars.extend(range(len(hint.values)))
            model.solution_hint.values.extend(hint.values)

        parameters, is_small = sat.SatParameters(), len(self.most) < _SMALL
        # One worker and a seed make the answer repeat.
        parameters.num_workers = 1
        parameters.random_seed = 0
        parameters.max_time_in_seconds = max(seconds, 0)
        parameters.max_deterministic_time = effort
        parameters.stop_after_first_solution = any_plan
        parameters.catch_sigint_signal = False
        # Probing and symmetry detection take longer than the search that they shorten.
        parameters.cp_model_probing_level = 0
        parameters.symmetry_level = 0
        parameters.cp_model_presolve = not is_small
        # With weights this large, OR-Tools 9.15's rules for nested sums cut off true solutions.
        parameters.presolve_inclusion_work_limit = 0
        # Without the choices among columns in its linear relaxation, a long search has no bound.
        parameters.linearization_level = 1 if is_small else 2
        response = _interruptibly(model, parameters)
        status, bound = response.status, response.best_objective_bound * divisor / scale
        if status == sat.CpSolverStatus.UNKNOWN:
            raise OutOfTimeError(bound)
        if status == sat.CpSolverStatus.MODEL_INVALID:
            raise RuntimeError(f"invalid CP-SAT model: {response.solution_info}")
        if status == sat.CpSolverStatus.INFEASIBLE:
            return None
        return Solution(list(response.solution), bound, status == sat.CpSolverStatus.OPTIMAL)

    def _write(
        self, terms: Sum, into: sat.LinearConstraintProto | sat.CpObjectiveProto
    ) -> tuple[float, int]:
        """Writes the terms with integer coefficients. Returns their multiplier and their divisor.

        A power of ten keeps equal bills equal, such as 8 GPUs at $2.10 and 4 at $4.20.
        """
        terms = {v: weight * self.steps.get(v, 1) for v, weight in terms.items()}
        scale, weights = 1.0, terms.values()
        if any(weight % 1 for weight in weights):
            reach = sum(abs(weight) * max(self.most[v], 1) for v, weight in terms.items())
            room = min(10**_DIGITS / max(map(abs, weights)), _LARGEST_SUM / reach)
            scale = 10.0 ** math.floor(math.log10(room))
        whole = [round(weight * scale) for weight in weights]
        divisor = math.gcd(*whole) or 1
        into.vars.extend(list(terms))
        into.coeffs.extend([weight // divisor for weight in whole])
        return scale, divisor

    def mps(self, objective_name: str, objective: Sum) -> str:
        """In the free format. OR-Tools' own writers keep six digits, which changes the optimum."""
        rows = [Row(objective_name, objective, "<=", 0), *self.rows]
        row_names, names = [*_unique(row.name for row in rows)], [*_unique(iter(self.names))]
        entries: list[list[str]] = [[] for _ in names]
        for name, row in zip(row_names, rows, strict=True):
            for variable, weight in row.terms.items():
                entries[variable].append(f" {names[variable]} {name} {float(weight)!r}")
        limits = list(zip(row_names[1:], self.rows, strict=True))
        senses = {"<=": "L", "==": "E", ">=": "G"}
        lines = ["NAME planner", "ROWS", f" N {row_names[0]}"]
        lines += [f" {senses[row.sense]} {name}" for name, row in limits]
        whole = (line for v, lines in enumerate(entries) if v not in self.steps for line in lines)
        lines += ["COLUMNS", " MARKER 'MARKER' 'INTORG'", *whole, " MARKER 'MARKER' 'INTEND'"]
        lines += [*(entry for variable in self.steps for entry in entries[variable]), "RHS"]
        lines += [f" RHS {name} {float(row.limit)!r}" for name, row in limits if row.limit]
        most = [steps * self.steps.get(variable, 1) for variable, steps in enumerate(self.most)]
        lines += ["BOUNDS", *(f" UP BOUND {n} {m}" for n, m in zip(names, most, strict=True))]
        return "\n".join([*lines, "ENDATA", ""])


def _unique(names: Iterator[str]) -> Iterator[str]:
    """Distinct names, in characters that any MPS reader accepts."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[plain := re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:200]] += 1
        yield plain if seen[plain] == 1 else f"{plain}.{seen[plain]}"


def _interruptibly(model: sat.CpModelProto, parameters: sat.SatParameters) -> sat.CpSolverResponse:
    """Python sees Ctrl-C only between its own steps, so the search runs on another thread."""
    solver = sat.SolveWrapper()
    solver.set_parameters(parameters)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(solver.solve, model)
        try:
            response: sat.CpSolverResponse = running.result()
            return response
        finally:
            # A stop that comes before the search has begun is lost, so it is repeated.
            while not running.done():
                solver.stop_search()
                wait([running], _SECONDS_BETWEEN_STOPS)
