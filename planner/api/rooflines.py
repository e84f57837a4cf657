"""`roofline`."""

from collections.abc import Mapping
from typing import Annotated, TypedDict, Unpack

from planner.api.offers import blaming
from planner.api.options import Amount
from planner.methods import roofline as method
from planner.readers.table import read_rows
from planner.spec import catalogue
from planner.spec.base import Spec
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, unknown
from planner.spec.files import from_options
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.roofline import MeasuredPoint, OperatingPoint, Roofline, RooflineScore
from planner.spec.units import GIGA, Share, share

_DIAGNOSTIC = (
    "This is a diagnostic of what binds, not a forecast: its one η has missed other platforms by "
    '40%. Use "planner estimate" to predict.'
)


class PointOptions(TypedDict, total=False):
    """Each is the command line's option of that name."""

    role: str | None
    batch: Amount | None
    context: Amount | None
    positions: Amount | None
    accepted: Amount | None
    kv: str | None
    weights: str | None
    active_parameters: Amount | None
    weight_bytes: Amount | None
    distinct_experts: Amount | None
    dispatch_scale: Amount | None
    remote_share: Amount | None
    link_latency: Amount | None


class _Fit(Spec):
    eta: Share | None = None
    margin: Annotated[float, share(0, 0.999)] = 0.8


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
    shape = catalogue.find_model(model)
    with blaming(option="gpu"):
        device = catalogue.find_gpu(gpu)
    point = from_options(OperatingPoint, {"gpu": device.name, **options})
    _check_context(shape, point)
    given = from_options(_Fit, {"eta": eta}).eta
    if anchor is not None and given is not None:
        raise InputError("give eta or anchor, not both.")
    if anchor is not None:
        efficiency = _fitted(shape, [_anchor(shape, anchor, device, point)])
        origin = "η is fitted to the anchor."
    else:
        efficiency = given or method.ETA[point.role]
        origin = (
            "η is yours."
            if given
            else "η is the article's fit on H800. Set yours with --eta or --anchor."
        )
    notes = (_DIAGNOSTIC, origin, _weights_note(shape, point))
    return method.roofline(shape, device, point, efficiency).model_copy(
        update={"assumptions": notes}
    )


def score_roofline(
    model: Reference,
    points: Reference,
    *,
    fit_on: str | None = None,
    margin: Amount = 0.8,
    **options: Unpack[PointOptions],
) -> RooflineScore:
    """Fit η to one GPU type's rows of a CSV, by default the first's, and score the others.

    An option stands for each cell of its column that is empty or absent.
    """
    shape, path = catalogue.find_model(model), catalogue.find_file(points)
    defaults = {name: value for name, value in options.items() if value is not None}
    from_options(OperatingPoint, {"gpu": "", "batch": 1, "context": 1, "positions": 17} | defaults)
    with blaming(place=str(path)):
        rows = read_rows(path, MeasuredPoint, defaults=defaults, exact=True)
        measurements = [(catalogue.find_gpu(row.gpu, path.parent), row) for row in rows]
        names = list(dict.fromkeys(gpu.name for gpu, _ in measurements))
        if len(names) < 2:
            raise InputError("has one GPU type: a second is needed to score the fit on.")
        if len({row.role for row in rows}) > 1:
            raise InputError("mixes decode and prefill, and each has an η of its own.")
    fitted_on = catalogue.name_of(fit_on) if fit_on else names[0]
    if fitted_on not in names:
        raise InputError(unknown("GPU of the file", fit_on, names), option="fit_on")
    eta = _fitted(shape, [(gpu, row) for gpu, row in measurements if gpu.name == fitted_on])
    share_kept = from_options(_Fit, {"margin": margin}).margin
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
        assumptions=(_DIAGNOSTIC, *dict.fromkeys(_weights_note(shape, row) for row in rows)),
    )


def _fitted(model: Model, anchors: list[method.Measurement]) -> float:
    eta = method.fit_eta(model, anchors)
    if eta > 1:
        raise InputError(
            f"the measurement is {eta:.3g} times the roof. Is it per GPU, and per phase?"
        )
    return eta


def _check_context(model: Model, point: OperatingPoint) -> None:
    if point.context > model.max_context:
        raise InputError(
            f"{model.title} takes at most {model.max_context:,} tokens.", option="context"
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
