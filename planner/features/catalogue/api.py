"""`list` and `show`."""

import os

from planner.features.catalogue.answer import Catalogue, ModelFacts, TokenFacts, TraceFacts
from planner.features.catalogue.logs import log_facts
from planner.physics.cache import unsharded_sequence_bytes
from planner.physics.weights import active_parameters, checkpoint_bytes, parameters, published_bytes
from planner.question.demand import load_log, scale_of
from planner.question.models import SEE_MODELS, resolve_model
from planner.question.options import PLAN
from planner.question.table import given
from planner.readers.configs import refuse_gguf
from planner.readers.traces import is_trace
from planner.spec import catalogue as shipped
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.cloud import Cloud
from planner.spec.errors import InputError, unknown
from planner.spec.files import read_toml, user_path
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.units import GIB

_PAST_EVERY_WINDOW = 1e8


def catalogue() -> Catalogue:
    """The models, GPUs, clouds and scenarios that can be named, as `planner list` prints."""
    return Catalogue(
        models=tuple(map(_facts, shipped.models().values())),
        gpus=tuple(shipped.gpus().values()),
        clouds=tuple(shipped.clouds().values()),
        scenarios=tuple(shipped.scenarios()),
    )


def show(
    name: Reference,
    *,
    scale: float | str | None = None,
    trace_model: str | None = None,
    input: int | str | None = None,
    output: int | str | None = None,
    progress: Progress | None = None,
) -> ModelFacts | Gpu | Cloud | TraceFacts | TokenFacts:
    """A GPU or its file; a cloud or an instance; any MODEL; or a trace, `scale` times as fast.

    A mean `input` or `output` counts the requests of a usage report that has only tokens.
    """
    cloud = _cloud(name)
    is_listed = cloud or shipped.name_of(name) in (*shipped.model_names(), *shipped.gpus())
    if not is_listed:
        refuse_gguf(os.fspath(name), shipped.find_file(name))
    if not is_listed and is_trace(shipped.find_file(name)):
        times, lengths = scale_of(scale), given(PLAN, {"input": input, "output": output})
        return log_facts(load_log(name, model=trace_model, progress=progress), times, lengths)
    options = {"scale": scale, "trace_model": trace_model, "input": input, "output": output}
    for option in (option for option, value in options.items() if value is not None):
        raise InputError(f"applies to a trace, and {name} is not one.", option=option)
    if cloud:
        return cloud
    if shipped.is_toml(name):
        is_gpu = shipped.kind_of(read_toml(user_path(name))) == "GPU"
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
    names = [*shipped.model_names(), *shipped.gpus(), *shipped.clouds()]
    raise InputError(unknown("model or GPU", name, names, see=SEE_MODELS))


def _cloud(name: Reference) -> Cloud | None:
    """For an instance's name, its cloud with that instance alone."""
    if not shipped.find_instance(name):
        return shipped.cloud_names().get(shipped.name_of(name))
    cloud, instance = shipped.instance_names()[shipped.name_of(name)]
    return cloud.model_copy(update={"instances": {instance: cloud.instances[instance]}})


def _facts(model: Model) -> ModelFacts:
    kept = unsharded_sequence_bytes(model, _PAST_EVERY_WINDOW)
    per_token = round(unsharded_sequence_bytes(model, _PAST_EVERY_WINDOW + 1) - kept)
    return ModelFacts(
        **dict(model),
        parameters=parameters(model),
        active_parameters=active_parameters(model),
        weights_gib=checkpoint_bytes(model, model.weights.dtype) / GIB,
        checkpoint_gib=published_bytes(model) / GIB,
        kv_bytes_per_token=per_token,
        fixed_bytes_per_sequence=round(kept - per_token * _PAST_EVERY_WINDOW),
    )
