"""A question about a saved plan's deployment."""

from typing import Any, cast

from planner import engines
from planner.api.options import PlanOptions
from planner.physics.datasheet import Datasheet
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.spec.errors import InputError
from planner.spec.plan import Inputs, Plan, Pool
from planner.spec.question import Offer, Question
from planner.spec.scenario import EITHER_OR
from planner.spec.units import MILLISECOND

_CHOICES = {"engine": "engine", "weights": "weight_dtype", "kv": "kv_dtype", "overlap": "overlap"}


def kept_pool(plan: Plan) -> tuple[Pool, Inputs]:
    """A saved plan may have been edited, so it is checked as an estimate's options are."""
    inputs = plan.inputs
    if len(plan.pools) != 1 or len(plan.services) != 1 or inputs is None:
        raise InputError("must hold one service's deployment, and does not.", option="keep")
    (pool,) = plan.pools
    if pool.replicas < 1 or [gpu.name for gpu in inputs.gpus] != [pool.gpu]:
        raise InputError("must have at least one replica, and its GPU's figures.", option="keep")
    if refusal := engines.first_refusal(
        Layouts.of(inputs.models[0], inputs.gpus, [pool]), pool.role
    ):
        raise InputError(f"its layout would not start: {refusal}", option="keep")
    return pool, inputs


def with_saved_targets(options: PlanOptions, plan: Plan) -> PlanOptions:
    """The saved plan's targets and lengths, for the options that were left out."""
    given = {name: value for name, value in options.items() if value is not None}
    targets, workload = plan.services[0].targets, plan.services[0].workload
    saved: dict[str, Any] = targets.model_dump(exclude={"ttft_ms"})
    saved |= workload.model_dump(include={"role", "input", "output"})
    saved["ttft"] = targets.ttft_ms and targets.ttft_ms * MILLISECOND
    if workload.role != "prefill" and workload.context != workload.input + workload.output / 2:
        saved["context"] = None if given.keys() & {"input", "output"} else round(workload.context)
    if "context" in given:
        del saved["input"]
    for pair in EITHER_OR:
        if given.keys() & pair:
            saved |= dict.fromkeys(pair)
    return cast(PlanOptions, saved | given)


def on_saved_deployment(
    question: Question, options: PlanOptions, pool: Pool, inputs: Inputs, timing: Timing
) -> tuple[Question, Timing]:
    """The question on the plan's own model, GPU and calibration. A price that is given holds."""
    if (pool.model, pool.role) != (question.model.name, question.service.workload.role):
        raise InputError(f"is a plan for {pool.model} in role {pool.role}.", option="keep")
    own = next((offer for offer in question.offers if offer.gpu.name == pool.gpu), None)
    if own is None and options.get("gpu"):
        raise InputError(f"the kept deployment is on {pool.gpu}.", option="gpu")
    for option, field in _CHOICES.items():
        if options.get(option) and getattr(pool, field) not in getattr(question, f"{field}s"):
            raise InputError(f"the kept deployment has {getattr(pool, field)}.", option=option)
    if inputs.from_kernel_tables and not timing.is_measured:
        raise InputError("was timed from kernel tables. Give them with --kernels.", option="keep")
    if isinstance(timing, Datasheet) and timing.calibration is None:
        timing = Datasheet(calibration=inputs.calibration)
    repriced = own and own.price and (own.quote is None or options.get("prices"))
    price = own.price if own and repriced else pool.price
    offer = Offer(gpu=inputs.gpus[0], price=price, stock=own and own.stock)
    return question.model_copy(update={"model": inputs.models[0], "offers": (offer,)}), timing
