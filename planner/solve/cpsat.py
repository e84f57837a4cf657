"""Running CP-SAT: its settings, its statuses, and Ctrl-C."""

import math
from concurrent.futures import ThreadPoolExecutor

from ortools.sat.python import cp_model

SECONDS_PER_SOLVE = 60.0

_PRICE_DIGITS = 10


class OutOfTimeError(Exception):
    """CP-SAT stopped with neither a plan nor a proof that there is none."""


def units_per_dollar(dearest: float) -> float:
    """A decimal unit keeps equal bills equal, such as 8 GPUs at $2.10 and 4 at $4.20."""
    return 10.0 ** (_PRICE_DIGITS - math.ceil(math.log10(dearest or 1)))


def solve(
    model: cp_model.CpModel, seconds: float, *, small: bool
) -> tuple[cp_model.CpSolver | None, bool]:
    """The solver with its answer, or None if it proves that there is none; and whether it is
    proven."""
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    # One worker and a seed make the answer repeat.
    parameters.num_workers = 1
    parameters.random_seed = 0
    parameters.max_time_in_seconds = max(seconds, 0)
    parameters.catch_sigint_signal = False
    if small:
        # Preparing would take longer than the search that it shortens.
        parameters.cp_model_presolve = False
        parameters.cp_model_probing_level = 0
        parameters.symmetry_level = 0
    status = _interruptibly(solver, model)
    if status == cp_model.UNKNOWN:
        raise OutOfTimeError
    if status == cp_model.MODEL_INVALID:
        raise RuntimeError(f"invalid CP-SAT model: {model.validate()}")
    return None if status == cp_model.INFEASIBLE else solver, status != cp_model.FEASIBLE


def _interruptibly(solver: cp_model.CpSolver, model: cp_model.CpModel) -> cp_model.CpSolverStatus:
    """Python sees Ctrl-C only between its own steps, so the search runs on another thread."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(solver.solve, model)
        try:
            return running.result()
        finally:
            while not running.done():
                solver.stop_search()
