"""What an answer took for granted, in words."""

from collections.abc import Sequence

from planner.engines import MODULES
from planner.physics.operators import Timing
from planner.solve.price_notes import price_notes
from planner.solve.space import MAX_BATCH, MAX_REPLICA_GPUS
from planner.spec.errors import listed
from planner.spec.plan import Pool
from planner.spec.question import Question


def assumptions(question: Question, timing: Timing, pools: Sequence[Pool]) -> tuple[str, ...]:
    """`pools` are those that the answer shows, whose prices and times matter to its reader."""
    offers = {offer.gpu.name: offer for offer in question.offers}
    gpus = dict.fromkeys(pool.gpu for pool in pools)
    named = () if question.open_search else offers
    return (
        *price_notes(question, [offers[name] for name in gpus or named]),
        *question.notes,
        _load(question),
        _space(question, timing),
        *timing.describe(gpus),
        *dict.fromkeys(remark for pool in pools for remark in pool.remarks),
    )


def _load(question: Question) -> str:
    targets = question.service.targets
    if targets.rate:
        return (
            f"Requests arrive at random. {targets.headroom:.0%} of capacity is kept spare "
            "(--headroom), and speed is given at the full batch."
        )
    if targets.users:
        return "Each user sends the next request as soon as the last one ends."
    return "No demand given, so this is one replica at full load. Set --rate or --users."


def _space(question: Question, timing: Timing) -> str:
    count = len(question.offers)
    gpus = f"all {count} priced GPU types" if question.open_search else "the GPUs named"
    sizes = (
        f"replicas that tile a node or take whole nodes, each up to {MAX_REPLICA_GPUS} GPUs and "
        f"{MAX_BATCH:,} sequences a rank"
    )
    if timing.is_measured:
        sizes = "only the shapes and sizes that the tables cover"
    return (
        f"Searched {gpus} with {listed(MODULES[engine].TITLE for engine in question.engines)}; "
        f"{listed(question.weight_dtypes, 'or')} weights; {sizes}."
    )
