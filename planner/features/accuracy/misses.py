"""Runs that are too far from the prediction to calibrate on, and those that a fit still misses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from planner.features.accuracy.factors import ratios_under
from planner.features.accuracy.predict import Case
from planner.report.words import plural
from planner.spec.calibration import REPRODUCED, Factor, Figure
from planner.spec.errors import InputError
from planner.spec.runs import Run

# No build is this many times slower or faster than another on the same hardware.
LARGEST_MISS = 10
# A miss of about 1,000 times is one of units.
_UNIT_SLIP = (300, 3000)

# A run is judged by the first of these that it has.
_FIELDS = {"tpot": "tpot_ms", "throughput": "output_tok_s", "ttft": "ttft_ms"}
_WORDS = {"tpot": ("TPOT", "ms"), "ttft": ("TTFT", "ms"), "throughput": ("throughput", "tok/s")}
_SLOWER = (
    "the server ran on a CPU or another GPU, kept weights in host memory, or shared the GPU with "
    "other work"
)
_FASTER = (
    "the server had a smaller model, or more or faster GPUs than --gpu, --tp and --replicas say"
)
# Likely causes if only this figure is far off: when it is slower, and when it is faster.
_ALONE = {
    "ttft": ("requests waited in a queue or on the network", "the prompts were in a prefix cache"),
    "throughput": ("it is of one GPU or one user", "it counts the input tokens too"),
}


def believable(
    cases: Sequence[Case], coefficients: Mapping[str, float], signs: Sequence[str]
) -> tuple[list[Case], list[str]]:
    """Drop the secondary figures that are far off, and return the runs with a doubt for each.

    A run whose main figure (see `_FIELDS`) is far off is refused, citing the first of `signs`.
    """
    ratios = ratios_under(cases, coefficients, {})
    kept, doubts = [], {}
    for row, case in enumerate(cases):
        run = case.run
        known = [quantity for quantity, field in _FIELDS.items() if getattr(run, field)]
        for quantity in known:
            ratio, seen = float(ratios[quantity][row]), getattr(run, _FIELDS[quantity])
            times = max(ratio, 1 / ratio)
            if times <= LARGEST_MISS:
                continue
            is_slower, (name, unit) = _is_slower(quantity, ratio), _WORDS[quantity]
            miss = (
                f"{label(run)} has a {name} of {amount(seen)} {unit}, where {amount(seen * ratio)} "
                f"is predicted: {times:,.0f} times {'slower' if is_slower else 'faster'}."
            )
            if quantity == known[0]:
                cause = _likely_cause(times, is_slower)
                limit = f"A miss of over {LARGEST_MISS} times is no matter of calibration."
                raise InputError(" ".join([f"the run of {miss}", limit, cause, *signs[:1]]))
            doubts[quantity, is_slower] = (
                f"The run of {miss} Most likely {_ALONE[quantity][not is_slower]}. "
                f"Each {name} that is so far off is left out."
            )
            run = run.model_copy(update={_FIELDS[quantity]: None})
        kept.append(replace(case, run=run))
    return kept, list(doubts.values())


def figures_of(
    cases: Sequence[Case], coefficients: Mapping[str, float], factors: Mapping[Factor, float]
) -> tuple[Figure, ...]:
    before, after = (ratios_under(cases, coefficients, applied) for applied in ({}, factors))
    return tuple(
        Figure(
            run=label(case.run),
            quantity=quantity,
            measured=seen,
            before=seen * before[quantity][row],
            after=seen * after[quantity][row],
        )
        for row, case in enumerate(cases)
        for quantity in _WORDS
        if (seen := getattr(case.run, _FIELDS[quantity]))
    )


def unreconciled(figures: Sequence[Figure], runs: int) -> Iterator[str]:
    """For each quantity that the factors miss, how often and where worst; then the likely cause."""
    missed = [figure for figure in figures if not figure.is_reproduced]
    for quantity, (name, unit) in _WORDS.items():
        if of_quantity := [figure for figure in missed if figure.quantity == quantity]:
            worst = max(of_quantity, key=lambda figure: abs(math.log1p(figure.error)))
            count = sum(figure.quantity == quantity for figure in figures)
            where = (
                f" in {len(of_quantity):,} of {count:,} runs, most at {worst.run}"
                if runs > 1
                else ""
            )
            yield (
                f"The calibration misses the {name} by over {REPRODUCED:.0%}{where}: "
                f"{amount(worst.measured)} {unit} measured, {amount(worst.after)} predicted."
            )
    if not missed:
        return
    if all(_outruns(figure) for figure in missed) and any(
        figure.quantity == "tpot" for figure in missed
    ):
        yield (
            "No factor takes a GPU beyond its data sheet. Were there more GPUs, smaller weights, "
            "a smaller cache or draft tokens? See --tp, --replicas, --weights, --kv and "
            "--draft-tokens."
        )
    elif {f.quantity for f in missed} == {"ttft"} and any(f.quantity == "tpot" for f in figures):
        yield (
            "Every TPOT is reproduced, but do not rely on this file for a TTFT SLO. "
            "Queues, cached prefixes and clients that start together all move the TTFT."
        )
    elif runs > 1:
        yield (
            "No one set of factors fits all of these runs. If they differ in build, settings or "
            "layout, calibrate each kind by itself."
        )
    else:
        yield (
            "The run's figures do not fit together as a steady load's do. Run more requests for "
            "each client, with no cached prefixes."
        )


def label(run: Run) -> str:
    clients = plural(round(run.concurrency), "client")
    return f"{clients}, {run.input_tokens:,.0f} in / {run.output_tokens:,.0f} out"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _is_slower(quantity: str, ratio: float) -> bool:
    """Whether the measurement is the slower one, given predicted over measured."""
    return ratio > 1 if quantity == "throughput" else ratio < 1


def _outruns(figure: Figure) -> bool:
    """Whether the measurement is faster than the prediction, both without and with the factors."""
    ratios = (figure.before / figure.measured, figure.after / figure.measured)
    return not any(_is_slower(figure.quantity, ratio) for ratio in ratios)


def _likely_cause(times: float, is_slower: bool) -> str:
    if _UNIT_SLIP[0] < times < _UNIT_SLIP[1]:
        unit = "microseconds" if is_slower else "seconds"
        return f"Most likely its times are in {unit}, and must be in milliseconds."
    return f"Most likely {_SLOWER if is_slower else _FASTER}."
