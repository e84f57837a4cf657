"""The checkpoint that a server loads, and the flags that belong to it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from planner.engines.launching.words import Variables
from planner.spec import catalogue
from planner.spec.catalogue import find_tuning
from planner.spec.choices import Engine
from planner.spec.errors import InputError, listed
from planner.spec.gpu import Gpu
from planner.spec.model import Chat, Model, Parsers, Variant, VllmParsers, is_usable
from planner.spec.pool import Pool
from planner.spec.redaction import without_logins
from planner.spec.support import stored_form

_WIDTHS = {"bf16": 16, "fp8": 8, "fp4": 4, "int4": 4, "int8": 8}
_QUANTISED = "the weights are quantised to FP8 as they load. Or give --checkpoint."


@dataclass(frozen=True)
class Weights:
    """A checkpoint, and whether the engine is to quantise it to FP8 as it loads."""

    checkpoint: str
    quantize: bool = False
    flags: Mapping[str, object] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    remote_code: bool = False


def refuse_login(source: str | None, option: str | None = None) -> None:
    """Refuse a URL with credentials: commands are printed, saved and shown by `ps`."""
    if source and without_logins(source) != source:
        cause = (
            "the address of a checkpoint or a draft has a login or a query, which the commands "
            "would show. Leave it out, and give the server its credentials in the environment."
        )
        raise InputError(cause, option=option)


def weights_of(
    pool: Pool, model: Model, gpu: Gpu, given: str | None, variables: Variables
) -> Weights:
    # A saved plan may have been edited.
    for variant in (model, model.draft, *model.variants, *model.siblings):
        refuse_login(variant.source if variant else None)
    checkpoint, quantize = _published(pool, model, gpu)
    if given and given != checkpoint:
        checkpoint, quantize = given, False
    tuning = _tuning(model)
    if given and (known := find_tuning(given, [*catalogue.models().values(), tuning])):
        tuning = known[0]
    notes = [_QUANTISED] if quantize else []
    if given and not quantize:
        notes += _mismatch(given, pool)
    elif checkpoint and checkpoint != model.source:
        notes.append(f"{checkpoint} is a conversion of {model.title}. Or give --checkpoint.")
    if not given and model.aliases and model.chat != tuning.chat:
        notes.append(
            f"the plan names {model.title}, which may also stand for "
            f"{listed(model.aliases)}. If you asked for that, give --checkpoint."
        )
    meaning = f"the Hugging Face id or folder of {model.title} with {pool.weight_dtype} weights"
    return Weights(
        checkpoint or variables.numbered("CHECKPOINT", meaning),
        quantize,
        flags=chat_flags(tuning, pool.engine),
        notes=(*notes, *chat_notes(tuning, pool.engine)),
        remote_code=pool.engine in tuning.remote_code,
    )


def with_checkpoint(model: Model, given: str) -> Model:
    """The model to plan for the checkpoint `given`, which is taken as FP8 unless known as BF16."""
    tuning, variant = find_tuning(given, [model, *catalogue.models().values()]) or (None, None)
    others = tuple(other for other in model.variants if other.dtype != "fp8")
    if tuning and (variant or tuning.weights).dtype == model.weights.dtype == "bf16":
        return model.model_copy(update={"source": given, "variants": others})
    if variant is None or variant.dtype != "fp8":
        stored = "fp8-block" if model.weights.fp8_block > 1 else "fp8"
        variant = Variant(source=given, format=stored)
    return model.model_copy(update={"source": None, "variants": (variant, *others)})


def _published(pool: Pool, model: Model, gpu: Gpu) -> tuple[str | None, bool]:
    """The checkpoint that was planned for, if there is one, and whether it is to be quantised."""
    stored = stored_form(model, pool.weight_dtype, gpu, pool.engine)
    if not is_usable(stored.source or ""):
        return None, False
    return stored.source, stored.format == "fp8-on-load"


def _tuning(model: Model) -> Model:
    """Add the catalogue's tool and reasoning parsers to a model that has none, by its source."""
    if model.base or model.chat != Chat() or not model.source:
        return model
    known, _ = find_tuning(model.source, catalogue.models().values()) or (model, None)
    trusted = model.remote_code or known.remote_code
    return model.model_copy(update={"base": known.base, "chat": known.chat, "remote_code": trusted})


def _mismatch(given: str, pool: Pool) -> Iterator[str]:
    """Yield a note if the checkpoint's dtype is not the plan's. A wider dtype is an error."""
    if known := find_tuning(given, catalogue.models().values()):
        tuning, variant = known
        if (dtype := (variant or tuning.weights).dtype) != pool.weight_dtype:
            differs = f"{given} has {dtype} weights, but the plan is for {pool.weight_dtype}."
            if _WIDTHS[dtype] > _WIDTHS[pool.weight_dtype]:
                way_out = "Give a conversion, or plan with this checkpoint as the model."
                raise InputError(f"{differs} {way_out}", option="checkpoint")
            yield differs


_FLAGS = {
    "vllm": ("--tool-call-parser", "--reasoning-parser", "--trust-remote-code"),
    "sglang": ("--tool-call-parser", "--reasoning-parser", "--trust-remote-code"),
    "trtllm": ("--tool_parser", "--reasoning_parser", "--trust_remote_code"),
}
# SGLang detects parsers from the chat template. TensorRT-LLM's "auto" needs a local folder.
_DETECTED = {"sglang": Parsers(tool_parser="auto", reasoning_parser="auto")}


def chat_flags(model: Model, engine: Engine) -> dict[str, object]:
    tools, reasoning, trust = _FLAGS[engine]
    parsers = Parsers() if model.base else model.chat.on(engine) or _DETECTED.get(engine, Parsers())
    flags: dict[str, object] = {
        "--enable-auto-tool-choice": engine == "vllm" and parsers.tool_parser is not None,
        tools: parsers.tool_parser,
        reasoning: parsers.reasoning_parser,
        trust: engine in model.remote_code,
    }
    if isinstance(parsers, VllmParsers):
        flags["--chat-template-content-format"] = parsers.content_format
    return {flag: value for flag, value in flags.items() if value}


def chat_notes(model: Model, engine: Engine) -> Iterator[str]:
    tools, reasoning, trust = _FLAGS[engine]
    parsers = model.chat.on(engine)
    if engine in model.remote_code:
        yield (
            f"{model.title} needs {trust}, which lets the checkpoint's Python files run with the "
            "rights of the server and the benchmark. Read them first, and serve a copy that you "
            "have read."
        )
    if model.base:
        yield f"{model.title} is a base model, not tuned for chat, so no parser is set."
    elif parsers is None and engine in _DETECTED:
        yield (
            f"the engine picks {model.title}'s parsers from its chat template, and sets none if "
            f"it knows none. Name them with {tools} and {reasoning}."
        )
    elif parsers is None:
        choice = " (and --enable-auto-tool-choice)" if engine == "vllm" else ""
        yield (
            f"no parser is known for {model.title} on this engine, so tool calls and reasoning "
            f"come back as plain text. Set them with {tools}{choice} and {reasoning}."
        )
    elif isinstance(parsers, VllmParsers) and parsers.tool_template:
        yield (
            f"for tool calls, add --chat-template with {parsers.tool_template} from vLLM's "
            "repository. The package does not hold that file."
        )
