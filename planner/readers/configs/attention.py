"""The attention of each layer."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from planner.readers.configs.config import MAX_HEADS, Config, shown
from planner.readers.configs.sparse import compressed, with_indexers
from planner.readers.configs.unknown import refuse_any_unread
from planner.spec.layers import (
    Attention,
    GroupedQuery,
    Latent,
    Linear,
    ShortConv,
    Sliding,
    SparseLatent,
)
from planner.spec.units import MAX_TOKENS

HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_KV_HEADS = (
    "num_key_value_heads",
    "num_kv_heads",
    "n_head_kv",
    "num_attention_groups",
    "multi_query_group_num",
)
_MAMBA_HEADS = ("mamba_num_heads", "mamba_n_heads")

KINDS = {
    "full_attention": "full",
    "attention": "full",
    "deepseek_sparse_attention": "indexed",
    "indexed_attention": "indexed",
    "sliding_attention": "sliding",
    "chunked_attention": "chunked",
    "linear_attention": "recurrent",
    "mamba": "recurrent",
    "conv": "conv",
    "short_conv": "conv",
    "minimax_m3_sparse": "full",
}
# Llama 4 is the origin of `attention_chunk_size`, and attends globally in every fourth layer.
_CHUNKED_PERIOD = 4


def attentions(config: Config, layers: int, hidden: int, context: int) -> list[Attention]:
    """Each layer's attention, followed by that of the MTP layers if the config lists them."""
    if config.has("compress_ratios", "compress_rates"):
        return compressed(config, layers)
    shape = attention_reader(config, hidden, context)
    kinds = _kinds(config, layers)
    if "recurrent" not in kinds and config.has("layer_types"):
        # Dense models of a hybrid family keep these keys.
        config.skip(*(key for key in config.values if key.startswith("mamba_")))
    found = with_indexers(config, [shape(kind) for kind in kinds], layers)
    if heads := config.numbers(key := "num_attention_heads_per_layer"):
        for i, count in enumerate(config.each_layer(key, heads, layers)):
            found[i] = _overridden(found[i], Config({HEADS[0]: count}, f"{config.place}, {key}"))
    if table := config.child("per_layer_config"):
        for key in table.values:
            if not (key.isascii() and key.isdigit() and len(key) < 5 and int(key) < layers):
                raise config.error("per_layer_config", f"{shown(key)} is no layer's number.")
            found[int(key)] = _overridden(found[int(key)], table.needed_child(key))
    return _with_shared_caches(config, found, kinds, layers)


def _with_shared_caches(
    config: Config, found: list[Attention], kinds: list[str], layers: int
) -> list[Attention]:
    """Each of the last layers reads the cache of the last layer of its kind before them."""
    key = "num_kv_shared_layers"
    first = layers - config.count(key, most=layers)
    for i in range(first, layers):
        if not isinstance(found[i], GroupedQuery | Sliding):
            raise config.refusal(key, f"a shared cache in {found[i].kind} attention")
        if kinds[i] not in kinds[:first]:
            raise config.refusal(
                key, f"a {kinds[i]} layer with no earlier one to share a cache with"
            )
        found[i] = found[i].model_copy(update={"shares_cache": True})
    return found


def _overridden(attention: Attention, override: Config) -> Attention:
    if isinstance(attention, GroupedQuery | Sliding):
        sizes = {
            "heads": override.optional(*HEADS, most=MAX_HEADS) or attention.heads,
            "head_dim": override.optional("head_dim") or attention.head_dim,
            "kv_heads": override.optional(*_KV_HEADS, most=MAX_HEADS) or attention.kv_heads,
        }
        attention = override.build(type(attention), **attention.model_dump() | sizes)
    refuse_any_unread(override)
    return attention


def attention_reader(config: Config, hidden: int, context: int) -> Callable[[str], Attention]:
    """Reads one of `KINDS` on first use, so that only the keys of layers that exist are read."""
    return cache(partial(_attention, config, hidden, context))


def _kinds(config: Config, layers: int) -> list[str]:
    """Each layer's kind of attention: from `layer_types`, or in older configs from a rule."""
    if config.has("state_size"):
        raise config.refusal("state_size", "a state-space model with no attention")
    if set(config.numbers("attn_type_list")) - {1}:
        raise config.refusal("attn_type_list", "lightning attention")
    by_rule = _kinds_by_rule(config, layers)
    if not (types := config.texts("layer_types")):
        if set(by_rule) == {"sliding"} and config.find("cache_implementation")[1] == "hybrid":
            cause = "says that only some layers slide, but not which. Add layer_types."
            raise config.error("cache_implementation", cause)
        return by_rule
    config.skip("prefix_dense_sliding_window_pattern")  # The list has applied it.
    for name in config.each_layer("layer_types", types, layers, with_drafts=True):
        if name not in KINDS:
            raise config.refusal("layer_types", f"a layer of type {shown(name)}")
    return [KINDS[name] for name in types]


