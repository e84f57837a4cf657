"""What every answer of a public function can do: show as its report, and give its rows."""

from importlib import import_module
from typing import Any, TypeAlias

from planner.spec.base import Spec

Row: TypeAlias = dict[str, str | int | float | bool | None]

# By class: its page under `features`, then the fields of which `to_rows` gives the first that is
# not empty; with none, the answer is one row. These are names because what draws is above `spec`.
SHOWN: dict[str, tuple[str, ...]] = {
    "Audit": ("audit.blocks.audit_page", "findings"),
    "Calibrated": ("accuracy.blocks.calibration_page", "figures"),
    "Capacity": ("capacity.blocks.capacity_page", "rows"),
    "Catalogue": ("catalogue.blocks.catalogue_page", "models"),
    "Cloud": ("catalogue.blocks.entry_page",),
    "Estimate": ("estimate.blocks.estimate_page",),
    "Frontier": ("plan.frontier_blocks.frontier_page", "points"),
    "Gpu": ("catalogue.blocks.entry_page",),
    "Launch": ("launch.blocks.launch_page", "commands"),
    "Measurement": ("measure.blocks.measure_page", "tables"),
    "ModelFacts": ("catalogue.blocks.entry_page",),
    "Napkin": ("methods.blocks.napkin_page",),
    "Plan": ("plan.blocks.plan_page", "pools"),
    "Replay": ("replay.blocks.replay_page", "timeline"),
    "Roofline": ("methods.blocks.roofline_page",),
    "RooflineScore": ("methods.blocks.score_page", "rows"),
    "Schedule": ("schedule.blocks.schedule_page", "hours"),
    "Sweep": ("methods.blocks.sweep_page", "rows"),
    "TokenFacts": ("catalogue.blocks.entry_page",),
    "TraceFacts": ("catalogue.blocks.entry_page",),
    "Validation": ("accuracy.blocks.validation_page", "rows"),
    "WhatIf": ("whatif.blocks.whatif_page", "cases", "sensitivities", "counterexample"),
}


class Answer(Spec):
    """A record that has a line in `SHOWN`. Its parts have no report, so they are plain `Spec`s."""

    def to_rows(self, table: str | None = None) -> list[Row]:
        """Flat dicts of scalars with the same keys, which `pandas.DataFrame` takes as they are.

        `table` names a field that lists records, where the answer's chief one is not wanted.
        """
        chief = _shown(self)[1:]
        rows: list[Row] = _loaded("report.rows.rows_of")(self, chief if table is None else [table])
        return rows

    def _repr_html_(self) -> str:
        return str(_loaded("report.html.render_cell")(_page(self)))

    def __rich__(self) -> Any:
        return _loaded("report.terminal.Printed")(_page(self))


def _shown(answer: Answer) -> tuple[str, ...]:
    return next(SHOWN[kind.__name__] for kind in type(answer).__mro__ if kind.__name__ in SHOWN)


def _page(answer: Answer) -> object:
    return _loaded(f"features.{_shown(answer)[0]}")(answer)


def _loaded(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"planner.{module}"), name)
