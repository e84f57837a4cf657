"""The inputs of a question that can vary, by name, and the question at given values of them.

An input is an option of `plan`, the model, a term of one GPU type such as `price.h200`, or one of
its figures, such as `gpu.h200.nic`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from planner.features.plan.api import timing_for
from planner.features.whatif import saved_deployment
from planner.features.whatif.answer import Periods, Value, Values
from planner.features.whatif.options import ByInput
from planner.physics.operators import Timing
from planner.question.effects import must_be_said, only_about
from planner.question.offers import gpu_of
from planner.question.options import PLAN, PlanOptions
from planner.question.scenario import Source
from planner.question.spelling import spelt
from planner.question.table import Option
from planner.report.words import given
from planner.spec import catalogue
from planner.spec.base import key_name
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, unknown
from planner.spec.files import from_options
from planner.spec.gpu import Gpu, Tflops
from planner.spec.periods import Period, Periodic, over
from planner.spec.plan import Plan
from planner.spec.question import Question
from planner.spec.traffic import Distribution
from planner.spec.units import GIB, MILLISECOND, time_text

MAX_RANGES = 8
FIGURES = {"hbm": "hbm_gb_s", "memory": "memory_mib", "bf16": "bf16", "fp8": "fp8", "fp4": "fp4"}
FIGURES |= {"scale_up": "scale_up_gb_s", "nic": "nic_gb_s", "tdp": "tdp_w"}
"""The GPU figures that can vary, each with its field in a GPU file."""

_REFERENCES = ("model", "gpu")
_OPTIONS = {name: row for name, row in PLAN.items() if row.scope != "run"}
_NOT_OF_ROLE = {"prefill": ("speed", "tpot", "users", "people"), "decode": ("ttft",)}
_SEE = "Inputs are model, plan's options such as rate, and the likes of price.GPU or gpu.GPU.nic."


def row_of(name: str) -> Option:
    if name in _REFERENCES:
        return Option(kind=str)
    return _OPTIONS.get(name.partition(".")[0]) or Option(kind=float)


def with_period(name: str, value: Value, periods: Periods) -> Value:
    """A rate or a budget over the period that it was asked for."""
    if isinstance(value, str | Periodic) or name not in periods:
        return value
    return over(periods[name], value, "hour" if name == "budget" else "second")


def typed(name: str, value: Value, periods: Periods) -> str:
    """An input's value as the command line takes it."""
    return spelt(with_period(name, value, periods), row_of(name))


def readable(name: str, value: float, periods: Periods) -> str:
    """Format a computed value, such as a break-even, rounded and with its unit."""
    if isinstance(written := with_period(name, value, periods), Periodic):
        return f"{given(float(f'{float(written.count):.4g}'))}/{written.period}"
    if row_of(name).metavar == "SIZE":
        return f"{given(value / GIB)} GiB"
    return time_text(value) if row_of(name).metavar == "TIME" else given(value)


def spelt_out(values: Mapping[str, Value], periods: Periods) -> str:
    return ", ".join(f"{name}={typed(name, value, periods)}" for name, value in values.items())


