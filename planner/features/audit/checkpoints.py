"""Which model a server's checkpoint holds, and in what precision."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from planner.engines.launching.arguments import Arguments
from planner.features.accuracy.identity import contradiction, is_name_of, short_name
from planner.features.audit import shell
from planner.features.audit.expansion import Budget
from planner.question.models import in_checkpoint, resolve_model
from planner.readers.configs import hub_id
from planner.spec import catalogue
from planner.spec.catalogue import Reference, find_tuning
from planner.spec.choices import Dtype
from planner.spec.errors import InputError, UnmodelledError, located
from planner.spec.launch import placeholder
from planner.spec.model import Model, is_usable

_PRECISIONS: dict[Dtype, str] = {
    "fp4": r"(nv|mx)?fp4|modelopt_fp4",
    "fp8": r"(mx)?fp8|w8a8_fp8|modelopt_fp8",
    "int8": r"int8|w8a8|w8a16|w8a8_int8|8bit",
    "int4": r"awq(_marlin)?|gptq(_marlin)?|int4|w4a16|4bit|bnb|moe_wna16|bitsandbytes",
    "bf16": r"bf16",
}
_GGUF = re.compile(r"gguf|[:._-]I?Q\d_[0K1XN]", re.IGNORECASE)
# Signs of a quantised checkpoint that do not say which of our precisions it has.
_QUANTISED = re.compile(
    r"(?<![a-z0-9])(w\da(fp)?\d+|\d-?bits?|int\d|exl\d|[\d.]+bpw|hqq|aqlm|nf4|quant\w*)(?![a-z0-9])",
    re.IGNORECASE,
)
_SUFFIX = re.compile(
    rf"([-_.]({'|'.join(_PRECISIONS.values())}|dynamic|quantized|block))+$", re.IGNORECASE
)


class Served(NamedTuple):
    model: Model
    weights: Dtype
    reference: str
    """What a scenario would call the model."""
    checkpoint: str
    notes: tuple[str, ...] = ()
    stored: Dtype | None = None
    """The checkpoint's dtype, if it is not the checkpoint that `reference` implies."""
    is_assumed: bool = False
    """True if `weights` is the published model's, and nothing says that this checkpoint has it."""


def served_by(
    arguments: Arguments, text: str, folder: Path, given: Reference | None, weights: Dtype | None
) -> Served:
    """Identify a server's model. `given` is --model, and `text` is the whole source."""
    name = checkpoint_of(arguments)
    method = " ".join(arguments.text(key) or "" for key in ("quantization", "load_format"))
    asked, is_gguf = _precision_in(method), bool(_GGUF.search(f"{name} {method}"))
    if is_gguf and not (given and weights):
        raise InputError(
            "serves GGUF, which is not modelled. For the same model in the nearest format that "
            "is, give --model and --weights, such as int4."
        )
    if given:
        served = _as_given(name, given)
    else:
        served = _by_name(name, str(arguments.values.get("alias") or ""), text, folder)
    if is_gguf:
        note = f"GGUF is not modelled. The figures are those of {weights} weights."
        return served._replace(weights=weights or served.weights, notes=(*served.notes, note))
    is_open = served.weights == "bf16" or served.is_assumed
    if is_open and not (weights or asked) and _is_quantised(arguments, name):
        raise InputError("has quantised weights of a precision that is not known. Give --weights.")
    # A 4-bit method on a model that is published in 8 bits can only be for a conversion.
    is_narrowed = served.is_assumed and served.weights == "fp8" and asked in ("fp4", "int4")
    is_converted = asked and (served.weights == "bf16" or is_narrowed)
    dtype = weights or (asked if asked and is_converted else served.weights)
    # Only FP8 is quantised on load. Any other method names what the checkpoint already holds.
    stored = "bf16" if is_converted and asked == dtype == "fp8" else dtype
    if not is_usable(served.checkpoint) or "$" in name or (_is_published(served) and not asked):
        return served._replace(weights=dtype)
    model = in_checkpoint(served.model, served.checkpoint, stored)
    return served._replace(model=model, weights=dtype, stored=stored)


def checkpoint_of(arguments: Arguments) -> str:
    return str(arguments.values.get("model") or "")


