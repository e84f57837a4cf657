"""The feed-forward of each layer."""

import math
import re

from planner.readers.configs.config import DRAFTS, MAX_HEADS, Config, shown
from planner.spec.layers import Dense, Experts, FeedForward

_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_TOP_K = (
    "num_experts_per_tok",
    "experts_per_token",
    "num_experts_per_token",
    "top_k_experts",
    "moe_k",
    "moe_topk",
    "moe_top_k",
)
_WIDTH = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "dff")
_DENSE_WIDTH = (
    "intermediate_size_mlp",
    "dense_intermediate_size",
    "prefix_dense_intermediate_size",
)
_SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
    "share_expert_dims",
)
_SHARED_COUNT = (
    "n_shared_experts",
    "num_shared_experts",
    "num_shared_expert",
    "moe_num_shared_experts",
)
_ACTIVATION = (
    "mlp_hidden_act",
    "hidden_activation",
    "hidden_act",
    "activation_function",
    "activation",
)
_LAYER_NORM = ("layer_norm_epsilon", "layer_norm_eps")
_MAX_EXPERTS = 65_536
_CLASSIC_EXPANSION = 4


def feed_forwards(config: Config, layers: int, hidden: int) -> list[FeedForward]:
    # Hunyuan repeats these for each layer.
    for key in (*_EXPERTS, *_TOP_K, *_SHARED_COUNT, "moe_intermediate_size"):
        if isinstance(each := config.values.get(key), list) and each == each[:1] * layers and each:
            config.values[key] = each[0]
    if config.count(*_EXPERTS, most=_MAX_EXPERTS) <= 1:
        if config.count(*_TOP_K) > 1:
            raise config.missing(*_EXPERTS)
        return _dense_layers(config, layers, hidden)
    routed, sparse = _routed_layers(config, layers), experts(config)
    config.skip("intermediate_size", *_DENSE_WIDTH)
    if all(routed):
        config.skip("mlp_intermediate_size")
    others = sparse if all(routed) else dense(config, hidden)
    return [sparse if is_routed else others for is_routed in routed]


def _dense_layers(config: Config, layers: int, hidden: int) -> list[FeedForward]:
    if isinstance(config.values.get(_WIDTH[0]), list):
        widths = config.each_layer(_WIDTH[0], config.numbers(_WIDTH[0]), layers)
    else:
        widths = [dense(config, hidden).width] * layers
    if config.flag("use_double_wide_mlp"):
        # Only the layers that share a cache are doubled.
        first = layers - config.count("num_kv_shared_layers", most=layers)
        widths[first:] = [2 * width for width in widths[first:]]
    rest = {
        "gated": is_gated(config),
        "embedding_width": config.count("hidden_size_per_layer_input"),
        "residual_rank": config.count("laurel_rank"),
    }
    built = {width: config.build(Dense, width=width, **rest) for width in set(widths)}
    return [built[width] for width in widths]


def of_draft(config: Config, last: FeedForward, layers: int, hidden: int) -> FeedForward:
    """The MTP layer's feed-forward. It is numbered after the last layer, so lists may omit it."""
    if not isinstance(last, Experts) or not config.has(*DRAFTS):
        return last
    listed = _listed_layers(config)
    is_dense = config.flag("dense_drafts") or (listed and layers not in listed)
    return dense(config, hidden) if is_dense else last


def dense(config: Config, hidden: int) -> Dense:
    gated = is_gated(config)
    width = config.optional(*_DENSE_WIDTH) or config.optional(*_WIDTH)
    # With no experts beside it, the shared expert is the feed-forward.
    if not config.has(*_EXPERTS):
        width = config.count("shared_intermediate_size") or width
    width = config.optional("block_ff_dim") or width
    if width is None and gated:
        raise config.missing(_WIDTH[0])
    if width and config.flag("block_auto_adjust_ff_dim"):
        width = _adjusted(config, width)
    config.skip("block_multiple_of", "block_use_swiglu")
    return config.build(Dense, width=width or _CLASSIC_EXPANSION * hidden, gated=gated)


