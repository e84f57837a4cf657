"""A model: its shape, the precision of its main checkpoint, and its other checkpoints."""

import re
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from planner.spec.base import FormatVersion, Keyword, Name, Spec, one_of
from planner.spec.choices import Dtype
from planner.spec.errors import shortened
from planner.spec.layers import Absent, Attention, Experts, LayerGroup, SparseLatent, shares_cache
from planner.spec.notes import NoteText
from planner.spec.redaction import without_logins
from planner.spec.units import Dimension, Tokens, number, whole
from planner.spec.vision import Vision

_Server = Literal["vllm", "sglang", "trtllm"]
_ContentFormat = Literal["string", "openai"]


def _one_word(text: str) -> str:
    """It becomes a flag's value, so it must not pass for a flag or a variable."""
    if not re.fullmatch(r"\w[\w./-]{0,199}", text, re.ASCII):
        raise ValueError(
            f'must be one word of letters, digits and "_./-" that does not start with a mark, '
            f"not {shortened(repr(text))}."
        )
    return text


SERVER_ENGINES = get_args(_Server)
ServerEngine = Annotated[_Server, one_of("engine", _Server)]
Word = Annotated[str, AfterValidator(_one_word)]


class Parsers(Spec):
    """An engine's names for a model's tool and reasoning parsers. None where none is needed."""

    tool_parser: Word | None = None
    reasoning_parser: Word | None = None


class VllmParsers(Parsers):
    content_format: Annotated[_ContentFormat, one_of("format", _ContentFormat)] | None = None
    """How the chat template takes a message, where vLLM would guess wrongly."""
    tool_template: Word | None = None
    """A chat template in vLLM's repository, where the checkpoint's own leaves tools out."""


class Chat(Spec):
    """Each engine's parsers. None where nothing is known for that engine."""

    vllm: VllmParsers | None = None
    sglang: Parsers | None = None
    trtllm: Parsers | None = None

    def on(self, engine: str) -> Parsers | None:
        return {"vllm": self.vllm, "sglang": self.sglang, "trtllm": self.trtllm}.get(engine)


Part = Literal["attention", "dense", "shared", "experts"]
PARTS: tuple[Part, ...] = get_args(Part)
PartOrHead = Literal[Part, "head"]

PublishedFormat = Literal["bf16", "fp8", "fp8-block", "nvfp4", "mxfp4", "int4", "int8"]
WeightFormat = Literal[PublishedFormat, "fp8-on-load"]
"""Plain "fp8" has a scale for each tensor or channel. The engine makes the last from BF16."""
FORMAT_DTYPES: dict[WeightFormat, Dtype] = {
    "bf16": "bf16",
    "fp8": "fp8",
    "fp8-block": "fp8",
    "fp8-on-load": "fp8",
    "nvfp4": "fp4",
    "mxfp4": "fp4",
    "int4": "int4",
    "int8": "int8",
}
MXFP4_GROUP = 32
_Method = Literal["modelopt", "modelopt-mixed", "awq", "gptq", "bitsandbytes"]
Method = Annotated[_Method, one_of("method", _Method)]
"""The quantisers whose checkpoints some engine treats apart from others of their format."""
_LABELS = {"name", "title", "aliases", "notes", "accepted"}
_LAUNCHING = {"source", "variants", "siblings", "base", "chat", "remote_code", "text_only"}


def is_usable(checkpoint: str) -> bool:
    """Whether an engine would read it as a checkpoint, and a shell could pass it on."""
    return re.fullmatch(r"(?![-\s])[^\0\ud800-\udfff]+", checkpoint) is not None


def _usable(checkpoint: str) -> str:
    if not is_usable(checkpoint):
        raise ValueError("is neither a Hugging Face id nor a folder.")
    if without_logins(checkpoint) != checkpoint:
        raise ValueError("has a login or a query, which answers would show. Leave it out.")
    return checkpoint


Source = Annotated[str, AfterValidator(_usable)]
Parts = tuple[Annotated[Part, one_of("part", Part)], ...]


class Precision(Spec):
    """How one part is stored, and whether it is multiplied in 16 bits all the same."""

    part: Annotated[PartOrHead, one_of("part", PartOrHead)]
    dtype: Dtype = "bf16"
    group: Dimension | None = None
    weight_only: bool = False