def _as_given(name: str, given: Reference) -> Served:
    with located(option="model"):
        model = resolve_model(given)
    known, is_file = find_tuning(name, [model]), catalogue.name_of(given) != model.name
    named = (known[1] or model.weights).dtype if known else _precision_in(short_name(name))
    is_here = is_file and os.path.exists(given)  # noqa: PTH110
    path = os.path.abspath(given) if is_here else os.fspath(given)  # noqa: PTH100
    why = contradiction(name, model)
    notes = (
        [f"The figures are for {model.title}, and not {short_name(name)}: {why}."] if why else []
    )
    dtype, is_assumed = named or model.weights.dtype, not (named or is_here)
    return Served(model, dtype, path, name, tuple(notes), is_assumed=is_assumed)


def _is_quantised(arguments: Arguments, name: str) -> bool:
    has_method = (arguments.text("quantization") or "none").casefold() not in ("none", "unquant")
    has_recipe = arguments.has("requantized") or arguments.has("requantized_config")
    return has_method or has_recipe or bool(_QUANTISED.search(short_name(name)))


def _is_published(served: Served) -> bool:
    """True if the checkpoint is the one published for `reference`, in its original dtype."""
    sources = (served.reference, served.model.source or "")
    is_same = served.checkpoint.casefold() in (source.casefold() for source in sources)
    return is_same and served.weights == served.model.weights.dtype


def _by_name(name: str, alias: str, text: str, folder: Path) -> Served:
    models = catalogue.models().values()
    if known := find_tuning(name, models):
        model, variant = known
        return Served(model, (variant or model.weights).dtype, model.source or model.name, name)
    if variable := re.fullmatch(r"\$[{(](\w+)[})]", name):
        return _by_variable(variable[1], text)
    why = "names no model" if not name else "is neither a folder here nor a Hugging Face id"
    is_here = name and os.path.exists(folder / name / "config.json")  # noqa: PTH110
    if is_here or (hub_id(name) and not name.startswith(("/", "."))):
        reference = os.path.abspath(folder / name) if is_here else name  # noqa: PTH100
        try:
            model = resolve_model(reference)
            return Served(model, model.weights.dtype, reference, name)
        except InputError as error:
            if is_here or isinstance(error, UnmodelledError):
                raise
            why = f"could not be read ({error.cause.removesuffix('.')})"
    for label in filter(None, (name, alias)):
        stem = _SUFFIX.sub("", short_name(label))
        # A server may answer to another model's name, to stand in for it.
        for model in (m for m in models if is_name_of(stem, m) and not contradiction(name, m)):
            named = _precision_in(short_name(name)) or _precision_in(short_name(label))
            dtype = named or model.weights.dtype
            note = (
                f"By its name, {short_name(label)} is taken for {model.title} with {dtype} "
                "weights. Say otherwise with --model and --weights."
            )
            return Served(model, dtype, model.name, name, (note,), is_assumed=not named)
    subject = f'its checkpoint, "{short_name(name)}",' if name else "it"
    raise InputError(f"{subject} {why}. Give the model with --model.")


def _by_variable(variable: str, text: str) -> Served:
    """The model behind a variable such as CHECKPOINT, in a script that `launch` printed."""
    for name, dtype in _stated_models(variable, text):
        for model in catalogue.models().values():
            if is_name_of(name, model):
                return Served(model, _precision_in(dtype) or "bf16", model.name, "")
    raise InputError(f"its checkpoint is {variable}, which is not set here. Give it with --model.")


def _stated_models(variable: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield --model and --weights of each `planner calibrate` after a benchmark of the variable."""
    if "planner calibrate" in text:
        commands = [command.words for command in shell.parse(text, {}, Budget()).commands]
        for benchmark, words in pairwise(commands):
            if placeholder(variable) in benchmark and words[:2] == ["planner", "calibrate"]:
                values = dict(pairwise(words))
                yield values.get("--model", ""), values.get("--weights", "")
    # Scripts that cannot be calibrated, such as a lone decode pool's, have only the description.
    yield from re.findall(rf"(?s)\b{variable}\b.{{0,80}}?folder of (\S+) with (\w+) weights", text)


def _precision_in(name: str) -> Dtype | None:
    for dtype, words in _PRECISIONS.items():
        if re.search(rf"(?<![a-z0-9])({words})(?![a-z0-9])", name, re.IGNORECASE):
            return dtype
    return None
