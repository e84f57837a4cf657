"""One layer's timeline: compute above, links below."""

from rich.console import Group
from rich.text import Text

from planner.report.terminal import Phrases, facts, indented
from planner.report.words import figure
from planner.spec.deployment import Estimate, Timeline

_CELLS = 68
_PENS = {
    "qkv": ("q", "QKV", "blue"),
    "attention": ("a", "attention", "cyan"),
    "output": ("o", "output", "blue"),
    "shared": ("f", "feed-forward", "green"),
    "up": ("u", "experts up", "magenta"),
    "down": ("d", "experts down", "bright_magenta"),
    "elementwise": ("e", "element-wise", "dim"),
    "host": ("h", "host", "dim"),
    "attention_reduce": ("R", "all-reduce", "yellow"),
    "feed_forward_reduce": ("R", "all-reduce", "yellow"),
    "dispatch": ("D", "dispatch", "bright_yellow"),
    "combine": ("C", "combine", "bright_yellow"),
}


def timeline_block(estimate: Estimate) -> Group:
    timeline = estimate.timeline
    title = f"One layer: {figure(timeline.duration_us)} µs"
    if estimate.role == "both":
        title += " with no prompt"
    if estimate.overlap != "none":
        hidden, links = figure(timeline.hidden_us), figure(timeline.link_us)
        title += f"; overlap hides {hidden} of {links} µs on links"
    notes = [
        f"{timeline.layers} of the {timeline.total_layers} layers are like it: {timeline.kind}."
    ]
    if timeline.microbatches > 1:
        notes.append(
            "The legend sums both microbatches. As one computes, the links carry the other."
        )
    spent: dict[tuple[str, str, str], float] = {}
    for activity in timeline.activities:
        pen = _PENS[activity.operator]
        spent[pen] = spent.get(pen, 0) + activity.end_us - activity.start_us
    keys = [
        Text.assemble((letter, colour), f" {name} {figure(us)}")
        for (letter, name, colour), us in spent.items()
    ]
    return Group(
        Text(title, "bold"),
        facts([(lane, _lane(timeline, lane)) for lane in ("compute", "links")]),
        indented(Phrases(keys)),
        *(indented(Text(note, "dim")) for note in notes),
    )


def _lane(timeline: Timeline, lane: str) -> Text:
    cells = [("·", "dim")] * _CELLS
    for activity in timeline.activities:
        if activity.lane == lane:
            start, end = (
                round(us / timeline.duration_us * _CELLS)
                for us in (activity.start_us, activity.end_us)
            )
            letter, _, colour = _PENS[activity.operator]
            cells[start:end] = [(letter, colour)] * (end - start)
    return Text.assemble(*cells, no_wrap=True, overflow="crop")
