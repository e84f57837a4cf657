"""Schedules that were saved with `--json`."""

from planner.features.schedule.answer import Schedule
from planner.question.options import Service
from planner.question.saved import MAX_PLAN_BYTES
from planner.question.table import rows
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import from_file, read_json, user_path
from planner.spec.scenario import HOURS


def load_schedule(file: Reference) -> Schedule:
    """The schedule that `planner schedule --json` printed."""
    path = user_path(file)
    return schedule_from(read_json(path, limit=MAX_PLAN_BYTES), str(path))


def is_schedule(content: object) -> bool:
    return isinstance(content, dict) and "rates" in content


def schedule_from(content: object, place: str) -> Schedule:
    """For a file that is already read."""
    if not (isinstance(content, dict) and is_schedule(content)):
        raise InputError('is no schedule. Save one with "planner schedule --json".', place=place)
    schedule = from_file(Schedule, content, place)
    if schedule.peak is None:
        return schedule
    roles = [pool.role for pool in schedule.peak.pools]
    for key in ("hours", "weekend_hours") if schedule.weekend_hours else ("hours",):
        hours = getattr(schedule, key)
        if [hour.hour for hour in hours] != list(range(HOURS)):
            raise InputError("needs the hours from 0 to 23, in order.", place=f"{place}, {key}")
        for hour in hours:
            pairs = zip(hour.pools, schedule.peak.pools, strict=False)
            paid = sum((line.reserved + line.rented) * line.gpus for line in hour.instances)
            if [pool.role for pool in hour.pools] not in ([], roles):
                cause = "its pools are not those of the peak."
            elif any(pool.replicas <= pool.spare_replicas for pool in hour.pools):
                cause = "a pool needs more replicas than its spare ones."
            elif sum(pool.replicas * peak.gpus_per_replica for pool, peak in pairs) > paid:
                cause = f"its replicas need more than the {paid:,} GPUs that it pays for."
            else:
                continue
            raise InputError(cause, place=f"{place}, {key}, hour {hour.hour}")
    try:
        rows(Service)["timezone"].parse("timezone", schedule.timezone or "")
    except InputError as error:
        raise InputError(error.cause, place=f"{place}, timezone") from None
    return schedule
