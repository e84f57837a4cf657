"""What a worker can be asked: an answer as JSON, the page's stages, or a file to take away."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

import planner
from planner.console.output import json_text
from planner.features.explore.blocks import figures_to_compare, live_page
from planner.features.explore.options import PRESOLVE
from planner.features.plan.api import plan_for
from planner.features.plan.backdrop import Backdrop, backdrop_of
from planner.features.plan.rivals import rivals_of
from planner.features.plan.saving import page_text
from planner.question.demand import load_log
from planner.question.models import resolve_model
from planner.question.offers import gpu_of, pairs_in
from planner.question.options import GPU_TERMS, PLAN, SERVICE, SETTINGS
from planner.question.scenario import FROM_TRACE, Source
from planner.question.spelling import invocation_of, spelt
from planner.question.table import given
from planner.question.writing import keys_as_written, scenario_text
from planner.readers.traces import is_trace
from planner.report.html import render_live
from planner.spec import catalogue
from planner.spec.base import Progress, split_commas
from planner.spec.choices import Format
from planner.spec.errors import InputError
from planner.spec.plan import Plan
from planner.spec.rival import Rival

Options = dict[str, Any]
Send = Callable[..., None]


def _progress(send: Send, doing: str) -> Progress:
    send(doing=doing)
    return lambda done, total: send(doing=doing, done=done, total=total)


def _as_json(function: str, options: Options, send: Send) -> str:
    options |= given({"presolve": PRESOLVE}, options)
    return json_text(getattr(planner, function)(**options, progress=_progress(send, "Solving")))


def _decision(options: Mapping[str, Any], progress: Progress) -> Plan:
    """The plan, without the searches for other options, which take most of `plan`'s time."""
    own: Any = {name: value for name, value in options.items() if name in PLAN}
    aims = options.get("maximize"), options.get("percentile")
    return plan_for(options["model"], own, *aims, progress, api_price=options.get("api_price"))


def _narrowed(options: Options) -> Options:
    """The options of `plan` for a question of the page, whose `only` keeps one of its GPU types."""
    options = dict(options)
    if (only := options.pop("only", None)) is None:
        return options
    only = catalogue.name_of(only)
    named = cast(list[str], split_commas(spelt(options.get("gpu", ""))))
    kept = [name for name in named if only in (name.casefold(), _type_of(name))]
    if named and not kept:
        raise InputError(f"{only} is not among the GPUs. Clear it, or add that.", option="only")
    for name in (name for name, row in PLAN.items() if row.scope == "gpu" and options.get(name)):
        pairs = pairs_in(options.pop(name), "3.20")
        if own := [f"{gpu}={value}" for gpu, value in pairs if _type_of(gpu.strip()) == only]:
            options[name] = ",".join(own)
    return options | {"gpu": ",".join(kept) or only}


def _type_of(name: str) -> str:
    """A name that only the scenario knows is already that of a type."""
    is_other = catalogue.is_path(name) or catalogue.find_instance(name)
    return catalogue.name_of(gpu_of(name).name if is_other else name)


def _placeholders(options: Options) -> dict[str, str]:
    """What an empty field stands for, where a scenario or a log takes the default's place."""
    scenario = Source(options["model"], {}).scenario
    each = [keys_as_written(service, SERVICE) for service in scenario["service"]]
    texts = {name: spelt(value) for name, value in keys_as_written(scenario, SETTINGS).items()}
    for name in dict.fromkeys(name for keys in each for name in keys):
        first, *others = {spelt(keys.get(name)) for keys in each}
        texts[name] = "by service" if others else first
    if any(service["hourly"] for service in scenario["service"]):
        texts["rate"] = "the day's peak"
    if options.get("trace") or "trace" in texts:
        texts |= dict.fromkeys(FROM_TRACE, "from the log")
    gpus = scenario["gpu"] or {}
    for name in GPU_TERMS:
        if terms := {gpu: value for gpu, table in gpus.items() if (value := table.get(name))}:
            texts[name] = spelt(terms)
    return texts | ({"gpu": ",".join(gpus)} if gpus else {})


def _read_upload(options: Options, send: Send) -> str:
    """The option that a file is for. One that cannot be read is refused at once."""
    path, option = Path(options["path"]), options["option"]
    if path.suffix.casefold() == ".toml":
        cause = "could name other files, so name it when you start planner explore."
        raise InputError(cause, place=path.name)
    if option == "model" or (
        not option and path.suffix.casefold() == ".json" and not is_trace(path)
    ):
        resolve_model(path)
        return "model"
    load_log(path, progress=_progress(send, "Reading"))
    return "trace"


def _page(options: Options, send: Send) -> None:
    """The decision first. The frontier follows, and then what other options and prices would do."""

    def show(plan: Plan, backdrop: Backdrop, rivals: Sequence[Rival] = ()) -> None:
        send(html=render_live(live_page(plan, backdrop, rivals, compared.get("only"))))

    compared, options = options, _narrowed(options)
    send(placeholders=_placeholders(options))
    plan = _decision(options, _progress(send, "Solving"))
    send(figures=figures_to_compare(plan))
    show(plan, Backdrop())
    doing = "Replaying the plan" if plan.tail else "Drawing the frontier"
    backdrop = backdrop_of(plan, options["model"], compared, _progress(send, doing))
    show(plan, backdrop)
    if plan.status != "optimal":
        return
    if len(plan.services) == 1:
        plan = planner.plan(**options, progress=_progress(send, "Trying other options"))
        show(plan, backdrop)
    show(plan, backdrop, rivals_of(plan, backdrop.frontier, _progress(send, "Pricing other GPUs")))


def _command(options: Options, send: Send) -> str:
    return shlex.join(["planner", "plan", *_arguments(options)]) + "\n"


def _scenario(options: Options, send: Send) -> str:
    return scenario_text(options.pop("model"), options)


def _launch(format: Format, options: Options, send: Send) -> str:
    options.pop("api_price", None)
    answer = planner.launch(options.pop("model"), format=format, **options)
    if not answer.text:
        raise InputError(f"there is nothing to launch: {answer.reason}")
    return answer.text


def _report(options: Options, send: Send) -> str:
    progress = _progress(send, "Solving")
    plan = planner.plan(**options, progress=progress)
    frontier, replay = backdrop_of(plan, options["model"], options, progress)
    command = shlex.join(["planner", "plan", *_arguments(options), "--html", "report.html"])
    return page_text(plan=plan, frontier=frontier, replay=replay, command=command)


def _arguments(options: Options) -> list[str]:
    return invocation_of(options["model"], options).with_api_price


def _export(write: Callable[[Options, Send], str], options: Options, send: Send) -> str:
    return write(_narrowed(options), send)


_EXPORTS: dict[str, Callable[[Options, Send], str]] = {
    "command": _command,
    "scenario": _scenario,
    "report": _report,
    **{format: partial(_launch, format) for format in get_args(Format)},
}
JOBS: dict[str, Callable[[Options, Send], str | None]] = {
    **{name: partial(_as_json, name) for name in ("plan", "frontier", "capacity")},
    "page": _page,
    "upload": _read_upload,
    **{name: partial(_export, write) for name, write in _EXPORTS.items()},
}


def warm_up() -> None:
    """Read the catalogue and build the schemas and templates, before anyone waits for them."""
    smallest = min(catalogue.models().values(), key=lambda model: model.hidden)
    plan = _decision({"model": smallest.name, "rate": 1, "tp": 1}, lambda done, total: None)
    render_live(live_page(plan, Backdrop()))
    json_text(plan)