def _kinds_by_rule(config: Config, layers: int) -> list[str]:
    def every(period: int, otherwise: str) -> list[str]:
        return [otherwise if (i + 1) % period else "full" for i in range(layers)]

    period = _sliding_period(config)
    first_sliding = config.count("max_window_layers")
    slides = config.flag("use_sliding_window", default=True)
    slides = bool(config.count("sliding_window", most=MAX_TOKENS)) and slides
    with_rope = config.numbers("no_rope_layers")
    rope_period = config.optional("no_rope_layer_interval") or _CHUNKED_PERIOD
    if marks := config.numbers("hybrid_layer_pattern"):
        # Beside this list, a chunk size only repeats the window.
        config.skip("attention_chunk_size", "hybrid_block_size")
        config.each_layer("hybrid_layer_pattern", marks, layers)
        return ["sliding" if mark else "full" for mark in marks]
    if linear := config.child("linear_attn_config"):
        # These lists count from 1.
        recurrent = linear.numbers("kda_layers")
        return ["recurrent" if i + 1 in recurrent else "full" for i in range(layers)]
    if interval := config.optional("full_attention_interval"):
        return every(interval, "recurrent")
    if full := config.numbers("attn_layer_indices"):
        return ["full" if i in full else "recurrent" for i in range(layers)]
    if full := config.numbers("full_attn_idxs"):
        return ["full" if i in full else "conv" for i in range(layers)]
    if config.optional("attention_chunk_size", most=MAX_TOKENS):
        if not with_rope:
            return every(rope_period, "chunked")
        config.each_layer("no_rope_layers", with_rope, layers)
        return ["chunked" if rope else "full" for rope in with_rope]
    if slides and period:
        return every(period, "sliding")
    return ["sliding" if slides and i >= first_sliding else "full" for i in range(layers)]


def _sliding_period(config: Config) -> int | None:
    """Every n-th layer is global. The config gives n, or a pattern such as "LLLG"."""
    config.skip("_sliding_window_pattern", "sliding_window_size", "layer_switch")
    pattern = config.find("sliding_window_pattern")[1]
    if isinstance(pattern, str) and pattern.lstrip("L") == "G":
        return len(pattern)
    return config.optional("sliding_window_pattern", "global_attn_every_n_layers")


def _attention(config: Config, hidden: int, context: int, kind: str) -> Attention:
    if kind == "conv":
        return _short_conv(config, hidden)
    if kind == "recurrent" and config.has("linear_attn_config", "linear_num_heads"):
        return _delta(config)
    if kind == "recurrent":
        return _mamba(config, hidden) if config.has(*_MAMBA_HEADS) else _linear(config)
    if kind == "indexed":
        if not (config.has("kv_lora_rank") and config.has("index_topk")):
            raise config.refusal("layer_types", "indexed attention that is not latent")
        return _latent(config)
    key = "attention_chunk_size" if kind == "chunked" else "sliding_window"
    if kind == "sliding" and not config.has(key) and config.has("sliding_window_size"):
        key = "sliding_window_size"
    window = context if kind == "full" else config.size(key, most=MAX_TOKENS)
    if config.has("kv_lora_rank"):
        if window < context:
            raise config.refusal(key, f"{kind} latent attention")
        return _latent(config)
    heads = key_value_heads(config, hidden)
    if kind == "full":
        heads["head_dim"] = config.optional("global_head_dim") or heads["head_dim"]
        global_heads = config.optional("num_global_key_value_heads", most=MAX_HEADS)
        if config.flag("attention_k_eq_v"):
            heads |= {"kv_heads": global_heads or heads["kv_heads"], "keys_as_values": True}
    else:
        heads |= _sliding_heads(config, heads)
    if heads["value_dim"] == heads["head_dim"]:
        heads["value_dim"] = None
    if window >= context:
        return config.build(GroupedQuery, **heads)
    return config.build(Sliding, kind=kind, window=window, **heads)


def _sliding_heads(config: Config, full: dict[str, Any]) -> dict[str, Any]:
    """Sliding layers may have different head sizes, under a key prefix or in a table."""
    table, prefix = config.child("attention_other_setting"), "swa_"
    full = full | {"heads": config.optional("num_sliding_attention_heads") or full["heads"]}
    if table:
        config, prefix = table, ""
        if (kind := table.text("attention_type")) not in (None, "sliding_attention"):
            raise table.refusal("attention_type", f"other sizes for layers of type {shown(kind)}")
    keys = {"heads": HEADS, "kv_heads": _KV_HEADS, "value_dim": ("v_head_dim",)}
    keys["head_dim"] = ("head_dim", "true_head_dim")
    sizes = {
        name: config.optional(*(prefix + key for key in spellings))
        for name, spellings in keys.items()
    }
    if table:
        refuse_any_unread(table)
    return {name: size or full[name] for name, size in sizes.items()}


