"""The page's form, made from the option table, and the files that the page loads."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import jinja2

from planner.features.explore.options import OF_PAGE
from planner.question.options import SECTIONS, START
from planner.question.scenario import EITHER_OR
from planner.question.table import Option
from planner.report.words import hourly, printable
from planner.spec import catalogue

_FIRST = (
    "model",
    "speed",
    "ttft",
    "rate",
    "input",
    "output",
    "trace",
    "scale",
    "cloud",
    "gpu",
    "price",
)
EXPORTS = {
    "command": ("Command", "plan.sh"),
    "scenario": ("Scenario file", "scenario.toml"),
    "script": ("Launch script", "launch.sh"),
    "kubernetes": ("Kubernetes", "servers.yaml"),
    "compose": ("Compose", "compose.yaml"),
    "kserve": ("KServe", "kserve.yaml"),
    "report": ("Saved report", "report.html"),
}
"""By job, its button and the name of its file."""


class _Gpu(NamedTuple):
    name: str
    title: str
    list_price: str


def page(started_with: Mapping[str, str]) -> str:
    first = {name: OF_PAGE[name] for name in _FIRST}
    first |= {name: row for name, row in OF_PAGE.items() if row.section == START}
    sections: dict[str, dict[str, Option]] = {title: {} for title in SECTIONS}
    for name, row in OF_PAGE.items():
        if row.help and name not in first:
            sections[row.section or SECTIONS[-1]][name] = row
    gpus = [
        _Gpu(gpu.name, gpu.title, hourly(quote.usd_per_hour) if quote else "none listed")
        for gpu in catalogue.gpus().values()
        for quote in [gpu.prices.get("on-demand")]
    ]
    settings = {
        "start": {name: printable(value) for name, value in started_with.items()},
        "rivals": EITHER_OR,
        "byGpu": [name for name, row in OF_PAGE.items() if row.scope == "gpu"],
    }
    rows = {"first": first, "sections": sections}
    return _render("explore.html", **rows, gpus=gpus, exports=EXPORTS, settings=settings)


@cache
def assets() -> dict[str, tuple[str, str]]:
    """By name, the text and the media type."""
    from plotly.offline import get_plotlyjs

    own = files(__package__) / "static"
    texts = {file.name: file.read_text("utf-8") for file in own.iterdir()}
    texts |= {name: _render(name) for name in ("report.css", "report.js")}
    texts["plotly.js"] = get_plotlyjs()
    return {
        name: (text, "text/css" if name.endswith(".css") else "text/javascript")
        for name, text in texts.items()
    }


def _render(template: str, **values: object) -> str:
    loaders = [jinja2.PackageLoader(package) for package in (__package__, "planner.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
