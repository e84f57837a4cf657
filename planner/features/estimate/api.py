"""`estimate`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Unpack

from planner import engines
from planner.engines.memory import budget_of
from planner.engines.support import support_notes
from planner.features.estimate.options import EstimateOptions, Parsed
from planner.physics.arrays import one
from planner.physics.budget import CacheLoad
from planner.physics.coefficients import default_coefficients
from planner.physics.drafts import usual_yield
from planner.physics.layouts import Layouts
from planner.physics.overlap import layer_timeline
from planner.physics.serving import Requests, plain_load
from planner.question.conversations import with_conversations
from planner.question.effects import Asked, unused_notes
from planner.question.images import with_images
from planner.question.models import as_served, resolve_model
from planner.question.service import check_yield, length_notes
from planner.question.table import parsed
from planner.question.timing import DECODE_ONLY, default_engine, role_with, timing_of
from planner.solve.evaluate import estimate as exact
from planner.solve.explain.assumptions import offload_notes, yield_note
from planner.solve.space import DRAFT_TOKENS
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.deployment import Deployment, Estimate, Replica
from planner.spec.errors import InputError, located
from planner.spec.model import Model
from planner.spec.notes import Notice
from planner.spec.support import engines_loading
from planner.spec.workload import with_max_length, workload_of


def estimate(model: Reference, *, gpu: Reference, **options: Unpack[EstimateOptions]) -> Estimate:
    """Memory and time of one deployment at full load. If it does not fit, `fits` is False and every
    figure is still given."""
    shape = resolve_model(model)
    with located(option="gpu"):
        device = catalogue.find_gpu(gpu)
    # An empty value, as from a script's unset variable, means the default.
    empty = [name for name in ("engine", "weights", "role") if options.get(name) == ""]
    given = parsed(Parsed, {**options, **dict.fromkeys(empty)})
    shape = as_served(shape, os.fspath(given["draft"] or "") or None, given["text_only"])
    if given["draft"] and options.get("draft_tokens") is None:
        given["draft_tokens"] = max(DRAFT_TOKENS)
    kernels, calibration, balanced = given["kernels"], given["calibration"], given["balanced"]
    engine = given["engine"]
    weights = given["weights"] or shape.weights.dtype
    loading = engines_loading(shape, weights, device)
    engine, notes = (
        (engine, []) if engine else default_engine(loading, device, kernels, calibration)
    )
    settings = {name: value for name, value in given.items() if name in Deployment.model_fields}
    settings |= {"gpu": device.name, "role": role_with(kernels, given["role"]), "engine": engine}
    deployment = Deployment(**settings, weight_dtype=weights, kv_dtype=given["kv"])
    lengths = given["input"], given["output"], given["context"]
    workload = workload_of(shape, deployment.role, *lengths, given["prefix_hit"] or 0)
    workload, of_images = with_images(workload, shape, given)
    workload, of_turns = with_conversations(workload, shape, given)
    workload = with_max_length(workload, shape, given["max_length"])
    layouts = Layouts.of(shape, [device], [deployment])
    refusal = engines.first_refusal(layouts, workload.role)
    if refusal := refusal or engines.batch_refusal(layouts, workload.role, deployment.batch):
        raise InputError(str(refusal), place="invalid layout")

    timing = timing_of(kernels, [device], calibration)
    figures = exact.estimate(
        shape,
        device,
        deployment,
        workload,
        timing,
        accepted=_accepted(shape, deployment.draft_tokens, given["accepted"]),
        balanced=balanced,
        memory_fraction=given["memory_fraction"],
    )
    asked = Asked(given, shape, workload, [engine], deployment.draft_tokens > 0)
    notes += unused_notes(asked, options)
    notes += [*length_notes(given, workload), *of_images, *of_turns]
    notes += offload_notes(shape, device, deployment, workload)
    if deployment.draft_tokens and given["accepted"] is None:
        notes.append(yield_note(shape, [figures], is_given=False))
    notes += _split_notes(layouts, figures, given["memory_fraction"])
    notes += support_notes(deployment.engine, device)
    if kernels and given["role"] is None:
        notes.append(DECODE_ONLY)
    requests = replace(Requests.of(workload), balanced=balanced, prefix_hit=figures.prefix_hit)
    return Estimate(
        **dict(figures),
        timeline=layer_timeline(timing(layouts), plain_load(layouts, requests, deployment.batch)),
        assumptions=(*notes, *timing.describe([device.name]), *figures.remarks, *shape.notes),
    )


def _split_notes(layouts: Layouts, figures: Replica, fraction: float | None) -> Iterator[str]:
    fitted = one(budget_of(layouts, CacheLoad.of(figures.workload), fraction).largest_batch())
    if fitted > figures.memory.max_batch:
        yield Notice(
            "The cache is split among its pools by the engine's default. With --cache-split "
            f"fitted, as a plan launches it, it holds a batch of {fitted:,.0f}.",
            option="cache_split",
        )


def _accepted(model: Model, draft_tokens: int, given: float | None) -> float:
    if given is None:
        return one(usual_yield(model, draft_tokens, default_coefficients()))
    check_yield(draft_tokens, given)
    return given