class Inputs:
    """With a `kept` plan, each question is about that plan's deployment."""

    def __init__(self, model: Reference, options: PlanOptions, kept: Plan | None = None) -> None:
        self._kept, self._options = kept, options
        self.kept_pools = saved_deployment.kept_pools(kept) if kept else ()
        self.source = Source(model, options)
        self._timings: dict[tuple[str, ...], Timing] = {}
        self.periods: dict[str, Period] = {}
        self.base = self.question({})[0]
        self.keys = self._source_for(()).keys()
        self.periods = {n: v.period for n, v in self.keys.items() if isinstance(v, Periodic)}
        self._gpus = {offer.gpu.name.casefold(): offer.gpu for offer in self.base.offers}

    def question(self, values: Mapping[str, Value]) -> tuple[Question, Timing]:
        """What `plan` would be asked with these as its options, and how it would time that."""
        try:
            return self._question(values)
        except InputError as error:
            if not values:
                raise
            # The values name an option that is varied. Any other place is worth saying.
            is_varied = error.option in {name.partition(".")[0] for name in values}
            cause = error.cause if is_varied else str(error)
            raise InputError(cause, place=f"at {spelt_out(values, self.periods)}") from None

    def notes(self, corners: Iterable[Mapping[str, Value]]) -> list[str]:
        """The warnings, and the options with no effect, that hold at every corner."""
        options = {name: value for name, value in self._options.items() if value is not None}
        notes: list[str] | None = None
        for values in corners:
            options |= {name: value for name, value in values.items() if name not in options}
            here = self.question(values)[0].notes
            notes = [note for note in (here if notes is None else notes) if note in here]
        said = list(filter(must_be_said, notes or ()))
        if self._kept is None:
            return said
        fixed = dict(saved_deployment.unused_beside(options, self._kept))
        return [*only_about(said, options.keys() - fixed), *fixed.values()]

    def lists(self, given: ByInput) -> dict[str, list[Value]]:
        return self._parsed(given, ",")

    def ranges(self, given: ByInput) -> dict[str, tuple[float, float]]:
        ends = {}
        for name, values in self._parsed(given, "..").items():
            numbers = [value for value in values if not isinstance(value, str)]
            if len(numbers) != 2 or numbers != values or numbers[0] > numbers[1]:
                raise InputError(f"{name} needs a lower and a higher end, as in rate=20..200.")
            ends[name] = numbers[0], numbers[1]
        if len(ends) > MAX_RANGES:
            raise InputError(f"at most {MAX_RANGES} inputs can have a range.")
        return ends

    def case(self, given: Mapping[str, object]) -> Values:
        listed: dict[str, Any] = {name: [value] for name, value in given.items()}
        return {name: value for name, (value,) in self.lists(listed).items()}

    def base_value(self, name: str) -> float | None:
        """A numeric input's value in the base question, with defaults and a trace's means."""
        option, gpu, field = _parts(name)
        targets, workload = self.base.service.targets, self.base.service.workload
        figures = self.keys | dict(targets) | dict(workload) | dict(workload.conversation or ())
        if workload.conversation or workload.reuse:
            # The hit rate is then an outcome.
            figures["prefix_hit"] = None
        figures |= {
            "tpot": targets.speed and 1 / targets.speed,
            "ttft": targets.ttft_ms and targets.ttft_ms * MILLISECOND,
            "scale": self.base.service.traffic and self.base.service.traffic.scale,
            "within": self.base.within,
        }
        if written := targets.as_written:
            # The option takes the mean, where the targets have the peak.
            figures[written.option] = written.per_second
        if gpu:
            offer = next((o for o in self.base.offers if o.gpu.name.casefold() == gpu), None)
            figures = dict(offer) | dict(offer.gpu) | dict(offer.gpu.tflops) if offer else {}
        value = figures.get(field or option)
        if not isinstance(value, int | float):
            return None
        return float(round(value) if row_of(name).is_whole else value)

    def _question(self, values: Mapping[str, Value]) -> tuple[Question, Timing]:
        changes: dict[str, Any] = {}
        terms: dict[str, dict[str, Any]] = {}
        figures: dict[str, dict[str, Any]] = {}
        for name, value in values.items():
            option, gpu, field = _parts(name)
            if field:
                figures.setdefault(gpu, {})[field] = value
            elif gpu and self._kept:
                # A kept GPU type and its price may be known only from the plan.
                terms.setdefault(gpu, {})[option] = row_of(name).parse(option, value)
            elif gpu:
                changes.setdefault(option, {})[gpu] = value
            else:
                changes[option] = with_period(option, value, self.periods)
        source = self._source_for(changes)
        question = source.question(changes)
        timing = self._timing(question)
        if self._kept:
            question, timing = saved_deployment.on_saved_deployment(
                question, {**source.options, **changes}, terms, self._kept, timing
            )
        role = question.service.workload.role
        for name in (name for name in _NOT_OF_ROLE.get(role, ()) if name in values):
            if "role" not in values:
                raise InputError(f"a {role} pool has no {name}.")
        offers = tuple(
            offer.model_copy(update={"gpu": _with_figures(offer.gpu, figures[name])})
            if (name := offer.gpu.name.casefold()) in figures
            else offer
            for offer in question.offers
        )
        return question.model_copy(update={"offers": offers}), timing

    def _source_for(self, varied: Iterable[str]) -> Source:
        """A kept plan supplies the SLOs and lengths that no option or scenario gives."""
        if self._kept is None or self.source.file:
            return self.source
        return self.source.with_options(
            saved_deployment.with_saved_targets(self._options, varied, self._kept)
        )

    def _timing(self, question: Question) -> Timing:
        gpus, options = [offer.gpu for offer in question.offers], self._options
        if (key := tuple(gpu.name for gpu in gpus)) not in self._timings:
            self._timings[key] = timing_for(question, options)
        return self._timings[key]

    def _parsed(self, given: ByInput, separator: str) -> dict[str, list[Value]]:
        pairs = list(_pairs(given, separator))
        gpus = self._gpus.copy()
        for values in (values for name, values in pairs if key_name(name) == "gpu"):
            names = (name for value in values for name in str(value).split(","))
            gpus |= {gpu.name.casefold(): gpu for gpu in map(self._find_gpu, names)}
        parsed: dict[str, list[Value]] = {}
        for spelling, values in pairs:
            if (name := _canonical(spelling, gpus)) in parsed:
                raise InputError(f"{name} is given twice.")
            if self._kept:
                saved_deployment.check_can_vary(name, row_of(name))
            if separator == ".." and not row_of(name).is_continuous:
                raise InputError(f"{name} has no values between two ends. List them with --vary.")
            if not values:
                raise InputError(f"{name} has no values.")
            try:
                parsed[name] = [_parse(name, value, gpus) for value in values]
            except InputError as error:
                raise InputError(f"{name}: {error.cause}") from None
            if isinstance(first := parsed[name][0], Periodic):
                self.periods[name] = first.period
        return parsed

    def _find_gpu(self, name: str) -> Gpu:
        return self._gpus.get(catalogue.name_of(name)) or gpu_of(name.strip())


