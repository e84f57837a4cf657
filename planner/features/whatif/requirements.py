"""Requirements on a plan, such as `cost_per_hour<=400`. They are parsed, and never run as code."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from planner.spec.errors import InputError, unknown
from planner.spec.periods import billing_period
from planner.spec.pool import Costed
from planner.spec.scenario import HOURS

_FIGURES: dict[str, Callable[[Costed], float | None]] = {
    "cost_per_hour": lambda plan: plan.cost_per_hour,
    "cost_per_day": lambda plan: plan.cost_per_hour and plan.cost_per_hour * HOURS,
    "cost_per_month": lambda plan: plan.cost_per_month,
    "cost_per_million_tokens": lambda plan: plan.cost_per_million_tokens,
    "total_cost": lambda plan: plan.total_cost,
    "hours": lambda plan: plan.hours,
    "gpus": lambda plan: plan.gpus,
    "speed": lambda plan: plan.speed,
    "tpot_ms": lambda plan: plan.speed and 1000 / plan.speed,
    "ttft_ms": lambda plan: plan.ttft_ms,
    "tokens_per_s_per_gpu": lambda plan: plan.tokens_per_s_per_gpu,
}
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}
_COMPARISONS |= {"<": operator.lt, ">": operator.gt}
_FORM = re.compile(r"\s*(\w+)\s*(<=|>=|==|<|>)\s*\$?(\d*\.?\d+)(k?)\s*(?:/\s*(\w+)\s*)?", re.ASCII)
_BILLS = ("cost", "cost_per_hour", "cost_per_day", "cost_per_month")


@dataclass(frozen=True)
class Requirement:
    figure: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _FORM.fullmatch(text.lower())):
            raise InputError(f'"{text}" is not a requirement. Write it like "cost_per_hour<=400".')
        figure, comparison, number, thousands, span = match.groups()
        if span and figure not in _BILLS:
            raise InputError(f'"{text}": only the bill takes a period, as in "cost<=3000/month".')
        if span or figure == "cost":
            if (period := billing_period(span or "")) is None:
                raise InputError(f'"{text}" must be per hour, day or month: "cost<=3000/month".')
            figure = f"cost_per_{period}"
        if figure not in _FIGURES:
            raise InputError(unknown("figure", figure, _FIGURES))
        return cls(figure, comparison, float(number) * (1000 if thousands else 1))

    def __str__(self) -> str:
        return f"{self.figure}{self.comparison}{self.limit:.15g}"

    def failure(self, plan: Costed) -> str | None:
        value = _FIGURES[self.figure](plan)
        if value is None:
            raise InputError(f"this question's plans have no {self.figure}.", option="require")
        holds = _COMPARISONS[self.comparison](value, self.limit)
        return (
            None
            if holds
            else f"{self.figure} is {value:,.6g}, not {self.comparison} {self.limit:,.15g}"
        )
