"""`planner.napkin`: gather the method's inputs, and compare its bills with the solver's plan."""

import re
from typing import Any, Unpack

from planner.features.methods import napkin as method
from planner.features.methods.napkin import Napkin, NapkinInputs
from planner.features.methods.options import NapkinOptions, ParsedNapkin
from planner.features.plan.api import plan
from planner.physics import weights as counts
from planner.physics.cache import unsharded_sequence_bytes
from planner.physics.matrices import VALUE_BYTES
from planner.question.effects import unused
from planner.question.models import resolve_model
from planner.question.options import PLAN, Amount
from planner.question.scenario import without_rivals
from planner.question.service import length_notes
from planner.question.table import parsed
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, located
from planner.spec.model import Model
from planner.spec.units import GIGA, MIB, TERA
from planner.spec.workload import DEFAULT_INPUT, DEFAULT_OUTPUT, Workload, workload_of

_BARE = re.compile(r"(?P<parameters>[\d.]+(?:[bmt]|e\d+)?)(?:-a(?P<active_parameters>[\d.]+[bm]))?")
_OVERRIDES = ("parameters", "active_parameters", "layers", "hidden", "kv_bytes", "memory")


def napkin(
    model: Reference | None = None,
    *,
    gpu: Reference,
    rate: Amount,
    **options: Unpack[NapkinOptions],
) -> Napkin:
    """The three bills in GPUs, and the solver's own plan beside them.

    `model` may be a bare size, such as "8B" or "30B-A3B". `parameters`, `active_parameters`,
    `layers`, `hidden` and `kv_bytes` replace the figures of a model, or stand in for one.
    """
    shape, sizes = None, {}
    if model is not None and (bare := _BARE.fullmatch(catalogue.name_of(model))):
        sizes = {name: options.get(name) or size for name, size in bare.groupdict().items()}
    elif model is not None:
        shape = resolve_model(model)
    given = parsed(ParsedNapkin, {**options, **sizes})
    without_rivals(dict(given))
    with located(option="gpu"):
        device = catalogue.find_gpu(gpu)

    workload = _workload(shape, given)
    figures, guessed = _model_figures(shape, given, workload.context)
    dtype = given["weights"] or (shape.weights.dtype if shape else "bf16")
    inputs = NapkinInputs(
        **figures,
        weight_bytes=figures["parameters"] * VALUE_BYTES[dtype],
        memory=given["memory"] or device.memory_mib * MIB,
        bandwidth=device.hbm_gb_s * GIGA,
        flops=getattr(device.tflops, device.math_dtype(dtype)) * TERA,
        rate=PLAN["rate"].parse("rate", rate),
        input=workload.input,
        output=workload.output,
        tpot=given["tpot"] or 1 / (given["speed"] or 20),
        mfu=given["mfu"],
        mbu=given["mbu"],
        overhead=given["overhead"],
    )
    notes = [*length_notes(given, workload), *guessed]
    if not (given["tpot"] or given["speed"]):
        notes.append("A TPOT of 50 ms. Set yours with --tpot or --speed.")
    if given["kv_bytes"]:
        notes += unused(options, ["kv"], "where --kv-bytes gives the cache's size")
    bills = method.bills(inputs)
    answer = Napkin(
        **dict(bills),
        caution=method.caution(bills),
        model_title=shape.title if shape else f"A {figures['parameters'] / GIGA:.3g} B model",
        gpu_title=device.title,
        inputs=inputs,
        assumptions=(
            *notes,
            f"{dtype} weights and {given['kv']} KV; MFU {given['mfu']:g}, MBU {given['mbu']:g} and "
            f"{given['overhead'] - 1:.0%} of memory overhead.",
        ),
    )
    if model is None or shape is None:
        beside: dict[str, Any] = {"not_compared": "it needs a model's name or file, not a size."}
    elif flags := [f"--{name.replace('_', '-')}" for name in _OVERRIDES if given.get(name)]:
        beside = {"not_compared": f"it cannot take {listed(flags)}. Give a model or GPU file."}
    else:
        beside = _solved(answer, model, gpu, dtype, given["kv"])
    answer = answer.model_copy(update=beside)
    return answer.model_copy(update={"assumptions": (*answer.assumptions, *_floor_note(answer))})


def _workload(shape: Model | None, given: ParsedNapkin) -> Workload:
    if shape:
        return workload_of(shape, "both", given["input"], given["output"], None)
    input, output = float(given["input"] or DEFAULT_INPUT), float(given["output"] or DEFAULT_OUTPUT)
    return Workload.of_lengths("both", round(input), round(output))


def _model_figures(
    shape: Model | None, given: ParsedNapkin, context: float
) -> tuple[dict[str, Any], list[str]]:
    """The model's part of the inputs, and a note of those that had to be guessed."""
    value_bytes = VALUE_BYTES[given["kv"]]
    if shape:
        total = given["parameters"] or counts.parameters(shape)
        active = total * counts.active_parameters(shape) / counts.parameters(shape)
        usual = method.Shape(shape.layer_count, shape.hidden)
        per_token = unsharded_sequence_bytes(shape, context, value_bytes) / context
    elif given["parameters"]:
        total = active = given["parameters"]
        usual = method.usual_shape(given["active_parameters"] or total)
        per_token = (
            (given["layers"] or usual.layers) * method.RULE_KV_VALUES_PER_LAYER * value_bytes
        )
    else:
        raise InputError('name a model, or give its size, as in "8B" or --parameters 8B.')
    if (given["active_parameters"] or 0) > total:
        raise InputError("cannot exceed the parameters in all.", option="active_parameters")
    guesses = {
        "--layers": given["layers"] or f"{usual.layers} layers",
        "--hidden": given["hidden"] or f"a hidden size of {usual.hidden:,}",
        "--kv-bytes": given["kv_bytes"] or f"{per_token:,.0f} bytes of KV cache a token",
    }
    guessed = {
        flag: guess for flag, guess in guesses.items() if isinstance(guess, str) and not shape
    }
    figures = {
        "parameters": total,
        "active_parameters": given["active_parameters"] or active,
        "layers": given["layers"] or usual.layers,
        "hidden": given["hidden"] or usual.hidden,
        "kv_bytes_per_token": given["kv_bytes"] or per_token,
    }
    if not guessed:
        return figures, []
    return figures, [
        f"By rule of thumb, {listed(guessed.values())}. Set yours with {listed(guessed)}."
    ]


def _solved(
    answer: Napkin, model: Reference, gpu: Reference, weights: str, kv: str
) -> dict[str, Any]:
    """The answer's fields from the solver. If it refuses the question, they say why."""
    x = answer.inputs
    traffic: dict[str, Any] = {"input": x.input, "output": x.output, "rate": x.rate, "tpot": x.tpot}
    try:
        solved = plan(model, gpu=gpu, weights=weights, kv=kv, role="both", **traffic)
    except InputError as error:
        return {"not_compared": error.cause}
    if not solved.pools:
        return {"plan": solved}
    spent = method.gpus_spent(solved, x.rate)
    reasons = tuple(method.differences(answer, x, solved.pools[0], spent))
    return {"plan": solved, "solver_gpus": spent, "differences": reasons}


def _floor_note(answer: Napkin) -> list[str]:
    if answer.gpus is None or answer.caution:
        return []
    if answer.plan and any(pool.gpus < answer.gpus for pool in answer.plan.pools):
        return ["Its author calls the bill a floor, but here the solver needs fewer GPUs."]
    return ["The bill is a floor: its author finds real deployments 20 to 30% higher."]
