"""A config's language model, with what it inherits."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from planner.readers.configs.config import Config, shown
from planner.spec.errors import UnmodelledError
from planner.spec.files import read_shipped

TOWERS = ("vision_config", "audio_config")

_NESTS = ("thinker_config", "text_config", "language_config", "llm_config")
_INHERITED = (
    ("dtype", "torch_dtype"),
    ("quantization_config", "compression_config", "quantization"),
    ("tie_word_embeddings", "tie_embedding"),
    ("vocab_size",),
)
_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration|ChatModel")
# What a class with no head for tokens is, by the first of these that its name has.
_POOLERS = {
    "a classifier or a reranker": re.compile("Classif|Rank|Rerank"),
    "a reward model": re.compile("Reward"),
    "an embedding model": re.compile("Embed|Retriev|^Col[A-Z]|Model$"),
}
ONLY_DECODERS = "The planner serves decoders that generate text."
_IN_ORDER = "The planner serves autoregressive decoders."
_ENCODERS = f"It is an embedding model, a reranker or a classifier. {ONLY_DECODERS}"


def decoder_of(whole: Config) -> Config:
    config = whole
    _refuse_encoders(config)
    classes = whole.texts("architectures")
    if any("Diffusion" in name for name in classes):
        raise whole.refusal("architectures", "a diffusion model", _IN_ORDER)
    for key in _NESTS:
        if inner := config.child(key):
            for keys in _INHERITED:
                if all(inner.values.get(k) is None for k in keys):
                    inner.values |= {k: config.values[k] for k in keys if k in config.values}
            if config.values.get("tie_word_embeddings") is False:
                inner.values["tie_word_embeddings"] = False  # The outer class holds the head.
            config = inner
            _refuse_encoders(config)
            classes += config.texts("architectures")
    defaults = _defaults().get(config.text("model_type") or "", {})
    if classes and defaults.get("decoder") not in classes:
        _refuse_poolers(whole, classes, is_nested=config is not whole)
    if config.values.get("tie_embedding") is not None:
        config.values["tie_word_embeddings"] = config.flag("tie_embedding")
    for key, value in defaults.items():
        if config.values.get(key) is None:
            config.values[key] = value
            config.skip(key)
    return config


def is_multimodal(whole: Config) -> bool:
    return whole.has(*_NESTS, *TOWERS)


def _refuse_poolers(whole: Config, classes: list[str], *, is_nested: bool) -> None:
    """`classes` are from the outermost in. That around a nested decoder can have any name."""
    served = classes[0]
    what = next((what for what, name in _POOLERS.items() if name.search(served)), None)
    # "Model" ends the names of bare decoders, and also of some wrappers around one that generates.
    is_wrapper = what is None or served.endswith("Model")
    generates = _GENERATES.search(served) or (is_wrapper and any(map(_GENERATES.search, classes)))
    if generates or (is_nested and what is None and len(classes) == 1):
        return
    cause = f"{shown(served)} has no head that predicts the next token"
    cause += f": it is {what}." if what else "."
    raise UnmodelledError(f"{cause} {ONLY_DECODERS}", place=f"{whole.place}, architectures")


def _refuse_encoders(config: Config) -> None:
    if config.flag("is_encoder_decoder"):
        raise config.refusal("is_encoder_decoder", "an encoder-decoder", ONLY_DECODERS)
    if config.has("type_vocab_size"):
        raise config.refusal("type_vocab_size", "an encoder", _ENCODERS)
    if not config.flag("is_causal", default=True):
        raise config.refusal("is_causal", "an encoder", _ENCODERS)
    # Only an image's tokens see each other where this is "vision".
    key, both_ways = config.find("use_bidirectional_attention")
    if both_ways and both_ways != "vision":
        raise config.refusal(key, "an encoder", _ENCODERS)


@cache
def _defaults() -> dict[str, dict[str, Any]]:
    defaults: dict[str, dict[str, Any]] = {}
    for family in read_shipped(Path(__file__).with_name("defaults.toml"))["family"]:
        for name in family["types"]:
            defaults.setdefault(name, {}).update(family["defaults"])
    return defaults
