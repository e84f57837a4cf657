"""`planner.roofline` and `planner.score_roofline`: check the options, and fit η."""

from collections.abc import Mapping
from typing import Unpack

from planner.features.methods import roofline as method
from planner.features.methods.options import ETA, Fit, PointOptions
from planner.features.methods.roofline import MeasuredPoint, OperatingPoint, Roofline, RooflineScore
from planner.question.effects import unused
from planner.question.models import resolve_model
from planner.question.options import Amount
from planner.question.table import parsed
from planner.readers.delimited import unread_notes
from planner.readers.table import read_rows
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, located, unknown
from planner.spec.files import from_options
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.units import GIGA

# A tenth of the article's fit.
_LEAST_LIKELY_ETA = 0.03
_DIAGNOSTIC = (
    "This is a diagnostic of the bottleneck, not a forecast: its one η has missed other "
    'platforms by 40%. Use "planner estimate" to predict.'
)


def roofline(
    model: Reference,
    *,
    gpu: Reference,
    eta: Amount | None = None,
    anchor: Amount | Mapping[str, Amount] | None = None,
    **options: Unpack[PointOptions],
) -> Roofline:
    """The three times of one step, the roof, and the throughput and TPOT that it predicts.

    `anchor` fits η to a measurement: tokens a second per GPU at this point, or the columns of
    another point, as in `{"gpu": "h800", "batch": 96, "context": 4989, "measured": 1850}`.
    """
    shape = resolve_model(model)
    with located(option="gpu"):
        device = catalogue.find_gpu(gpu)
    point = from_options(OperatingPoint, {"gpu": device.name, **options})
    _check(shape, point)
    given = parsed(Fit, {"eta": eta})["eta"]
    if anchor is not None and given is not None:
        raise InputError("give eta or anchor, not both.")
    if anchor is not None:
        efficiency = _fitted(shape, [_anchor(shape, anchor, device, point)])
        origin = "η is fitted to the anchor."
    else:
        efficiency = given or ETA[point.role]
        origin = (
            "η is yours."
            if given
            else "η is the article's fit on H800. Set yours with --eta or --anchor."
        )
    notes = (_DIAGNOSTIC, origin, _weights_note(shape, point), *_of_links(shape, options))
    caution = None if anchor is None else _doubt(efficiency)
    return method.roofline(shape, device, point, efficiency).model_copy(
        update={"assumptions": notes, "caution": caution}
    )


def score_roofline(
    model: Reference,
    points: Reference,
    *,
    fit_on: str | None = None,
    margin: Amount | None = None,
    **options: Unpack[PointOptions],
) -> RooflineScore:
    """Fit η to one GPU type's rows of a CSV, by default the first's, and score the others.

    An option stands for each cell of its column that is empty or absent.
    """
    shape, path = resolve_model(model), catalogue.find_file(points)
    defaults = {name: value for name, value in options.items() if value is not None}
    any_row = {
        "gpu": "",
        "batch": 1,
        "context": 1,
        "positions": 17 if "accepted" in defaults else 1,
    }
    typed = from_options(OperatingPoint, any_row | defaults)
    _check(shape, typed)
    unread: list[str] = []
    with located(place=str(path)):
        rows = read_rows(path, MeasuredPoint, defaults=defaults, exact=True, unread=unread)
        measurements = [(catalogue.find_gpu(row.gpu, path.parent), row) for row in rows]
        names = list(dict.fromkeys(gpu.name for gpu, _ in measurements))
        if len(names) < 2:
            raise InputError("has one GPU type: a second is needed to score the fit on.")
        if len({row.role for row in rows}) > 1:
            raise InputError("mixes decode and prefill, and each has an η of its own.")
    for row in rows:
        try:
            _check(shape, row)
        except InputError as error:
            place = f"{path}, {row.gpu} at batch {row.batch:,}, {error.option}"
            raise InputError(error.cause, place=place) from None
    notes = [_DIAGNOSTIC, *dict.fromkeys(_weights_note(shape, row) for row in rows)]
    notes += unread_notes(unread)
    replaced = (n for n in defaults if all(getattr(row, n) != getattr(typed, n) for row in rows))
    notes += unused(defaults, replaced, f"where each row of {path.name} has its own")
    notes += _of_links(shape, options)
    fitted_on = catalogue.name_of(fit_on) if fit_on else names[0]
    if fitted_on not in names:
        raise InputError(unknown("GPU of the file", fit_on, names), option="fit_on")
    eta = _fitted(shape, [(gpu, row) for gpu, row in measurements if gpu.name == fitted_on])
    share_kept = parsed(Fit, {"margin": margin})["margin"]
    scored, platforms = method.score(shape, measurements, fitted_on, eta, share_kept)
    return RooflineScore(
        model=shape.name,
        model_title=shape.title,
        fitted_on=fitted_on,
        eta=eta,
        gate=method.GATE,
        margin=share_kept,
        passes=all(platform.passes for platform in platforms),
        rows=tuple(scored),
        platforms=tuple(platforms),
        caution=_doubt(eta),
        assumptions=tuple(notes),
    )