class Checkpoint(Spec):
    """How the publisher stores the weights. Embeddings and routers stay 16-bit."""

    dtype: Dtype = "bf16"
    quantized: Parts = PARTS
    group: Dimension | None = None
    """Weights that share one scale, if not the usual number for the dtype."""
    fp8_block: Dimension = 128
    """Side of the blocks that share one FP8 scale; 1 for a scale per tensor or channel."""
    quantized_drafts: bool = True
    method: Method | None = None
    weight_only: bool = False
    others: Annotated[tuple[Precision, ...], Field(max_length=5)] = ()
    """The parts that are quantised, but not as the rest."""

    def of(self, part: PartOrHead) -> Precision:
        main = Precision.model_construct(part=part)
        if part in self.quantized:
            shared = {"dtype": self.dtype, "group": self.group, "weight_only": self.weight_only}
            main = main.model_copy(update=shared)
        return next((other for other in self.others if other.part == part), main)


class Draft(Spec):
    """The draft for speculative decoding: an EAGLE-3 model, or with no `source` the MTP layers."""

    source: Source | None = None
    layers: LayerGroup
    vocabulary: Dimension | None = None
    """The rows of its head, if fewer than the model's."""
    inferred: str | None = None
    """What of its shape was not read from its own config."""


class Stored(NamedTuple):
    """Weights as an engine would be given them. With no `source`, the user must find some."""

    format: WeightFormat
    method: Method | None
    source: str | None


class Variant(Spec):
    """A published conversion of the weights."""

    source: Source
    format: Annotated[PublishedFormat, one_of("weight format", PublishedFormat)]
    method: Method | None = None
    quantized: Parts | None = None
    """As its config has them, where that was read."""
    quantized_drafts: bool = True

    @property
    def dtype(self) -> Dtype:
        return FORMAT_DTYPES[self.format]


Variants = Annotated[tuple[Variant, ...], Field(max_length=16)]


class Sibling(Spec):
    """Another checkpoint of the same shape and precision: the base model, or another tuning."""

    source: Source
    alias: Keyword | None = None
    """The one of the model's aliases that stands for this checkpoint."""
    base: bool = False
    chat: Chat | None = None
    """None where it is the model's."""
    variants: Variants = ()


