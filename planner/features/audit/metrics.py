"""Reduce an engine's Prometheus metrics, or their change between two scrapes, to `Observed`."""

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from planner.features.audit.answer import Observed
from planner.features.audit.pages import Labels, Page, is_url, read_page, shown
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, located, shortened
from planner.spec.redaction import without_logins
from planner.spec.units import MILLISECOND

LONGEST_WAIT = 3600

_SUMS = ("_total", "_sum", "_count")
_REPEATING = ("tp_rank", "pp_rank", "moe_ep_rank")
_STARTED = "process_start_time_seconds"
_FINISHED = ("request_success_total", "num_requests_total", "e2e_request_latency_seconds_count")
_OF_EVERY_REQUEST = re.compile(
    r"(request_success|num_requests|prompt_tokens|generation_tokens)_total"
    r"|((request_)?(prompt|generation)_tokens(_histogram)?"
    r"|(request_)?(time_to_first_token|time_per_output_token|e2e_request_latency)_seconds)"
    r"_(sum|count)"
)
# Prometheus and Ray add all but the last, to tell servers apart.
_CHOSEN = ("instance", "pod", "ReplicaId", "WorkerId", "model_name")
_ADDED = ("engine", "dp_rank", "finished_reason", "is_streaming", "cache_source", *_REPEATING)
_WAITING = ("num_requests_waiting", "num_queue_reqs")
_QUEUED = "growth of the queue"
_BY_PRIORITY = ("num_running_reqs", "num_queue_reqs", _QUEUED)
_UNSERVED = ("abort", "error")
_MOST_SHOWN = 5


def observe(
    sources: Sequence[Reference],
    interval: float | None,
    progress: Progress | None,
    *,
    receives: bool = False,
) -> tuple[Observed, list[str]]:
    """Read the metrics pages, and return the observation with notes on how it was read.

    `receives` is True if the server may get its prompts' KV cache by KV transfer.
    """
    names = [os.fspath(source) for source in sources]
    if interval and len(names) == 1 and is_url(names[0]):
        names *= 2
    if len(names) > 2:
        raise InputError("takes one page, or two of the same server.", option="metrics")
    if (len(names) == 2) != bool(interval):
        cause = "is needed for two pages, which carry no time of their own."
        raise InputError("needs two pages, or a URL." if interval else cause, option="interval")
    engine, page, notes = read_page(names[0])
    if not interval:
        return _observed(engine, page, None, shown(names[0]), notes, receives)
    if is_url(names[0]) and is_url(names[1]):
        _wait(interval, progress)
    other, later, more = read_page(names[1])
    with located(option="metrics"):
        if other != engine:
            raise InputError("the two pages are of different engines.")
        grown = _between(page, later)
        return _observed(engine, grown, interval, shown(names[1]), notes + more, receives)


def _wait(seconds: float, progress: Progress | None) -> None:
    if seconds > LONGEST_WAIT:
        raise InputError("is over an hour to wait. Save two pages instead.", option="interval")
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if progress:
            progress(round(seconds - left), round(seconds))
        time.sleep(min(left, 1))


def _between(first: Page, second: Page) -> Page:
    """The change between two pages: counters give their growth, and gauges their later value."""
    grown: Page = defaultdict(dict)
    had, has = ({*filter(_OF_EVERY_REQUEST.fullmatch, page)} for page in (first, second))
    # A series that is lost would seem to have grown from 0.
    if had != has and all(
        any(any(page[n].values()) for n in names) for page, names in ((first, had), (second, has))
    ):
        raise InputError(
            f"only one page has {min(had ^ has)}, so one may be cut off. Take two again."
        )
    restarted = first.get(_STARTED) != second.get(_STARTED)
    for name in first.keys() | second.keys():
        before, after = first.get(name, {}), second.get(name, {})
        if name.endswith(_SUMS):
            after = {key: after.get(key, 0) - before.get(key, 0) for key in before | after}
            restarted |= any(growth < 0 for growth in after.values())
        grown[name] = after
        if name in _WAITING:
            grown[_QUEUED] = {key: n - before.get(key, 0) for key, n in after.items()}
    if restarted:
        raise InputError(
            "the server restarted between the two pages, or they are of different servers or in "
            "the wrong order. Take two again, or give the later one alone."
        )
    return grown


