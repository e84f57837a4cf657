"""Running CP-SAT: its settings, its statuses, and Ctrl-C."""

import math
from concurrent.futures import ThreadPoolExecutor, wait

from ortools.sat.python import cp_model

from planner.spec.errors import InputError

SECONDS_PER_SOLVE = 60.0

_PRICE_DIGITS = 10
_SECONDS_BETWEEN_STOPS = 0.01


class OutOfTimeError(InputError):
    """CP-SAT stopped with neither a plan nor a proof that there is none."""

    def __init__(self) -> None:
        super().__init__("the solver ran out of time. Give it more.", option="time_limit")


def units_per_dollar(dearest: float) -> float:
    """A decimal unit keeps equal bills equal, such as 8 GPUs at $2.10 and 4 at $4.20."""
    return 10.0 ** (_PRICE_DIGITS - math.ceil(math.log10(dearest or 1)))


def solve(
    model: cp_model.CpModel,
    seconds: float,
    *,
    small: bool,
    effort: float = math.inf,
    first: bool = False,
) -> tuple[cp_model.CpSolver | None, bool]:
    """The solver with its answer, or None if there is none; and whether that is proven.

    `effort` is a limit in CP-SAT's own measure of work, about seconds, at which answers repeat.
    """
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    # One worker and a seed make the answer repeat.
    parameters.num_workers = 1
    parameters.random_seed = 0
    parameters.max_time_in_seconds = max(seconds, 0)
    parameters.max_deterministic_time = effort
    parameters.stop_after_first_solution = first
    parameters.catch_sigint_signal = False
    # These ways of preparing take longer than the search that they shorten.
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.cp_model_presolve = not small
    if not small:
        # Without the choices among columns in its linear relaxation, the search has no bound.
        parameters.linearization_level = 2
    status = _interruptibly(solver, model)
    if status == cp_model.UNKNOWN:
        raise OutOfTimeError
    if status == cp_model.MODEL_INVALID:
        # This status also stands for invalid parameters, of which the model knows nothing.
        raise RuntimeError(f"invalid CP-SAT model: {solver.solution_info()}")
    return None if status == cp_model.INFEASIBLE else solver, status != cp_model.FEASIBLE


def _interruptibly(solver: cp_model.CpSolver, model: cp_model.CpModel) -> cp_model.CpSolverStatus:
    """Python sees Ctrl-C only between its own steps, so the search runs on another thread."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(solver.solve, model)
        try:
            return running.result()
        finally:
            # A stop that comes before the search has begun is lost, so it is repeated.
            while not running.done():
                solver.stop_search()
                wait([running], _SECONDS_BETWEEN_STOPS)
