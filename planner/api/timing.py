"""Which source of operator times a command uses."""

from collections.abc import Iterable
from pathlib import Path

from planner.physics.datasheet import Datasheet
from planner.physics.measured import Measured
from planner.physics.operators import Timing
from planner.readers.kernels import gpus_with_tables, read_tables
from planner.spec import catalogue
from planner.spec.calibration import Calibration
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed
from planner.spec.files import from_file, read_toml
from planner.spec.gpu import Gpu

DECODE_ONLY = "Kernel tables time decode only, so this is a decode pool."


def datasheet_with(calibration: Reference | None) -> Datasheet:
    if calibration is None:
        return Datasheet()
    path = Path(calibration).expanduser()
    return Datasheet(calibration=from_file(Calibration, read_toml(path), path))


def timing_of(
    kernels: Reference | None,
    gpus: Iterable[Gpu],
    calibration: Reference | None = None,
    *,
    strict: bool = False,
) -> Timing:
    if kernels is None:
        timing = datasheet_with(calibration)
        own = timing.calibration
        if own and own.gpu.casefold() not in [gpu.name.casefold() for gpu in gpus]:
            raise InputError(
                f"is for {own.gpu}, which is not among the GPUs.", option="calibration"
            )
        return timing
    if calibration is not None:
        raise InputError(
            "adjusts the default times, which --kernels replaces.", option="calibration"
        )
    folder = Path(kernels).expanduser()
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
    found = gpus_with_tables(Path(kernels).expanduser())
    if known := [name for name in found if name in catalogue.gpus()]:
        return known
    cause = f"the tables are for {listed(found)}, which the catalogue lacks. Give its GPU file."
    raise InputError(cause, option="gpu")


def role_with(kernels: Reference | None, role: str | None) -> str:
    """The role asked for, or the default that suits the source of times."""
    if kernels is None:
        return role or "both"
    if role is not None and role.strip().casefold() != "decode":
        raise InputError("kernel tables time decode only. Use --role decode.", option="role")
    return "decode"