class _Series:
    """A page's series. Given several names for one metric, the first that is present is read."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._unusable: set[str] = set()
        self._splitting: set[str] = set()

    def values(self, *names: str) -> list[float]:
        for name in names:
            rows = [(dict(key), value) for key, value in self._page.get(name, {}).items()]
            # SGLang gives a gauge for each priority, beside their total under an empty one.
            if name in _BY_PRIORITY:
                rows = [row for row in rows if not row[0].get("priority")] or rows
            if any(math.isnan(value) for _, value in rows):
                self._unusable.add(name)
            elif rows:
                pairs = [set(labels.items()) for labels, _ in rows]
                self._splitting |= {
                    label for label, _ in set.union(*pairs) - set.intersection(*pairs)
                }
                return _once_each(
                    row for row in rows if row[0].get("finished_reason") not in _UNSERVED
                )
        return []

    def notes(self) -> Iterator[str]:
        """Notes on the series that were read."""
        if self._unusable:
            yield f"Left out as NaN, infinite or negative: {_some(self._unusable)}."
        if labels := self._splitting - {*_ADDED}:
            yield f"Series that differ in {_some(labels)} are added up, as one server's."

    def unserved(self) -> float:
        """The requests that were aborted, failed, or lengthened the queue."""
        ended = self._page.get(_FINISHED[0], {}).items()
        lost = (n for key, n in ended if dict(key).get("finished_reason") in _UNSERVED and n > 0)
        return sum(lost) + max(self.total(_QUEUED) or 0, 0)

    def total(self, *names: str) -> float | None:
        return sum(values) if (values := self.values(*names)) else None

    def mean(self, *names: str) -> float | None:
        means = (_over(self.total(f"{name}_sum"), self.total(f"{name}_count")) for name in names)
        return next((mean for mean in means if mean is not None), None)


def _once_each(rows: Iterable[tuple[Mapping[str, str], float]]) -> list[float]:
    """Keep one value per DP rank: its TP and PP ranks all report the same requests."""
    firsts: dict[object, float] = {}
    for labels, value in sorted(
        rows, key=lambda row: [row[0].get(r, "").zfill(9) for r in _REPEATING]
    ):
        firsts.setdefault(
            tuple(pair for pair in labels.items() if pair[0] not in _REPEATING), value
        )
    return list(firsts.values())


def _over(amount: float | None, count: float | None) -> float | None:
    return amount / count if amount is not None and count else None


def _some(names: Iterable[str]) -> str:
    first = [shortened(without_logins(name)) for name in sorted(names)]
    if len(first) > _MOST_SHOWN:
        first[_MOST_SHOWN:] = [f"{len(first) - _MOST_SHOWN:,} more"]
    return listed(first)


def _busiest(page: Page, label: str, notes: list[str]) -> tuple[str | None, Page]:
    """The label's value with the most requests, and the page without the others' series."""
    parts: dict[str, Page] = defaultdict(lambda: defaultdict(dict))
    for name, rows in page.items():
        for key, value in rows.items():
            if label_value := dict(key).get(label):
                parts[label_value][name][key] = value
    best = max(
        sorted(parts),
        key=lambda label_value: _Series(parts[label_value]).total(*_FINISHED) or 0,
        default=None,
    )
    if len(parts) > 1:
        busiest = _some([best or ""])
        notes.append(f"The page has {label} {_some(parts)}. Only the busiest, {busiest}, is read.")
    return best, {
        name: {key: value for key, value in rows.items() if dict(key).get(label, "") in ("", best)}
        for name, rows in page.items()
    }


def _observed(
    engine: str, page: Page, seconds: float | None, place: str, notes: list[str], receives: bool
) -> tuple[Observed, list[str]]:
    chosen = {}
    for label in _CHOSEN:
        chosen[label], page = _busiest(page, label, notes)
    series = _Series(page)
    if (requests := series.total(*_FINISHED)) is None and any(map(page.get, _FINISHED)):
        raise InputError(
            " ".join(["has no count of finished requests.", *series.notes()]), place=place
        )
    if not requests or requests < 1:
        when = "between the two pages" if seconds else "yet"
        cause = f"no request has finished {when}. Send some, and try again."
        raise InputError(" ".join([cause, *notes]), place=place)
    arrival_rate = _over(requests + series.unserved(), seconds)
    if not seconds:
        notes.append("One page gives the means of the server's whole life, idle hours included.")
        seconds = _uptime(page)
    is_decode = receives or _has_received(page)
    prefix_hit, host_hit = _prefix_hits(series, is_decode)
    generated, first_tokens = series.total("generation_tokens_total"), "time_to_first_token_seconds"
    prompts = series.total("prompt_tokens_total")
    drafts = series.total("spec_decode_num_drafts_total")
    per_step = "inter_token_latency_seconds", "time_per_output_token_seconds"
    tpot = series.mean("request_time_per_output_token_seconds")
    if tpot is None and drafts and generated:
        # vLLM times each step, which yields several tokens with speculative decoding.
        later = generated - (series.total(f"{first_tokens}_count") or 0)
        tpot = _over(series.total(*(f"{name}_sum" for name in per_step)), max(later, 0))
    accepted = _over(series.total("spec_decode_num_accepted_tokens_total"), drafts)
    usage = series.values(
        "kv_cache_usage_perc", "gpu_cache_usage_perc", "token_usage", "kv_cache_utilization"
    )
    preempted = series.total("num_preemptions_total", "num_retracted_requests_total")
    observed = Observed(
        engine=engine,
        model_name=chosen["model_name"] and without_logins(chosen["model_name"]),
        requests=round(requests),
        input_tokens=series.mean("request_prompt_tokens", "prompt_tokens_histogram")
        or _over(prompts, requests),
        output_tokens=series.mean("request_generation_tokens", "generation_tokens_histogram")
        or _over(generated, requests),
        ttft_ms=_ms(series.mean(first_tokens)),
        tpot_ms=_ms(tpot or series.mean(*per_step)),
        queue_ms=_ms(series.mean("request_queue_time_seconds", "queue_time_seconds")),
        prefix_hit=prefix_hit,
        host_hit=host_hit,
        is_decode=is_decode,
        accepted=1 + accepted
        if accepted is not None
        else _over(generated, series.total("spec_verify_calls_total"))
        or max(series.values("spec_decode_acceptance_length"), default=None),
        seconds=seconds,
        rate=_over(requests, seconds),
        arrival_rate=arrival_rate,
        running=series.total("num_requests_running", "num_running_reqs"),
        waiting=series.total(*_WAITING),
        kv_usage=_over(sum(usage), len(usage)),
        kv_tokens=_kv_tokens(page, series),
        preemptions=None if preempted is None else round(preempted),
    )
    return observed, [*notes, *series.notes()]


def _ms(seconds: float | None) -> float | None:
    return seconds and seconds / MILLISECOND


def _uptime(page: Page) -> float | None:
    """Seconds since start-up, from SGLang's scheduler, which accounts for all of its time."""
    ranks: dict[Labels, float] = defaultdict(float)
    for key, value in page.get("scheduler_stage_seconds_total", {}).items():
        ranks[tuple(pair for pair in key if pair[0].endswith("_rank"))] += value
    return max((total for total in ranks.values() if total > 0), default=None)


