"""Bring a plan that an earlier release saved up to today's keys. No other code knows of releases.

A key is only ever added. One whose absence needs no more than a default has that in its type.
"""

from typing import Any

from planner.spec.units import HOURS_A_MONTH


def migrated(plan: dict[str, Any]) -> dict[str, Any]:
    """Fill in what the saved JSON implies. Anything malformed is left for validation to refuse."""
    # Before `warnings` was a key, only their label told them from other assumptions.
    notes = (note for note in _listed(plan, "assumptions") if isinstance(note, str))
    plan.setdefault("warnings", [note for note in notes if "Warning: " in note])
    if isinstance(hourly := plan.get("cost_per_hour"), int | float):
        plan.setdefault("cost_per_month", hourly * HOURS_A_MONTH)
    for pool in _listed(plan, "pools"):
        # Before hit rates depended on the deployment, each pool had its workload's.
        if isinstance(pool, dict) and isinstance(workload := pool.get("workload"), dict):
            is_decode = pool.get("role") == "decode"
            pool.setdefault("prefix_hit", 0.0 if is_decode else workload.get("prefix_hit", 0.0))
    return plan


def _listed(record: dict[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := record.get(key), list) else []