class Model(Spec):
    """A decoder as a list of layer groups."""

    format: FormatVersion = 1
    name: Name
    title: str
    aliases: tuple[Keyword, ...] = ()
    source: str | None = None
    variants: Variants = ()
    siblings: Annotated[tuple[Sibling, ...], Field(max_length=16)] = ()
    base: bool = False
    """Whether `source` is only pretrained, and so has no use for parsers."""
    chat: Chat = Field(default_factory=Chat)
    remote_code: tuple[ServerEngine, ...] = ()
    """The engines that must run the checkpoint's own Python files to load it."""
    notes: tuple[NoteText, ...] = ()
    """What was assumed or left out when it was read from a config."""
    architecture: Keyword | None = None
    """The `model_type` of its config. Engines have some features for a few of them only."""
    multimodal: bool = False
    encoder_parameters: Annotated[int, whole(0, 10**12)] = 0
    """The parameters of its vision and audio encoders, which engines load in 16 bits."""
    vision: Vision | None = None
    text_only: bool = False
    """Whether the encoders are left out, on the engines that can do so."""
    hidden: Dimension
    residual_streams: Annotated[int, whole(1, 64)] = 1
    vocabulary: Dimension
    layer_vocabulary: Dimension | None = None
    """The rows of its per-layer embedding tables, if not as many as the vocabulary."""
    max_context: Tokens
    tied_embeddings: bool = False
    draft_layers: Annotated[int, whole(0, 16)] = 0
    draft: Draft | None = None
    accepted: Annotated[tuple[Annotated[float, number(1, 17)], ...], Field(max_length=16)] = ()
    """The measured acceptance length with 1, 2, ... draft tokens."""
    weights: Checkpoint = Field(default_factory=Checkpoint)
    layers: Annotated[tuple[LayerGroup, ...], Field(min_length=1, max_length=256)]

    @model_validator(mode="after")
    def _attends(self) -> Self:
        if not self.attentions:
            raise ValueError("at least one layer must have attention.")
        if all(map(shares_cache, self.attentions)):
            raise ValueError("at least one layer must keep the cache that the others share.")
        return self

    @model_validator(mode="after")
    def _accepts_no_more_than_it_drafts(self) -> Self:
        for drafts, tokens in enumerate(self.accepted, start=1):
            if tokens > drafts + 1:
                raise ValueError(f"accepted: {drafts} draft tokens cannot yield {tokens:g} a step.")
        return self

    def sizes(self) -> Hashable:
        """A key that all checkpoints of a model share, whatever their precision and context
        limit."""
        layers: Counter[Hashable] = Counter()
        for group in self.layers:
            for half in (group.attention, group.feed_forward):
                layers[tuple(item for item in half if item[0] != "unquantized")] += group.count
        return self.hidden, self.residual_streams, frozenset(layers.items())

    def shape(self) -> dict[str, Any]:
        """Its sizes and precision, whatever it is called and however it was tuned."""
        left_out = _LABELS | _LAUNCHING | ({"draft"} if self.eagle else set())
        return dict.fromkeys(["draft"]) | self.model_dump(
            include=Model.model_fields.keys() - left_out
        )

    @property
    def layer_count(self) -> int:
        return sum(group.count for group in self.layers)

    @property
    def attentions(self) -> dict[Attention, int]:
        """Each distinct attention, with the number of layers that have it."""
        counts: dict[Attention, int] = {}
        for group in self.layers:
            if not isinstance(group.attention, Absent):
                counts[group.attention] = counts.get(group.attention, 0) + group.count
        return counts

    @property
    def expert_layers(self) -> tuple[Experts, ...]:
        """The distinct expert feed-forwards; none for a dense model."""
        kinds = (group.feed_forward for group in self.layers)
        return tuple(dict.fromkeys(kind for kind in kinds if isinstance(kind, Experts)))

    @property
    def eagle(self) -> Draft | None:
        """The draft, if it is a separate checkpoint. It replaces any MTP layers."""
        return self.draft if self.draft and self.draft.source else None

    @property
    def can_draft(self) -> bool:
        return bool(self.eagle or self.draft_layers)

    @property
    def draft_layer(self) -> LayerGroup:
        """A multi-token prediction layer has the shape of the last, unless the model says."""
        last = self.draft.layers if self.draft else self.layers[-1]
        if self.eagle:
            return _in_16_bits(last)
        if isinstance(last.attention, SparseLatent) and last.attention.shares_index:
            indexed = last.attention.model_copy(update={"shares_index": False})
            return last.model_copy(update={"attention": indexed})
        return last

    @property
    def routed_width(self) -> int:
        """The hidden size of a token as it is dispatched to its experts."""
        return max((e.latent_width or self.hidden for e in self.expert_layers), default=self.hidden)

    def precision_of(self, part: PartOrHead, weights: Dtype) -> Precision:
        """The precision of `part` in a checkpoint whose main dtype is `weights`."""
        has_experts = any(isinstance(group.feed_forward, Experts) for group in self.layers)
        known = (v.quantized for v in self.variants if v.dtype == weights and v.quantized)
        return _precision(self.weights, part, weights, has_experts, next(known, None))

    def dtype_of(self, part: PartOrHead, weights: Dtype) -> Dtype:
        return self.precision_of(part, weights).dtype

    def stored_forms(self, weights: Dtype, *, on_rocm: bool) -> tuple[Stored, ...]:
        """The checkpoints that would give such weights, the best first."""
        main = self.weights
        usual: WeightFormat = "fp8-block" if main.fp8_block > 1 else "fp8"
        if weights == "fp4":
            # AMD's GPUs multiply MXFP4 only, so that is what conversions for them are.
            is_mx = main.group == MXFP4_GROUP if main.dtype == "fp4" else on_rocm
            usual = "mxfp4" if is_mx else "nvfp4"
        elif weights != "fp8":
            usual = weights
        if weights == main.dtype:
            return (Stored(usual, main.method, self.source),)
        published = [
            Stored(variant.format, variant.method, variant.source)
            for variant in self.variants
            if variant.format == usual or variant.dtype == weights == "fp8"
        ]
        forms = published or [Stored(usual, None, None)]
        if (main.dtype, weights) == ("bf16", "fp8") and self.source:
            forms.insert(len(published), Stored("fp8-on-load", None, self.source))
        return tuple(forms)


@lru_cache(maxsize=1024)
def _precision(
    main: Checkpoint, part: PartOrHead, weights: Dtype, has_experts: bool, converted: Parts | None
) -> Precision:
    """`converted` are the parts of a published conversion, which leaves the others in 16 bits."""
    if weights == main.dtype:
        return main.of(part)
    if converted:
        return Precision.model_construct(part=part, dtype=weights if part in converted else "bf16")
    # 4-bit conversions of expert models leave all but the routed experts as they were.
    if weights in ("fp4", "int4") and has_experts and part != "experts":
        return main.of(part)
    return Precision.model_construct(part=part, dtype="bf16" if part == "head" else weights)


@lru_cache(maxsize=64)
def _in_16_bits(group: LayerGroup) -> LayerGroup:
    """A draft that is published apart is not quantised with the model."""
    dense = ("routed", "shared") if isinstance(group.feed_forward, Experts) else ("up", "down")
    halves = {"attention": ("qkv", "output"), "feed_forward": dense}
    return group.model_copy(
        update={
            name: half.model_copy(update={"unquantized": matrices})
            for name, matrices in halves.items()
            if not isinstance(half := getattr(group, name), Absent)
        }
    )
