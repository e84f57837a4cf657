"""The models, GPUs, clouds and scenarios that ship with the planner, and users' own files."""

import os
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from planner.spec.cloud import Cloud, CloudInstance
from planner.spec.errors import InputError, unknown
from planner.spec.files import from_file, read_shipped, read_toml, user_path
from planner.spec.gpu import Gpu
from planner.spec.model import MXFP4_GROUP, PARTS, Chat, Checkpoint, Model, Sibling, Variant

Reference = str | os.PathLike[str]
FileKind = Literal["model", "GPU", "scenario"]
Entry = TypeVar("Entry", Model, Gpu, Cloud)

SEE_LIST = 'Run "planner list" for the catalogue, or give a TOML file.'

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the data inside the package; a checkout has it beside the package.
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
_TELLTALE_KEYS: dict[FileKind, set[str]] = {
    "scenario": {"service", "services", "gpu"},
    "model": {"layers", "hidden", "vocabulary"},
    "GPU": {"memory_mib", "hbm_gb_s", "tflops"},
}


@cache
def models() -> dict[str, Model]:
    return {name: _named(Model, read_shipped(f), f) for name, f in _shipped("models").items()}


@cache
def gpus() -> dict[str, Gpu]:
    return {name: _named(Gpu, read_shipped(f), f) for name, f in _shipped("hardware").items()}


@cache
def clouds() -> dict[str, Cloud]:
    return {name: _named(Cloud, read_shipped(f), f) for name, f in _shipped("clouds").items()}


def cloud_names() -> dict[str, Cloud]:
    """Clouds by each name that they answer to."""
    return {name: cloud for cloud in clouds().values() for name in (cloud.name, *cloud.aliases)}


def find_cloud(name: str) -> Cloud:
    if cloud := cloud_names().get(name_of(name)):
        return cloud
    raise InputError(unknown("cloud", name, clouds()))


@cache
def instance_names() -> dict[str, tuple[Cloud, str]]:
    """By an instance's name in small letters: its cloud, and the name as that cloud writes it."""
    return {
        name.casefold(): (cloud, name) for cloud in clouds().values() for name in cloud.instances
    }


def find_instance(reference: Reference) -> CloudInstance | None:
    # Reading the clouds takes time that most questions need not spend.
    if name_of(reference) in gpus() or is_path(reference):
        return None
    found = instance_names().get(name_of(reference))
    return found and found[0].instances[found[1]]


def scenarios() -> dict[str, Path]:
    return _shipped("scenarios")


def model_names() -> dict[str, Model]:
    """Catalogue models by each name that they answer to."""
    return {name: model for model in models().values() for name in (model.name, *model.aliases)}


def find_model(reference: Reference, folder: Path = Path()) -> Model:
    """A catalogue model by name, or a model file whose path starts from `folder`."""
    if model := model_names().get(name_of(reference)):
        return _by_alias(model, name_of(reference))
    if is_path(reference):
        return _read(Model, "model", folder / user_path(reference))
    raise InputError(unknown("model", reference, model_names(), see=SEE_LIST))


def same_shape(model: Model) -> Model | None:
    """The catalogue model that this is a checkpoint of, whatever it is called."""
    return _by_sizes().get(model.sizes())


@cache
def _by_sizes() -> dict[Hashable, Model]:
    return {model.sizes(): model for model in models().values()}


def find_gpu(reference: Reference, folder: Path = Path()) -> Gpu:
    """A catalogue GPU by name, or a GPU file whose path starts from `folder`."""
    if gpu := gpus().get(name_of(reference)):
        return gpu
    if is_path(reference):
        return _read(Gpu, "GPU", folder / user_path(reference))
    if instance := find_instance(reference):
        raise InputError(
            f"takes a GPU type here, not an instance. For {reference}, give {instance.gpu}."
        )
    raise InputError(unknown("GPU", reference, [*gpus(), *instance_names()], see=SEE_LIST))


def find_scenario(reference: Reference) -> Path | None:
    """The scenario file that `reference` names, if it names one."""
    if not is_toml(reference):
        return scenarios().get(name_of(reference))
    path = find_file(reference)
    return path if kind_of(read_toml(path)) == "scenario" else None


