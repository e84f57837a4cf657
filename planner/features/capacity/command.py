"""`planner capacity`."""

from typing import Annotated, Any

import planner
from planner.console.flags import Json, argument, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.features.capacity.options import CAPACITY
from planner.spec import catalogue

_MODELS = argument(
    "[MODEL]...",
    "Catalogue names, model files, configs or Hugging Face ids. Default: the catalogue.",
    catalogue.models,
)


@takes(CAPACITY)
def capacity(
    models: Annotated[list[str] | None, _MODELS] = None, as_json: Json = False, **options: Any
) -> None:
    """Find what your GPUs or your budget can serve, and to how many.

    For each model, in each weight dtype that is published for it: whether it fits, the layout, and
    the most users and requests a second. With a budget: the cheapest instances that serve the
    demand, or with none the most that it serves. Exits 1 if no model serves the demand.

    \b
    Example: what can four L40S serve to 50 people, or $3,000 a month to 30?
      planner capacity --gpu l40s --gpus 4 --people 50
      planner capacity --budget 3000/month --people 30
    """
    from planner.features.capacity.blocks import capacity_page, serving

    with explaining_errors(), progress_bar("Sizing") as progress:
        answer = planner.capacity(models, progress=progress, **options)
    present(answer, capacity_page, as_json, good=bool(serving(answer)))


COMMANDS = {"capacity": capacity}
