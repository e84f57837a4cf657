"""Which source of operator times a command uses."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from planner.engines.support import engines_for
from planner.physics.datasheet import Datasheet
from planner.physics.measured import Measured
from planner.physics.operators import Timing
from planner.readers.kernels import gpus_with_tables, read_tables
from planner.spec import catalogue
from planner.spec.calibration import Calibration
from planner.spec.catalogue import Reference
from planner.spec.choices import Arrangement, Engine
from planner.spec.errors import InputError, listed
from planner.spec.files import from_file, read_toml, user_path
from planner.spec.gpu import Gpu
from planner.spec.notes import Notice, is_about
from planner.spec.question import Question

DECODE_ONLY = "Kernel tables time decode only, so this is a decode pool."


def datasheet_with(calibration: Reference | None) -> Datasheet:
    if calibration is None:
        return Datasheet()
    path = user_path(calibration)
    return Datasheet(calibration=from_file(Calibration, read_toml(path), path))


def calibrated_engines(calibration: Reference | None, gpus: Iterable[Gpu]) -> tuple[Engine, ...]:
    """The engines that were benchmarked, less any that has no table for the calibrated GPU."""
    fitted = datasheet_with(calibration).calibration
    if fitted is None:
        return ()
    calibrated = (gpu for gpu in gpus if gpu.name.casefold() == fitted.gpu.casefold())
    able = {engine for gpu in calibrated for engine in (*engines_for(gpu), "custom")}
    return tuple(engine for engine in dict.fromkeys(fitted.engines) if engine in able)


def bears_on(calibration: Reference, engines: Iterable[Engine]) -> bool:
    """Whether the calibration changes times on these engines. A pipe, read only once, counts."""
    if not os.path.isfile(user_path(calibration)):  # noqa: PTH113 (pathlib raises on a long name)
        return True
    fitted = datasheet_with(calibration).calibration
    return fitted is not None and (fitted.has_slowdown or bool({*engines} & {*fitted.engines}))


def on_calibrated_engines(
    fields: dict[str, Any], calibration: Reference | None, gpus: Iterable[Gpu]
) -> dict[str, Any]:
    """Limit a question that names no engine to those that were calibrated.

    Another engine would get only the measured slowdowns, so its prediction is no surer.
    """
    if not (engines := calibrated_engines(calibration, gpus)):
        return fields
    return fields | {"engines": engines, "notes": (_kept_on(engines), *fields["notes"])}


def default_engine(
    loading: Sequence[Engine], gpu: Gpu, kernels: Reference | None, calibration: Reference | None
) -> tuple[Engine, list[str]]:
    """The engine for an estimate that names none, with a note if a calibration chose it.

    `loading` are the engines that can load the weights, in order of preference.
    """
    usual: Engine = "custom" if kernels or not engines_for(gpu) else next(iter(loading), "vllm")
    if not (engines := calibrated_engines(calibration, [gpu])):
        return usual, []
    engine = usual if usual in engines else engines[0]
    return engine, [_kept_on([engine])]


def engine_notes(question: Question) -> tuple[str, ...]:
    """The note that a calibration chose the question's engines, if it did."""
    return tuple(note for note in question.notes if is_about(note, "engine"))


def _kept_on(engines: Iterable[Engine]) -> str:
    text = f"Kept on {listed(engines, 'or')}, as calibrated. Choose another with --engine."
    return Notice(text, option="engine")


def timing_of(
    kernels: Reference | None,
    gpus: Iterable[Gpu],
    calibration: Reference | None = None,
    *,
    strict: bool = False,
    correction: Calibration | None = None,
) -> Timing:
    if kernels is None and calibration is None:
        return Datasheet(calibration=correction)
    if kernels is None:
        timing = datasheet_with(calibration)
        fitted = timing.calibration
        names = [gpu.name.casefold() for gpu in gpus]
        if fitted and not fitted.has_slowdown and fitted.gpu.casefold() not in names:
            cause = f"has only speed-ups, which hold for {fitted.gpu}. That is not among the GPUs."
            raise InputError(cause, option="calibration")
        return timing
    if calibration is not None:
        raise InputError(
            "adjusts the default times, which --kernels replaces.", option="calibration"
        )
    folder = user_path(kernels)
    found = gpus_with_tables(folder)
    tables = {}
    for gpu in gpus:
        if (name := gpu.name.casefold()) not in found:
            cause = f"has tables for {listed(found)}, but none for {gpu.name}."
            raise InputError(cause, place=str(folder))
        tables[gpu.name] = read_tables(folder, name)
    return Measured(tables, strict)


def measured_gpus(kernels: Reference) -> list[str]:
    """The catalogue's GPUs that the folder has tables for."""
    found = gpus_with_tables(user_path(kernels))
    if known := [name for name in found if name in catalogue.gpus()]:
        return known
    cause = f"the tables are for {listed(found)}, which the catalogue lacks. Give its GPU file."
    raise InputError(cause, option="gpu")


def role_with(kernels: Reference | None, role: Arrangement | None) -> Arrangement:
    """The role asked for, or the default that suits the source of times."""
    if kernels is None:
        return role or "both"
    if role not in (None, "decode"):
        raise InputError("kernel tables time decode only. Use --role decode.", option="role")
    return "decode"
