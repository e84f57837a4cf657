"""The parts of a saved report that show a replay."""

from typing import Any

from planner.report import fleet, replay
from planner.report.words import figure, sentence
from planner.spec.plan import Replay

_WIDTH, _HEIGHT = 1000, 100


def of_replay(own: Replay) -> dict[str, Any]:
    """In place of a plan's sections."""
    title, *conditions = replay.heading(own)
    return {
        "title": title,
        "conditions": ", ".join(conditions),
        "found": own.passes,
        "decision": replay.verdict(own),
        "notes": [f"{name.capitalize()}: {text}." for name, text in replay.replay_facts(own)],
        "tables": [
            ("Percentiles", replay.latency_rows(own, own.service.targets)),
            ("Pools", fleet.pool_rows(own.deployment)),
        ],
        "assumptions": own.assumptions,
    }


def charts(own: Replay) -> list[dict[str, str]]:
    """Each series as the outline of an area, in a box of `_WIDTH` by `_HEIGHT`."""
    drawn, seconds = [], own.timeline.seconds[-1]
    for series in replay.series(own):
        top, step = max(series.top or 0, *series.values) or 1, _WIDTH / len(series.values)
        heights = (_HEIGHT * (1 - value / top) for value in series.values)
        outline = "".join(f"V{y:.1f}H{i * step:.1f}" for i, y in enumerate(heights, start=1))
        drawn.append(
            {
                "title": sentence(series.title),
                "top": series.label(top),
                "end": f"{figure(seconds / 60)} min" if seconds >= 180 else f"{figure(seconds)} s",
                "path": f"M0 {_HEIGHT}{outline}V{_HEIGHT}Z",
            }
        )
    return drawn
