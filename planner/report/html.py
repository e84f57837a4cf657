"""Blocks as HTML: a page that needs no network, or a notebook's cell. All text is escaped."""

import re
from dataclasses import asdict
from functools import cache, partial

import jinja2
from markupsafe import Markup

from planner.report import words
from planner.report.axes import axes_of, near_points
from planner.report.blocks import Chart, Heading, Report, TimeSeries

# A browser would break a name or a flag at these marks, and "8 × H100 SXM" at its spaces.
_NAME = re.compile(
    r"(?<!\S)((?:\S+ × )+\S+(?:(?<!,) [A-Z][A-Z\d]+\b,?(?!\S))*|\S*[-/=]\S+"
    r"|[\d.,]+ m?s(?!\S))"
)
_LONGEST_NAME = 60


def render(report: Report) -> str:
    """A whole page, with interactive charts."""
    titles = (block.parts[0] for block in report if isinstance(block, Heading))
    subject = words.printable(next(titles, "planner"))
    return _environment().get_template("report.html").render(report=report, subject=subject)


def render_live(report: Report) -> str:
    """A part of the explorer's page, in which each `Advice` is a button."""
    return _environment().get_template("report.html").render(report=report, is_live=True)


def render_cell(report: Report) -> str:
    """For a notebook: no script, and no style that reaches outside the answer."""
    return _environment().get_template("notebook.html").render(report=report, is_cell=True)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("planner.report"),
        autoescape=True,
        finalize=partial(_escaped, newline=Markup("<br>")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["verbatim"] = partial(_escaped, newline=Markup("\n"))
    environment.globals |= {"words": words, "outline": _outline, "plotly": _plotly, "axes": axes_of}
    environment.filters["unbroken"] = partial(_unbroken, newline=Markup("<br>"))
    environment.filters["unbroken_code"] = partial(_unbroken, newline=Markup("\n"))
    environment.globals |= {"is_live": False, "is_cell": False, "chart_data": _chart_data}
    return environment


def _escaped(value: object, newline: Markup) -> Markup:
    if isinstance(value, Markup):
        return value
    return newline.join(map(words.printable, str(value).split("\n")))


def _unbroken(text: str, newline: Markup) -> Markup:
    """Each name is a box, which wraps only if it is wider than a line. No character is added, so
    a command is copied as it was written."""
    parts = []
    for index, part in enumerate(_NAME.split(text)):
        is_name = index % 2 and len(part) <= _LONGEST_NAME
        escaped = _escaped(part, newline)
        parts.append(Markup('<span class="name">{}</span>').format(escaped) if is_name else escaped)
    return Markup().join(parts)


def _chart_data(chart: Chart) -> dict[str, object]:
    """For the page's script. `near` has the points that each view opens on."""
    near = [[asdict(point) for point in near_points(chart, view)] for view in chart.views]
    return asdict(chart) | {"near": near}


def _outline(series: TimeSeries) -> tuple[float, str]:
    """The top of the axis, and the path around the area in a box of 1000 by 100."""
    top, step = max([series.top, *series.values]) or 1, 1000 / max(len(series.values), 1)
    heights = enumerate((100 * (1 - value / top) for value in series.values), start=1)
    return top, "M0 100" + "".join(f"V{y:.1f}H{i * step:.1f}" for i, y in heights) + "V100Z"


def _plotly() -> Markup:
    """5 MB, so only a page with a chart asks for it."""
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())
