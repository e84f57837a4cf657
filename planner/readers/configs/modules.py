"""The names that checkpoints give their matrices, and the patterns that select them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import translate
from itertools import product
from typing import NamedTuple

from planner.readers.configs.config import Config, shown

_STACKS = (
    "model.layers",
    "model.language_model.layers",
    "language_model.model.layers",
    "thinker.model.layers",
    "model.decoder.layers",
    "backbone.layers",
    "layers",
)
# Names that a quantiser may use for the draft layers, if not the number after the last layer's.
_DRAFT_STACKS = ("mtp.layers.0", "model.mtp.layers.0")
# This one also holds some models' main stack, so it is a draft only with a block right inside it.
_BARE_DRAFT = "model.decoder"
_ATTENTIONS = ("self_attn", "mixer", "attn")
_RECURRENT = ("linear_attn", "mamba", "mixer", "self_attn", "conv", "short_conv")
_FEED_FORWARDS = ("mlp", "feed_forward", "block_sparse_moe", "mixer", "ffn", "moe")
_SHARED = ("shared_experts", "shared_expert")
_UP = ("gate_proj", "up_proj", "gate_up_proj", "w1", "w3")
_DOWN = ("down_proj", "w2")
_QKV = (
    *("q_proj", "k_proj", "v_proj", "qkv_proj"),
    *("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"),
    *("wq_a", "wq_b", "wkv", "g_proj"),
)
# LFM2's attention has the name that is otherwise a recurrent layer's.
_LFM_OUTPUT = ("self_attn", "out_proj")
_RECURRENT_INPUTS = ("in_proj", "in_proj_qkv", "in_proj_z", "in_proj_qkvz", "q_proj")

# Modules that are 16-bit in any case, too small to matter, or no part of the language model.
_IGNORED = re.compile(
    r"norm|embed|lm_head|output_layer|router|gate(?!_)|bias|conv1d|index|in_proj_(a|b|ba)\b|A_log"
    r"|vis|audio|talker|code2wav|project|merger|mlp1|mtp|eh_proj|shared_head|\.D$"
    r"|latent|routed_expert_(up|down)|compressor|hc_|attn_sink|_res_|^head$|\.[fg]_[ab]_proj|\.b_proj"
    r"|per_layer|altup|laurel|conv\.conv\b"
)
_ONE_LAYER = re.compile(r"(?![\w.]*mtp)[\w.]*layers\.(\d{1,4})(?:\.|$)")
_ONE_EXPERT = re.compile(r"\.experts\.\d+(?=\.|$)")
# Matching takes exponential time only with a repeated group, and long with many repeats.
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_MAX_REPEATS = 6


class Pattern(NamedTuple):
    text: str
    place: Config
    key: str


class Module(NamedTuple):
    """`role` is the name of the matrices in a layer's `unquantized`."""

    layer: int
    role: str
    is_recurrent: bool


HEAD = Module(-1, "head", False)


def patterns_of(config: Config, key: str) -> list[Pattern]:
    return [Pattern(text, config, key) for text in dict.fromkeys(config.texts(key))]


def selected(patterns: Sequence[Pattern], layers: int, experts_beside: bool) -> set[Module]:
    """The modules that any pattern selects. Layer number `layers` is the draft layer.

    With `experts_beside`, "mlp" is the shared feed-forward, and the experts are not inside it.
    """
    if not patterns:
        return set()
    mentioned = " ".join(pattern.text for pattern in patterns).replace("\\", "")
    names = list(_names(mentioned, layers, experts_beside))
    by_layer: dict[int, list[tuple[str, Module]]] = defaultdict(list)
    for name, module in names:
        by_layer[module.layer].append((name, module))
    found: set[Module] = set()
    # Lists run to thousands of entries, and most of those are for one layer or one expert.
    for text, original in {_ONE_EXPERT.sub(".experts.0", p.text): p for p in patterns}.items():
        pattern = original._replace(text=text)
        one = _ONE_LAYER.match(pattern.text)
        near = by_layer[min(int(one[1]), layers)] if one else names
        if expression := _expression(pattern):
            matched = {module for name, module in near if expression.match(name)}
        else:
            steps = f".{pattern.text.strip('.').removesuffix('.weight')}."
            matched = {module for name, module in near if steps in f".{name}."}
        if re.fullmatch(r"(re:)?(\.?\*|[\w.]*\.)?lm_head(\.?\*|\$)?", pattern.text):
            matched.add(HEAD)
        is_draft = one and int(one[1]) >= layers
        if not (matched or is_draft or _IGNORED.search(pattern.text)):
            cause = f"names {shown(pattern.text)}, which is no module that the planner knows."
            raise pattern.place.error(pattern.key, f"{cause} Describe the model in a model file.")
        found |= matched
    return found


def _expression(pattern: Pattern) -> re.Pattern[str] | None:
    """A regular expression or a glob. A plain name matches whole steps of a module's path."""
    text = pattern.text
    if not text.startswith("re:"):
        return re.compile(f"{translate(text)}|{translate(text + '.*')}") if "*" in text else None
    if _REPEATED_GROUP.search(text) or sum(map(text.count, "*+{")) > _MAX_REPEATS:
        raise pattern.place.error(pattern.key, f"{shown(text)} has too many repeats to be matched.")
    try:
        return re.compile(text.removeprefix("re:"))
    except (re.error, RecursionError, OverflowError):
        cause = f"{shown(text)} is not a regular expression."
        raise pattern.place.error(pattern.key, cause) from None


def _names(mentioned: str, layers: int, experts_beside: bool) -> Iterator[tuple[str, Module]]:
    """Each matrix under its usual name, and under the others that the patterns mention."""

    def used(spellings: tuple[str, ...]) -> list[str]:
        return [spellings[0], *(name for name in spellings[1:] if name in mentioned)]

    attentions, recurrent, blocks = used(_ATTENTIONS), used(_RECURRENT), used(_FEED_FORWARDS)
    experts = [f"{block}.experts" for block in blocks]
    # Where the experts of a layer are stacked, this block holds their matrices itself.
    if "moe" in blocks:
        experts.append("moe")
    shared = [
        "shared_mlp",
        "share_expert",
        *(f"{block}.{name}" for block in blocks for name in used(_SHARED)),
    ]
    if experts_beside:
        experts, shared = ["experts", "moe.experts"], ["mlp"]
    blocks = [block for block in blocks if block != "moe"]
    paths = {
        ("qkv", False): product(attentions, _QKV),
        ("output", False): [*product(attentions, ["o_proj", "wo_a", "wo_b"]), _LFM_OUTPUT],
        ("qkv", True): product(recurrent, _RECURRENT_INPUTS),
        ("output", True): set(product(recurrent, ["out_proj", "o_proj"])) - {_LFM_OUTPUT},
        ("up", False): product(blocks, _UP),
        ("down", False): product(blocks, _DOWN),
        ("routed", False): product([*experts, *(f"{e}.0" for e in experts)], _UP + _DOWN),
        ("shared", False): product(shared, _UP + _DOWN),
    }
    prefixes = [(f"{stack}.{i}", i) for stack in used(_STACKS) for i in range(layers + 1)]
    prefixes += [(stack, layers) for stack in _DRAFT_STACKS]
    if any(f"{_BARE_DRAFT}.{block}" in mentioned for block in attentions + blocks):
        prefixes.append((_BARE_DRAFT, layers))
    for (role, is_recurrent), steps in paths.items():
        for path, (prefix, layer) in product(map(".".join, steps), prefixes):
            yield f"{prefix}.{path}", Module(layer, role, is_recurrent)
