"""Bring a plan that an earlier release saved up to today's keys.

Keys are only ever added. One that needs no more than a default has that default in its type.
"""

from typing import Any

from planner.spec.units import HOURS_A_MONTH


def migrated(plan: dict[str, Any]) -> dict[str, Any]:
    """A copy with what the older JSON implies. Anything malformed is left for validation."""
    if "format" not in plan or "asked" in plan:
        return plan
    plan = dict(plan)
    if isinstance(notes := plan.get("assumptions"), list):
        # Before `warnings` was a key, only their label told them from other assumptions.
        plan["warnings"] = [note for note in notes if isinstance(note, str) and "Warning: " in note]
    is_monthly = plan.get("cost_per_month") is None and not plan.get("hours")
    if is_monthly and isinstance(hourly := plan.get("cost_per_hour"), int | float):
        plan["cost_per_month"] = hourly * HOURS_A_MONTH
    return dict(_with_hit_rates(plan))


def _with_hit_rates(record: Any, depth: int = 2) -> Any:
    """Fill in the pools of a plan, of its alternatives, and of its tail's alternative."""
    if not isinstance(record, dict) or depth < 0:
        return record
    record = {key: _with_hit_rates(inner, depth - 1) for key, inner in record.items()}
    if isinstance(pools := record.get("pools"), list):
        record["pools"] = list(map(_with_hit_rate, pools))
    return record


def _with_hit_rate(pool: Any) -> Any:
    """Before hit rates depended on the deployment, every pool had its workload's."""
    if not isinstance(pool, dict) or pool.get("prefix_hit") is not None:
        return pool
    workload = pool.get("workload")
    return pool | {"prefix_hit": workload.get("prefix_hit", 0) if isinstance(workload, dict) else 0}
