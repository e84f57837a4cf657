"""A table in a terminal. It wraps between words, and is cut in parts where that is not enough."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

_GAP = 2
# A longer word is a path or a user's name, which may be folded.
_LONGEST_WORD = 24


@dataclass(frozen=True)
class Column:
    name: str
    """Starts with ">" if the column holds figures."""
    cells: Sequence[Text]

    @property
    def header(self) -> str:
        return self.name.lstrip(">")

    @property
    def has_figures(self) -> bool:
        return self.name.startswith(">")

    @cached_property
    def widest(self) -> int:
        return max(map(cell_len, [*self.header.split("\n"), *self._lines()]))

    @cached_property
    def narrowest(self) -> int:
        whole = self._lines() if self.has_figures else " ".join(self._lines()).split()
        return min(max(map(cell_len, [" ", *self.header.split(), *whole])), _LONGEST_WORD)

    def _lines(self) -> list[str]:
        return [line for cell in self.cells for line in cell.plain.splitlines()]


@dataclass(frozen=True)
class Columns:
    columns: Sequence[Column]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for number, part in enumerate(self._parts(options.max_width)):
            if number:
                yield Text()
            grid = Table(box=None, padding=(0, _GAP // 2), pad_edge=False, header_style="dim")
            for column, width in zip(part, _widths(part, options.max_width), strict=True):
                grid.add_column(
                    column.header,
                    justify="right" if column.has_figures else "left",
                    overflow="fold",
                    max_width=width,
                )
            for row in zip(*(column.cells for column in part), strict=True):
                grid.add_row(*row)
            yield grid

    def _parts(self, room: int) -> Iterator[Sequence[Column]]:
        """The columns that go side by side. Each part repeats the first, which names the rows."""
        if _span([column.narrowest for column in self.columns]) <= room:
            yield self.columns
            return
        first, *rest = self.columns
        part = [first]
        for column in rest:
            if len(part) > 1 and _span([c.widest for c in (*part, column)]) > room:
                yield part
                part = [first]
            part.append(column)
        yield part


def _widths(columns: Sequence[Column], room: int) -> list[int]:
    """Narrow the widest columns first, and none past its narrowest."""
    widths = [column.widest for column in columns]
    for _ in range(_span(widths) - room):
        if loose := [i for i, column in enumerate(columns) if widths[i] > column.narrowest]:
            widths[max(loose, key=lambda i: widths[i])] -= 1
    return widths


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)
