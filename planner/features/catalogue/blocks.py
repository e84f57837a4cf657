"""The catalogue, and one model's or GPU's figures."""

import json
import re
from statistics import fmean
from typing import Any

import tomli_w

from planner.features.catalogue.answer import Catalogue, ModelFacts, Spread, TokenFacts, TraceFacts
from planner.report.blocks import (
    Bullets,
    Facts,
    Note,
    Phrases,
    Report,
    Section,
    Table,
    TimeSeries,
    Value,
)
from planner.report.words import figure, given, hourly, percent, period, plural
from planner.spec.choices import BASES, FABRIC_TITLES
from planner.spec.cloud import Cloud
from planner.spec.errors import listed
from planner.spec.gpu import Gpu
from planner.spec.layers import Attention, FeedForward
from planner.spec.model import Model
from planner.spec.units import GIB, GIGA, MIB


def catalogue_page(catalogue: Catalogue) -> Report:
    models = Table(
        ["model", ">size", ">active", "weights", ">GiB", ">context", "also called"],
        [_model_row(model) for model in catalogue.models],
    )
    gpus = Table(
        ["GPU", ">GiB", ">HBM GB/s", ">BF16 TFLOPS", ">on-demand", ">reserved", ">owned"],
        [_gpu_row(gpu) for gpu in catalogue.gpus],
    )
    return [
        Section("Models", [models]),
        Section("GPUs, with dollars per GPU-hour", [gpus]),
        Section("Clouds, for --cloud", [Table.of(list(map(_cloud_row, catalogue.clouds)))]),
        Section("Scenarios", [Note(", ".join(catalogue.scenarios))]),
        Note(
            '"planner show" gives more on each; "planner plan" runs a scenario.\n'
            "Your own TOML file works in place of a model or a GPU.\n"
            "So does a model's config.json or its Hugging Face id."
        ),
    ]


def entry_page(entry: ModelFacts | Gpu | Cloud | TraceFacts | TokenFacts) -> Report:
    if isinstance(entry, Cloud):
        return _cloud_page(entry)
    if isinstance(entry, TokenFacts):
        return _tokens_page(entry)
    if isinstance(entry, TraceFacts):
        return _trace_page(entry)
    return _gpu_page(entry) if isinstance(entry, Gpu) else _model_page(entry)


def model_file(model: Model) -> str:
    """The model as TOML, in ASCII so that any shell can redirect it to a file."""
    fields = model.model_dump(include=set(Model.model_fields), exclude_defaults=True)
    groups = list(zip(fields["layers"], model.layers, strict=True))
    groups += [(fields["draft"]["layers"], model.draft.layers)] if model.draft else []
    for table, group in groups:
        table |= {"attention": _sizes(group.attention), "feed_forward": _sizes(group.feed_forward)}
    return re.sub(r"[^\0-\x7f]", lambda found: f"\\U{ord(found[0]):08X}", tomli_w.dumps(fields))


def _sizes(half: Attention | FeedForward) -> dict[str, Any]:
    return {"kind": half.kind} | half.model_dump(exclude_defaults=True)


def _billions(parameters: int) -> str:
    return f"{figure(parameters / GIGA)} B"


def _model_row(model: ModelFacts) -> list[str]:
    return [
        model.name,
        _billions(model.parameters),
        _billions(model.active_parameters),
        model.weights.dtype,
        figure(model.weights_gib),
        f"{model.max_context:,}",
        ", ".join(model.aliases),
    ]


def _gpu_row(gpu: Gpu) -> list[str]:
    quotes = (gpu.prices.get(basis) for basis in ("on-demand", "reserved", "owned"))
    return [
        gpu.name,
        figure(gpu.memory_mib * MIB / GIB),
        f"{gpu.hbm_gb_s:,.0f}",
        f"{gpu.tflops.bf16:,.0f}",
        *(f"{quote.usd_per_hour:.2f}" if quote else "-" for quote in quotes),
    ]


