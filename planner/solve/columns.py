"""A column is a pool that might be built: a layout at a batch, with its times and its replicas."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planner.physics.arrays import BoolArray, FloatArray, IntArray, Number
from planner.physics.queueing import concurrency_at, ranks_for_wait, waiting_time
from planner.solve.limits import SLACK, Limits
from planner.spec.choices import ROLES, Role
from planner.spec.units import MAX_GPUS

TIMES = ("tpot", "ttft", "prefill", "cycle", "link")
_FIGURES = (*TIMES, "longest_cycle", "reply", "kv_transfer", "overflow", "rate", "need", "wait")
_OF_LAYOUT = ("layout", "role", "pair_key", "gpu", "size", "tp", "dp", "pp")
_OF_POOL = ("first", "last", "service", "replicas", "spares", "mixed")
COLUMN = np.dtype(
    [(name, float) for name in _FIGURES] + [(name, np.int32) for name in _OF_LAYOUT + _OF_POOL],
    align=True,
)
Columns = NDArray[np.void]
"""A numpy record for each pool. Times are in seconds.

- `layout`, `gpu`, `service`: positions among the phase's layouts, the offers and the services.
- `size`: the GPUs of one replica.
- `first`, `last`: the batch. They differ only within presolve, for a span of batches.
- `cycle`: how long a request holds its slot in the batch. `link`: how long of that a link is busy.
- `prefill`: the time to compute one prompt. `kv_transfer`: the time to send or receive its cache.
- `longest_cycle`: an upper bound on `cycle` over a span of batches.
- `reply`: of a decode pool for people, the cycle at the batch that they make on its replicas.
- `overflow`: the bytes by which the fullest GPU is over its memory. It is 0 or less if it fits.
- `pair_key`: a prefill and a decode pool can work together if theirs is equal. Aggregated is 0.
- `rate`: the requests a second that arrive at random, or 0.
- `need`: the replicas, not rounded, that would serve the whole demand; with no demand, one
  request a second. `wait` is the queueing time with that many.
- `replicas`: those of the pool, not counting `spares`. It is 0 where the model chooses them.
- `spares`: one replica for each machine that may be lost; once solved, all that those hold.
- `mixed`: 1 for a pool that shares its phase with pools on other GPU types.
"""

NO_COLUMNS: Columns = np.zeros(0, dtype=COLUMN)


def joined(*tables: Columns) -> Columns:
    return np.concatenate([NO_COLUMNS, *tables], dtype=COLUMN, casting="no")


def numbered_by_service(tables: Sequence[Columns]) -> Columns:
    columns = joined(*tables)
    columns["service"] = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    return columns


def is_disaggregated(columns: Columns) -> BoolArray:
    return np.asarray(columns["pair_key"] > 0)


def has_role(columns: Columns, role: Role) -> BoolArray:
    return np.asarray(columns["role"] == ROLES.index(role))


def gpus_of(columns: Columns) -> IntArray:
    """The fewest GPUs that each pool takes."""
    replicas = np.maximum(columns["replicas"], 1, dtype=np.int64)
    return np.asarray((replicas + columns["spares"]) * columns["size"])


def groups(*fields: IntArray | FloatArray | BoolArray) -> IntArray:
    """A number for each row, from 0 up, that is equal where all the fields are."""
    code = np.zeros(len(fields[0]), dtype=np.int64)
    for field in fields:
        values, index = np.unique(field, return_inverse=True)
        code = code * len(values) + index
    return np.unique(code, return_inverse=True)[1]


def with_rates(limits: Limits, columns: Columns) -> Columns:
    """Fills in `rate`. For a span of batches, people's is the least that any of them is sent."""
    columns["rate"] = limits.rate or 0
    if people := limits.population:
        columns["rate"] = people.rate(columns["longest_cycle"]) * ~has_role(columns, "prefill")
    return columns


def prompt_rates(limits: Limits, decoders: Columns) -> FloatArray:
    """The requests a second that each decode pool's prefill must take."""
    if people := limits.population:
        return np.asarray(people.rate(decoders["reply"]))
    # Each user sends a prompt in every cycle of the decode pool.
    return np.asarray(limits.users / decoders["cycle"] if limits.users else decoders["rate"])


def replicas_for_demand(limits: Limits, columns: Columns, rate: Number | None = None) -> FloatArray:
    """Not rounded. `rate` stands in for the columns' own."""
    rate, cycle = columns["rate"] if rate is None else rate, columns["cycle"]
    if people := limits.population:
        # Fewer of them wait for a quicker reply, so a span's shortest cycle is its best case.
        rate = np.where(has_role(columns, "prefill"), rate, people.rate(cycle))
    concurrency = cycle
    if limits.has_demand:
        at_rate = concurrency_at(rate, cycle, limits.headroom)
        concurrency = np.where(rate > 0, at_rate, limits.users or 0) / SLACK
    return np.asarray(concurrency / (columns["dp"] * columns["last"]))


def replicas_for_wait(columns: Columns, wait: Number, rate: Number | None = None) -> FloatArray:
    rate = columns["rate"] if rate is None else rate
    queue = columns["last"], columns["pp"], columns["prefill"], columns["cycle"]
    return np.asarray(ranks_for_wait(rate, wait, *queue) / columns["dp"])


def replicas_needed(limits: Limits, columns: Columns, ttft: Number | None) -> FloatArray:
    """Not rounded: enough for the demand, and for a queue short enough to meet `ttft`."""
    need = replicas_for_demand(limits, columns)
    if ttft is None:
        return need
    wait = ttft * SLACK - columns["ttft"]
    short = np.flatnonzero(wait_with(columns, need) > wait)
    need[short] = replicas_for_wait(columns.take(short), wait[short])
    return need


def wait_with(columns: Columns, replicas: Number) -> FloatArray:
    if not columns["rate"].any():
        return np.zeros(len(columns))
    queue = columns["last"], columns["pp"], columns["prefill"], columns["cycle"]
    return waiting_time(columns["rate"], replicas * columns["dp"], *queue)


def sized(columns: Columns, need: Number) -> Columns:
    """A copy with `need` replicas, and the queueing time that follows."""
    pools = columns.copy()
    pools["need"], pools["wait"] = need, wait_with(columns, need)
    return pools


def whole_pools(columns: Columns, need: FloatArray) -> Columns:
    """With `need` rounded up to whole replicas. Those over the most GPUs are dropped."""
    possible = need * columns["size"] <= MAX_GPUS
    pools = sized(columns.compress(possible), np.ceil(need[possible]))
    pools["replicas"] = pools["need"]
    return pools
