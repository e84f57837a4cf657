"""The layers that attend to part of their context: by an indexer, or to compressed entries."""

from planner.readers.configs.config import MAX_HEADS, Config, shown
from planner.readers.configs.unknown import refuse_any_unread
from planner.spec.layers import Attention, BlockSparse, Compressed, GroupedQuery, SparseLatent
from planner.spec.units import MAX_TOKENS

# At this compression ratio there are still so many KV entries that an indexer picks among them.
_INDEXED_RATIO = 4
_RATIOS = {
    "sliding_attention": 0,
    "compressed_sparse_attention": _INDEXED_RATIO,
    "heavily_compressed_attention": 128,
}


def with_indexers(config: Config, found: list[Attention], layers: int) -> list[Attention]:
    if blocks := config.child("sparse_attention_config"):
        return _block_sparse(blocks, found, layers)
    if any(marks := [name == "minimax_m3_sparse" for name in config.texts("layer_types")]):
        return _with_blocks(config, found, marks)
    if not any(isinstance(attention, SparseLatent) for attention in found):
        return found
    shares = _shared_indexers(config, layers)
    return [
        attention.model_copy(update={"shares_index": True})
        if isinstance(attention, SparseLatent) and layer in shares
        else attention
        for layer, attention in enumerate(found)
    ]


def _shared_indexers(config: Config, layers: int) -> set[int]:
    """The layers that reuse an earlier indexer: from a list, else a pattern, else a period."""
    config.skip("index_share_for_mtp_iteration")
    period, offset = (
        config.optional("index_topk_freq") or 1,
        config.optional("index_skip_topk_offset", least=0),
    )
    pattern = config.find("index_topk_pattern")[1]
    if types := config.texts("indexer_types"):
        if other := set(types) - {"full", "shared"}:
            raise config.refusal("indexer_types", f"an indexer of type {shown(min(other))}")
        listed = config.each_layer("indexer_types", types, layers, with_drafts=True)
        return {layer for layer, name in enumerate(listed) if name == "shared"}
    if pattern:
        letters = config.text("index_topk_pattern") or ""
        return {layer for layer, letter in enumerate(letters) if letter == "S"}
    first = 2 if offset is None else offset
    return {layer for layer in range(layers) if max(layer - first + 1, 0) % period}


def _block_sparse(config: Config, found: list[Attention], layers: int) -> list[Attention]:
    if not config.flag("use_sparse_attention", default=True):
        return found
    marks = config.each_layer(
        "sparse_attention_freq", config.numbers("sparse_attention_freq"), layers
    )
    keys_only = config.numbers("sparse_disable_index_value") or marks
    if any(mark and not only for mark, only in zip(marks, keys_only, strict=False)):
        raise config.refusal("sparse_disable_index_value", "an indexer that keeps values")
    sparse = _with_blocks(config, found, marks)
    refuse_any_unread(config)
    return sparse


def _with_blocks(config: Config, found: list[Attention], marks: list[bool]) -> list[Attention]:
    """Make the marked layers block-sparse. Keys have the publisher's or Transformers' spelling."""
    config.skip(
        "sparse_init_block", "sparse_local_block", "index_local_blocks", "sparse_score_type"
    )
    blocks = config.size("sparse_topk_blocks", "index_topk_blocks")
    indexer = {
        "index_heads": config.size("sparse_num_index_heads", "index_n_heads", most=MAX_HEADS),
        "index_dim": config.size("sparse_index_dim", "index_head_dim"),
        "top_k": blocks * config.size("sparse_block_size", "index_block_size"),
    }

    def sparse(attention: Attention) -> Attention:
        if not isinstance(attention, GroupedQuery):
            raise config.refusal(
                "sparse_attention_freq", f"block-sparse {attention.kind} attention"
            )
        return config.build(BlockSparse, **attention.model_dump(exclude={"kind"}), **indexer)

    marked = zip(found, marks, strict=False)
    return [sparse(attention) if is_sparse else attention for attention, is_sparse in marked]


def compressed(config: Config, layers: int) -> list[Attention]:
    if (config.optional("num_key_value_heads") or 1) != 1:
        raise config.refusal("num_key_value_heads", "compressed attention with several KV heads")
    # Layers that route by the token's id cost what the others do.
    config.skip("num_hash_layers", "hc_sinkhorn_iters")
    sizes = {
        "heads": config.size("num_attention_heads", most=MAX_HEADS),
        "head_dim": config.size("head_dim"),
        "rope_dim": config.size("qk_rope_head_dim", least=0),
        "q_rank": config.size("q_lora_rank"),
        "output_rank": config.size("o_lora_rank"),
        "output_groups": config.size("o_groups", most=MAX_HEADS),
        "window": config.size("sliding_window", most=MAX_TOKENS),
    }
    indexer = {
        "index_heads": config.size("index_n_heads", most=MAX_HEADS),
        "index_dim": config.size("index_head_dim"),
        "top_k": config.size("index_topk", most=MAX_TOKENS),
    }
    ratios = _ratios(config, layers)
    if other := set(ratios) - set(_RATIOS.values()):
        raise config.refusal("compress_ratios", f"a ratio of {min(other)}")
    return [
        config.build(Compressed, ratio=ratio, **sizes, **indexer if ratio == _INDEXED_RATIO else {})
        for ratio in ratios
    ]


def _ratios(config: Config, layers: int) -> list[int]:
    """Each layer's compression ratio. Transformers saves a type per layer and a ratio per type."""
    types, rates = config.texts("layer_types"), config.child("compress_rates")
    if ratios := config.numbers("compress_ratios"):
        return config.each_layer("compress_ratios", ratios, layers, with_drafts=True)
    for name in config.each_layer("layer_types", types, layers, with_drafts=True):
        if name not in _RATIOS:
            raise config.refusal("layer_types", f"a layer of type {shown(name)}")
    return [(rates and rates.optional(name)) or _RATIOS[name] for name in types]
