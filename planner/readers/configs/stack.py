"""The layers of a decoder in order, from each of the three ways in which configs list them."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from planner.readers.configs import attention, feed_forward
from planner.readers.configs.config import DRAFTS, MAX_HEADS, Config, shown
from planner.readers.configs.unknown import refuse_any_unread
from planner.spec.layers import Absent, Attention, Dense, FeedForward, GroupedQuery, LayerGroup

_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_MAX_LAYERS = 1000
_BLOCK_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
_WIDTH_MULTIPLE = 256


class Layer(NamedTuple):
    attention: Attention | Absent
    feed_forward: FeedForward


def stack_of(config: Config, hidden: int, context: int) -> tuple[list[Layer], Layer | None]:
    """The layers, numbered as the checkpoint's module names are, and the MTP layer if it has a
    shape in the config."""
    if config.has("hybrid_override_pattern") or _lists_lone_blocks(config):
        key, names = _block_names(config, "")
        config.each_layer(key, names, layer_count(config))
        stack = list(_lone_blocks(config, key, names, hidden, context))
        key, names = _block_names(config, "mtp_")
        drafts = _lone_blocks(config, key, names if config.has(*DRAFTS) else [], hidden, context)
        return stack, next(_joined(list(drafts)), None)
    layers = layer_count(config)
    if blocks := config.children("block_configs"):
        config.each_layer("block_configs", blocks, layers)
        return [_searched_layer(config, block, hidden) for block in blocks], None
    first = attention.attentions(config, layers, hidden, context)
    rest = feed_forward.feed_forwards(config, layers, hidden)
    draft = Layer(first[: layers + 1][-1], feed_forward.of_draft(config, rest[-1], layers, hidden))
    return list(map(Layer, first, rest)), draft


def layer_count(config: Config) -> int:
    """Newer configs of lone blocks leave the count to the length of their list."""
    if _lists_lone_blocks(config) and not config.has(*_LAYERS):
        return min(len(config.texts("layers_block_type")), _MAX_LAYERS)
    return config.size(*_LAYERS, most=_MAX_LAYERS)


def groups_of(stack: list[Layer]) -> list[LayerGroup]:
    """The last group holds the last layer, because a draft layer takes that one's shape."""
    counts = Counter(reversed(list(_joined(stack))))
    return [LayerGroup(count=n, **layer._asdict()) for layer, n in reversed(counts.items())]


def _joined(stack: list[Layer]) -> Iterator[Layer]:
    """A lone attention and the lone feed-forward after it do the work of one layer."""
    nothing = Layer(Absent(), Absent())
    held = nothing
    for layer in stack:
        if isinstance(held.feed_forward, Absent) and isinstance(layer.attention, Absent):
            held = Layer(held.attention, layer.feed_forward)
            continue
        if held != nothing:
            yield held
        held = layer
    if held != nothing:
        yield held


def _lists_lone_blocks(config: Config) -> bool:
    blocks = config.values.get("layers_block_type")
    return isinstance(blocks, list) and ("mlp" in blocks or "moe" in blocks)


def _block_names(config: Config, prefix: str) -> tuple[str, list[str]]:
    names = config.texts(f"{prefix}layers_block_type")
    if pattern := config.text(key := f"{prefix}hybrid_override_pattern"):
        return key, [_BLOCK_LETTERS.get(letter, letter) for letter in pattern]
    return f"{prefix}layers_block_type", names


def _lone_blocks(
    config: Config, key: str, names: list[str], hidden: int, context: int
) -> Iterator[Layer]:
    """Each block is Mamba, attention, a dense feed-forward or experts, and nothing else."""
    shape = attention.attention_reader(config, hidden, context)
    config.skip("intermediate_size")
    for name in names:
        if name == "mlp":
            yield Layer(Absent(), feed_forward.dense(config, hidden))
        elif name == "moe":
            yield Layer(Absent(), feed_forward.experts(config))
        elif name in attention.KINDS:
            yield Layer(shape(attention.KINDS[name]), Absent())
        else:
            raise config.refusal(key, f"a block of type {shown(name)}")


def _searched_layer(config: Config, block: Config, hidden: int) -> Layer:
    """An architecture search gives each half of each layer its own size, or removes it."""
    first, second = block.needed_child("attention"), block.needed_child("ffn")
    layer = Layer(Absent(), Absent())
    for half in (first, second):
        if half.flag("replace_with_linear"):
            raise half.refusal("replace_with_linear", "a single matrix in place of half a layer")
    if not first.flag("no_op"):
        heads = attention.key_value_heads(config, hidden)
        group = first.size("n_heads_in_group", most=MAX_HEADS)
        if heads["heads"] % group:
            raise first.error("n_heads_in_group", f"must divide the {heads['heads']} heads.")
        heads["kv_heads"] = heads["heads"] // group
        layer = layer._replace(attention=first.build(GroupedQuery, **heads))
        refuse_any_unread(first)
    if not second.flag("no_op"):
        # The multiple is of an ungated feed-forward with as many parameters.
        exact = int(2 * second.number("ffn_mult", most=1000) * hidden / 3)
        width = math.ceil(exact / _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE
        gated = feed_forward.is_gated(config)
        layer = layer._replace(feed_forward=second.build(Dense, width=width, gated=gated))
        refuse_any_unread(second)
    refuse_any_unread(block)
    return layer
