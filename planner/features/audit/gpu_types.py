"""The catalogue's GPU type for a node selector, or for a scheduler's name of it."""

import re
from collections.abc import Iterator, Mapping

from planner.features.audit.found import Found
from planner.readers.prices.listing import squashed
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, shortened

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MAKER = re.compile(r"nvidia|amd|tesla|instinct|geforce|oam")


def gpu_of(found: Found, given: Reference | None) -> tuple[Reference, list[str]]:
    """The GPU type, and any warnings. `given` is --gpu, which a type in the source overrides."""
    name = given and catalogue.name_of(given)
    selected = list(_selected(found.labels))[:1]
    stated = found.gpu_name or ("" if selected else _labelled(found.labels))
    if given and name in types_named(stated, loosely=True):
        return given, []
    types = selected or types_named(stated)
    # A GPU file describes what the catalogue cannot, so a loose name does not override it.
    if given and stated and catalogue.is_path(given):
        return given, []
    if types[1:]:
        cause = f"the source's {shortened(stated)} may be {listed(types, 'or')}."
        raise InputError(f"must say which: {cause}", option="gpu")
    if types:
        overrides = f"The source asks for {types[0]}, which holds in place of --gpu."
        return types[0], [overrides] if given and name != types[0] else []
    if given:
        keys = {key for gpu in catalogue.gpus().values() for key in gpu.node_labels}
        keys.add(_INSTANCE_TYPE)
        unknown = [found.gpu_name, *(value for key, value in found.labels.items() if key in keys)]
        taken = "which the catalogue does not know. Each GPU is taken for one of --gpu"
        return given, [f"It asks for {shortened(n)}, {taken}." for n in filter(None, unknown)]
    shown = shortened(found.gpu_name) or (found.labels and listed(found.labels.values()))
    cause = f"no GPU of the catalogue is labelled {shown}" if shown else "the source names no GPU"
    raise InputError(f"is needed: {cause}.", option="gpu")


def types_named(name: str, *, loosely: bool = False) -> list[str]:
    """The types that a name stands for; `loosely`, also those that some clouds sell under it."""

    def key(text: str) -> str:
        return _MAKER.sub("", squashed(text)).replace("gb", "g")

    sure, possible = [], []
    for gpu in catalogue.gpus().values() if key(name) else ():
        always = (alias.name for alias in gpu.aliases if "*" in alias.instances)
        if key(name) in map(key, [gpu.name, *always, *gpu.node_labels.values()]):
            sure.append(gpu.name)
        elif key(name) in (key(alias.name) for alias in gpu.aliases):
            possible.append(gpu.name)
    return sure + possible if loosely else sure or possible


def _labelled(labels: Mapping[str, str]) -> str:
    """A type's name in any label about GPUs, since each cluster has labels of its own."""
    values = (value for key, value in labels.items() if re.search("(?i)gpu|accelerator", key))
    return next(filter(types_named, values), "")


def _selected(labels: Mapping[str, str]) -> Iterator[str]:
    for gpu in catalogue.gpus().values():
        if any(gpu.node_labels.get(label) == value for label, value in labels.items()):
            yield gpu.name
    if instance := catalogue.find_instance(labels.get(_INSTANCE_TYPE, "-")):
        yield instance.gpu
    for cloud in catalogue.clouds().values():
        if cloud.kubernetes and (node_type := labels.get(cloud.kubernetes.node_label)):
            sold = cloud.instances.items()
            yield from (offer.gpu for name, offer in sold if node_type == (offer.node_type or name))