def _of_links(model: Model, options: Mapping[str, object]) -> list[str]:
    names = () if model.expert_layers else ("dispatch_scale", "remote_share", "link_latency")
    return unused(options, names, "on a model that has no experts")


def _fitted(model: Model, anchors: list[method.Measurement]) -> float:
    eta = method.fit_eta(model, anchors)
    if eta > 1:
        raise InputError(
            f"the measurement is {eta:.3g} times the roof. Is it per GPU, and per phase?"
        )
    return eta


def _doubt(eta: float) -> str | None:
    if eta >= _LEAST_LIKELY_ETA:
        return None
    return (
        f"The measurement is only {eta:.2g} of the roof, where the article finds "
        f"{min(ETA.values()):.2f} to {max(ETA.values()):.2f}. Is it tokens a second per GPU, and "
        "not per user?"
    )


def _check(model: Model, point: OperatingPoint) -> None:
    if point.context > model.max_context:
        cause = f"{model.title} takes at most {model.max_context:,} tokens, not {point.context:,}."
        raise InputError(cause, option="context")
    if not point.distinct_experts:
        return
    if not model.expert_layers:
        raise InputError(f"{model.title} has no experts.", option="distinct_experts")
    routed = method.routed_parameters(model)
    if point.active_parameters and point.active_parameters < routed:
        raise InputError(
            f"must be at least the {routed / GIGA:.3g} B of a token's routed experts, which the "
            "distinct experts replace.",
            option="active_parameters",
        )


def _anchor(
    model: Model, anchor: Amount | Mapping[str, Amount], gpu: Gpu, point: OperatingPoint
) -> method.Measurement:
    if isinstance(anchor, str) and "=" in anchor:
        anchor = {k.strip(): v for k, _, v in (pair.partition("=") for pair in anchor.split(","))}
    try:
        if not isinstance(anchor, Mapping):
            return gpu, from_options(MeasuredPoint, {**dict(point), "measured": anchor})
        same_model = {"role": point.role, "active_parameters": point.active_parameters}
        other = from_options(MeasuredPoint, {**same_model, **anchor})
        _check(model, other)
        return catalogue.find_gpu(other.gpu), other
    except InputError as error:
        raise InputError(str(error), option="anchor") from None


def _weights_note(model: Model, point: OperatingPoint) -> str:
    active = (point.active_parameters or method.multiplied_parameters(model)) / GIGA
    if point.weight_bytes:
        read = f"{point.weight_bytes / GIGA:.3g} GB of weights are read a step"
    elif point.distinct_experts:
        read = f"the distinct experts hit are read, spread over {point.distinct_experts} GPUs"
    else:
        read = "they are read once a step"
    return f"{active:.3g} B parameters are active, and {read}."
