"""Values of options, from Python or already parsed, spelt as the command line takes them."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from planner.question.options import AIMS, PLAN
from planner.question.table import Option
from planner.spec.catalogue import Reference
from planner.spec.invocation import Invocation
from planner.spec.periods import Periodic
from planner.spec.redaction import without_logins
from planner.spec.traffic import Distribution
from planner.spec.units import GIB, typed_time


def invocation_of(model: Reference, given: Mapping[str, Any]) -> Invocation:
    """The options of `plan` that were given, once they are known to be valid."""
    options: dict[str, str | bool] = {}
    for name, row in (PLAN | AIMS).items():
        value = given.get(name)
        if value is None:
            continue
        if row.is_switch:
            # Only the scenario's own settings have a --no- flag.
            if (is_on := row.parse(name, value)) or row.scope == "settings":
                options[name] = is_on
        elif text := storable(spelt(value, row), may_be_url=name == "draft"):
            options[name] = text
    price = given.get("api_price")
    return Invocation(
        model=storable(os.fspath(model), may_be_url=True),
        options=options,
        api_price=storable(spelt(price), may_be_url=False) if price else None,
    )


def spelt(value: object, row: Option | None = None) -> str:
    """A time or a size gets its unit from the option's `row`."""
    metavar = row.metavar if row else ""
    match value:
        case str() | os.PathLike():
            return str(os.fspath(value))
        case Periodic():
            return value.text
        case Real() if metavar == "TIME":
            return typed_time(float(value))
        case Real() if metavar == "SIZE":
            return f"{float(value) / GIB:.15g}GiB"
        case Real() if not isinstance(value, Integral):
            return f"{float(value):.15g}"
        case Distribution() if value.mean:
            return spelt({"mean": value.mean, "sd": value.sd or 0})
        case Distribution():
            return spelt({f"p{p:g}": tokens for p, tokens in value.percentiles})
        case Mapping():
            return ",".join(f"{key}={spelt(inner)}" for key, inner in value.items())
        case Iterable():
            return ",".join(map(spelt, value))
    return str(value)


def storable(text: str, *, may_be_url: bool) -> str:
    """Plans are shared, so a URL loses its login. JSON cannot hold a file name's invalid bytes."""
    if may_be_url and not os.path.exists(text):  # noqa: PTH110
        text = without_logins(text)
    return text.encode(errors="replace").decode()
