"""Word an answer's assumptions, and who has run its layouts."""

from collections.abc import Iterator, Sequence

from planner.engines import TITLES
from planner.engines.sglang.memory import has_several_pools
from planner.engines.support import support_notes
from planner.physics.arrays import one
from planner.physics.drafts import measured_yields
from planner.physics.jobs import BOOT_SECONDS, LOAD_BYTES_PER_S
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.prefix_cache import host_bytes, most_offload
from planner.physics.reuse import REPLY_SPEED, reuse_of
from planner.solve.explain.price_notes import price_notes
from planner.solve.mixed_gpus import MIXING_SERVICES
from planner.solve.no_demand import RENTABLE_GPUS
from planner.solve.space import MAX_BATCH, MAX_REPLICA_GPUS, left_to_custom
from planner.solve.tested import sources_of
from planner.spec import catalogue
from planner.spec.deployment import Deployment, Replica
from planner.spec.errors import listed
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.notes import prefixed, warning
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.units import GIB, GIGA, MAX_GPUS
from planner.spec.workload import Workload


def assumptions(
    questions: Sequence[Question], timing: Timing, pools: Sequence[Pool]
) -> tuple[str, ...]:
    """`pools` are those that the answer shows, whose prices and times matter to its reader."""
    first = questions[0]
    offers = {offer.gpu.key: offer for offer in first.offers}
    gpus = dict.fromkeys(pool.gpu_key for pool in pools)
    named = () if first.open_search else offers
    lines = (
        *price_notes(first, [offers[key] for key in gpus or named]),
        *_notes(questions),
        *(line for question in questions for line in _load(question, pools)),
        *_offload(questions, pools),
        *_drafts(questions, pools),
        *_cache_split(questions, pools),
        _space(questions, timing),
        *(note for pool in pools for note in support_notes(pool.engine, offers[pool.gpu_key].gpu)),
        *_mixing(questions),
        *timing.describe(dict.fromkeys(name for name, _ in gpus)),
        *(remark for pool in pools for remark in pool.remarks),
    )
    return tuple(dict.fromkeys(lines))


def _notes(questions: Sequence[Question]) -> Iterator[str]:
    whose: dict[str, list[str]] = {}
    for question in questions:
        for note in question.notes:
            whose.setdefault(note, []).append(question.service.name)
    for note, names in whose.items():
        yield note if len(names) == len(questions) else prefixed(f"For {listed(names)}", note)


