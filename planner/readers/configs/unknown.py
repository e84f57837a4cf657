"""Keys that nothing has read: which change no size, which a count can excuse, and which refuse."""

import re
from collections.abc import Iterable, Iterator
from itertools import product

from planner.physics.weights import draft_parameters, parameters
from planner.readers.configs.config import Config, shown
from planner.readers.configs.decoder import ONLY_DECODERS
from planner.spec.errors import UnmodelledError, listed
from planner.spec.model import Model
from planner.spec.notes import warning


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|_)(?:{'|'.join(words.split())})s?(?:_|$)")


# The words of keys that speak of a decoder's structure.
_STRUCTURAL = _any_word(
    """attention attn head kv qk mla gqa query window swa sliding chunk local global sink
    expert moe shared? mlp ffn ff intermediate gated? gating layer block stack cycle loop recurrent
    recursion step mamba ssm state conv\\w* linear lightning kda hybrid rank lora latent dim size
    width channel group sparse sparsity index\\w* compress\\w* hc altup ngram engram codebook mtp
    cross encoder decoder diffusion quant\\w* bit pattern n num"""
)
# Words that make a key one of numerics, training, positions, tokens or other senses.
_HARMLESS = _any_word(
    """eps epsilon \\w*norm ln \\w*drop\\w* bias init\\w* std loss coef aux jitter noise
    scale scaling scalar multiplier alpha beta \\w*softcap\\w* cap clip limit softmax fp32
    (?:ssm|cache|state)_dtype m?rope rotary position temperature act activation implementation flash
    (?:token|pad|bos|eos)_(?:id|index) vision visual image img video audio mm
    beam no_repeat sequence label summary classifier"""
)
_KNOWN_HARMLESS = _any_word(
    """apply_query_key_layer_scaling attention_projection_layout attn_res_block_size
    chunk_size_feed_forward dim_model_base dspark_\\w+ ep_size full_attn_mod is_decoder is_moe
    linear_a_log_max linear_a_log_min linear_allow_neg_eigval linear_dt_max linear_dt_min
    mlp_type moe_apply_router_weight_on_input moe_capacity moe_renormalize moe_router_dtype
    moe_shared_expert_overlap mtp_(?:mlp_)?layer_types n_ctx n_group num_beam_groups
    num_expert_group num_logits_to_keep
    order_of_interleaved_layers output_attentions output_hidden_states parallel_attn shared_moe_mode
    time_step_floor time_step_max time_step_min time_step_rank topk_group unpadded_vocab_size
    use_moe use_parallel_block vocab_size_per_layer_input
    activation_sparsity_pattern altup_active_idx num_expert_groups num_limited_groups
    anyres_pooling_size kda_lower_bound moe_gate num_media_embeds org_vocab_size use_mixed_mlp_moe
    transformer_block_type vit_\\w+"""
)
# Words for how values are weighed, bounded or computed, which no matrix or cache depends on.
_NUMERIC = _any_word(
    """bound magnitude safe sinkhorn \\w*normaliz\\w* scoring score balance balancing sigmoid tanh
    checkpoint\\w* recompute fused? fusion backend triton deterministic (?:router|gate|gating)_dtype
    combination_strategy grouped_(?:topk|mm|gemm) topk_method"""
)
# A key such as `output_gate_type` may only choose among these functions.
_CHOICE = re.compile(r".*_(?:type|fn|func|function)")
_FUNCTIONS = ("silu", "swish", "sigmoid", "softmax", "softplus", "tanh", "gelu", "relu")
# Words for what nearly the same weights can do differently: the cache, the tokens attended to, the
# experts and passes of a token, and the bytes of a weight.
_UNCOUNTED = _any_word(
    """kv key_value head_(?:dim|size) cache mla latent shar(?:e|ed|ing)(?!_expert) reuse cross
    window swa sliding chunk local global sparse sparsity index\\w* compress\\w* mask encoder
    pattern every period interval layer_group (?:attn|attention|layer|block)_(?:type|mode)
    (?:attn|attention)_layer ^block_(?:size|length) state mamba ssm conv\\w* linear lightning kda
    hybrid recurrent recursion loop cycle step repeat diffusion top_?k active per_tok(?:en)?
    quant\\w* bit dtype"""
)
# Our count leaves out norms and biases, and takes a tower for a plain transformer.
_COUNT_TOLERANCE, _TOWER_TOLERANCE = 0.002, 0.05
_NOTABLE_SHARE = 0.03
_NO_COUNT = "The checkpoint's count of parameters, in its index or on the Hub, could confirm ours."
_MOST_NAMED = 12