def _has_received(page: Page) -> bool:
    """True for a decode server: SGLang labels its series, and in vLLM it pulls the KV cache."""
    keys = page.get("num_requests_total", {})
    pulled = page.get("nixl_bytes_transferred_sum", {}).values()
    return any(("engine_type", "decode") in key for key in keys) or any(n > 0 for n in pulled)


def _prefix_hits(series: _Series, is_decode: bool) -> tuple[float | None, float | None]:
    """The prefix cache hit rate, and the part of it that came from offloaded KV cache.

    vLLM counts external hits separately. On a decode server they are KV transfers, not hits.
    """
    hits = series.total("prefix_cache_hits_total", "gpu_prefix_cache_hits_total")
    queries = series.total("prefix_cache_queries_total", "gpu_prefix_cache_queries_total")
    prompts = series.total("prompt_tokens_total")
    external = None if is_decode else series.total("external_prefix_cache_hits_total")
    cached = series.total("cached_tokens_total", "prompt_cached_tokens_total")
    gauge = series.values("gpu_prefix_cache_hit_rate")
    shares = _over(hits, queries), _over(cached, prompts), _over(sum(gauge), len(gauge))
    local = next((share for share in shares if share is not None), None)
    if not (host := _over(external, queries or prompts)):
        return local and min(local, 1), None
    return min((local or 0) + host, 1), min(host, 1)


def _kv_tokens(page: Page, series: _Series) -> int | None:
    configs = [dict(key) for key in page.get("cache_config_info", {})]
    for config in configs[:1]:
        tokens, blocks, size = (
            int(text) if re.fullmatch("[0-9]{1,15}", text := config.get(label, "")) else 0
            for label in ("kv_cache_size_tokens", "num_gpu_blocks", "block_size")
        )
        # Under DP, the blocks are those of all engines.
        return tokens or blocks * size // len(configs) or None
    paged = (series.values("kv_cache_max_blocks"), series.values("kv_cache_tokens_per_block"))
    sizes = series.values("max_total_num_tokens") or list(map(math.prod, zip(*paged, strict=False)))
    return round(sizes[0]) if sizes else None