def _load(question: Question, pools: Sequence[Pool]) -> Iterator[str]:
    targets, may_split = question.service.targets, "split" in question.arrangements
    if question.hourly and (targets.rate or 0) >= max(question.hourly):
        yield warning(
            f"this holds the day's peak, {targets.rate:,.4g} req/s, in every hour. "
            "For a bill that follows the demand, run planner schedule."
        )
    if question.service.peak > 1:
        yield (
            f"Sized for the log's busiest period, {question.service.peak:.3g} times its mean rate. "
            "Costs per token are for the mean. planner schedule follows the demand by the hour."
        )
    if targets.percentile:
        yield f"At least {targets.headroom:.0%} of capacity is kept spare (--headroom)."
    elif targets.rate or targets.people:
        yield (
            f"Requests arrive at random. {targets.headroom:.0%} of capacity is kept spare "
            "(--headroom), and speed is given at the full batch."
        )
    elif targets.requests:
        yield (
            f"Start-up takes {question.service.startup_s:,.0f} s and is paid for: {BOOT_SECONDS:g} "
            f"s, and the weights at {LOAD_BYTES_PER_S / GIGA:g} GB/s."
        )
        yield (
            "The job runs at full load, billed by the second, with each phase on one GPU type. "
            "Its plan is found by enumeration."
        )
        if question.service.job_conversation:
            yield (
                "The job lasts at least one conversation, whose turns follow one another. Where "
                "that sets its time, only some of the smaller batches were tried."
            )
        if not targets.deadline:
            yield "No deadline given, so the job may take any time. Set one with --deadline."
    elif targets.users:
        yield "Each user sends the next request at once. For those who pause, give --people."
        if any(pool.role == "prefill" and pool.service == question.service.name for pool in pools):
            yield f"A prefill pool keeps {targets.headroom:.0%} of its capacity spare (--headroom)."
    elif may_split:
        most = targets.max_gpus or MAX_REPLICA_GPUS
        yield f"No demand given: sized at full load, on up to {most:,} GPUs. Set one with --rate."
    else:
        yield "No demand given, so this is one replica at full load. Set --rate or --people."
    if question.within and not (targets.has_traffic or targets.requests):
        has_cap = question.keeps_it_small and (targets.max_gpus or MAX_GPUS) > RENTABLE_GPUS
        cap = f", on at most {RENTABLE_GPUS} GPUs if that meets the SLOs" if has_cap else ""
        yield (
            f"The plan is the lowest bill within about {question.within * 100:.3g}% of the least "
            f"cost per token{cap}. --within 0 gives the least."
        )
    if (workload := question.service.workload).prefix_hit:
        yield "A cached prefix saves its compute, but no memory and no KV transfer."
    if workload.conversation and workload.conversation.turns > 1:
        if targets.users:
            yield "--users are concurrent requests. Conversations between turns come on top."
        if any(pool.role == "prefill" and pool.service == question.service.name for pool in pools):
            yield (
                "A prefill pool computes each reply again in the next prompt, and waits for it "
                f"as if it were written at {REPLY_SPEED:g} tok/s."
            )
    if limit := question.service.workload.max_length:
        yield f"Each cache holds a request of {limit:,} tokens (--max-length)."
    if targets.power_kw:
        yield "Power is the GPUs' rated power, without their hosts, network and cooling."
    if targets.spares:
        yield (
            "The figures are those after the loss, with the spare replicas down. A pool with "
            "spares is spread evenly over its machines."
        )
        if not all(offer.instances for offer in question.offers):
            yield "Where GPUs are rented in any count, each replica gets a machine of its own."
        if any(offer.owned for offer in question.offers):
            yield "Owned GPUs are taken to fill whole machines."


def _offload(questions: Sequence[Question], pools: Sequence[Pool]) -> Iterator[str]:
    models = {question.service.name: question.model for question in questions}
    for pool in pools:
        gpu = questions[0].offer_of(pool).gpu
        yield from offload_notes(models[pool.service], gpu, pool, pool.workload)


def offload_notes(model: Model, gpu: Gpu, pool: Deployment, workload: Workload) -> Iterator[str]:
    """How much of --offload a pool uses. Its host or its engine may allow less."""
    if not workload.offload or reuse_of(workload) is None:
        return
    kept = one(host_bytes(Layouts.of(model, [gpu], [pool]), workload)) * gpu.gpus_per_node
    if gpu.shares_host_memory:
        yield f"--offload is not used on {gpu.title}: its GPU already shares the host's memory."
    elif not kept:
        yield f"--offload is not used by {TITLES[pool.engine]} for {model.title} on {gpu.title}."
    elif workload.offload > most_offload(gpu):
        yield (
            f"Each {gpu.title} node keeps {kept / GIB:,.0f} GiB of cache in host memory, less than "
            f"--offload: the rest of its memory is the system's."
        )
    else:
        yield f"Each node keeps {kept / GIB:,.0f} GiB of cache in host memory."


def _drafts(questions: Sequence[Question], pools: Sequence[Pool]) -> Iterator[str]:
    for question in questions:
        drafting = [p for p in pools if p.draft_tokens and p.service == question.service.name]
        if drafting:
            note = yield_note(question.model, drafting, is_given=question.acceptance is not None)
            yield note if len(questions) == 1 else f"{question.model.title}: {note}"
        if drafting and (eagle := question.model.eagle):
            yield f"The draft is {eagle.source}. {eagle.inferred or ''}".strip()


def yield_note(model: Model, replicas: Sequence[Replica], *, is_given: bool) -> str:
    yields = {replica.draft_tokens: replica.accepted for replica in replicas}
    steps = listed(f"{yields[n]:.2f} with --draft-tokens {n}" for n in sorted(yields))
    if is_given:
        return f"The acceptance length is {steps}."
    source = (
        ", as measured on coding prompts" if max(yields) <= len(_published_yields(model)) else ""
    )
    return f"The acceptance length is {steps}{source}. Set yours with --accepted."


