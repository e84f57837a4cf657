"""Random requests like those of a service."""

import numpy as np

from planner.physics.arrays import IntArray
from planner.spec.plan import ServiceSummary
from planner.spec.traffic import Distribution, Traffic
from planner.traffic.lengths import within
from planner.traffic.trace import Trace

POISSON = "Poisson arrivals"


def poisson(service: ServiceSummary, rate: float, count: int, seed: int) -> Trace:
    """Prompts and replies are drawn independently, from the service's distributions if any."""
    random, workload = np.random.default_rng(seed), service.workload
    traffic = service.traffic or Traffic()
    arrival = np.cumsum(random.exponential(1 / rate, count))
    input = _drawn(traffic.input, workload.input, count, random)
    output = _drawn(traffic.output, workload.output, count, random)
    trace = Trace(POISSON, arrival - arrival[0], input, output)
    return within(trace, workload.longest, workload.role)


def _drawn(
    lengths: Distribution | None, mean: int, count: int, random: np.random.Generator
) -> IntArray:
    if lengths is None:
        return np.full(count, mean)
    zs = np.linspace(-6, 6, 1201)
    drawn = np.interp(random.standard_normal(count), zs, [lengths.at(z) for z in zs.tolist()])
    return np.rint(drawn).astype(np.int64)
