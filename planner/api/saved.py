"""Plans that were saved with `--json`."""

import json
from pathlib import Path

from planner import engines
from planner.physics.layouts import Layouts
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import from_file, read_text
from planner.spec.plan import Inputs, Plan
from planner.spec.units import MAX_GPUS


def load_plan(file: Reference) -> Plan:
    """The plan that `planner plan --json` printed."""
    path = Path(file).expanduser()
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON: {error}.", place=str(path)) from None
    if not isinstance(content, dict) or "pools" not in content:
        raise InputError('is no plan. Save one with "planner plan --json".', place=str(path))
    return from_file(Plan, content, path)


def checked_inputs(plan: Plan) -> Inputs:
    """A saved plan may have been edited, so its pools are checked as an estimate's options are."""
    inputs = plan.inputs
    if not plan.pools or inputs is None:
        raise InputError("holds no deployment.")
    known = {
        "model": {model.name for model in inputs.models},
        "gpu": {gpu.name for gpu in inputs.gpus},
        "service": {service.name for service in plan.services},
    }
    for pool in plan.pools:
        for field in (field for field, names in known.items() if getattr(pool, field) not in names):
            raise InputError(f'has a pool of {field} "{getattr(pool, field)}" without its figures.')
        if not 0 <= pool.spare_replicas < pool.replicas <= MAX_GPUS or not 0 < pool.share <= 1:
            raise InputError("each pool must have at least one replica, and a share up to 1.")
        layouts = Layouts.of(inputs.model_of(pool), [inputs.gpu_of(pool)], [pool])
        if refusal := engines.first_refusal(layouts, pool.role):
            raise InputError(f"its layout would not start: {refusal}")
    return inputs