def key_value_heads(config: Config, hidden: int) -> dict[str, Any]:
    heads = config.size(*HEADS, most=MAX_HEADS)
    is_grouped = config.flag("new_decoder_architecture")
    config.skip("multi_query_attention", "att_impl_type")
    if config.flag("multi_query") and not is_grouped:
        config.skip(*_KV_HEADS)
        kv_heads = 1
    else:
        kv_heads = config.optional(*_KV_HEADS, most=MAX_HEADS) or heads
    if heads % kv_heads:
        key = config.find(*_KV_HEADS)[0]
        raise config.error(key, f"must divide the {heads} attention heads, and is {kv_heads}.")
    head_dim = config.optional("head_dim", "attention_head_dim", "kv_channels")
    if head_dim is None and hidden % heads:
        raise config.missing("head_dim")
    head_dim = head_dim or hidden // heads
    value_dim = config.optional("v_head_dim")
    return {
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": head_dim,
        "value_dim": None if value_dim == head_dim else value_dim,
        **_gates(config),
    }


def _gates(config: Config) -> dict[str, bool]:
    """Attention's output may have a gate for each element, or one for each head."""
    if (gating := config.find("gating")[1]) not in (None, False, True, "per-head", "per-element"):
        raise config.refusal("gating", f"the attention gate {shown(gating)}")
    per_element = config.flag("attn_output_gate", "attention_output_gate")
    return {
        "output_gate": per_element or gating == "per-element",
        "head_gate": config.flag("use_head_wise_attn_gate") or gating in (True, "per-head"),
    }


def _latent(config: Config) -> Attention:
    config.skip(*_KV_HEADS, "head_dim", "qk_head_dim", "q_head_dim", "mla_use_nope")
    sizes = {
        "heads": config.size(*HEADS, most=MAX_HEADS),
        "q_rank": config.count("q_lora_rank"),
        "kv_rank": config.size("kv_lora_rank"),
        "nope_dim": config.size("qk_nope_head_dim"),
        "rope_dim": config.size("qk_rope_head_dim", least=0),
        "value_dim": config.size("v_head_dim"),
        "output_gate": config.flag("mla_use_output_gate"),
    }
    if not config.has("index_topk"):
        return config.build(Latent, **sizes)
    return config.build(
        SparseLatent,
        index_heads=config.size("index_n_heads", most=MAX_HEADS),
        index_dim=config.size("index_head_dim"),
        top_k=config.size("index_topk", most=MAX_TOKENS),
        **sizes,
    )


def _delta(config: Config) -> Attention:
    """Kimi's delta attention. Its decay, and by default its gate, have the rank of one head."""
    table = config.child("linear_attn_config") or config
    prefix = "linear_" if table is config else ""
    heads, size = table.size(f"{prefix}num_heads", most=MAX_HEADS), table.size(f"{prefix}head_dim")
    attention = table.build(
        Linear,
        heads=heads,
        key_heads=heads,
        key_dim=size,
        value_dim=size,
        conv_width=table.size("short_conv_kernel_size", "linear_conv_kernel_dim", most=1024),
        decay_rank=size,
        gate_rank=0 if table.flag("use_full_rank_gate") else size,
    )
    if table is not config:
        table.skip("kda_layers", "full_attn_layers", "gate_lower_bound")
        config.skip("linear_num_heads", "linear_head_dim", "linear_conv_kernel_dim")
        refuse_any_unread(table)
    return attention


def _linear(config: Config) -> Attention:
    if not config.has("linear_num_value_heads"):
        what = "a recurrent layer that is neither a gated delta rule nor Mamba-2"
        raise config.refusal("layer_types", what)
    return config.build(
        Linear,
        heads=config.size("linear_num_value_heads", most=MAX_HEADS),
        key_heads=config.size("linear_num_key_heads", most=MAX_HEADS),
        key_dim=config.size("linear_key_head_dim"),
        value_dim=config.size("linear_value_head_dim"),
        conv_width=config.size("linear_conv_kernel_dim", most=1024),
    )


def _short_conv(config: Config, hidden: int) -> Attention:
    if not config.has("conv_L_cache"):
        raise config.refusal("layer_types", "a convolution with no conv_L_cache")
    for key in ("conv_dim", "conv_dim_out", "block_dim"):
        if config.optional(key) not in (None, hidden):
            raise config.refusal(key, "a convolution that is not as wide as the hidden size")
    return config.build(
        ShortConv, channels=hidden, conv_width=config.size("conv_L_cache", most=1024)
    )


def _mamba(config: Config, hidden: int) -> Attention:
    heads = config.size(*_MAMBA_HEADS, most=MAX_HEADS)
    config.skip("expand", "mamba_expand", "chunk_size", "mamba_chunk_size", "use_mamba_kernels")
    if config.find("mamba_d_head")[1] == "auto":
        head_dim = config.size("mamba_expand", most=64) * hidden // heads
    else:
        head_dim = config.size("mamba_head_dim", "mamba_d_head")
    return config.build(
        Linear,
        kind="mamba",
        heads=heads,
        key_heads=config.size("n_groups", "mamba_n_groups", "mamba_num_groups", most=MAX_HEADS),
        key_dim=config.size("ssm_state_size", "mamba_d_state", "mamba_state_dim"),
        value_dim=head_dim,
        conv_width=config.size("conv_kernel", "mamba_d_conv", most=1024),
    )