def _unknown_keys(config: Config) -> list[str]:
    """The unread keys that speak of the architecture."""
    keys = [key for key in config.unread() if not _KNOWN_HARMLESS.fullmatch(key)]
    return [key for key in keys if _STRUCTURAL.search(key) and not _HARMLESS.search(key)]


def refuse_uncountable(config: Config, *, can_count: bool) -> None:
    """Refuse the mechanisms that a matching count of parameters would say nothing about."""
    doubtful = _doubtful(config)
    # A list or a table may lay out the layers in any way.
    uncounted = (
        _UNCOUNTED.search(k) or isinstance(config.values[k], list | dict) for k in doubtful
    )
    if doubtful and (not can_count or any(uncounted)):
        raise _refusal(config, doubtful)


def checked(config: Config, model: Model, counts: Iterable[int]) -> Iterator[str]:
    """Notes on the unknown keys, and on what the checkpoint's `counts` of parameters say of the
    model. An unknown key that may change a size is refused, unless a count confirms ours."""
    doubtful = _doubtful(config)
    if sizeless := [key for key in _unknown_keys(config) if key not in doubtful]:
        yield f"Ignored in its config, as changing no size: {_named(sizeless)}."
    evidence, excess = "", 0.0
    for count in counts:
        ours = min(_stored_counts(model), key=lambda stored: abs(stored - count))
        if _agree(model, ours, count):
            if doubtful:
                yield (
                    f"Not known in its config: {_named(doubtful)}. Ignored, as the checkpoint's "
                    f"own count of {count:,} parameters confirms the planner's {ours:,}."
                )
            return
        _refuse_headless(config, model, count)
        evidence = f"The checkpoint has {count:,} parameters, and the known keys give {ours:,}."
        excess = count / ours - 1
    if doubtful:
        raise _refusal(config, doubtful, evidence or _NO_COUNT)
    # Only an excess tells anything: packed weights are counted short.
    if excess > _NOTABLE_SHARE:
        yield warning(f"{evidence} If the engine loads the rest, describe it in a model file.")


def _agree(model: Model, ours: int, count: int) -> bool:
    towers = _TOWER_TOLERANCE * model.encoder_parameters
    return abs(ours - count) <= _COUNT_TOLERANCE * count + towers


def _refuse_headless(config: Config, model: Model, count: int) -> None:
    """An embedding model may keep the config of the chat model that it was made from."""
    head = model.vocabulary * model.hidden
    is_untied = config.values.get("tie_word_embeddings") is False and not model.multimodal
    if (
        is_untied
        and head > _NOTABLE_SHARE * count
        and _agree(model, parameters(model) - head, count)
    ):
        cause = (
            f"is an embedding model: the checkpoint's {count:,} parameters leave no room for a "
            f"head that predicts the next token. {ONLY_DECODERS}"
        )
        raise UnmodelledError(cause, place=config.place)


def needs_count(config: Config) -> bool:
    return bool(_doubtful(config))


def refuse_any_unread(config: Config) -> None:
    if keys := config.unread():
        raise _refusal(config, keys)


def _doubtful(config: Config) -> list[str]:
    return [key for key in _unknown_keys(config) if not _changes_no_size(config, key)]


def _changes_no_size(config: Config, key: str) -> bool:
    value = config.values[key]
    if _CHOICE.fullmatch(key) and value in _FUNCTIONS:
        return True
    # `use_cla: false` turns off `cla_share_factor`. `use_cache` is only a default of generation.
    mechanism = key.partition("_")[0]
    is_off = mechanism != "cache" and config.values.get(f"use_{mechanism}") is False
    could_be_size = type(value) in (int, list, dict)
    return is_off or (bool(_NUMERIC.search(key)) and not could_be_size)


def _stored_counts(model: Model) -> Iterator[int]:
    """What a checkpoint may hold: it can omit its MTP layers, and repeat its embedding table."""
    table, drafts = model.vocabulary * model.hidden, draft_parameters(model)
    always = parameters(model) + model.encoder_parameters
    heads = {0, table * model.tied_embeddings}
    for head, draft in product(heads, {0, drafts, drafts + 2 * table * model.draft_layers}):
        yield always + head + draft


def _named(keys: list[str]) -> str:
    names = [shown(key) for key in keys[:_MOST_NAMED]]
    return listed([*names, f"{len(keys) - _MOST_NAMED} more"] if keys[_MOST_NAMED:] else names)


def _refusal(config: Config, keys: list[str], *evidence: str) -> UnmodelledError:
    cause = f"cannot be modelled: the planner does not know the mechanism behind {_named(keys)}."
    way_out = "Describe the model in a model file. If a key changes no size, remove it from a copy."
    return UnmodelledError(" ".join([cause, *evidence, way_out]), place=config.place)
