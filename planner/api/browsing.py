"""`list` and `show`."""

from pathlib import Path

from planner.api.models import SEE_MODELS, resolve_model
from planner.api.traffic import trace_facts
from planner.physics.cache import unsharded_sequence_bytes
from planner.physics.weights import active_parameters, checkpoint_bytes, parameters
from planner.readers.traces import is_trace
from planner.spec import catalogue as shipped
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, unknown
from planner.spec.files import read_toml
from planner.spec.gpu import Gpu
from planner.spec.listing import Catalogue, ModelFacts
from planner.spec.model import Model
from planner.spec.progress import Progress
from planner.spec.trace import TraceFacts
from planner.spec.units import GIB

_PAST_EVERY_WINDOW = 1e8


def catalogue() -> Catalogue:
    """The models, GPUs and scenarios that can be named: what `planner list` prints."""
    return Catalogue(
        models=tuple(map(_facts, shipped.models().values())),
        gpus=tuple(shipped.gpus().values()),
        scenarios=tuple(shipped.scenarios()),
    )


def show(
    name: Reference, *, scale: float | str | None = None, progress: Progress | None = None
) -> ModelFacts | Gpu | TraceFacts:
    """One GPU, by its name or its file; any MODEL; or a trace, arriving `scale` times as fast."""
    is_listed = shipped.name_of(name) in (*shipped.model_names(), *shipped.gpus())
    if not is_listed and is_trace(shipped.find_file(name)):
        return trace_facts(name, scale, progress)
    if scale is not None:
        raise InputError(f"applies to a trace, and {name} is not one.", option="scale")
    if shipped.is_toml(name):
        is_gpu = shipped.kind_of(read_toml(Path(name).expanduser())) == "GPU"
    else:
        is_gpu = shipped.name_of(name) in shipped.gpus()
    if is_gpu:
        return shipped.find_gpu(name)
    try:
        return _facts(resolve_model(name))
    except InputError as error:
        if error.place:
            raise
    # Only a name that is not known has no place, and it may have been meant for a GPU.
    names = [*shipped.model_names(), *shipped.gpus()]
    raise InputError(unknown("model or GPU", name, names, see=SEE_MODELS))


def _facts(model: Model) -> ModelFacts:
    kept = unsharded_sequence_bytes(model, _PAST_EVERY_WINDOW)
    per_token = round(unsharded_sequence_bytes(model, _PAST_EVERY_WINDOW + 1) - kept)
    return ModelFacts(
        **dict(model),
        parameters=parameters(model),
        active_parameters=active_parameters(model),
        weights_gib=checkpoint_bytes(model, model.weights.dtype) / GIB,
        kv_bytes_per_token=per_token,
        fixed_bytes_per_sequence=round(kept - per_token * _PAST_EVERY_WINDOW),
    )
