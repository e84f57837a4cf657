"""The options that each part of the server takes."""

from typing import Annotated

from planner.features.capacity.options import CAPACITY
from planner.question.options import AIMS, API_PRICE, AXIS, OUTPUT, PLAN, START
from planner.question.table import Option
from planner.spec import catalogue
from planner.spec.units import whole

USUAL_PORT = 8642
PORT = Option(
    "N",
    "The port on 127.0.0.1; 0 for any that is free.",
    OUTPUT,
    unset=f"{USUAL_PORT}, if it is free",
    kind=Annotated[int, whole(0, 65535)],
)

MODEL = Option(
    "NAME",
    "A catalogue name or a shipped scenario.",
    START,
    complete=(catalogue.models, catalogue.scenarios),
    is_required=True,
    kind=str,
    names_files=True,
)
OF_PLAN = PLAN | {"api_price": API_PRICE} | AIMS
_ONLY = Option(kind=str, names_files=True)
"""The GPU type of a point that was clicked. The plan is on it, and the chart keeps the others."""
OF_PAGE = {"model": MODEL} | OF_PLAN | {"only": _ONLY}

PRESOLVE = Option("", "If false, CP-SAT is given every layout and batch.", kind=bool)
_MODELS = MODEL.but(
    help="Catalogue names.", unset="the catalogue", is_required=False, kind=tuple[str, ...]
)
OF_API = {
    "plan": {"model": MODEL} | OF_PLAN | {"presolve": PRESOLVE},
    "frontier": {"model": MODEL, "axis": AXIS} | PLAN,
    "capacity": {"models": _MODELS} | CAPACITY,
}
"""By function of the Python API, the keywords that a request may give."""
