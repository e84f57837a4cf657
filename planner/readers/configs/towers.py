"""A config's vision and audio towers: their parameters, and what they make of an image."""

from collections.abc import Iterator, Mapping
from typing import Any

from planner.readers.configs.config import Config
from planner.readers.configs.decoder import TOWERS
from planner.spec.vision import Vision

# The first spelling that is present wins: beside `embed_dim`, `hidden_size` is the output's.
_DEPTH = ("vt_num_hidden_layers", "depth", "num_hidden_layers", "encoder_layers", "num_layers")
_DEPTH_TOO = ("layers", "num_blocks", "conf_num_hidden_layers")
_WIDTH = ("vt_hidden_size", "embed_dim", "d_model", "hidden_size", "width")
_FEED_FORWARD = ("vt_intermediate_size", "intermediate_size", "encoder_ffn_dim", "ffn_hidden_size")
_POSITIONS = ("num_position_embeddings", "position_embedding_size")
_GATED_ACTIVATIONS = ("silu", "swiglu")
_GATED_TYPES = ("gemma4_vision", "pixtral", "qwen2_5_vl")
_MOST_SIZE = 100_000
_MOST_PARAMETERS = 10**11

Tower = Mapping[str, Any]

# The image processor's settings are in another file, so these are the published defaults.
_NEAREST_TOKENS, _PADDED_TOKENS, _POOLED_TOKENS, _FIXED_TOKENS, _TILES = 16_384, 4096, 280, 256, 16
_LEAST_PIXELS = {14: 56**2, 16: 256**2}


def vision_of(whole: Config, hidden: int) -> Vision | None:
    """None where the config does not show how an image becomes tokens."""
    holder = whole.values.get("thinker_config") or whole.values
    tower = holder.get("vision_config") if isinstance(holder, dict) else None
    if not isinstance(tower, dict) or not (parameters := _parameters(tower, hidden)):
        return None
    if not (patch := _size(tower, "patch_size")) or not (rule := _rule(whole, tower, patch)):
        return None
    width, side = _size(tower, *_WIDTH), rule.pop("side")
    sizes = {"depth": _size(tower, *_DEPTH, *_DEPTH_TOO), "width": width}
    sizes |= {"patches_per_token": side**2, "token_pixels": side * patch}
    # The projectors work on tokens, which are fewer than the patches.
    sizes["parameters"] = parameters - _projectors(tower, width, hidden)
    if any(size < 1 or size % 1 for size in sizes.values()):
        return None
    return whole.build(Vision, **sizes, **rule)


def _rule(whole: Config, tower: Tower, patch: float) -> dict[str, Any] | None:
    """How an image becomes tokens, with the `side` of the square of patches in one token."""
    across = _size(tower, "image_size") // patch
    if side := _size(tower, "spatial_merge_size"):
        least = max(_LEAST_PIXELS.get(int(patch), 0) // (side * patch) ** 2, 1)
        return {"side": side, "least_tokens": least, "most_tokens": _NEAREST_TOKENS}
    if side := _size(tower, "merge_kernel_size"):
        return {"side": side, "fitting": "padded", "most_tokens": _PADDED_TOKENS}
    if (side := _size(tower, "pooling_kernel_size")) or tower.get("model_type") == "gemma4_vision":
        most = _size(whole.values, "vision_soft_tokens_per_image") or _POOLED_TOKENS
        return {"side": side or 3, "fitting": "filled", "most_tokens": most}
    if across and (ratio := _size(tower, "pixel_shuffle_ratio")):
        tile = {"most_tokens": round(across * ratio) ** 2, "most_tiles": _TILES}
        return {"side": 1 / ratio, "fitting": "tiled", **tile}
    is_pooled = whole.has("mm_tokens_per_image") or whole.values.get("model_type") == "gemma3"
    if across and is_pooled:
        tokens = _size(whole.values, "mm_tokens_per_image") or _FIXED_TOKENS
        return {"side": across / tokens**0.5, "fitting": "fixed", "most_tokens": tokens}
    return None


def tower_parameters(whole: Config, hidden: int) -> tuple[int, bool]:
    """The parameters of the readable encoders and their projectors, and whether all were read.

    A tower that cannot be read refuses no model.
    """
    counts = [_parameters(tower, hidden) for tower in _towers(whole.values)]
    return sum(counts), bool(counts) and all(counts)


def _towers(config: Mapping[str, Any]) -> Iterator[Tower]:
    for holder in (config, config.get("thinker_config")):
        if isinstance(holder, dict):
            towers = (holder[key] for key in TOWERS if holder.get(key))
            yield from (tower if isinstance(tower, dict) else {} for tower in towers)


def _parameters(tower: Tower, hidden: int) -> int:
    """An encoder's parameters, as plain transformer layers; 0 if the config lacks its shape."""
    depth, width = _size(tower, *_DEPTH, *_DEPTH_TOO), _size(tower, *_WIDTH)
    if not (depth and width):
        return 0
    feed_forward = _size(tower, *_FEED_FORWARD) or width * (_size(tower, "mlp_ratio") or 4)
    is_gated = tower.get("hidden_act") in _GATED_ACTIVATIONS
    is_gated |= tower.get("model_type") in _GATED_TYPES
    attention = 4 * width * (_size(tower, "qkv_hidden_size") or width)
    layer = attention + (2 + is_gated) * width * feed_forward
    patch = 3 * _size(tower, "patch_size") ** 2 * (_size(tower, "temporal_patch_size") or 1)
    count = (depth + _size(tower, "num_global_layers")) * layer
    count += (patch + _size(tower, *_POSITIONS)) * width + _projectors(tower, width, hidden)
    return round(count) if count <= _MOST_PARAMETERS else 0


def _projectors(tower: Tower, width: float, hidden: int) -> float:
    """The parameters of the patch mergers: two matrices, and two more for each tapped layer."""
    side = _size(tower, "spatial_merge_size", "merge_kernel_size")
    if not side:
        return width * hidden
    tapped = tower.get("deepstack_visual_indexes")
    merged = side**2 * width
    return (1 + (len(tapped) if isinstance(tapped, list) else 0)) * merged * (merged + hidden)


def _size(tower: Tower, *keys: str) -> float:
    """The first of `keys` that holds a plausible size, or a list that starts with one; else 0."""
    for key in keys:
        value = tower.get(key)
        value = value[0] if isinstance(value, list) and value else value
        if isinstance(value, int | float) and 0 < value <= _MOST_SIZE:
            return value
    return 0
