"""Whether the name in a benchmark's file can be that of a given model.

A server may be given any name, so only a name that says otherwise counts against it.
"""

import math
import re
from collections.abc import Iterator

from planner.physics.weights import active_parameters, parameters
from planner.spec import catalogue
from planner.spec.model import Model
from planner.spec.support import FEATURES, rows_of

# Names round their sizes, and some leave out the embeddings: Gemma 2 "2B" has 2.6 billion.
_SIZE_SLACK = 1.5
# Two descriptions of one model may differ by an encoder or a draft layer.
_SAME_SIZE = 0.1
# A smaller count of millions is a context length, as in "-1M".
_LEAST_PARAMETERS = 50e6
_LONGEST_NAME = 256
_PLAIN_WORDS = {"unnamed", "opt", "seed"}
_UNITS = {"m": 1e6, "b": 1e9, "t": 1e12}
# 8B, 135M, 8x7B, 1_8B; and of the active parameters, A3B or 17B-16E.
_SIZE = re.compile(
    r"(?<![a-z\d.])(?P<active>a)?(?:(?P<copies>\d+)x)?(?:(?P<whole>\d+)_)?"
    r"(?P<count>\d+(?:\.\d+)?)(?P<unit>[mbt])(?![a-z\d])(?P<experts>-\d+e\b)?"
)
_HUB_CACHE = re.compile(r"models--[^/]+?--([^/]+)")


def short_name(name: str) -> str:
    """A model's name without its owner or folders, including those of the Hub's cache."""
    cached = _HUB_CACHE.search(name)
    return (cached[1] if cached else name.rstrip("/").rpartition("/")[2])[:_LONGEST_NAME]


def is_name_of(name: str, model: Model) -> bool:
    variants = (*model.variants, *(v for sibling in model.siblings for v in sibling.variants))
    sources = [model.source, *(s.source for s in model.siblings), *(v.source for v in variants)]
    known = filter(None, (model.name, model.title, *model.aliases, *sources))
    return short_name(name).casefold() in {short_name(alias).casefold() for alias in known}


def contradiction(name: str, model: Model) -> str | None:
    """Why `name` must be another model's, or None. A different precision does not count."""
    if is_name_of(name, model):
        return None
    for known in catalogue.models().values():
        if is_name_of(name, known):
            same = (known.hidden, known.layer_count) == (model.hidden, model.layer_count)
            same &= math.isclose(parameters(known), parameters(model), rel_tol=_SAME_SIZE)
            return None if same else f"that is the catalogue's {known.name}"
    stated = list(_sizes(short_name(name).casefold()))
    for is_active, actual in ((False, parameters(model)), (True, active_parameters(model))):
        sizes = [size for active, size in stated if active == is_active]
        if sizes and all(max(size / actual, actual / size) > _SIZE_SLACK for size in sizes):
            counted = "active parameters" if is_active else "parameters"
            return f"its name says {sizes[0] / 1e9:.4g} billion {counted}, not {actual / 1e9:.4g}"
    return _other_family(name, model)


def _other_family(name: str, model: Model) -> str | None:
    """Detect another family's name. A distilled model names two, so either one passes."""
    types = (t for f in FEATURES for row in rows_of(f) for t in row.when.get("family", ()))
    families = {_words(known)[0] for known in (*catalogue.models(), *map(str, types)) if known}
    families -= _PLAIN_WORDS
    its_families = families.intersection(_words(model.name, model.title, model.source or ""))
    words = _words(short_name(name))
    if its_families and words and words[0] in families and its_families.isdisjoint(words):
        return f"it is named as a {words[0]} model"
    return None


def _words(*names: str) -> list[str]:
    return re.findall("[a-z]+", " ".join(names).casefold())


def _sizes(name: str) -> Iterator[tuple[bool, float]]:
    """Each count that the name may state, and whether it is of the active parameters."""
    for found in _SIZE.finditer(name):
        counts = [float(found["count"])]
        # An underscore either parts words or stands for a decimal point.
        if found["whole"] and found["count"].isdigit():
            counts.append(float(f"{found['whole']}.{found['count']}"))
        for count in counts:
            size = count * float(found["copies"] or 1) * _UNITS[found["unit"]]
            if size >= _LEAST_PARAMETERS:
                yield bool(found["active"] or found["experts"]), size
