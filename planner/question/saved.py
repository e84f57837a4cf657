"""Plans that were saved with `--json`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from planner.engines.soundness import checked_layouts
from planner.spec.base import key_name
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import from_file, read_json, user_path
from planner.spec.plan import Inputs, Plan
from planner.spec.pool import Pool
from planner.spec.units import MIB

MAX_PLAN_BYTES = 16 * MIB


def load_plan(file: Reference) -> Plan:
    """The plan that `planner plan --json` printed, or the busiest hour of a saved schedule."""
    path = user_path(file)
    content = read_json(path, limit=MAX_PLAN_BYTES)
    if isinstance(content, dict) and content.get("peak") and "hours" in content:
        return from_file(Plan, content["peak"], f"{path}, peak")
    if isinstance(content, dict) and "rates" in content:
        raise InputError("is a schedule with no plan of its peak. Make it again.", place=str(path))
    if not isinstance(content, dict) or "pools" not in map(key_name, content):
        raise InputError('is no plan. Save one with "planner plan --json".', place=str(path))
    return from_file(Plan, content, path)


@contextmanager
def in_plan(source: Plan | Reference) -> Iterator[None]:
    """Put the plan's file before the place of an error, unless that is about an option."""
    try:
        yield
    except InputError as error:
        if error.option:
            raise
        file = "the plan" if isinstance(source, Plan) else os.fspath(source)
        raise InputError(error.cause, place=", ".join(filter(None, [file, error.place]))) from None


def checked_pools(plan: Plan) -> tuple[tuple[Pool, ...], Inputs]:
    """Their GPUs are counted anew, since replicas and layouts are edited to try others."""
    sizes = [int(layouts.size[0]) for layouts in checked_layouts(plan)]
    pools = tuple(
        pool.model_copy(update={"gpus_per_replica": size, "gpus": size * pool.replicas})
        for pool, size in zip(plan.pools, sizes, strict=True)
    )
    assert plan.inputs is not None
    return pools, plan.inputs