def _adjusted(config: Config, width: int) -> int:
    """LFM2 gives the width of an ungated feed-forward with as many parameters."""
    width, key = 2 * width // 3, "block_ffn_dim_multiplier"
    if not config.has(key):
        return width
    multiple = config.size("block_multiple_of")
    return math.ceil(int(width * config.number(key, most=1000)) / multiple) * multiple


def experts(config: Config) -> Experts:
    count, top_k = config.size(*_EXPERTS, most=_MAX_EXPERTS), config.size(*_TOP_K, most=MAX_HEADS)
    if top_k > count:
        key = config.find(*_TOP_K)[0]
        raise config.error(key, f"must not exceed the {count} experts, and is {top_k}.")
    width = config.optional("moe_intermediate_size") or config.size(_WIDTH[0])
    copies = config.count(*_SHARED_COUNT, most=_MAX_EXPERTS)
    shared = config.count(*_SHARED_WIDTH) * max(copies, 1) or copies * width
    # Each of these keys comes with a feed-forward that runs beside the experts.
    if config.flag("enable_moe_block") or config.has("intermediate_size_mlp"):
        shared = shared or config.size(_WIDTH[0])
    sizes = {"experts": count, "top_k": top_k, "width": width, "shared_width": shared}
    sizes["latent_width"] = config.count("moe_latent_size", "routed_expert_hidden_size")
    return config.build(Experts, gated=is_gated(config), **sizes)


def is_gated(config: Config) -> bool:
    """Whether the MLP is gated, as in SwiGLU. No key says so, but its activation and norm do."""
    key = next(filter(config.has, _ACTIVATION), _ACTIVATION[0])
    name = (config.text(key) or "").casefold()
    if config.values.get("gated_mlp") is not None:
        return config.flag("gated_mlp")
    if name in ("silu", "swish", "situ") or name.endswith(("glu", "gluoai")):
        return True
    if name in ("relu2", "xielu"):
        return False
    if name.startswith(("gelu", "relu", "quick_gelu")):
        return config.has("rms_norm_eps", "hidden_activation")
    if name:
        raise config.refusal(key, f"the activation {shown(name)}")
    return not config.has(*_LAYER_NORM)


def _routed_layers(config: Config, layers: int) -> list[bool]:
    """Which layers are MoE: those in the config's list, or else those that every rule allows."""
    first = config.count("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
    last = config.optional("moe_layer_end_index", least=-1)
    step = config.optional("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
    only_dense, only_routed = config.numbers("mlp_only_layers"), _listed_layers(config)
    if only_routed:
        config.skip("moe_every_n_layer", "moe_layer_offset")
    if isinstance(config.values.get("moe_layer_freq"), list):
        marks = config.each_layer("moe_layer_freq", config.numbers("moe_layer_freq"), layers)
    else:
        period = config.optional("moe_layer_freq") or 1
        marks = [i % period == 0 for i in range(layers)]
    if types := config.texts("mlp_layer_types"):
        if other := set(types) - {"dense", "sparse", "moe", "hash_moe"}:
            raise config.refusal("mlp_layer_types", f"a layer of type {shown(min(other))}")
        return [name != "dense" for name in config.each_layer("mlp_layer_types", types, layers)]
    if only_routed:
        return [i in only_routed for i in range(layers)]
    span = range(first, layers if last in (None, -1) else (last or 0) + 1)
    return [
        bool(mark) and i in span and (i + 1) % (step or 1) == 0 and i not in only_dense
        for i, mark in enumerate(marks)
    ]


def _listed_layers(config: Config) -> list[int]:
    return config.numbers("moe_layers") or _enumerated(config, "moe_layers_enum")


def _enumerated(config: Config, key: str) -> list[int]:
    """Layer numbers, given as a JSON list or as one string."""
    if not isinstance(config.values.get(key), str):
        return config.numbers(key)
    text = config.text(key) or ""
    if not re.fullmatch(r"\s*\d{1,4}(\s*,\s*\d{1,4})*\s*", text, re.ASCII):
        raise config.error(key, f"must be layers' numbers with commas, not {shown(text)}.")
    return [int(number) for number in text.split(",")]
