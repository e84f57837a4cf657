"""Keys that nothing read. Ignoring one that shapes the model would give a wrong figure."""

import re

from planner.readers.configs.config import Config, shown
from planner.spec.errors import InputError, listed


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
    """chunk_size_feed_forward dim_model_base ep_size full_attn_mod is_decoder is_moe
    linear_a_log_max linear_a_log_min linear_allow_neg_eigval linear_dt_max linear_dt_min
    mlp_type moe_apply_router_weight_on_input moe_capacity moe_shared_expert_overlap
    mtp_layers_block_type n_ctx n_group num_logits_to_keep order_of_interleaved_layers
    output_attentions output_hidden_states parallel_attn shared_moe_mode time_step_floor
    time_step_max time_step_min time_step_rank topk_group unpadded_vocab_size use_parallel_block
    vocab_size_per_layer_input"""
)
_MOST_NAMED = 12


def refuse_unknown_mechanisms(config: Config) -> None:
    keys = [key for key in config.unread() if not _KNOWN_HARMLESS.fullmatch(key)]
    _refuse(config, [k for k in keys if _STRUCTURAL.search(k) and not _HARMLESS.search(k)])


def refuse_any_unread(config: Config) -> None:
    _refuse(config, config.unread())


def _refuse(config: Config, keys: list[str]) -> None:
    if not keys:
        return
    names = [shown(key) for key in keys[:_MOST_NAMED]]
    names += [f"{len(keys) - _MOST_NAMED} more"] if keys[_MOST_NAMED:] else []
    cause = (
        f"cannot be modelled: the planner does not know the mechanism behind {listed(names)}. "
        "Describe the model in a model file. If a key changes no size, remove it from a copy."
    )
    raise InputError(cause, place=config.place)
