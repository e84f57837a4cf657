"""The numbers of an answer. Their bounds hold when it is loaded, as it may have been edited."""

from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from planner.spec.units import MAX_GPUS, MAX_TOKENS, within

FROM_FILE = "from a file"
"""The context of a validation of what was read, as against what was computed."""


def loaded(least: float, most: float) -> AfterValidator:
    def check(value: float, info: ValidationInfo) -> float:
        return within(value, least, most, value) if info.context == FROM_FILE else value

    return AfterValidator(check)


Figure = Annotated[float, loaded(0, 1e18)]
Signed = Annotated[float, loaded(-1e18, 1e18)]
Positive = Annotated[float, loaded(1e-9, 1e12)]
Fraction = Annotated[float, loaded(0, 1)]
Count = Annotated[int, loaded(0, 1e18)]
Gpus = Annotated[int, loaded(1, MAX_GPUS)]
Length = Annotated[int, loaded(1, MAX_TOKENS)]
MeanLength = Annotated[float, loaded(1, MAX_TOKENS)]
