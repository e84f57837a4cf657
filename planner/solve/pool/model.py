"""The variables of the CP-SAT model of one pool, and the integer form of its curves."""

import math
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from planner.physics.arrays import FloatArray, IntArray, Number
from planner.physics.layouts import COLUMNS
from planner.solve import cpsat
from planner.solve.bounds import SLACK, Bounds, Goal
from planner.solve.candidates import Candidates
from planner.solve.limits import Limits
from planner.solve.pool.pieces import Pieces
from planner.spec.units import MAX_GPUS

# A limit, or the largest value of an objective, becomes this integer. It resolves far less than
# the tolerance, and leaves 2^22 of room for sums before CP-SAT's 64 bits overflow.
_FULL_SCALE = 2**40


@dataclass(frozen=True)
class Solution:
    """`proven` is false if CP-SAT stopped at its time limit."""

    point: int
    replicas: int
    proven: bool


class PoolModel:
    """Identical replicas of one layout at one batch.

    A curve is given by its exact value at every point, and enters as one line for each piece.
    The lines never lie above it, so the model is a relaxation that is exact on one-batch pieces.
    """

    def __init__(self, candidates: Candidates, pieces: Pieces, limits: Limits) -> None:
        self.candidates, self.limits, self.points = candidates, limits, pieces.points
        self.exact = Bounds(candidates, limits, self.points, self.points["first"])
        self.model = model = cp_model.CpModel()
        self._pieces = pieces

        heads = self.points[pieces.starts]
        self._picks = [model.new_bool_var(f"piece {i}") for i in range(len(pieces))]
        model.add_exactly_one(self._picks)
        self._offsets = [
            self._offset(p, w) for p, w in zip(self._picks, pieces.widths, strict=True)
        ]
        self.batch = self._equal_to("batch", self.points["first"])

        # The table ties the choices to each other: only layouts that an engine accepts are rows.
        columns = {c: getattr(candidates.layouts, c)[heads["layout"]] for c in COLUMNS}
        self.choice = {name: self._one_of(name, values) for name, values in columns.items()}
        layout = self._equal_to("layout", self.points["layout"])
        rows = np.unique(np.column_stack([heads["layout"], *columns.values()]), axis=0)
        model.add_allowed_assignments([layout, *self.choice.values()], rows.tolist())

        needed = self.exact.replicas[self.exact.replicas <= MAX_GPUS]
        self.replicas = model.new_int_var(1, int(needed.max(initial=1)), "replicas")
        tp, dp, pp = (self.choice[name] for name in ("tp", "dp", "pp"))
        self.size = self._product("size", self._product("stage", tp, dp), pp)
        self.gpus = self._product("gpus", self.replicas, self.size, most=MAX_GPUS)
        ranks = self._product("ranks", self.replicas, dp, most=MAX_GPUS)
        self.seats = self._product("seats", ranks, self.batch)

        # A type that is far too dear to be in the running must not coarsen the others' prices.
        prices = candidates.prices * np.isin(np.arange(len(candidates.prices)), columns["gpu"])
        self._per_dollar = cpsat.units_per_dollar(prices.max())
        price = self.of_chosen_gpu("price", prices * self._per_dollar)
        self.cost = self._product("cost per hour", self.gpus, price)

    def of_layout(self, figure: FloatArray) -> FloatArray:
        """A figure of each candidate, at each point."""
        return figure.take(self.points["layout"])

    def of_chosen_gpu(self, name: str, figures: FloatArray) -> cp_model.IntVar:
        """A variable for a figure of each GPU type, rounded to a whole number."""
        values = np.rint(np.minimum(figures, _FULL_SCALE)).astype(np.int64)
        variable = self._one_of(name, values)
        self.model.add_element(self.choice["gpu"], values.tolist(), variable)
        return variable

    def at_most(self, curve: FloatArray, limit: Number) -> None:
        """curve ≤ limit."""
        # Every value past the limit breaks it, so large ones can be cut down to size.
        shares = np.minimum(curve / (limit * SLACK), 4)
        self.model.add(self._curve(shares * _FULL_SCALE) <= _FULL_SCALE)

    def covers(self, variable: cp_model.IntVar, curve: FloatArray) -> None:
        """variable ≥ curve."""
        beyond = _largest(variable) + 1
        scale = 4 * _FULL_SCALE // beyond
        self.model.add(scale * variable >= self._curve(np.minimum(curve / SLACK, beyond) * scale))

    def costs_at_most(self, dollars: float) -> None:
        units = min(dollars * SLACK * self._per_dollar, _largest(self.cost))
        self.model.add(self.cost <= int(units))

    def hold(self, goal: Goal, value: float) -> None:
        """Keep a goal that is already settled at its best value."""
        if goal == "cost_per_hour":
            self.costs_at_most(value)
        elif goal in ("gpus", "size"):
            self.model.add(self._objective(goal) <= round(value))
        else:
            self.at_most(self.exact.goal(goal), value)

    def solve(self, goal: Goal | None, hint: Solution | None = None) -> Solution | None:
        """The solution that is least in `goal`, or None if CP-SAT proves that there is none."""
        if goal:
            self.model.minimize(self._objective(goal))
        if hint:
            # Among ties, stay on the point that was just made exact.
            self.model.add_hint(self._picks[self._pieces.holding(hint.point)], True)
            self.model.add_hint(self.replicas, hint.replicas)
        solver, proven = cpsat.solve(self.model, cpsat.SECONDS_PER_SOLVE, small=True)
        if solver is None:
            return None
        piece = next(i for i, pick in enumerate(self._picks) if solver.value(pick))
        point = int(self._pieces.starts[piece]) + solver.value(self._offsets[piece])
        return Solution(point, solver.value(self.replicas), proven)

    def _objective(self, goal: Goal) -> cp_model.LinearExprT:
        variables = {"cost_per_hour": self.cost, "gpus": self.gpus, "size": self.size}
        if goal in variables:
            return variables[goal]
        curve = self.exact.goal(goal)
        return self._curve(curve / curve.max() * _FULL_SCALE)

    def _curve(self, values: FloatArray | IntArray) -> cp_model.LinearExpr:
        at_first, slopes = self._pieces.lines_below(values.astype(np.int64))
        weights = [*at_first.tolist(), *slopes.tolist()]
        return cp_model.LinearExpr.weighted_sum([*self._picks, *self._offsets], weights)

    def _offset(self, pick: cp_model.IntVar, width: int) -> cp_model.IntVar:
        """How far the batch lies into a piece; 0 unless that piece is picked."""
        offset = self.model.new_int_var(0, int(width) - 1, f"offset in {pick.name}")
        self.model.add(offset == 0).only_enforce_if(~pick)
        return offset

    def _one_of(self, name: str, values: IntArray) -> cp_model.IntVar:
        domain = cp_model.Domain.from_values(sorted(set(values.tolist())))
        return self.model.new_int_var_from_domain(domain, name)

    def _equal_to(self, name: str, values: IntArray) -> cp_model.IntVar:
        """A variable for whole numbers that lie on a line within each piece."""
        variable = self._one_of(name, values)
        self.model.add(variable == self._curve(values))
        return variable

    def _product(
        self, name: str, a: cp_model.IntVar, b: cp_model.IntVar, most: float = math.inf
    ) -> cp_model.IntVar:
        product = self.model.new_int_var(0, int(min(_largest(a) * _largest(b), most)), name)
        self.model.add_multiplication_equality(product, a, b)
        return product


def _largest(variable: cp_model.IntVar) -> int:
    return int(variable.domain.max())
