"""The speed that all advice must keep, and how many of the present replicas reach it."""

import math
from collections.abc import Sequence

from planner.features.audit.answer import Keep, KeepIfRaised
from planner.features.audit.changes import cap_change
from planner.features.audit.loaded import Loaded, saving
from planner.spec.units import MILLISECOND

READABLE_SPEED = 20.0


def speed_on(pools: Sequence[Loaded], replicas: Sequence[int]) -> float | None:
    """The speed per user of the slowest decoding pool, with these replicas at the demand."""
    speeds = [
        loaded.speed_on(count)
        for loaded, count in zip(pools, replicas, strict=True)
        if loaded.pool.role != "prefill"
    ]
    return rounded_down(min(filter(None, speeds))) if speeds and all(speeds) else None


def ttft_on(pools: Sequence[Loaded], replicas: Sequence[int]) -> float | None:
    """The TTFT in seconds through prefill and decode, with these replicas at the demand."""
    phases: dict[str, float] = {}
    for loaded, count in zip(pools, replicas, strict=True):
        phases[loaded.pool.role] = max(loaded.ttft_on(count), phases.get(loaded.pool.role, 0))
    ttft = sum(phases.values())
    return ttft if 0 < ttft < math.inf and phases.keys() != {"decode"} else None


def held_speed(pools: Sequence[Loaded]) -> float:
    """The speed that advice must keep: the SLO, or else the speed at today's load.

    If neither is known, it is the speed of a full server, raised to `READABLE_SPEED` where the
    server can reach that.
    """
    asked = pools[-1].question.service.targets.speed
    if speed := asked or speed_on(pools, [loaded.pool.replicas for loaded in pools]):
        return speed
    speeds = (
        max(_full_speed(loaded), READABLE_SPEED * bool(loaded.curve.most_at(READABLE_SPEED)[0]))
        for loaded in pools
        if loaded.pool.speed and loaded.pool.fits
    )
    return rounded_down(min(speeds, default=READABLE_SPEED))


def _full_speed(loaded: Loaded) -> float:
    curve = loaded.uncapped.curve if higher_cap(loaded) else None
    return (curve.speed(len(curve.points)) if curve else loaded.pool.speed) or 0


def higher_cap(loaded: Loaded) -> int | None:
    """A higher maximum batch with which an overloaded pool needs fewer replicas, if any.

    It is the largest that fits and keeps the speed SLO, or else `READABLE_SPEED`.
    """
    if loaded.pool.role == "prefill" or not loaded.pool.fits or not loaded.is_overloaded:
        return None
    speed = loaded.question.service.targets.speed or READABLE_SPEED
    if (batch := loaded.uncapped.curve.most_at(speed)[1]) <= len(loaded.curve.points):
        return None
    now, then = (pool.replicas_at(speed) or math.inf for pool in (loaded, loaded.capped_at(batch)))
    return batch if then < now else None


def with_higher_caps(pools: Sequence[Loaded], speed: float) -> KeepIfRaised | None:
    caps = [(loaded, higher_cap(loaded)) for loaded in pools]
    if not any(batch for _, batch in caps):
        return None
    keep = keep_at([loaded.capped_at(batch) if batch else loaded for loaded, batch in caps], speed)
    flags = (
        cap_change(loaded.running, loaded.pool, batch) if batch else None for loaded, batch in caps
    )
    return KeepIfRaised(**dict(keep), caps=tuple(flags)) if keep else None


def keep_at(pools: Sequence[Loaded], speed: float, *, is_slo: bool = False) -> Keep | None:
    """The replicas that the demand needs at `speed`, or None if no number reaches it."""
    counts = [loaded.replicas_at(speed, is_slo=is_slo) or 0 for loaded in pools]
    if not all(counts):
        return None
    sizes = [loaded.pool.gpus_per_replica + loaded.running.idle_gpus for loaded in pools]
    changes = [
        (loaded, loaded.pool.replicas * size, count * size)
        for loaded, count, size in zip(pools, counts, sizes, strict=True)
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
    """The replicas needed at `READABLE_SPEED`, if no speed SLO is set and that saves more."""
    if keep is None or pools[-1].question.service.targets.speed:
        return None
    fewer = keep_at(pools, READABLE_SPEED, is_slo=True)
    is_cheaper = fewer and (fewer.saving_per_month or 0) > (keep.saving_per_month or 0)
    return fewer if is_cheaper else None


def rounded_down(speed: float) -> float:
    """Round down to three digits, so that the deployment still meets the rounded speed."""
    digits = 2 - math.floor(math.log10(speed))
    return round(math.floor(speed * 10.0**digits + 1e-9) / 10.0**digits, digits)
