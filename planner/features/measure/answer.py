"""What `measure` is asked to time, and what it wrote."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from planner.spec.answer import Answer
from planner.spec.base import Spec, one_or_more
from planner.spec.choices import Dtype
from planner.spec.deployment import Ways
from planner.spec.units import Dimension, whole

_ONE_OR_MORE = BeforeValidator(one_or_more)
_RISING = AfterValidator(lambda sizes: tuple(sorted(set(sizes))))
_Batch = Annotated[int, whole(1, 16_384)]
_BATCHES = tuple(2**power for power in range(9))
_Contexts = Annotated[tuple[Dimension, ...], Field(min_length=1), _ONE_OR_MORE, _RISING]


class Sizes(Spec):
    """The sizes at which to time a model. Those left as None are chosen from its shape."""

    tp: Annotated[tuple[Ways, ...], Field(min_length=1), _ONE_OR_MORE, _RISING] | None = None
    ep: Annotated[tuple[Ways, ...], Field(min_length=1), _ONE_OR_MORE, _RISING] | None = None
    batch: Annotated[tuple[_Batch, ...], Field(min_length=1), _ONE_OR_MORE, _RISING] = _BATCHES
    context: _Contexts | None = None
    weights: Dtype | None = None
    draft_tokens: Annotated[int, whole(0, 16)] = 0


class MeasuredTable(Spec):
    """One CSV file. `ran` is the dtype and library that timed it, or None if it has no rows."""

    kind: str
    path: str
    rows: int
    ran: str | None


class Measurement(Answer):
    """One run of `measure`. `gpu` is the name that its files start with."""

    model: str
    model_title: str
    gpu: str
    device: str
    folder: str
    tables: tuple[MeasuredTable, ...]
    note: str
    remarks: tuple[str, ...]
    """Where the tables hold less than was asked for, or something else."""
    command: str
    """A command line that plans with these tables."""
    gpu_file_needed: str | None
    """The GPU file to write before `command` works, if the catalogue lacks this device."""
