"""The options of `capacity`: its own, and those of `plan` that change what GPUs can serve."""

from planner.question.options import ONE_GPU, PLAN, PRICES, START

DEFAULT_SPEED = 20
"""Tokens a second: a few times as fast as people read."""

# The GPUs are given, so nothing is priced or chosen; and a trace or a job has no users.
_NO_EFFECT = (
    *(name for name, row in PLAN.items() if row.section == PRICES),
    *("cloud", "price", "budget", "stock", "max_gpus", "power", "mix", "within"),
    *("trace", "trace_model", "scale", "requests", "deadline", "service", "kernels"),
)

_OWN = {
    "gpu": ONE_GPU.but(is_required=True),
    "gpus": PLAN["max_gpus"].but(help="How many you have.", section=START, is_required=True),
    "users": PLAN["users"].but(help="Mark what serves so many people at once.", section=START),
    "rate": PLAN["rate"].but(help="Mark what serves so many requests a second."),
    "speed": PLAN["speed"].but(unset=str(DEFAULT_SPEED)),
    "weights": PLAN["weights"].but(unset="each that is published"),
    "role": PLAN["role"].but(
        help="both (aggregated), split (disaggregated) or decode.", unset="both or split"
    ),
}
CAPACITY = _OWN | {n: row for n, row in PLAN.items() if n not in _NO_EFFECT and n not in _OWN}