def _pairs(given: ByInput, separator: str) -> Iterator[tuple[str, list[object]]]:
    texts = [given] if isinstance(given, str) else given
    pairs = texts.items() if isinstance(texts, Mapping) else (t.partition("=")[::2] for t in texts)
    for name, values in pairs:
        listed: Any = values.split(separator) if isinstance(values, str) else values
        is_one = isinstance(listed, Mapping | Distribution) or not isinstance(listed, Iterable)
        yield name, [listed] if is_one else list(listed)


def _canonical(spelling: str, gpus: Iterable[str]) -> str:
    known = [*_REFERENCES, *(name for name, row in _OPTIONS.items() if row.scope != "gpu")]
    terms = [name for name, row in _OPTIONS.items() if row.scope == "gpu"]
    known += [f"{term}.{gpu}" for term in terms for gpu in gpus]
    known += [f"gpu.{gpu}.{figure}" for gpu in gpus for figure in FIGURES]
    if name := {key_name(name): name for name in known}.get(key_name(spelling)):
        return name
    if key_name(spelling) in PLAN.keys() - terms:
        raise InputError(f"{key_name(spelling)} is the same in every case. Give it as an option.")
    is_absent = "." in spelling and not any(f".{gpu}." in f"{spelling.casefold()}." for gpu in gpus)
    cause = unknown("input", spelling, known, see=_SEE)
    if is_absent:
        cause += " A GPU must be among those of the question: name it in --gpu, unless one is kept."
    raise InputError(cause)


def _parse(name: str, given: object, gpus: Mapping[str, Gpu]) -> Value:
    """A number as its option or file would take it, or else text that the option takes."""
    option, gpu, field = _parts(name)
    if given is None:
        raise InputError("None is no value.")
    if field:
        holder = gpus[gpu].tflops if field in Tflops.model_fields else gpus[gpu]
        return float(getattr(from_options(type(holder), dict(holder) | {field: given}), field))
    if option in _REFERENCES:
        return str(given).strip()
    value = row_of(name).parse(option, given)
    if isinstance(value, Distribution):
        return spelt(value)
    if isinstance(value, tuple):
        value = value[0] if len(value) == 1 else ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str | Periodic) else float(value)


def _parts(name: str) -> tuple[str, str, str]:
    """Split an input's name into its option, its GPU type and its field of the GPU file."""
    option, _, gpu = name.partition(".")
    if option != "gpu" or not gpu:
        return option, gpu, ""
    gpu, _, figure = gpu.rpartition(".")
    return option, gpu, FIGURES[figure]


def _with_figures(gpu: Gpu, figures: Mapping[str, float]) -> Gpu:
    rates = {field: value for field, value in figures.items() if field in Tflops.model_fields}
    others = {field: value for field, value in figures.items() if field not in rates}
    return gpu.model_copy(update={**others, "tflops": gpu.tflops.model_copy(update=rates)})
