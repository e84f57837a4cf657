"""Plans for any layout that an engine accepts, made without the solver."""

from functools import cache
from itertools import product

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

import planner
from planner import engines
from planner.engines.memory import budget_of
from planner.engines.rules import pairs_freely
from planner.physics.budget import CacheLoad
from planner.physics.layouts import COUNTED, NAMED, Layouts
from planner.spec import catalogue
from planner.spec.deployment import Deployment
from planner.spec.workload import Workload

pick = st.sampled_from

ENGINES = ["vllm", "sglang", "trtllm"]
MODELS = ["deepseek-v3", "qwen3-235b-a22b", "minimax-m2.5", "gpt-oss-120b", "glm-5", "qwen3-32b"]
MODELS += ["qwen3.5-397b-a17b", "kimi-k2.5", "qwen3-30b-a3b"]
GPUS = ["h200", "b200", "gb200", "h100", "mi355x", "a100", "l40s"]


@cache
def _template():
    """Only the settings of its pool are replaced: commands depend on no predicted figure."""
    return planner.plan("qwen3-8b", gpu="h100", engine="vllm", speed=50)


def pool(model, gpu, *, service="chat", replicas=1, prefix_hit=0.0, batch_limit=None, **settings):
    shape, device = catalogue.find_model(model), catalogue.find_gpu(gpu)
    chosen = {"weight_dtype": shape.weights.dtype, "batch": 16, "chunk_tokens": 8192} | settings
    deployment = Deployment(gpu=device.name, **chosen)
    workload = Workload.of_lengths(deployment.role, 4000, 1000)
    changes = dict(deployment) | {
        "model": shape.name,
        "gpu_title": device.title,
        "service": service,
        "replicas": replicas,
        "batch_limit": batch_limit,
        "prefix_hit": prefix_hit,
        "workload": workload.model_copy(update={"prefix_hit": prefix_hit}),
    }
    return _template().pools[0].model_copy(update=changes)


def plan_of(*pools, **changes):
    plan = _template()
    services = {
        p.service: plan.services[0].model_copy(
            update={"name": p.service, "model": p.model, "workload": p.workload}
        )
        for p in pools
    }
    inputs = {
        "models": tuple(
            catalogue.find_model(name) for name in dict.fromkeys(p.model for p in pools)
        ),
        "gpus": tuple(catalogue.find_gpu(name) for name in dict.fromkeys(p.gpu for p in pools)),
    }
    own = {"services": tuple(services.values()), "inputs": plan.inputs.model_copy(update=inputs)}
    return plan.model_copy(update=own | {"pools": pools, "rentals": ()} | changes)


@cache
def _renting(instance):
    return planner.plan("qwen3-8b", gpu=instance, engine="vllm", rate=0.1, speed=1)


def on_cloud(instance, *pools, count=8):
    """A plan that rents so many of this instance, with its pools on the cloud's copy of the GPU."""
    rented = _renting(instance)
    (line,), (gpu,) = rented.rentals, rented.inputs.gpus
    plan = plan_of(*(own.model_copy(update={"cloud": gpu.cloud}) for own in pools))
    inputs = plan.inputs.model_copy(update={"gpus": (gpu,)})
    rentals = (line.model_copy(update={"count": count}),)
    return plan.model_copy(update={"inputs": inputs, "rentals": rentals})


@cache
def _accepted(model, gpu, engine, role, kv_dtype, drafts):
    """The layouts that start, each with the largest batch that fits."""
    shape, device = catalogue.find_model(model), catalogue.find_gpu(gpu)
    experts = max((layer.experts for layer in shape.expert_layers), default=0)
    rows = {
        (
            tp,
            stage // tp,
            ep,
            pp,
            (more + (-experts - more) % ep) * (ep > 1),
            drafts,
            chunk,
            overlap,
        )
        for stage, tp, pp in product([1, 2, 4, 8, 16, 24, 32, 48], [1, 2, 4, 8], [1, 2, 3])
        if stage % tp == 0 and (experts or tp == stage) and (pp == 1 or stage <= 8)
        for ep, more in [(1, 0), (2, 0), (stage, 0), (stage, 32)]
        for chunk, overlap in product([2048, 8192, 16_384], range(3))
    }
    columns = dict(zip([*COUNTED, "overlap"], np.array(sorted(rows)).T, strict=True))
    fixed = {"engine": engine, "weight_dtype": shape.weights.dtype, "kv_dtype": kv_dtype}
    columns |= {name: np.full(len(rows), NAMED[name].index(v)) for name, v in fixed.items()}
    layouts = Layouts(shape, (device,), gpu=np.zeros(len(rows), dtype=int), **columns)
    layouts = layouts.take(engines.accepted(layouts, role) & pairs_freely(layouts, role))
    if not len(layouts):
        return layouts, np.zeros(0)
    most = budget_of(
        layouts, CacheLoad(role, 4500, 5000, 5000, shares_prefixes=True)
    ).largest_batch()
    return layouts.take(most >= 1), most[most >= 1]


@st.composite
def pools(draw, model, engine, role, kv_dtype, drafts, **more):
    gpu = draw(pick([g for g in GPUS if engine != "trtllm" or g != "mi355x"]))
    layouts, most = _accepted(model, gpu, engine, role, kv_dtype, drafts)
    allowed = np.arange(len(layouts))
    assume(len(allowed))
    # Few layouts have an all-to-all or an overlap, and those have the most flags.
    for rare in (layouts.uses_all_to_all, ~layouts.overlaps("none")):
        if rare[allowed].any() and draw(st.booleans()):
            allowed = allowed[rare[allowed]]
    row = int(draw(pick(allowed.tolist())))
    limit = min(most[row], layouts.chunk_tokens[row] // (drafts + 1), 1024)
    batch = int(min(limit, draw(pick([37, 1024, 300, 1]))))
    assume(engines.batch_refusal(layouts.take(np.array([row])), role, batch) is None)
    settings = dict(layouts.deployment(row, role, batch))
    return pool(model, replicas=draw(pick([1, 3, 9])), **settings, **more)


@st.composite
def services(draw, engine, name):
    model, kv_dtype = draw(pick(MODELS)), draw(pick(["fp8", "bf16", "fp8", "fp4"]))
    drafts = draw(pick([0, 2])) if catalogue.find_model(model).draft_layers else 0
    arrangements = [["both"], ["prefill", "decode"], ["both", "both"], ["decode"], ["prefill"]]
    roles = draw(pick([*arrangements, ["prefill", "decode", "decode"]]))
    more = {"service": name, "prefix_hit": draw(pick([0.0, 0.5]))}
    own = [draw(pools(model, engine, role, kv_dtype, drafts, **more)) for role in roles]
    assume(kv_dtype != "fp4" or len({each.tp for each in own}) == 1)
    if len(set(roles)) > 1 and any(each.gpu == "l40s" for each in own):
        # It has no fabric, so its phases share a machine.
        assume({each.gpu for each in own} == {"l40s"})
        assume(sum(each.replicas * each.tp * each.dp * each.pp for each in own) <= 8)
    return own


@st.composite
def plans(draw, engine):
    own = draw(services(engine, "chat"))
    if draw(pick([False, False, True])):
        own += draw(services(draw(pick(ENGINES)), "code"))
    return plan_of(*own)


@cache
def launches(engine):
    """The launches of generated plans, made once for every test that checks a rule on them."""
    made = []

    @given(plans(engine))
    def collect(plan):
        made.append(planner.launch(plan))

    collect()
    return made
