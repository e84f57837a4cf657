"""Every layout, batch and replica count, tried by the exact equations. It has no solver."""

import numpy as np

from planner.engines.memory import budget_of
from planner.physics.budget import CacheLoad
from planner.physics.datasheet import Datasheet
from planner.physics.queueing import waiting_time
from planner.physics.serving import serve
from planner.solve.evaluate.confidence import margins_for
from planner.solve.space import batch_limit, layouts_for, requests_on

CLOSE = 1 + 1e-9


def steady_points(question, timing=None):
    """Each layout and batch that fits and keeps the speed and the links, with its times."""
    workload, targets = question.service.workload, question.service.targets
    layouts = layouts_for(question)
    most = batch_limit(layouts, requests_on(layouts, question))
    batch = np.concatenate([np.arange(1, n + 1) for n in most])
    layouts = layouts.take(np.repeat(np.arange(len(layouts)), most))

    memory = budget_of(layouts, CacheLoad.of(workload))
    fits = memory.loads & (memory.cache_at(batch) <= memory.room_at(batch))
    if not fits.any():
        return None
    layouts, batch = layouts.take(fits), batch[fits]

    requests = requests_on(layouts, question)
    timing = timing or Datasheet()
    serving = serve(timing(layouts), requests, batch.astype(float))
    sure = margins_for(question, layouts, timing)
    # In a prefill pool, a prompt's time is the whole cycle.
    slower = sure.cycle if workload.role == "prefill" else sure.ttft
    prefill, cycle = serving.prefill * slower, serving.cycle * sure.cycle
    busiest_link = np.maximum(serving.traffic.scale_up, serving.traffic.network)
    steady = busiest_link <= targets.link_load * serving.cycle
    if targets.speed:
        steady &= serving.tpot * sure.tpot <= CLOSE / targets.speed
    times = (serving.ttft * sure.ttft, prefill, cycle)
    if not steady.any():
        return None
    return layouts.take(steady), batch[steady], *((t + 0 * batch)[steady] for t in times)


def best(question, timing=None):
    """The least cost, GPUs and replica size, with the batches of least latency; or None."""
    if (points := steady_points(question, timing)) is None:
        return None
    layouts, batch, ttft, prefill, cycle = points
    targets, requests = question.service.targets, requests_on(layouts, question)
    price = np.array([offer.price for offer in question.offers])[layouts.gpu]
    stock = np.array([o.stock or np.inf for o in question.offers])[layouts.gpu]
    rate_each = layouts.dp * batch / cycle

    found = []
    has_demand = targets.rate or targets.users or targets.people
    rate = targets.people / (cycle + targets.think_time) if targets.people else targets.rate or 0
    for replicas in range(1, targets.max_gpus + 1 if has_demand else 2):
        gpus = replicas * layouts.size
        works = gpus <= np.minimum(stock, targets.max_gpus)
        works &= gpus * price <= (targets.budget or np.inf) * CLOSE
        works &= replicas * layouts.dp * batch >= (targets.users or 0)
        works &= replicas * rate_each * (1 - targets.headroom) >= rate
        queue = (replicas * layouts.dp, batch, layouts.pp, prefill, cycle)
        waiting = waiting_time(rate, *queue)
        works &= (ttft + waiting) * 1000 <= (targets.ttft_ms or np.inf)
        cost = gpus * price
        if not has_demand:
            cost = cost / (rate_each * requests.billed_tokens * 3600) * 1e6
        found.append(np.column_stack([cost, gpus, layouts.size, cycle + waiting, batch])[works])

    rows = np.concatenate(found)
    if not len(rows):
        return None
    for column in range(4):
        rows = rows[rows[:, column] <= rows[:, column].min() * CLOSE]
    return (*rows[0, :3], set(rows[:, 4]))
