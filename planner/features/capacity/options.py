"""The options of `capacity`: its own, and those of `plan` that change what can be served."""

from planner.question.options import PLAN, PRICES, START

DEFAULT_SPEED = 20
"""Tokens a second: a few times as fast as people read."""

PRICING = ("cloud", "price", "prices", "spot", "region")
"""The options that count only with a budget."""

# The GPUs are all given or all rented; and a trace or a job has no users.
_NO_EFFECT = (
    *(name for name, row in PLAN.items() if row.section == PRICES and name not in PRICING),
    *("stock", "max_gpus", "power", "mix", "within"),
    *("trace", "trace_model", "scale", "requests", "deadline", "service", "kernels"),
)

_OWN = {
    "gpu": PLAN["gpu"].but(
        help="The GPU type that you have. With --budget, those to rent.", unset="with --budget, any"
    ),
    "gpus": PLAN["max_gpus"].but(
        help="How many you have. With --budget, the most to rent.", section=START
    ),
    "budget": PLAN["budget"].but(help="What you can spend, such as 3000/month.", section=START),
    "people": PLAN["people"].but(help="Mark what serves so many people at work.", section=START),
    "users": PLAN["users"].but(help="Mark what serves so many requests at once.", section=START),
    "rate": PLAN["rate"].but(help="Mark what serves so many requests a second."),
    "speed": PLAN["speed"].but(unset=str(DEFAULT_SPEED)),
    "weights": PLAN["weights"].but(unset="each that is published"),
    "role": PLAN["role"].but(
        help="both (aggregated), split (disaggregated) or decode.", unset="both or split"
    ),
}
CAPACITY = _OWN | {n: row for n, row in PLAN.items() if n not in _NO_EFFECT and n not in _OWN}
