"""A config.json, and the files beside it, as a model."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from planner.readers.configs.checkpoint import (
    INDEX,
    Contents,
    contents_of,
    counts_in,
    refuse_other_kinds,
)
from planner.readers.configs.config import (
    DRAFTS,
    MAX_DRAFTS,
    Config,
    read_config,
)
from planner.readers.configs.decoder import decoder_of, is_multimodal
from planner.readers.configs.drafts import is_draft
from planner.readers.configs.precision import with_precision
from planner.readers.configs.quantization import scheme_of
from planner.readers.configs.stack import groups_of, stack_of
from planner.readers.configs.towers import tower_parameters, vision_of
from planner.readers.configs.unknown import checked, needs_count, refuse_uncountable
from planner.spec.errors import InputError
from planner.spec.files import read_shipped
from planner.spec.model import SERVER_ENGINES, Draft, Model
from planner.spec.notes import Notice
from planner.spec.units import MAX_TOKENS

CONFIG, QUANTIZATION = "config.json", "hf_quant_config.json"

_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model")
_CONTEXT = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "model_max_length",
)

TOKENIZER = "tokenizer_config.json"


def config_in(path: Path) -> Path:
    """`path` is a config or its folder."""
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        if not os.path.exists(path / CONFIG):  # noqa: PTH110
            refuse_other_kinds(contents_of(path), str(path))
            raise InputError(f"is a folder with no {CONFIG}.", place=str(path))
        path /= CONFIG
    return path.with_name(CONFIG) if path.name == QUANTIZATION else path


def read_model(path: Path) -> Model:
    path = config_in(path)
    config = read_config(path, str(path))
    # A config under another name may lie among the files of other checkpoints.
    contents = contents_of(path.parent) if path.name == CONFIG else Contents()
    refuse_other_kinds(contents, str(path), _title(path))
    beside = path.with_name(QUANTIZATION)
    quantization = read_config(beside, str(beside)) if QUANTIZATION in contents.files else None
    index = path.with_name(INDEX) if INDEX in contents.files else None
    model = model_of(config, quantization, _title(path), index=index)
    return _as_checkpoint(model, config, path, contents)


def model_of(
    whole: Config,
    quantization: Config | None,
    title: str,
    *,
    index: Path | None = None,
    fetch_index: Callable[[], Path | None] | None = None,
    hub_count: int | None = None,
) -> Model:
    """The checkpoint's index is fetched only if an unknown key needs its count."""
    if whole.has("peft_type"):
        raise whole.refusal("peft_type", "an adapter", "Give the model that it was trained on.")
    if is_draft(whole):
        raise whole.refusal("architectures", "a draft by itself", "Give it with --draft.")
    config = decoder_of(whole)
    hidden, context = config.size(*_HIDDEN), _context(config)
    stack, draft = stack_of(config, hidden, context or MAX_TOKENS)
    scheme = scheme_of(config, quantization, hidden)
    if config.optional("word_embed_proj_dim", "embedding_size") not in (None, hidden):
        raise config.refusal("word_embed_proj_dim", "embeddings narrower than the hidden size")
    drafts = _draft_layers(config)
    towers, all_read = tower_parameters(whole, hidden)
    fields: dict[str, object] = {
        "name": title.casefold(),
        "title": title,
        "architecture": config.text("model_type"),
        "multimodal": is_multimodal(whole),
        "encoder_parameters": towers,
        "vision": vision_of(whole, hidden),
        "hidden": hidden,
        "residual_streams": config.optional("hc_mult", "altup_num_inputs", most=64) or 1,
        "vocabulary": config.optional("padded_vocab_size") or config.size("vocab_size"),
        "max_context": context,
        "tied_embeddings": config.flag("tie_word_embeddings"),
        "draft_layers": drafts,
    }
    if config.has("hidden_size_per_layer_input"):
        fields["layer_vocabulary"] = config.optional("vocab_size_per_layer_input")
    config.skip("vocab_size")
    refuse_uncountable(config, can_count=context is not None)
    # Checked last, because an unknown mechanism is the more useful error.
    if context is None:
        raise config.missing(_CONTEXT[0])
    draft = draft or stack[-1]
    if drafts and draft != stack[-1]:
        fields["draft"] = Draft(layers=groups_of([draft])[0])
    weights, stack, remarks = with_precision(config, stack, scheme, draft if drafts else None)
    groups = groups_of(stack)
    notes = (*(_tower_notes(towers, all_read) if is_multimodal(whole) else ()), *remarks)
    model = config.build(Model, weights=weights, layers=groups, notes=notes, **fields)

    def counts() -> Iterator[int]:
        yield from [hub_count] if hub_count else []
        path = fetch_index() if fetch_index and needs_count(config) else index
        yield from counts_in(path, config, is_quantized=bool(scheme.formats))

    return model.model_copy(update={"notes": (*notes, *checked(config, model, counts()))})


