"""The precision of each part of a model, from the formats of its modules."""

from collections import defaultdict
from dataclasses import replace
from typing import TypeVar, cast

from planner.physics.matrices import stored_bytes
from planner.readers.configs.config import Config
from planner.readers.configs.modules import HEAD, Module, selected
from planner.readers.configs.quantization import Format, Scheme
from planner.readers.configs.stack import Layer
from planner.spec.layers import Absent, Attention, Dense, Experts, FeedForward, Recurrent
from planner.spec.model import PARTS, Checkpoint, PartOrHead, Precision

Half = TypeVar("Half", bound=Attention | FeedForward)

_PART_OF: dict[str, PartOrHead] = {
    "qkv": "attention",
    "output": "attention",
    "up": "dense",
    "down": "dense",
    "shared": "shared",
    "routed": "experts",
    "head": "head",
}
_HEAVIEST_FIRST: tuple[PartOrHead, ...] = ("experts", "dense", "attention", "shared", "head")


def with_precision(
    config: Config, stack: list[Layer], scheme: Scheme, draft: Layer | None
) -> tuple[Checkpoint, list[Layer], list[str]]:
    """The checkpoint's precision, the layers with their unquantised matrices marked, and notes.

    Matrices that run as one fused GEMM share a dtype: if any of them is excluded, all are.
    """
    fp8_block = config.optional("fp8_block") or Checkpoint().fp8_block
    if not scheme.formats:
        return Checkpoint(fp8_block=fp8_block), stack, []
    present = {m for i, layer in enumerate(stack) for half in layer for m in _modules(half, i)}
    drafts = {module for half in draft or () for module in _modules(half, len(stack))}
    formats = _formats(config, scheme, present | drafts, len(stack))
    by_part: dict[PartOrHead, set[Format]] = defaultdict(set)
    for module in formats.keys() - drafts:
        by_part[_PART_OF[module.role]].add(formats[module])
    if not by_part.keys() - {"head"}:
        cause = "excludes every matrix that the planner knows. Describe the model in a model file."
        raise config.error("quantization_config", cause)

    widest = {part: max(by_part[part], key=_width) for part in _HEAVIEST_FIRST if part in by_part}
    main = next(iter(widest.values()))
    alike = {part for part in widest if widest[part] == main}
    is_whole = alike >= {_PART_OF[module.role] for module in present}
    blocks = (format.fp8_block for format in widest.values() if format.fp8_block)
    checkpoint = Checkpoint(
        dtype=main.dtype,
        quantized=tuple(part for part in PARTS if is_whole or part in alike),
        group=main.group,
        weight_only=main.weight_only,
        others=tuple(
            Precision(
                part=part, dtype=format.dtype, group=format.group, weight_only=format.weight_only
            )
            for part, format in widest.items()
            if part == "head" or format != main
        ),
        method=scheme.method,
        fp8_block=next(blocks, fp8_block),
        quantized_drafts=not draft or bool(formats.keys() & drafts),
    )
    kept = {module for module in present - formats.keys() if _PART_OF[module.role] in widest}
    marked = [
        Layer(_marked(layer.attention, i, kept), _marked(layer.feed_forward, i, kept))
        for i, layer in enumerate(stack)
    ]
    notes = [
        f"Its {part} matrices differ in format, and are all counted as {widest[part].dtype}."
        for part in widest
        if len({replace(format, weight_only=False) for format in by_part[part]}) > 1
    ]
    return checkpoint, marked, notes


def _formats(
    config: Config, scheme: Scheme, modules: set[Module], layers: int
) -> dict[Module, Format]:
    """The format of each quantised module. A later format replaces an earlier one."""
    beside = config.has("enable_moe_block")
    excluded = selected(scheme.excluded, layers, beside)
    formats: dict[Module, Format] = {}
    for format, targets in scheme.formats:
        chosen = modules - excluded
        if targets:
            chosen = selected(targets, layers, beside) & (chosen | {HEAD} - excluded)
        formats |= dict.fromkeys(chosen, format)
    if scheme.experts:
        routed = [m for m in formats if m.role == "routed" and formats[m].dtype == "fp8"]
        formats |= dict.fromkeys(routed, scheme.experts)
    return formats


def _width(format: Format) -> tuple[float, bool, str]:
    return stored_bytes(format.dtype, format.group), format.weight_only, repr(format)


def _modules(half: Attention | FeedForward, layer: int) -> list[Module]:
    roles: tuple[str, ...] = ()
    if isinstance(half, Experts):
        roles = ("routed", "shared") if half.shared_width else ("routed",)
    elif isinstance(half, Dense):
        roles = ("up", "down")
    elif not isinstance(half, Absent):
        roles = ("qkv", "output")
    return [Module(layer, role, isinstance(half, Recurrent)) for role in roles]


def _marked(half: Half, layer: int, kept: set[Module]) -> Half:
    roles = tuple(module.role for module in _modules(half, layer) if module in kept)
    return cast(Half, half.model_copy(update={"unquantized": roles})) if roles else half
