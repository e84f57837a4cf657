"""The bill for the same traffic, were throughput at either end of its 80% range."""

import math
from collections.abc import Sequence

from planner.solve.rentals import bill
from planner.spec.deployment import Range
from planner.spec.pool import Pool, Rental


def bill_range(pools: Sequence[Pool], rentals: Sequence[Rental]) -> Range:
    """Dollars an hour, for whole replicas of the same layouts on machines of the same sizes."""
    low = high = 0.0
    for key in dict.fromkeys(pool.gpu_key for pool in pools):
        its_pools = [pool for pool in pools if pool.gpu_key == key]
        lines = [line for line in rentals if line.gpu_key == key]
        paid, machine = sum(r.gpus * r.count for r in lines), min(r.gpus for r in lines)
        most, fewest = (_rented_gpus(its_pools, machine, end) for end in (0, 1))
        low += bill(lines) * min(fewest / paid, 1)
        high += bill(lines) * max(most / paid, 1)
    return low, high


def _rented_gpus(pools: Sequence[Pool], machine: int, end: int) -> int:
    """Spares are rounded up apart, since they stand in for whole machines."""
    serving = sum(_replicas(pool, end) * pool.gpus_per_replica for pool in pools)
    spare = sum(pool.spare_replicas * pool.gpus_per_replica for pool in pools)
    return sum(math.ceil(gpus / machine) * machine for gpus in (serving, spare))


def _replicas(pool: Pool, end: int) -> int:
    """A slower replica first takes a larger batch, so a nearly idle one needs no second."""
    serving = pool.replicas - pool.spare_replicas
    # One replica fewer did not meet the SLOs.
    needed = max(serving * pool.load_at_limit, serving - 1)
    return math.ceil(needed * pool.tokens_per_s_per_gpu / pool.ranges["tokens_per_s_per_gpu"][end])
