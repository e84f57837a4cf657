"""What an answer took for granted, in words."""

from collections.abc import Iterable, Iterator, Sequence

from planner.engines import MODULES
from planner.physics.operators import Timing
from planner.solve.space import MAX_BATCH, MAX_REPLICA_GPUS
from planner.spec.errors import listed
from planner.spec.plan import Pool
from planner.spec.question import Offer, Question

_FEW_QUOTES = 2


def assumptions(question: Question, timing: Timing, pools: Sequence[Pool]) -> tuple[str, ...]:
    """`pools` are those that the answer shows, whose prices and times matter to its reader."""
    offers = {offer.gpu.name: offer for offer in question.offers}
    gpus = dict.fromkeys(pool.gpu for pool in pools)
    named = () if question.open_search else offers
    return (
        *_prices(question, [offers[name] for name in gpus or named]),
        *_stock(question),
        *question.notes,
        _load(question),
        _space(question, timing),
        *timing.describe(gpus),
        *dict.fromkeys(remark for pool in pools for remark in pool.remarks),
    )


def _prices(question: Question, shown: list[Offer]) -> Iterator[str]:
    if any(offer.price is None for offer in question.offers):
        name = question.offers[0].gpu.name
        yield f"No price is known, so GPUs are counted. Set one with --price {name}=2.50."
        return
    own = [offer for offer in shown if offer.quote is None]
    if own:
        yield f"Your prices per GPU-hour: {_price_list(own)}."
    quoted = {offer.gpu.title: offer.quote for offer in shown if offer.quote}
    if not quoted:
        return
    days = sorted(
        day for quote in quoted.values() for day in (quote.date or "").split(" to ") if day
    )
    dated = f", {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else ""
    prices = _price_list(offer for offer in shown if offer.quote)
    basis = question.basis.capitalize()
    yield f"{basis} prices per GPU-hour{dated}: {prices}. Set yours with --price."
    if thin := [title for title, q in quoted.items() if q.quotes and q.quotes <= _FEW_QUOTES]:
        yield f"Only one or two list prices stand behind {listed(thin)}; yours may be far off."


def _price_list(offers: Iterable[Offer]) -> str:
    return ", ".join(f"{offer.gpu.title} ${offer.price:,.2f}" for offer in offers)


def _stock(question: Question) -> Iterator[str]:
    if stocks := [f"{o.stock:,} × {o.gpu.title}" for o in question.offers if o.stock is not None]:
        yield f"In stock: {listed(stocks)}."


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