def _model_page(model: ModelFacts) -> Report:
    cache = f"{model.kv_bytes_per_token:,} bytes a token in 16 bits, unsharded"
    if model.fixed_bytes_per_sequence:
        cache += f", plus {figure(model.fixed_bytes_per_sequence / MIB)} MiB a sequence"
    others = "".join(f", {other.part} in {other.dtype}" for other in model.weights.others)
    whole = f"{figure(model.checkpoint_gib)} GiB with draft layers and towers"
    eagle = model.eagle
    rows = [
        (
            "parameters",
            f"{_billions(model.parameters)}, {_billions(model.active_parameters)} active",
        ),
        ("weights", f"{figure(model.weights_gib)} GiB in {model.weights.dtype}{others}"),
        ("checkpoint", whole if model.checkpoint_gib > model.weights_gib else None),
        ("KV cache", cache),
        ("context", f"up to {model.max_context:,} tokens"),
        ("hidden size", f"{model.hidden:,}"),
        ("vocabulary", f"{model.vocabulary:,}"),
        ("draft layers", str(model.draft_layers) if model.draft_layers else None),
        ("draft", "\n".join(filter(None, [eagle.source, eagle.inferred])) if eagle else None),
        ("source", model.source and model.source + (" (a base model)" if model.base else "")),
        ("conversions", "\n".join(f"{v.source} ({v.format})" for v in model.variants)),
        ("same shape", "\n".join(s.source + (" (base)" if s.base else "") for s in model.siblings)),
        ("tool parser", _parsers(model, "tool_parser")),
        ("reasoning", _parsers(model, "reasoning_parser")),
        ("remote code", f"needed on {listed(model.remote_code)}" if model.remote_code else None),
    ]
    groups = (
        Section(
            plural(group.count, "layer"),
            [
                Facts(
                    [
                        ("attention", _shape(group.attention)),
                        ("feed-forward", _shape(group.feed_forward)),
                    ]
                )
            ],
        )
        for group in model.layers
    )
    return [Section(model.title, [Facts(rows)]), *groups, Bullets("Notes", model.notes)]


def _parsers(model: Model, kind: str) -> str:
    names = ((engine, getattr(parsers, kind)) for engine, parsers in model.chat if parsers)
    return ", ".join(f"{name} on {engine}" for engine, name in names if name)


def _shape(half: Attention | FeedForward) -> str:
    sizes = ", ".join(
        f"{key}={json.dumps(size)}" for key, size in _sizes(half).items() if key != "kind"
    )
    return f"{half.kind}: {sizes}" if sizes else half.kind


def _gpu_page(gpu: Gpu) -> Report:
    rates = ", ".join(f"{dtype} {given(rate)}" for dtype, rate in gpu.tflops if rate)
    link = f"{gpu.scale_up_link or 'link'}, {given(gpu.scale_up_gb_s)} GB/s one way"
    network = f"{given(gpu.nic_gb_s)} GB/s per GPU" if gpu.nic_gb_s else None
    rows = [
        ("vendor", ", ".join(filter(None, [gpu.vendor, gpu.architecture]))),
        ("memory", f"{gpu.memory_mib:,.0f} MiB at {given(gpu.hbm_gb_s)} GB/s"),
        ("dense TFLOPS", rates),
        ("scale-up", f"{link}, among {gpu.island} GPUs"),
        ("network", network or f"not known, so a replica stays within {gpu.island} GPUs"),
        ("node", f"{gpu.gpus_per_node} GPUs"),
        ("sold as", _sizes_sold(gpu)),
        ("power", f"{given(gpu.tdp_w)} W" if gpu.tdp_w else None),
        ("notes", gpu.notes),
    ]
    prices = [
        [
            basis,
            hourly(q.usd_per_hour),
            q.date or "",
            (q.source or "") + (f" ({q.quotes})" if q.quotes else ""),
        ]
        for basis in BASES
        if (q := gpu.prices.get(basis))
    ]
    return [
        Section(gpu.title, [Facts(rows)]),
        Table(["basis", ">per hour", "date", "source (quotes)"], prices)
        if prices
        else Note(f"No price is known. Give one with --price {gpu.name}=2.50."),
        Bullets("Sources", gpu.sources),
    ]


