"""`list` and `show`."""

from pathlib import Path

from planner.physics.cache import unsharded_sequence_bytes
from planner.physics.weights import active_parameters, checkpoint_bytes, parameters
from planner.spec import catalogue as shipped
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, unknown
from planner.spec.files import read_toml
from planner.spec.gpu import Gpu
from planner.spec.listing import Catalogue, ModelFacts
from planner.spec.model import Model
from planner.spec.units import GIB

_PAST_EVERY_WINDOW = 1e8


def catalogue() -> Catalogue:
    """The models, GPUs and scenarios that can be named: what `planner list` prints."""
    return Catalogue(
        models=tuple(map(_facts, shipped.models().values())),
        gpus=tuple(shipped.gpus().values()),
        scenarios=tuple(shipped.scenarios()),
    )


def show(name: Reference) -> ModelFacts | Gpu:
    """One model or GPU, by its name or its file."""
    if shipped.is_path(name):
        is_gpu = shipped.kind_of(read_toml(Path(name).expanduser())) == "GPU"
    else:
        names = [*shipped.model_names(), *shipped.gpus()]
        if shipped.name_of(name) not in names:
            raise InputError(unknown("model or GPU", name, names, see=shipped.SEE_LIST))
        is_gpu = shipped.name_of(name) in shipped.gpus()
    return shipped.find_gpu(name) if is_gpu else _facts(shipped.find_model(name))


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
