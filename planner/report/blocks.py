"""What a report is made of. A block says what it is, and each renderer decides how that looks.

A report is a list of blocks. None, and a block with nothing in it, is left out. Text is plain:
no renderer reads markup in it, and a newline starts a line.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from planner.report.words import figure
from planner.spec.invocation import Changes
from planner.spec.notes import is_warning

T = TypeVar("T", covariant=True)

Tone = Literal["plain", "strong", "faint", "good", "warning", "bad"]


@dataclass(frozen=True)
class Detail(Generic[T]):
    """Text or a block that is shown in HTML and Markdown, but not in a terminal."""

    content: T


@dataclass(frozen=True)
class Span:
    text: str
    tone: Tone | int
    """A number picks a colour that only tells things apart, as in a legend."""


@dataclass(frozen=True)
class Bar:
    share: float


@dataclass(frozen=True)
class Phrases:
    """A list that wraps between its items rather than inside them."""

    items: Sequence[Text]

    def __bool__(self) -> bool:
        return bool(self.items)


@dataclass(frozen=True)
class Strip:
    """A one-line picture in fixed-width characters, which is never wrapped."""

    cells: Text


@dataclass(frozen=True)
class Breakdown:
    """The parts of a total, or of what is used of a `capacity`."""

    parts: Mapping[str, float]
    unit: str
    capacity: float | None = None

    @property
    def caption(self) -> str:
        of = f" of {figure(self.capacity)}" if self.capacity else ""
        return f"{figure(sum(self.parts.values()))}{of} {self.unit}"

    @property
    def shares(self) -> dict[str, float]:
        whole = self.capacity or sum(self.parts.values())
        return {name: amount / whole for name, amount in self.parts.items()}


Text: TypeAlias = str | Span | Bar | Detail["Text"] | tuple["Text", ...]
"""The pieces of a tuple follow one another. An `Advice` is a string that the explorer shows as a
button."""
Value: TypeAlias = Text | Phrases | Strip | Breakdown


@dataclass(frozen=True)
class Heading:
    """The question: its subject, then its conditions, and on a line of their own its settings."""

    parts: Sequence[str]
    settings: Sequence[str] = ()


@dataclass(frozen=True)
class Tile:
    value: str
    unit: str
    range: str


@dataclass(frozen=True)
class Headline:
    """The report's decision. On a page, its `tiles` show the main figures in large type."""

    text: Text
    tone: Tone = "good"
    notes: Sequence[Text] = ()
    tiles: Sequence[Tile] = ()


@dataclass(frozen=True)
class Note:
    text: Value | None
    tone: Tone = "plain"

    def __bool__(self) -> bool:
        return bool(self.text)


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Bullets:
    title: str
    lines: Sequence[str]
    tone: Tone = "plain"

    def __bool__(self) -> bool:
        return bool(self.lines)


@dataclass(frozen=True)
class Facts:
    """Labels with their values. A row with no value is left out."""

    rows: Sequence[tuple[str, Value | None]]

    @property
    def stated(self) -> list[tuple[str, Value]]:
        return [(label, value) for label, value in self.rows if value]

    def __bool__(self) -> bool:
        return bool(self.stated)


@dataclass(frozen=True)
class Table:
    """A column whose name starts with ">" holds figures, and is aligned to the right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Text]]
    chosen: Collection[int] = ()
    """The rows to mark."""
    details: Collection[str] = ()
    """The columns that a terminal has no room for."""

    @classmethod
    def of(cls, records: Sequence[Mapping[str, Text]]) -> Table:
        return cls(list(records[0]), [list(record.values()) for record in records])


@dataclass(frozen=True)
class Section:
    title: Text
    blocks: Sequence[Block | None]

    def __bool__(self) -> bool:
        return any(self.blocks)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    range: tuple[float, float] | None = None
    """Of y. A page draws it as a band."""
    label: Sequence[str] = ()
    """The lines that a page shows on hover."""
    changes: Changes | None = None
    """The options that make this point the plan, when it is clicked in the explorer."""


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]


@dataclass(frozen=True)
class View:
    """One measure on the vertical axis. Where series meet, the earlier one is on top."""

    title: str
    series: Sequence[Series]
    button: str = ""
    prefix: str = ""
    chosen: Point | None = None


@dataclass(frozen=True)
class Chart:
    """Both axes are logarithmic. A terminal draws the first view, and a page offers each."""

    x_title: str
    views: Sequence[View]
    target: float | None = None
    target_label: str = ""
    scatter: bool = False
    """Points are not joined, both axes have one range, and a line marks where x equals y."""
    caption: str = ""
    focus: str = ""
    """Names the region that a chart opens on: that of the chosen point, or else of the first."""

    def __bool__(self) -> bool:
        return bool(self.views[0].series)


@dataclass(frozen=True)
class TimeSeries:
    """`values` are of equal steps of time that fill `seconds`, on a linear axis from zero."""

    title: str
    values: Sequence[float]
    seconds: float
    label: Callable[[float], str] = figure
    merge: Callable[[Sequence[float]], float] = max
    """What to show where there is room for only one of several values."""
    top: float = 0
    """The least height of the axis, as for a share."""
    lines: int = 4


Block: TypeAlias = (
    Heading
    | Headline
    | Note
    | Code
    | Bullets
    | Facts
    | Table
    | Section
    | Chart
    | TimeSeries
    | Detail["Block"]
)
Report: TypeAlias = list[Block | None]


def warnings_and_assumed(assumptions: Sequence[str]) -> tuple[list[Note], Bullets]:
    """Split the notes: warnings go before the answer, and other assumptions after it."""
    warnings = [Note(line, "warning") for line in assumptions if is_warning(line)]
    return warnings, Bullets("Assumed", [line for line in assumptions if not is_warning(line)])
