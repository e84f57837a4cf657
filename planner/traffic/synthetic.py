"""Random requests like those of a service."""

import numpy as np

from planner.spec.plan import ServiceSummary
from planner.traffic.trace import Trace


def poisson(service: ServiceSummary, rate: float, count: int, seed: int) -> Trace:
    random, workload = np.random.default_rng(seed), service.workload
    arrival = np.cumsum(random.exponential(1 / rate, count))
    input, output = (np.full(count, tokens) for tokens in (workload.input, workload.output))
    return Trace("Poisson arrivals", arrival - arrival[0], input, output)
