"""The config of an EAGLE-3 draft, as SpecForge, ModelOpt and vLLM's speculators save it."""

import re

from planner.readers.configs.config import Config, shown
from planner.readers.configs.stack import groups_of, stack_of
from planner.spec.errors import InputError
from planner.spec.model import Draft, Model

_DRAFT = re.compile("eagle|speculator|dflash|dspark", re.IGNORECASE)
_MOST_LAYERS = 8


def is_draft(config: Config) -> bool:
    names = config.values.get("architectures")
    return config.has("draft_vocab_size") or bool(_DRAFT.search(str(names)))


def draft_of(whole: Config, source: str, model: Model) -> Draft:
    method = whole.text("speculators_model_type") or " ".join(whole.texts("architectures"))
    is_eagle3 = "eagle3" in method.casefold()
    if not (is_eagle3 or (whole.has("draft_vocab_size") and not _DRAFT.search(method))):
        cause = f"is no EAGLE-3 draft, but {shown(method or 'a model')}. Only those can be planned."
        raise InputError(cause, place=whole.place)
    config = whole.child("transformer_layer_config") or whole
    for key, wanted in (("hidden_size", model.hidden), ("vocab_size", model.vocabulary)):
        if (size := config.optional(key)) not in (None, wanted):
            cause = f"is {size:,}, and {model.title} has {wanted:,}. It is another model's draft."
            raise config.error(key, cause)
    config.values.setdefault("num_hidden_layers", 1)
    stack, _ = stack_of(config, model.hidden, model.max_context)
    if len(groups := groups_of(stack)) > 1 or len(stack) > _MOST_LAYERS:
        raise config.refusal("num_hidden_layers", "a draft of many layers, or of unlike ones")
    vocabulary = whole.optional("draft_vocab_size")
    return whole.build(Draft, source=source, layers=groups[0], vocabulary=vocabulary)
