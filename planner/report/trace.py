"""One trace's figures."""

from rich.console import Group, RenderableType
from rich.text import Text

from planner.report.sparkline import Sparkline
from planner.report.terminal import Phrases, facts, page, table
from planner.report.words import figure, given, percent
from planner.spec.trace import Spread, TraceFacts


def trace_page(trace: TraceFacts) -> RenderableType:
    title = trace.name + f", {given(trace.scale)} times as fast" * (trace.scale != 1)
    windows = {
        "10 s": trace.peak_rate_10s,
        "a minute": trace.peak_rate_minute,
        "an hour": trace.peak_rate_hour,
    }
    peaks = [
        f"{figure(rate)} req/s over {window} ({rate / trace.rate:,.1f}×)"
        for window, rate in windows.items()
        if rate
    ]
    skipped = [f"{count:,} {reason}" for reason, count in trace.skipped.items()]
    reuse = trace.prefix_reuse
    rows = [
        ("requests", f"{trace.requests:,} in {_period(trace.duration_s)}"),
        ("mean rate", f"{figure(trace.rate)} req/s"),
        ("peaks", Phrases(peaks) if peaks else None),
        ("prefix reuse", None if reuse is None else f"{percent(reuse)} of input tokens"),
        ("rows skipped", Phrases(skipped) if skipped else None),
        ("assumed", trace.doubt),
    ]
    lengths = table(
        ["tokens", *(f">{name}" for name in Spread.model_fields)],
        (
            [name, *(f"{value:,.0f}" for _, value in spread)]
            for name, spread in (("input", trace.input), ("output", trace.output))
        ),
    )
    step = _period(trace.duration_s / len(trace.rates))
    plot = Sparkline(f"req/s, in steps of {step}", trace.rates, trace.duration_s, merge="mean")
    return page(Group(Text(title, "bold"), facts(rows)), lengths, plot)


def _period(seconds: float) -> str:
    units = (("days", 86400), ("h", 3600), ("min", 60))
    name, unit = next(((n, u) for n, u in units if seconds >= 2 * u), ("s", 1))
    return f"{figure(seconds / unit)} {name}"