def find_file(reference: Reference) -> Path:
    """A user's file. The shipped `scenarios/...` are found from outside a checkout too."""
    path = user_path(reference)
    is_shipped = path.parent == Path("scenarios") and (_DATA / path).is_file()
    return _DATA / path if is_shipped and not path.exists() else path


def name_of(reference: Reference) -> str:
    if not isinstance(reference, str | os.PathLike):
        raise InputError(f"expected a name or a path, not a {type(reference).__name__}.")
    return os.fspath(reference).strip().casefold()


def is_path(reference: Reference) -> bool:
    return name_of(reference).endswith(".toml") or not isinstance(reference, str)


def is_toml(reference: Reference) -> bool:
    """Whether it is the path of one of our own files, and not of a config or a folder."""
    if not is_path(reference) or name_of(reference).endswith(".json"):
        return False
    # Unlike pathlib, os.path raises on no name that a user can type.
    return not os.path.isdir(os.path.expanduser(reference))  # noqa: PTH111, PTH112


def kind_of(content: dict[str, Any]) -> FileKind | None:
    return next((kind for kind, keys in _TELLTALE_KEYS.items() if keys & content.keys()), None)


def _shipped(folder: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_DATA / folder).glob("*.toml"))}


def _read(entry: type[Entry], wanted: FileKind, path: Path) -> Entry:
    content = read_toml(path)
    if not content:
        raise InputError("is empty.", place=str(path))
    if (kind := kind_of(content)) not in (wanted, None):
        raise InputError(f"is a {kind} file, not a {wanted} file.", place=str(path))
    return _named(entry, content, path)


def _named(entry: type[Entry], content: dict[str, Any], path: Path) -> Entry:
    name = content.get("name", path.stem.casefold())
    return from_file(entry, {"name": name, "title": name, **content}, path)


def _by_alias(model: Model, alias: str) -> Model:
    """An alias stands for the sibling that claims it, and otherwise for the model."""
    return next((_sibling(model, s) for s in model.siblings if s.alias == alias), model)


def find_checkpoint(source: str, models: Iterable[Model]) -> Model | None:
    """The model in that checkpoint alone. None unless its precision, too, is known."""
    for tuning, variant in _holding(source, models):
        alone = tuning.model_copy(update={"source": source, "variants": (), "siblings": ()})
        if variant is None:
            return alone
        if weights := _weights(tuning, variant):
            # The same name as if its config had been read.
            title = _title(variant.source)
            labels = {"name": title.casefold(), "title": title, "aliases": ()}
            return alone.model_copy(update=labels | {"weights": weights})
    return None


def find_tuning(source: str, models: Iterable[Model]) -> tuple[Model, Variant | None] | None:
    """The model that a checkpoint holds, and the conversion if it is one."""
    return next(_holding(source, models), None)


def _holding(source: str, models: Iterable[Model]) -> Iterator[tuple[Model, Variant | None]]:
    wanted = source.casefold()
    for model in models:
        for tuning in (model, *(_sibling(model, sibling) for sibling in model.siblings)):
            if tuning.source and tuning.source.casefold() == wanted:
                yield tuning, None
            yield from ((tuning, v) for v in tuning.variants if v.source.casefold() == wanted)


def _sibling(model: Model, sibling: Sibling) -> Model:
    """The model as a sibling checkpoint. It keeps its name, which calibrations are keyed by."""
    labels = {"source": sibling.source, "title": _title(sibling.source), "base": sibling.base}
    chat = Chat() if sibling.base else sibling.chat or model.chat
    return model.model_copy(
        update=labels | {"chat": chat, "variants": sibling.variants, "siblings": ()}
    )


def _weights(model: Model, variant: Variant) -> Checkpoint | None:
    """A variant's precision. None for a 4-bit MoE conversion whose quantised parts are unknown."""
    if variant.quantized is None and model.expert_layers and variant.dtype in ("fp4", "int4"):
        return None
    blocks = {"fp8": 1, "fp8-block": Checkpoint().fp8_block}
    return Checkpoint(
        dtype=variant.dtype,
        quantized=variant.quantized or PARTS,
        group=MXFP4_GROUP if variant.format == "mxfp4" else None,
        fp8_block=blocks.get(variant.format, model.weights.fp8_block),
        quantized_drafts=variant.quantized_drafts,
        method=variant.method,
    )


def _title(source: str) -> str:
    return source.rpartition("/")[2] or source