def _published_yields(model: Model) -> tuple[float, ...]:
    """The catalogue's acceptance lengths. Those in a user's model file have no known source."""
    known, yields = catalogue.same_shape(model), measured_yields(model)
    return yields if known and known.accepted == yields else ()


def _cache_split(questions: Sequence[Question], pools: Sequence[Pool]) -> Iterator[str]:
    mixed = {question.model.name for question in questions if has_several_pools(question.model)}
    if any(pool.engine == "sglang" and pool.model in mixed for pool in pools):
        yield (
            "SGLang's cache is split among its pools to suit the batch, as launch sets it. "
            "estimate does so with --cache-split fitted."
        )


def _mixing(questions: Sequence[Question]) -> Iterator[str]:
    first = questions[0]
    targets = first.service.targets
    may_split = [q.service.targets for q in questions if first.mixes and "split" in q.arrangements]
    for name in ("users", "people"):
        if any(getattr(each, name) for each in may_split):
            yield f"With --{name}, each phase keeps to one GPU type. A --rate can mix them."
    if (
        len({offer.gpu.name for offer in first.offers}) == 1
        or first.mix is not None
        or not targets.has_traffic
    ):
        return
    if not first.mixes:
        yield "A service runs on one GPU type. --mix allows several."
    elif len(questions) > MIXING_SERVICES:
        yield f"The {MIXING_SERVICES} most expensive services may mix GPU types; with --mix, all."


def _space(questions: Sequence[Question], timing: Timing) -> str:
    first = questions[0]
    types = len({offer.gpu.name for offer in first.offers})
    gpus = f"all {types} priced GPU types" if first.open_search else "the GPUs named"
    if first.open_search and types == 1:
        gpus = "the one priced GPU type"
    left = len(left_to_custom(first))
    named = [engine for q in questions for engine in q.engines if left < len(first.offers)]
    if left:
        named.append("custom")
    engines = dict.fromkeys(TITLES[engine] for engine in named)
    weights = dict.fromkeys(dtype for q in questions for dtype in q.weight_dtypes)
    sizes = (
        f"replicas that tile a node or take whole nodes, each up to {MAX_REPLICA_GPUS} GPUs and "
        f"{MAX_BATCH:,} sequences a rank"
    )
    if all(q.layouts == "tested" and q.engines != ("custom",) for q in questions):
        sizes = "only layouts that someone has run (--layouts all lifts that)"
    elif any(q.was_widened and q.engines != ("custom",) for q in questions):
        is_split = any(q.was_widened and q.arrangements == ("split",) for q in questions)
        is_aggregated = all(q.service.workload.role == "both" for q in questions)
        kind = "aggregated layouts" if is_aggregated and not is_split else "layouts"
        sizes += f"; untested {kind} too, since no tested one holds the model"
    if timing.is_measured:
        sizes = "only the shapes and sizes that the tables cover"
    return f"Searched {gpus} with {listed(engines)}; {listed(weights, 'or')} weights; {sizes}."


def rests_on(questions: Sequence[Question], pools: Sequence[Pool]) -> str | None:
    """Who has published layouts like the plan's, or what about them is untested."""
    if not pools:
        return None
    if untested := dict.fromkeys(phrase for pool in pools for phrase in pool.untested):
        is_forced = any(question.was_widened for question in questions)
        why = "no tested layout holds the model" if is_forced else "the options allow it"
        return f"untested, and searched since {why}. No known run has {'; '.join(untested)}"
    models = {question.service.name: question.model for question in questions}
    gpus = [offer.gpu for offer in questions[0].offers]
    sources = {
        source
        for pool in pools
        for source in sources_of(
            Layouts.of(models[pool.service], gpus, [pool]), pool.role, pool.workload.input
        )
    }
    if not sources:
        return "not checked against published runs, since the engine is custom"
    return f"such layouts have been published by {listed(sorted(sources, key=str.casefold))}"
