"""A service's rate and lengths, from its options or from its trace."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from planner.physics.arrays import FloatArray
from planner.question.conversations import with_conversations
from planner.question.images import with_images
from planner.question.options import PLAN, Service
from planner.question.peaks import busiest_rate
from planner.readers.traces.prefixes import reuse_curve
from planner.readers.traces.totals import Totals
from planner.readers.traces.trace import Trace, held, mean_workload, within
from planner.spec import catalogue
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.choices import Role
from planner.spec.errors import InputError, listed
from planner.spec.model import Model
from planner.spec.notes import Notice
from planner.spec.replay import OF_A_LOG
from planner.spec.scenario import MAX_RATE, MIN_RATE
from planner.spec.traffic import Distribution, Traffic
from planner.spec.workload import Workload, workload_of

Log = Trace | Totals


class Demand(NamedTuple):
    service: Service
    """With the rate and lengths of its trace filled in."""
    workload: Workload
    traffic: Traffic | None
    notes: tuple[str, ...]


def demand_of(service: Service, model: Model, role: Role) -> Demand:
    path = service["trace"]
    if path and (service["turns"] or service["shared_prefix"]):
        raise InputError("give a trace or describe conversations, not both.", option="turns")
    demand = _of_trace(service, path, model, role) if path else _of_keys(service, model, role)
    workload, of_images = with_images(demand.workload, model, service)
    workload, of_turns = with_conversations(workload, model, service)
    return demand._replace(workload=workload, notes=(*demand.notes, *of_images, *of_turns))


def refuse_without_trace(**options: object) -> None:
    for name in (name for name, value in options.items() if value):
        raise InputError("applies to a trace. Give one with --trace.", option=name)


def _of_keys(service: Service, model: Model, role: Role) -> Demand:
    refuse_without_trace(scale=service["scale"], trace_model=service["trace_model"])
    lengths = service["input"], service["output"], service["context"]
    workload = workload_of(model, role, *lengths, prefix_hit=service["prefix_hit"] or 0)
    input, output = (x if isinstance(x, Distribution) else None for x in lengths[:2])
    if not (input or output):
        return Demand(service, workload, None, ())
    note = (
        "Lengths are the means of their distributions, with room for a request of "
        f"{workload.longest:,} tokens"
    )
    note += ", the model's limit." if workload.longest == model.max_context else "."
    return Demand(service, workload, Traffic(input=input, output=output), (note,))


def _of_trace(service: Service, path: str, model: Model, role: Role) -> Demand:
    """The trace's rate and lengths, except for any that the service gives itself."""
    chosen, mean_input, mean_output = service["trace_model"], None, None
    if isinstance(log := load_log(path, model=chosen), Totals) and not log.is_counted:
        service, mean_input, mean_output = _counted_by(service)
    whole = counted(log, mean_input, mean_output)
    if service["scale"] and (service["rate"] or service["users"] or service["people"]):
        raise InputError("give a scale or a demand, not both.", option="scale")
    scale = service["rate"] / whole.rate if service["rate"] else service["scale"] or 1.0
    is_open = not (service["users"] or service["people"] or service["requests"])
    rate = service["rate"] or whole.rate * scale if is_open else None
    has_lengths = service["input"] or service["output"] or service["context"]
    # If the user gives both the rate and lengths, the log's bursts no longer apply.
    peak = _peak(whole) if rate and not (service["rate"] and has_lengths) else 1.0
    if rate and not MIN_RATE <= rate <= MAX_RATE / peak:
        cause = f"{whole.name} comes to {rate:.3g} req/s. Check the unit of its times."
        raise InputError(cause, option="scale" if service["scale"] else "trace")
    requests, counts = _weighted(whole)
    workload = mean_workload(within(requests, model.max_context, role), role, counts)
    hit = workload.prefix_hit if service["prefix_hit"] is None else service["prefix_hit"]
    reuse = reuse_curve(requests, scale) if service["prefix_hit"] is None else None
    reuse = reuse and reuse.model_copy(update={"rate": rate})
    cached: dict[str, object] = {"prefix_hit": hit, "reuse": reuse}
    cached["needs_routing"] = bool(hit and not reuse and service["prefix_hit"] is None)
    rate = rate and rate * peak
    input = service["input"] or (None if service["context"] else workload.input)
    plain: Service = {**service, "rate": rate, "trace": None, "scale": None, "prefix_hit": hit}
    plain |= {"trace_model": None, "input": input, "output": service["output"] or workload.output}
    if has_lengths or not is_open:
        note = f"What the options leave open is from {whole.name}."
        demand = _of_keys(plain, model, role)
        spread = {} if service["input"] or service["context"] else {"input_sd": workload.input_sd}
        traffic = (demand.traffic or Traffic()).model_copy(update={"peak": peak})
        return demand._replace(
            workload=demand.workload.model_copy(update=cached | spread),
            traffic=traffic if peak > 1 else demand.traffic,
            notes=(note, *_of_reading(whole), *demand.notes),
        )
    file = str(catalogue.find_file(path).absolute())
    traffic = Traffic(
        trace=file,
        trace_model=chosen,
        scale=scale,
        peak=peak,
        mean_input=mean_input,
        mean_output=mean_output,
    )
    notes = tuple(_notes(whole, scale, model, role, service["prefix_hit"] is None))
    return Demand(plain, workload.model_copy(update=cached), traffic, notes)


