"""Blocks as text that reads well at 80 columns, without colour, in a pipe and in any encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.constrain import Constrain
from rich.padding import Padding
from rich.segment import Segment
from rich.styled import Styled
from rich.table import Table
from rich.text import Text

from planner.report import blocks
from planner.report.chart import ColumnChart, LineChart
from planner.report.columns import Column, Columns
from planner.report.phrases import Phrases
from planner.report.plot import COLOURS
from planner.report.words import figure, percent, printable

_WIDEST = 100

_BAR_CELLS = 20
_STYLES = {
    "plain": "not bold default",
    "strong": "bold",
    "faint": "dim",
    "good": "bold green",
    "warning": "yellow",
    "bad": "bold red",
}


def emit(report: blocks.Report, *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(Printed(report), crop=False)


@dataclass(frozen=True)
class Printed:
    """A report with no trailing spaces. Users' text is never read as markup or as escapes."""

    report: blocks.Report

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        spaced = [part for block in _shown(self.report) for part in (Text(), _capped(block))]
        drawn = Group(*spaced[1:])
        # The console may be the caller's, which reads "[bold]" and ":smile:" in any string.
        literal = Console(markup=False, highlight=False, emoji=False)
        options = options.update(height=None, markup=False, highlight=False)
        for line in literal.render_lines(drawn, options, pad=False):
            while line and not line[-1].text.strip():
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
            yield from (Segment(printable(s.text, options.encoding), s.style) for s in line)
            yield Segment.line()


def _shown(report: Sequence[blocks.Block | None]) -> list[blocks.Block]:
    return [block for block in report if block and not isinstance(block, blocks.Detail)]


def _capped(block: blocks.Block, indent: bool = False) -> RenderableType:
    """Long lines of text are hard to read, but a chart gains from a wide terminal."""
    drawn = _indented(_block(block)) if indent else _block(block)
    return drawn if isinstance(block, blocks.Chart | blocks.Section) else Constrain(drawn, _WIDEST)


def _block(block: blocks.Block) -> RenderableType:
    match block:
        case blocks.Heading(parts, settings):
            return Group(*(Phrases(line) for line in (parts, settings) if line))
        case blocks.Headline(text, tone, notes):
            return Group(Styled(_text(text), _STYLES[tone]), *filter(None, map(_text, notes)))
        case blocks.Note(text, tone):
            return Styled(_value(text or ""), _STYLES[tone])
        case blocks.Code(text):
            return _indented(Text(text))
        case blocks.Bullets(title, lines, tone):
            return Styled(_bullets(title, lines), _STYLES[tone])
        case blocks.Facts():
            return _facts(block)
        case blocks.Table():
            return _table(block)
        case blocks.Section(title, inner):
            heading = [Constrain(Styled(line, "bold"), _WIDEST)] if (line := _text(title)) else []
            body = (_capped(part, isinstance(part, blocks.Note)) for part in _shown(inner))
            return Group(*heading, *body)
        case blocks.Chart():
            return LineChart(block)
        case blocks.TimeSeries():
            return ColumnChart(block)
        case blocks.Detail():
            return Group()
    assert_never(block)


def _table(block: blocks.Table) -> RenderableType:
    kept = [index for index, name in enumerate(block.columns) if name not in block.details]
    rows = [
        [("> ", first) if first and number in block.chosen else first, *rest]
        for number, (first, *rest) in enumerate(block.rows)
    ]
    columns = [Column(block.columns[i], [_text(row[i]) for row in rows]) for i in kept]
    return _indented(Columns(columns))


def _value(value: blocks.Value) -> RenderableType:
    match value:
        case blocks.Phrases(items):
            return Phrases([_text(item) for item in items])
        case blocks.Strip(cells):
            return Text.assemble(_text(cells), no_wrap=True, overflow="crop")
        case blocks.Breakdown(capacity=None):
            return Phrases([f"{name} {percent(share)}" for name, share in value.shares.items()])
        case blocks.Breakdown(parts):
            amounts = ", ".join(f"{name} {figure(amount)}" for name, amount in parts.items())
            return Text.assemble(_bar(sum(value.shares.values())), f"  {value.caption}\n{amounts}")
    return _text(value)


def _text(text: blocks.Text) -> Text:
    match text:
        case str():
            return Text(text)
        case blocks.Span(words, tone):
            return Text(words, COLOURS[tone] if isinstance(tone, int) else _STYLES[tone])
        case blocks.Bar(share):
            return _bar(share)
        case blocks.Detail():
            return Text()
    return Text.assemble(*map(_text, text))


def _indented(block: RenderableType) -> Padding:
    return Padding(block, (0, 0, 0, 2), expand=False)


def _facts(block: blocks.Facts) -> Padding:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in block.stated:
        grid.add_row(label, _value(value))
    return _indented(grid)


def _bullets(title: str, lines: Sequence[str]) -> Group:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row("-", line)
    return Group(Text(title, "bold"), _indented(grid))


def _bar(share: float) -> Text:
    full = min(round(share * _BAR_CELLS), _BAR_CELLS)
    style = "red" if share > 1 else "cyan"
    return Text.assemble(("█" * full, style), ("░" * (_BAR_CELLS - full), "dim"))