def _sizes_sold(gpu: Gpu) -> str:
    if not gpu.instance_sizes:
        return "any count: no sizes are stated"
    has_fabric = gpu.gpus_per_node in gpu.instance_sizes and gpu.fabric_sizes != ()
    fabric = (
        f"; a whole node has {FABRIC_TITLES[gpu.fabric]}" if gpu.node_fabric and has_fabric else ""
    )
    return f"instances of {listed(map(str, gpu.instance_sizes), 'or')}{fabric}"


def _cloud_row(cloud: Cloud) -> dict[str, str]:
    instances = cloud.instances.values()
    fabrics = dict.fromkeys(instance.fabric for instance in instances if not instance.must_be_named)
    return {
        "cloud": cloud.name,
        "fabric": ", ".join(FABRIC_TITLES[fabric] for fabric in fabrics if fabric) or "none",
        "GPUs on demand": ", ".join(dict.fromkeys(i.gpu for i in instances if not i.must_be_named)),
    }


def _cloud_page(cloud: Cloud) -> Report:
    rows = [
        {
            "instance": name + (" *" if instance.must_be_named else ""),
            "GPUs": f"{instance.gpus} × {instance.gpu}",
            "fabric": FABRIC_TITLES[instance.fabric] if instance.fabric else "",
            ">$/hour": hourly(instance.price)[1:] if instance.price else "-",
            ">1 year": hourly(instance.reserved_price)[1:] if instance.reserved_price else "-",
        }
        for name, instance in cloud.instances.items()
    ]
    named = any(instance.must_be_named for instance in cloud.instances.values())
    days = sorted(instance.date for instance in cloud.instances.values() if instance.date)
    dates = " to ".join(dict.fromkeys([*days[:1], *days[-1:]]))
    return [
        Section(cloud.title, [Table.of(rows)]),
        Note(f"List prices for a whole instance, {dates}." if dates else None),
        Note(
            "* By reservation or by the rack, so planned only if --gpu names it." if named else None
        ),
        Bullets("Sources", cloud.sources),
    ]


def _log_section(log: TraceFacts | TokenFacts, figures: list[tuple[str, Value | None]]) -> Section:
    skipped = [f"{count:,} {reason}" for reason, count in log.skipped.items()]
    reuse = log.prefix_reuse
    rows = [
        *figures,
        ("prefix reuse", None if reuse is None else f"{percent(reuse)} of input tokens"),
        ("rows skipped", Phrases(skipped)),
        ("assumed", log.doubt),
        *(("warning", warning) for warning in log.warnings),
    ]
    title = log.name if log.scale == 1 else f"{log.name}, {given(log.scale)} times as fast"
    return Section(title, [Facts(rows)])


def _curve(unit: str, rates: tuple[float, ...], seconds: float) -> TimeSeries:
    title = f"{unit}, in steps of {period(seconds / len(rates))}"
    return TimeSeries(title, rates, seconds, merge=fmean, lines=6)


def _tokens_page(log: TokenFacts) -> Report:
    rows: list[tuple[str, Value | None]] = [
        ("period", period(log.duration_s)),
        ("mean input", f"{figure(log.input_tok_s)} tok/s"),
        ("mean output", f"{figure(log.output_tok_s)} tok/s"),
    ]
    return [_log_section(log, rows), _curve("output tok/s", log.output_rates, log.duration_s)]


def _trace_page(trace: TraceFacts) -> Report:
    windows = {
        "10 s": trace.peak_rate_10s,
        "a minute": trace.peak_rate_minute,
        "an hour": trace.peak_rate_hour,
    }
    peaks = [
        f"{figure(rate)} req/s over {window} ({rate / trace.rate:,.1f}×)"
        for window, rate in windows.items()
        if rate
    ]
    rows: list[tuple[str, Value | None]] = [
        ("requests", f"{trace.requests:,} in {period(trace.duration_s)}"),
        ("mean rate", f"{figure(trace.rate)} req/s"),
        ("peaks", Phrases(peaks)),
    ]
    lengths = Table(
        ["tokens", *(f">{name}" for name in Spread.model_fields)],
        [
            [name, *(f"{value:,.0f}" for _, value in spread)]
            for name, spread in (("input", trace.input), ("output", trace.output))
        ],
    )
    return [_log_section(trace, rows), lengths, _curve("req/s", trace.rates, trace.duration_s)]