def _peak(log: Log) -> float:
    return max(round(busiest_rate(log) / log.rate, 9), 1.0)


def _counted_by(service: Service) -> tuple[Service, int | None, int | None]:
    """The mean input or output by which a log's token totals are divided into requests, and the
    service without it. A distribution stays in the service, as it also gives the spread."""
    input, output = service["input"], service["output"]
    if output:
        rest = service if isinstance(output, Distribution) else service | {"output": None}
        return rest, None, round(float(output))
    rest = service if isinstance(input, Distribution) else service | {"input": None}
    return rest, round(float(input)) if input else None, None


def _weighted(log: Log) -> tuple[Trace, FloatArray | None]:
    """Requests, and how many each stands for."""
    return (log.typical(), log.requests) if isinstance(log, Totals) else (log, None)


def _notes(trace: Log, scale: float, model: Model, role: Role, sets_hit: bool) -> Iterator[str]:
    faster = f", arriving {scale:.4g} times as fast" if scale != 1 else ""
    means = f"Lengths are the means of the {len(trace):,} requests of {trace.name}{faster}."
    yield Notice(means, option="trace")
    yield from _of_reading(trace)
    requests, counts = _weighted(trace)
    if requests.cached is not None and requests.prefixes is None and sets_hit:
        yield "The cached share is the log's, where the router follows prefixes (--prefix-hit)."
    is_long = held(requests, role) > model.max_context
    refused = int(is_long.sum() if counts is None else counts[is_long].sum())
    if refused > len(trace) * (1 - OF_A_LOG / 100):
        cause = (
            f"{refused:,} of the {len(trace):,} requests of {trace.name} are longer than the "
            f"{model.max_context:,} tokens that {model.title} takes. Choose a model with a longer "
            "context, or give shorter lengths with --input and --output."
        )
        raise InputError(cause, option="trace")
    if refused:
        yield f"Requests that are too long for {model.title}, and are refused: {refused:,}."


def _of_reading(log: Log) -> Iterator[str]:
    if log.doubt:
        yield log.doubt
    yield from log.warnings
    if log.skipped:
        yield f"Rows skipped: {listed(f'{n:,} {reason}' for reason, n in log.skipped.items())}."


_LOADED: dict[tuple[object, ...], Log] = {}


def scale_of(given: float | str | None) -> float:
    return 1.0 if given is None else float(PLAN["scale"].parse("scale", given))


def load_log(path: Reference, *, model: str | None = None, progress: Progress | None = None) -> Log:
    """Read a log, or return the cached one if its file has not changed."""
    from planner.readers.traces import read_log

    file = catalogue.find_file(PLAN["trace"].parse("trace", path))
    model = model and PLAN["trace_model"].parse("trace_model", model)
    if (key := _state(file, model)) in _LOADED:
        return _LOADED[key]
    log = read_log(file, progress, model)
    # A pipe changes as it is written, and cannot be read again.
    if key := key if file.is_file() else _state(file, model):
        _LOADED[key] = log
    return log


def _state(file: Path, model: str | None) -> tuple[object, ...]:
    """The cache key of a file. Empty if it cannot be read, which the reader then reports."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return str(file.resolve()), status.st_ino, status.st_mtime_ns, status.st_size, model


def counted(log: Log, input: float | None, output: float | None) -> Log:
    """The log with a number of requests, derived from a mean length if it has only tokens."""
    return log.counted(input, output) if isinstance(log, Totals) else log


def log_of(traffic: Traffic) -> Log:
    """The log that a plan was made from, before `scale` is applied."""
    log = load_log(traffic.trace or "", model=traffic.trace_model)
    return counted(log, traffic.mean_input, traffic.mean_output)


def load_trace(
    path: Reference,
    scale: float | str | None = 1,
    *,
    model: str | None = None,
    progress: Progress | None = None,
    input: float | None = None,
    output: float | None = None,
) -> Trace:
    """The requests to replay, `scale` times as fast. For totals they are synthesised."""
    times = scale_of(scale)
    log = counted(load_log(path, model=model, progress=progress), input, output)
    trace = log.played() if isinstance(log, Totals) else log
    return trace if times == 1 else trace.scaled(times)
