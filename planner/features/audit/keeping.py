"""The speed that advice is held to, and how many of the present replicas give it."""

import math
from collections.abc import Sequence

from planner.features.audit.answer import Keep, KeepIfRaised
from planner.features.audit.changes import cap_change
from planner.features.audit.loaded import Loaded, saving
from planner.spec.units import MILLISECOND

READABLE_SPEED = 20.0


def speed_on(pools: Sequence[Loaded], replicas: Sequence[int]) -> float | None:
    """That of the slowest pool that writes replies, at the demand."""
    speeds = [
        own.speed_on(count)
        for own, count in zip(pools, replicas, strict=True)
        if own.pool.role != "prefill"
    ]
    return rounded_down(min(filter(None, speeds))) if speeds and all(speeds) else None


def ttft_on(pools: Sequence[Loaded], replicas: Sequence[int]) -> float | None:
    """In seconds, through all the phases, at the demand."""
    phases: dict[str, float] = {}
    for own, count in zip(pools, replicas, strict=True):
        phases[own.pool.role] = max(own.ttft_on(count), phases.get(own.pool.role, 0))
    ttft = sum(phases.values())
    return ttft if 0 < ttft < math.inf and phases.keys() != {"decode"} else None


def held_speed(pools: Sequence[Loaded]) -> float:
    """The one asked for, or else today's. Where that is not known, users get at least the speed
    of a full server. A server with no real cap is held to a readable speed that it can reach, and
    so is one whose cap keeps the traffic out: its users queue for the speed that it shows."""
    asked = pools[-1].question.service.targets.speed
    if speed := asked or speed_on(pools, [own.pool.replicas for own in pools]):
        return speed
    speeds = (
        max(_full_speed(own), READABLE_SPEED * bool(own.curve.most_at(READABLE_SPEED)[0]))
        for own in pools
        if own.pool.speed and own.pool.fits
    )
    return rounded_down(min(speeds, default=READABLE_SPEED))


def _full_speed(own: Loaded) -> float:
    curve = own.uncapped.curve if higher_cap(own) else None
    return (curve.speed(len(curve.points)) if curve else own.pool.speed) or 0


def higher_cap(own: Loaded) -> int | None:
    """The largest batch that fits and keeps the asked or a readable speed, where the pool cannot
    carry its traffic and would need fewer replicas with that cap."""
    if own.pool.role == "prefill" or not own.pool.fits or not own.is_overloaded:
        return None
    speed = own.question.service.targets.speed or READABLE_SPEED
    if (batch := own.uncapped.curve.most_at(speed)[1]) <= len(own.curve.points):
        return None
    now, then = (one.replicas_at(speed) or math.inf for one in (own, own.capped_at(batch)))
    return batch if then < now else None


def with_higher_caps(pools: Sequence[Loaded], speed: float) -> KeepIfRaised | None:
    caps = [(own, higher_cap(own)) for own in pools]
    if not any(batch for _, batch in caps):
        return None
    keep = keep_at([own.capped_at(batch) if batch else own for own, batch in caps], speed)
    flags = (cap_change(own.running, own.pool, batch) if batch else None for own, batch in caps)
    return KeepIfRaised(**dict(keep), caps=tuple(flags)) if keep else None


def keep_at(pools: Sequence[Loaded], speed: float, *, is_slo: bool = False) -> Keep | None:
    """None where no number of these replicas reaches `speed`."""
    counts = [own.replicas_at(speed, is_slo=is_slo) or 0 for own in pools]
    if not all(counts):
        return None
    sizes = [own.pool.gpus_per_replica + own.running.idle_gpus for own in pools]
    changes = [
        (own, own.pool.replicas * size, count * size)
        for own, count, size in zip(pools, counts, sizes, strict=True)
    ]
    ttft = ttft_on(pools, counts)
    return Keep(
        replicas=tuple(counts),
        gpus=sum(then for _, _, then in changes),
        speed=speed_on(pools, counts),
        ttft_ms=ttft and ttft / MILLISECOND,
        saving_per_month=saving(changes),
    )


def slower(pools: Sequence[Loaded], keep: Keep | None) -> Keep | None:
    """What a merely readable speed would save beyond `keep`, for those who named no speed."""
    if keep is None or pools[-1].question.service.targets.speed:
        return None
    fewer = keep_at(pools, READABLE_SPEED, is_slo=True)
    is_cheaper = fewer and (fewer.saving_per_month or 0) > (keep.saving_per_month or 0)
    return fewer if is_cheaper else None


def rounded_down(speed: float) -> float:
    """To three digits, so that the deployment that gives it still keeps it."""
    digits = 2 - math.floor(math.log10(speed))
    return round(math.floor(speed * 10.0**digits + 1e-9) / 10.0**digits, digits)
