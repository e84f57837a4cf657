"""What an answer took for granted, in words."""

from collections.abc import Iterator, Sequence

from planner.engines import MODULES
from planner.physics.operators import Timing
from planner.solve.price_notes import price_notes
from planner.solve.services import MIXING_SERVICES
from planner.solve.space import MAX_BATCH, MAX_REPLICA_GPUS
from planner.spec.errors import listed
from planner.spec.plan import Pool
from planner.spec.question import Question


def assumptions(
    questions: Sequence[Question], timing: Timing, pools: Sequence[Pool]
) -> tuple[str, ...]:
    """`pools` are those that the answer shows, whose prices and times matter to its reader."""
    first = questions[0]
    offers = {offer.gpu.name: offer for offer in first.offers}
    gpus = dict.fromkeys(pool.gpu for pool in pools)
    named = () if first.open_search else offers
    lines = (
        *price_notes(first, [offers[name] for name in gpus or named]),
        *_notes(questions),
        *(line for question in questions for line in _load(question, pools)),
        *_drafts(questions, pools),
        _space(questions, timing),
        *_mixing(questions),
        *timing.describe(gpus),
        *(remark for pool in pools for remark in pool.remarks),
    )
    return tuple(dict.fromkeys(lines))


def _notes(questions: Sequence[Question]) -> Iterator[str]:
    whose: dict[str, list[str]] = {}
    for question in questions:
        for note in question.notes:
            whose.setdefault(note, []).append(question.service.name)
    for note, names in whose.items():
        yield note if len(names) == len(questions) else f"For {listed(names)}: {note}"


def _load(question: Question, pools: Sequence[Pool]) -> Iterator[str]:
    targets, may_split = question.service.targets, "split" in question.arrangements
    if targets.rate:
        yield (
            f"Requests arrive at random. {targets.headroom:.0%} of capacity is kept spare "
            "(--headroom), and speed is given at the full batch."
        )
    elif targets.users:
        yield "Each user sends the next request as soon as the last one ends." + (
            " Separate prefill and decode pools are tried only with --rate." * may_split
        )
    elif may_split:
        most = targets.max_gpus or MAX_REPLICA_GPUS
        yield f"No demand given, so: full load, on up to {most:,} GPUs. Set --rate or --users."
    else:
        yield "No demand given, so this is one replica at full load. Set --rate or --users."
    if question.service.workload.prefix_hit:
        yield "A cached prefix saves its compute, but no memory and no KV transfer."
    if targets.power_kw:
        yield "Power is the GPUs' rated power, without their hosts, network and cooling."
    if targets.spares:
        yield "The figures are those with the spare replicas down."


def _drafts(questions: Sequence[Question], pools: Sequence[Pool]) -> Iterator[str]:
    guessed = {question.service.name for question in questions if question.acceptance is None}
    yields = {p.draft_tokens: p.accepted for p in pools if p.draft_tokens and p.service in guessed}
    if yields:
        steps = listed(f"{yields[n]:.2f} tokens with {n} drafted" for n in sorted(yields))
        yield f"A step yields {steps}, as in the fitted runs. Set yours with --accepted."


def _mixing(questions: Sequence[Question]) -> Iterator[str]:
    first = questions[0]
    is_limited = any(offer.stock is not None or offer.owned for offer in first.offers)
    if is_limited and first.mix is None and len(questions) > MIXING_SERVICES:
        yield f"The {MIXING_SERVICES} dearest services may mix GPU types. --mix lets all of them."


def _space(questions: Sequence[Question], timing: Timing) -> str:
    first = questions[0]
    gpus = f"all {len(first.offers)} priced GPU types" if first.open_search else "the GPUs named"
    engines = dict.fromkeys(MODULES[engine].TITLE for own in questions for engine in own.engines)
    weights = dict.fromkeys(dtype for own in questions for dtype in own.weight_dtypes)
    sizes = (
        f"replicas that tile a node or take whole nodes, each up to {MAX_REPLICA_GPUS} GPUs and "
        f"{MAX_BATCH:,} sequences a rank"
    )
    if timing.is_measured:
        sizes = "only the shapes and sizes that the tables cover"
    return f"Searched {gpus} with {listed(engines)}; {listed(weights, 'or')} weights; {sizes}."
