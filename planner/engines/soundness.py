"""Check that a saved plan, which may have been edited, describes servers that would start."""

from collections.abc import Sequence
from itertools import product

from planner import engines
from planner.engines.launching.memory import memory_refusal
from planner.engines.replanning import replanning
from planner.engines.rules import pair_refusal
from planner.physics.layouts import Layouts
from planner.spec.errors import InputError
from planner.spec.plan import Inputs, Plan
from planner.spec.pool import Pool
from planner.spec.units import MAX_GPUS
from planner.spec.workload import with_max_length


def checked_layouts(plan: Plan) -> list[Layouts]:
    """Return each pool's layout, or raise InputError for the first that would not start."""
    if not plan.pools:
        raise InputError("holds no deployment.")
    if plan.inputs is None:
        raise InputError("lacks its models and GPUs, as a frontier's point does. Plan it anew.")
    layouts = []
    for number, pool in enumerate(plan.pools, start=1):
        try:
            layouts.append(_checked(pool, plan, plan.inputs))
        except InputError as error:
            raise InputError(error.cause, place=f"pools {number}") from None
    gpus = sum(p.replicas * int(one.size[0]) for p, one in zip(plan.pools, layouts, strict=True))
    if gpus > MAX_GPUS:
        raise InputError(f"has {gpus:,} GPUs, and a plan may have at most {MAX_GPUS:,}.")
    for name in dict.fromkeys(pool.service for pool in plan.pools):
        if cause := _service_refusal([pool for pool in plan.pools if pool.service == name]):
            raise InputError(cause, place=f'service "{name}"')
    return layouts


def _checked(pool: Pool, plan: Plan, inputs: Inputs) -> Layouts:
    for what, name, known in (
        ("service", pool.service, plan.services),
        ("model", pool.model, inputs.models),
        ("GPU", pool.gpu, inputs.gpus),
    ):
        if name not in [each.name for each in known]:
            raise InputError(f'names the {what} "{name}", which the plan does not describe.')
    if pool.gpu_key not in [gpu.key for gpu in inputs.gpus]:
        raise InputError(f"its cloud is not the one that the plan describes {pool.gpu} for.")
    if pool.replicas < 1:
        raise InputError(f"needs at least one replica, not {pool.replicas}.")
    if not 0 <= pool.spare_replicas < pool.replicas:
        raise InputError(f"needs more replicas than its {pool.spare_replicas} spare ones.")
    if not 0 < pool.share <= 1:
        raise InputError(f"its share must be above 0 and at most 1, not {pool.share:g}.")
    if pool.accepted > pool.draft_tokens + 1:
        raise InputError(
            f"a step that drafts {pool.draft_tokens} cannot yield {pool.accepted:g} tokens. "
            f'Set "accepted" to at most {pool.draft_tokens + 1}.'
        )
    model = inputs.model_of(pool)
    service = next(service for service in plan.services if service.name == pool.service)
    for load in (pool.workload, service.workload):
        lengths = (load.input, load.context, load.longest)
        if not (load.output >= 1 and all(1 <= n <= model.max_context for n in lengths)):
            raise InputError(f"its lengths must be from 1 to {model.max_context:,} tokens.")
        with_max_length(load, model, load.max_length)
        if not 0 <= load.prefix_hit <= 1:
            raise InputError(f"prefix_hit must be from 0 to 1, not {load.prefix_hit:g}.")
    layouts = Layouts.of(model, [inputs.gpu_of(pool)], [pool])
    if refusal := _layout_refusal(pool, layouts):
        again = replanning(plan, pool.service)
        raise InputError(f"its layout would not start as planned: {refusal} {again}")
    return layouts


def _layout_refusal(pool: Pool, layouts: Layouts) -> str | None:
    role = pool.role
    refusal = engines.first_refusal(layouts, role)
    if refusal := refusal or engines.batch_refusal(layouts, role, pool.batch):
        # Its advice names options that a saved plan does not take.
        return refusal.rule
    chunk = int(layouts.step_tokens(role)[0])
    tokens = pool.batch * (1 if role == "prefill" else pool.draft_tokens + 1)
    if tokens > chunk:
        return f"a step of its batch has {tokens:,} tokens, and chunk_tokens is {chunk:,}."
    return memory_refusal(layouts, pool)


def _service_refusal(pools: Sequence[Pool]) -> str | None:
    roles = {pool.role for pool in pools}
    if "both" in roles and len(roles) > 1:
        return 'has pools of role "both" beside prefill or decode pools.'
    if len({pool.model for pool in pools}) > 1:
        return "has pools of different models."
    for prefill, decode in product(pools, pools):
        if (prefill.role, decode.role) == ("prefill", "decode") and (
            cause := pair_refusal(prefill, decode)
        ):
            return f"its prefill and decode pools would not work together: {cause}"
    return None
