"""The formats of a checkpoint's weights, as each quantiser records them."""

from collections import defaultdict
from dataclasses import dataclass, replace

from planner.readers.configs.config import Config, shown
from planner.readers.configs.modules import Pattern, patterns_of
from planner.spec.choices import Dtype
from planner.spec.errors import InputError
from planner.spec.model import Method

_EXCLUSIONS = (
    "ignore",
    "ignored_layers",
    "modules_to_not_convert",
    "exclude_modules",
    "exclude",
    "llm_int8_skip_modules",
)
# Keys that give some modules a different format.
_OVERRIDES = (
    "dynamic",
    "extra_config",
    "layer_quant_config",
    "layer_type_quant_config",
    "modules_in_block_to_quantize",
    "modules_to_convert",
    "lm_head",
)
_MIXED = "a quantised format that differs between modules"
_USE_THE_ORIGINAL = "Plan the unquantised checkpoint with --weights fp8, fp4 or int4."


@dataclass(frozen=True)
class Format:
    dtype: Dtype
    group: int | None = None
    fp8_block: int | None = None
    weight_only: bool = False


Targeted = tuple[Format, tuple[Pattern, ...]]
"""A format and the patterns of the modules that have it. No patterns means every module."""


@dataclass(frozen=True)
class Scheme:
    formats: tuple[Targeted, ...] = ()
    method: Method | None = None
    excluded: tuple[Pattern, ...] = ()
    experts: Format | None = None
    """The format of the routed experts, where it replaces FP8."""


def _everywhere(format: Format, method: Method | None = None) -> Scheme:
    return Scheme(((format, ()),), method)


_MXFP4 = Format("fp4", group=32)
_MXFP8 = Format("fp8", group=32, fp8_block=1)
_PLAIN_FP8 = Format("fp8", fp8_block=1)
_MODELOPT = {
    "FP8": _PLAIN_FP8,
    "FP8_PER_CHANNEL_PER_TOKEN": _PLAIN_FP8,
    "FP8_PB_WO": Format("fp8", fp8_block=128),
    "MXFP8": _MXFP8,
    "NVFP4": Format("fp4"),
    "NVFP4_AWQ": Format("fp4"),
    "W4A16_NVFP4": Format("fp4", weight_only=True),
    "MXFP4": _MXFP4,
    "W4A16_AWQ": Format("int4"),
    "W4A8_AWQ": Format("int4"),
    "INT8_PB_WO": Format("int8", weight_only=True),
}


def scheme_of(config: Config, beside: Config | None, hidden: int) -> Scheme:
    """The checkpoint's quantisation. `beside` is hf_quant_config.json, used if config has none."""
    settings = config.child("quantization_config") or config.child("compression_config")
    stored, experts = _stored(config), _experts(config, "expert_dtype")
    if settings is None or not settings.values:
        if beside is None:
            return stored
        settings = beside
    settings = settings.child("quantization") or settings
    for key in filter(settings.has, _OVERRIDES):
        raise settings.refusal(key, _MIXED, _USE_THE_ORIGINAL)
    excluded = tuple(pattern for key in _EXCLUSIONS for pattern in patterns_of(settings, key))
    if (settings.text("quant_algo") or "").upper() == "MIXED_PRECISION":
        scheme = _mixed(settings, beside, hidden)
    else:
        scheme = replace(_format(settings, hidden), excluded=excluded)
    stated = [_experts(settings, key) for key in ("store_dtype", "expert_dtype")]
    return replace(scheme, experts=next(filter(None, [*stated, experts]), None))


def _experts(config: Config, key: str) -> Format | None:
    """The format of routed experts, where it is not that of the other matrices."""
    name = config.text(key)
    if name not in (None, "fp4", "mxfp4", "fp8", "bf16"):
        raise _unknown(config, key, name)
    return _MXFP4 if name in ("fp4", "mxfp4") else None


def stored_dtype(config: Config) -> str:
    name = config.text("dtype") or config.text("torch_dtype") or "bfloat16"
    return name.casefold().removeprefix("torch.")


def _stored(config: Config) -> Scheme:
    config.skip("dtype", "torch_dtype")
    name = stored_dtype(config)
    if name.startswith("float8"):
        return _everywhere(_PLAIN_FP8)
    if name not in ("bfloat16", "float16", "float32", "bf16", "fp16", "half", "float", "auto"):
        raise _unknown(config, "dtype" if config.has("dtype") else "torch_dtype", name)
    return Scheme()


def _mixed(config: Config, beside: Config | None, hidden: int) -> Scheme:
    """ModelOpt lists each module's format. The others stay as they were in the base checkpoint."""
    base = _fp8(config).formats if config.text("quant_method") == "fp8" else ()
    if beside and not config.has("quantized_layers"):
        config = beside.child("quantization") or beside
    modules = config.needed_child("quantized_layers")
    targets: dict[Format, list[Pattern]] = defaultdict(list)
    for name in modules.values:
        format = _of_algorithm(modules.needed_child(name), hidden)
        targets[format].append(Pattern(name, config, "quantized_layers"))
    listed = ((format, tuple(patterns)) for format, patterns in targets.items())
    return Scheme((*base, *listed), "modelopt-mixed")