def _context(config: Config) -> int | None:
    """Engines stretch the limit by a YaRN factor that was added to the config."""
    given = next((key for key in _CONTEXT if config.values.get(key) is not None), _CONTEXT[0])
    config.skip(*_CONTEXT)
    limit = config.optional(given, most=MAX_TOKENS)
    rope = config.child("rope_scaling") or config.child("rope_parameters")
    if limit is None or rope is None or not rope.has("factor"):
        return limit
    if (rope.text("rope_type") or rope.text("type")) != "yarn":
        return limit
    trained = rope.optional("original_max_position_embeddings", most=MAX_TOKENS) or limit
    return max(limit, min(int(trained * rope.number("factor", most=10_000)), MAX_TOKENS))


def _draft_layers(config: Config) -> int:
    depth = config.optional("mtp_transformer_layers", least=0, most=MAX_DRAFTS)
    config.skip(*DRAFTS)
    key = next((key for key in DRAFTS if config.values.get(key) is not None), DRAFTS[0])
    count = config.count(key, most=MAX_DRAFTS) * (depth or 1)
    return count if config.flag("use_mtp", default=True) else 0


def _tower_notes(parameters: int, all_read: bool) -> Iterator[str]:
    if parameters:
        yield Notice(
            f"Its vision or audio encoders, {parameters / 1e9:.2f} B parameters, are counted in "
            "memory, unless --text-only leaves them out.",
            option="text_only",
        )
    if not all_read:
        yield (
            "The config lacks the shape of a vision or audio encoder, whose memory is not counted. "
            "Give encoder_parameters in a model file."
        )


def _title(path: Path) -> str:
    """The file's name, or its folder's. The Hub's cache has models--ORG--NAME/snapshots/HASH."""
    folder = Path(os.path.normpath(path.absolute())).parent
    if folder.parent.name == "snapshots":
        folder = folder.parent.parent
    name = folder.name.split("--")[-1] if path.name == CONFIG else path.stem
    return "".join(filter(str.isprintable, name)) or "model"


def _as_checkpoint(model: Model, config: Config, path: Path, contents: Contents) -> Model:
    """A folder that holds weights is the source. An engine reads no config of another name."""
    if path.name != "config.json":
        return with_remote_code(model, config, None)
    folder = Path(os.path.normpath(path.absolute())).parent
    if contents.has_weights and str(folder).isprintable():
        model = model.model_copy(update={"source": str(folder)})
    return with_remote_code(model, config, path.with_name(TOKENIZER))


def names_code(config: Config) -> bool:
    return config.has("auto_map")


def with_remote_code(model: Model, config: Config, tokenizer: Path | None) -> Model:
    """Marks a checkpoint that loads only if its own Python files are run. Many configs still name
    classes that Transformers has since taken in."""
    is_foreign = names_code(config) and config.text("model_type") not in _built_in()
    if is_foreign or (tokenizer and _has_custom_tokenizer(tokenizer)):
        return model.model_copy(update={"remote_code": SERVER_ENGINES})
    return model


def _has_custom_tokenizer(path: Path) -> bool:
    """No figure depends on this file, so one that is absent or unreadable stops no plan."""
    try:
        return names_code(read_config(path, TOKENIZER))
    except InputError:
        return False


@cache
def _built_in() -> frozenset[str]:
    return frozenset(read_shipped(Path(__file__).with_name("remote_code.toml"))["built_in"])
