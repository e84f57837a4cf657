"""The roofline diagnostic: one point's three times, or a fit scored on other platforms."""

from rich.console import Group, RenderableType
from rich.text import Text

from planner.report.terminal import Phrases, bar, bullets, page, table
from planner.report.words import duration, figure, percent
from planner.spec.roofline import Roofline, RooflineScore, ScoredPoint


def roofline_page(answer: Roofline) -> RenderableType:
    point = answer.point
    heading = [f"Roofline of {answer.model_title} {point.role} on {answer.gpu_title}"]
    heading += [f"batch {point.batch:,} per GPU", f"context {point.context:,}"]
    heading += [f"{point.weights} weights", f"{point.kv} KV"]
    if point.positions > 1:
        heading.append(f"{point.accepted:g} of {point.positions} positions accepted")
    times = {"compute": answer.compute_ms, "memory": answer.memory_ms, "network": answer.network_ms}
    top = times[answer.roof]
    throughput = figure(answer.tokens_per_s_per_gpu)
    result = f"{answer.roof.capitalize()} is the roof: {throughput} tok/s per GPU"
    if answer.tpot_ms:
        result += f", {duration(answer.tpot_ms)} a token"
    return page(
        Phrases(heading),
        Text(result, "bold green"),
        _caution(answer.caution),
        table(
            ["least time", ">ms", ""],
            [(name, f"{ms:,.2f}", bar(ms / top)) for name, ms in times.items()],
        ),
        Text(f"  step = {top:,.2f} ms / η {answer.eta:.5g} = {duration(answer.step_ms)}"),
        bullets("Assumed", answer.assumptions),
    )


def score_page(score: RooflineScore) -> RenderableType:
    worst = max(score.platforms, key=lambda platform: abs(platform.worst_error))
    verdict = (
        f"{'Passes' if score.passes else 'Fails'} the {percent(score.gate)} gate: the worst "
        f"platform is {worst.gpu}, at {worst.worst_error:+.1%}."
    )
    columns = ["GPU", ">batch", ">context", "roof", ">predicted", ">measured", ">error", ">margin"]
    scores = {score.fitted_on: ("fitted", "")} | {
        p.gpu: (f"{p.worst_error:+.1%}", "passes" if p.passes else "fails") for p in score.platforms
    }
    platforms = [(gpu, *_dtypes(score, gpu), *cells) for gpu, cells in scores.items()]
    return page(
        Text(
            f"Roofline of {score.model_title}, with η = {score.eta:.5g} fitted on {score.fitted_on}"
        ),
        Text(verdict, "bold green" if score.passes else "bold red"),
        _caution(score.caution),
        table(["platform", "weights", "KV", ">worst row", "gate"], platforms),
        Group(
            Text(
                f"Tok/s per GPU, and the points by which a margin of {percent(score.margin)} moves",
                "bold",
            ),
            table(columns, map(_row, score.rows)),
        ),
        bullets("Assumed", score.assumptions),
    )


def _caution(text: str | None) -> Text | None:
    return Text(text, "yellow") if text else None


def _dtypes(score: RooflineScore, gpu: str) -> list[str]:
    """The weights and the KV dtypes of one platform's rows."""
    dtypes = [(str(row.point.weights), row.point.kv) for row in score.rows if row.platform == gpu]
    return [", ".join(dict.fromkeys(column)) for column in zip(*dtypes, strict=True)]


def _row(row: ScoredPoint) -> list[str]:
    errors = ["fitted", ""] if row.fitted else [f"{row.error:+.1%}", f"{row.margin_points:+.2f}"]
    load = [row.point.gpu, f"{row.point.batch:,}", f"{row.point.context:,}", row.roof]
    return [*load, figure(row.tokens_per_s_per_gpu), figure(row.measured), *errors]