def _of_algorithm(config: Config, hidden: int) -> Format:
    algorithm = config.text("quant_algo") or ""
    if (format := _MODELOPT.get(algorithm.upper())) is None:
        raise _unknown(config, "quant_algo", algorithm)
    return _grouped(config, format, hidden) if format.dtype in ("fp4", "int4") else format


def _fp8(config: Config) -> Scheme:
    return _everywhere(Format("fp8", fp8_block=_block(config, "weight_block_size")))


def _format(config: Config, hidden: int) -> Scheme:
    if config.text("quant_algo"):
        format = _of_algorithm(config, hidden)
        return _everywhere(format, "modelopt" if format == _PLAIN_FP8 else None)
    match method := (config.text("quant_method") or "").casefold():
        case "" if "quant_algo" in config.values:
            # Only the cache is quantised, and its dtype is the solver's choice.
            return Scheme()
        case "bitsandbytes" | "" if config.has("load_in_4bit", "load_in_8bit"):
            return _everywhere(_bitsandbytes(config), "bitsandbytes")
        case "":
            raise config.missing("quant_method")
        case "fp8" | "fbgemm_fp8":
            return _fp8(config)
        case "mxfp4":
            return _everywhere(_MXFP4)
        case "mxfp8":
            return _everywhere(_MXFP8)
        case "w8a8_int8":
            return _everywhere(Format("int8"))
        case "awq" | "gptq" | "auto-round":
            if (bits := config.size("bits", "w_bit")) not in (4, 8):
                raise config.refusal("bits", f"{bits}-bit integer weights", _USE_THE_ORIGINAL)
            format = _grouped(config, Format("int4"), hidden)
            format = format if bits == 4 else Format("int8", weight_only=True)
            return _everywhere(format, "awq" if method == "awq" else "gptq")
        case "compressed-tensors":
            return _compressed_tensors(config, hidden)
        case "quark":
            weights = config.needed_child("global_quant_config").needed_child("weight")
            name = weights.text("dtype") or ""
            if name == "fp4":
                return _everywhere(_grouped(weights, _MXFP4, hidden))
            if name.startswith("fp8"):
                return _everywhere(Format("fp8", fp8_block=_block(weights, "block_size")))
            raise _unknown(weights, "dtype", name)
    raise _unknown(config, "quant_method", method)


def _bitsandbytes(config: Config) -> Format:
    """In bitsandbytes 64 weights share a 32-bit scale, or an 8-bit one with double quantisation.
    The planner's scales are 16-bit, so the group size is chosen to take the same bytes."""
    if not config.flag("load_in_4bit"):
        return Format("int8", weight_only=True)
    return Format("int4", group=128 if config.flag("bnb_4bit_use_double_quant") else 32)


def _compressed_tensors(config: Config, hidden: int) -> Scheme:
    sparsity = config.child("sparsity_config")
    if sparsity and (layout := sparsity.text("format")) not in (None, "dense"):
        raise _unknown(sparsity, "format", layout)
    groups = config.child("config_groups") or Config({}, config.place)
    formats: list[Targeted] = []
    for group in map(groups.needed_child, groups.values):
        if group.child("weights"):
            targets = tuple(patterns_of(group, "targets"))
            is_every = any(target.text == "Linear" for target in targets)
            formats.append((_compressed_format(group, hidden), () if is_every else targets))
    if len({format for format, targets in formats if not targets}) > 1:
        raise config.refusal("config_groups", _MIXED, _USE_THE_ORIGINAL)
    # A group that names its modules wins over one for all of them.
    return Scheme(tuple(sorted(formats, key=lambda targeted: bool(targeted[1]))))


def _compressed_format(group: Config, hidden: int) -> Format:
    weights, is_wide = group.needed_child("weights"), not group.has("input_activations")
    match weights.size("num_bits"), weights.text("type") or "int":
        case 8, "float" if weights.optional("group_size", least=-1) == _MXFP8.group:
            return _MXFP8
        case 8, "float":
            return Format("fp8", fp8_block=_block(weights, "block_structure"), weight_only=is_wide)
        case 8, "int":
            return Format("int8", weight_only=is_wide)
        case 4, "float":
            format = _grouped(weights, Format("fp4"), hidden)
            # MXFP4's activations are quantised as they come, whatever the checkpoint says.
            return replace(format, weight_only=is_wide and format != _MXFP4)
        case 4, "int":
            return _grouped(weights, Format("int4", group=hidden), hidden)
        case bits, kind:
            what = f"{bits}-bit weights of type {shown(kind)}"
            raise weights.refusal("num_bits", what, _USE_THE_ORIGINAL)


def _grouped(config: Config, format: Format, hidden: int) -> Format:
    """A group of -1 is a whole row."""
    group = config.optional("group_size", "q_group_size", least=-1)
    return replace(format, group=hidden if group == -1 else group or format.group)


def _block(config: Config, key: str) -> int:
    return max([1, *config.numbers(key)])


def _unknown(config: Config, key: str, name: str | None) -> InputError:
    return config.refusal(key, f"weights in the format {shown(name)}", _USE_THE_ORIGINAL)
