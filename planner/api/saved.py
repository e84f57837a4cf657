"""Plans that were saved with `--json`."""

import json
from pathlib import Path

from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import from_file, read_text
from planner.spec.plan import Plan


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
