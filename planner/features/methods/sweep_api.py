"""`planner.sweep`: turn the options into a `Setup`, and its table into an answer."""

from typing import Unpack

from planner.features.methods import sweep as method
from planner.features.methods.options import ParsedSweep, SweepOptions
from planner.features.methods.sweep import Sweep
from planner.question.models import resolve_model
from planner.question.table import parsed
from planner.question.timing import timing_of
from planner.report.words import plural
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, located
from planner.spec.units import GIB, MIB
from planner.spec.workload import workload_of


def sweep(model: Reference, *, gpu: Reference, **options: Unpack[SweepOptions]) -> Sweep:
    """Decode of an expert model over GPU count, TP, microbatch and overlap."""
    shape = resolve_model(model)
    if not shape.expert_layers:
        raise InputError(
            f'this method spreads experts, and {shape.title} has none. Try "frontier".'
        )
    with located(option="gpu"):
        device = catalogue.find_gpu(gpu)
    given = parsed(ParsedSweep, options)
    usual, redundant = method.usual_redundant_experts(shape, device), given["redundant_experts"]
    setup = method.Setup(
        model=shape,
        gpu=device,
        weights=given["weights"] or shape.weights.dtype,
        kv_dtypes=tuple(dict.fromkeys(given["kv"])),
        context=round(workload_of(shape, "decode", None, None, given["context"]).context),
        speed=given["speed"],
        memory=given["memory"] or device.memory_mib * MIB,
        redundant_experts=usual if redundant is None else redundant,
    )
    timing = timing_of(given["kernels"], [device], strict=True)
    rows, limits, remarks, reason = method.sweep(setup, timing)
    return Sweep(
        model=shape.name,
        model_title=shape.title,
        gpu=device.name,
        gpu_title=device.title,
        context=setup.context,
        speed=setup.speed,
        memory_gib=setup.memory / GIB,
        redundant_experts=setup.redundant_experts,
        rows=tuple(rows),
        limits=tuple(limits),
        reason=reason,
        assumptions=(
            f"All {setup.memory / GIB:.4g} GiB are usable (--memory), every weight is "
            f"{setup.weights}, and there are no activations. Rows fill at most {method.FILL:.0%} "
            'of the largest batch. "planner plan" counts memory as the engines do.',
            f"EP spans all GPUs, with {plural(setup.redundant_experts, 'redundant expert')}. The "
            "GPU counts are those that divide all the experts: --redundant-experts gives others.",
            *timing.describe([device.name]),
            *remarks,
        ),
    )
