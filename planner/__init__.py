"""The cheapest way to serve an LLM at a given speed, proven by CP-SAT.

The names in `__all__` are the public API. Every subpackage is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planner.api.browsing import catalogue, show
    from planner.api.calibrating import calibrate
    from planner.api.estimating import estimate
    from planner.api.launching import launch
    from planner.api.measuring import measure
    from planner.api.napkins import napkin
    from planner.api.planning import frontier, plan
    from planner.api.replaying import replay
    from planner.api.rooflines import roofline, score_roofline
    from planner.api.saved import load_plan
    from planner.api.scheduling import schedule
    from planner.api.sweeping import sweep
    from planner.api.validating import validate
    from planner.api.varying import whatif
    from planner.report.saving import save_report
    from planner.spec.calibration import Calibrated
    from planner.spec.deployment import Estimate
    from planner.spec.errors import InputError
    from planner.spec.gpu import Gpu
    from planner.spec.launch import Launch
    from planner.spec.listing import Catalogue, ModelFacts
    from planner.spec.measurement import Measurement
    from planner.spec.napkin import Napkin
    from planner.spec.plan import Frontier, Plan, Pool, Replay
    from planner.spec.roofline import Roofline, RooflineScore
    from planner.spec.schedule import Schedule
    from planner.spec.sweep import Sweep
    from planner.spec.trace import TraceFacts
    from planner.spec.validation import Validation
    from planner.spec.whatif import WhatIf

__version__ = "0.1.0"

__all__ = [
    "Calibrated",
    "Catalogue",
    "Estimate",
    "Frontier",
    "Gpu",
    "InputError",
    "Launch",
    "Measurement",
    "ModelFacts",
    "Napkin",
    "Plan",
    "Pool",
    "Replay",
    "Roofline",
    "RooflineScore",
    "Schedule",
    "Sweep",
    "TraceFacts",
    "Validation",
    "WhatIf",
    "calibrate",
    "catalogue",
    "estimate",
    "frontier",
    "launch",
    "load_plan",
    "measure",
    "napkin",
    "plan",
    "replay",
    "roofline",
    "save_report",
    "schedule",
    "score_roofline",
    "show",
    "sweep",
    "validate",
    "whatif",
]

# Names are imported on first use, so that `planner --help` loads neither numpy nor CP-SAT.
_HOMES = {
    "api.browsing": ("catalogue", "show"),
    "api.calibrating": ("calibrate",),
    "api.estimating": ("estimate",),
    "api.launching": ("launch",),
    "api.measuring": ("measure",),
    "api.napkins": ("napkin",),
    "api.planning": ("frontier", "plan"),
    "api.replaying": ("replay",),
    "api.rooflines": ("roofline", "score_roofline"),
    "api.saved": ("load_plan",),
    "api.scheduling": ("schedule",),
    "api.sweeping": ("sweep",),
    "api.validating": ("validate",),
    "api.varying": ("whatif",),
    "report.saving": ("save_report",),
    "spec.calibration": ("Calibrated",),
    "spec.deployment": ("Estimate",),
    "spec.errors": ("InputError",),
    "spec.gpu": ("Gpu",),
    "spec.launch": ("Launch",),
    "spec.listing": ("Catalogue", "ModelFacts"),
    "spec.measurement": ("Measurement",),
    "spec.napkin": ("Napkin",),
    "spec.plan": ("Frontier", "Plan", "Pool", "Replay"),
    "spec.roofline": ("Roofline", "RooflineScore"),
    "spec.schedule": ("Schedule",),
    "spec.sweep": ("Sweep",),
    "spec.trace": ("TraceFacts",),
    "spec.validation": ("Validation",),
    "spec.whatif": ("WhatIf",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"planner.{home}"), name)
        raise AttributeError(f"module 'planner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
