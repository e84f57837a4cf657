"""From any MODEL to its shape."""

import os
from pathlib import Path

from planner.readers import configs
from planner.readers.configs.reading import CONFIG
from planner.spec import catalogue
from planner.spec.catalogue import Reference, find_checkpoint, find_tuning
from planner.spec.choices import Dtype
from planner.spec.errors import InputError, located, unknown
from planner.spec.files import user_path
from planner.spec.model import Model, Variant
from planner.spec.notes import is_about

SEE_MODELS = (
    'Run "planner list" for the catalogue, or give a TOML file, a config.json or a Hugging Face '
    "id such as Qwen/Qwen3-4B."
)


def resolve_model(reference: Reference, folder: Path = Path()) -> Model:
    """A catalogue name, a model file, a config.json or its folder, or a Hugging Face id.

    Paths start from `folder`. A name comes before a path, and a path before an id.
    """
    if catalogue.name_of(reference) in catalogue.model_names():
        return catalogue.find_model(reference, folder)
    text = os.fspath(reference)
    path, repository = folder / os.path.expanduser(text), configs.hub_id(text)  # noqa: PTH111
    configs.refuse_gguf(text, path)
    if catalogue.is_toml(reference):
        return catalogue.find_model(reference, folder)
    if catalogue.is_path(reference) or _is_config(text, path, repository):
        return _recognised(configs.read_model(path))
    if repository:
        return _in_catalogue(repository) or _recognised(configs.fetch_model(repository))
    raise InputError(unknown("model", reference, catalogue.model_names(), see=SEE_MODELS))


def as_served(model: Model, draft: str | None, text_only: bool | None) -> Model:
    """Apply --draft and --text-only, which change what a server loads."""
    if text_only:
        notes = tuple(note for note in model.notes if not is_about(note, "text_only"))
        model = model.model_copy(update={"text_only": True, "notes": notes})
    if draft is None or (model.eagle and model.eagle.source == draft):
        return model
    with located(option="draft"):
        path, repository = user_path(draft), configs.hub_id(draft)
        misnamed = None
        if repository and not _is_config(draft, path, repository):
            config, source = configs.fetch_config(repository), repository
        else:
            path = configs.config_in(path)
            config, source = configs.read_config(path, str(path)), str(path.absolute().parent)
            if path.name != CONFIG:
                misnamed = (
                    f"Its shape is from {path.name}, which no engine reads. The folder needs that "
                    f"as {CONFIG}, beside the draft's weights."
                )
        found = configs.draft_of(config, source, model).model_copy(update={"inferred": misnamed})
        return model.model_copy(update={"draft": found, "accepted": ()})


def in_checkpoint(model: Model, checkpoint: str, weights: Dtype | None) -> Model:
    """The model as that checkpoint alone: the published conversions are not of a fine-tune."""
    alike = (known for known in catalogue.models().values() if known.name == model.name)
    model, variant = find_tuning(checkpoint, [model, *alike]) or (model, None)
    weights = weights or model.weights.dtype
    if variant is None and weights != model.weights.dtype:
        forms = (form.format for form in model.stored_forms(weights, on_rocm=False))
        variant = Variant(source=checkpoint, format=next(f for f in forms if f != "fp8-on-load"))
    source, variants = (None, (variant,)) if variant else (checkpoint, ())
    return model.model_copy(update={"source": source, "variants": variants, "siblings": ()})


def _is_config(text: str, path: Path, repository: str | None) -> bool:
    if not text.strip() or not text.isprintable():
        return False
    looks_like_one = text.casefold().endswith(".json") or ("/" in text and not repository)
    return looks_like_one or os.path.exists(path)  # noqa: PTH110 (Path.exists can raise)


def _in_catalogue(repository: str) -> Model | None:
    """The catalogue model that lists this repository, or that is named as OWNER/NAME."""
    models = catalogue.models().values()
    names = {f"{(m.source or '').partition('/')[0]}/{m.name}".casefold(): m for m in models}
    return find_checkpoint(repository, models) or names.get(repository.casefold())


def _recognised(model: Model) -> Model:
    """Give a model with a catalogue model's shape that name, which calibrations are keyed by.

    It gets no parsers or quantised checkpoints, since a shape does not tell how it was tuned.
    """
    for known in catalogue.models().values():
        if known.shape() == model.shape():
            return model.model_copy(update={"name": known.name, "aliases": known.aliases})
    return model
