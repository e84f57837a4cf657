"""A log's rows, many at a time and column by column: one by one they are too slow."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path


@dataclass(frozen=True)
class Batch:
    lines: Sequence[int]
    cells: dict[str, Sequence[str]]
    """By field. An empty cell is ""."""

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, field: str) -> Sequence[str]:
        return self.cells.get(field) or [""] * len(self)

    def where(self, keep: Sequence[bool]) -> "Batch":
        if all(keep):
            return self
        cells: dict[str, Sequence[str]] = {
            field: list(compress(column, keep)) for field, column in self.cells.items()
        }
        return Batch(list(compress(self.lines, keep)), cells)


class Records(ABC):
    """What JSON says of its columns is known only once its rows have been read."""

    delimiter: str | None = None
    """None for JSON."""
    row = "line"
    """What a row's number counts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.titles: dict[str, str] = {}
        """The file's name for each field."""
        self.unread: dict[str, None] = {}
        """Its other columns, in order."""
        self.skipped = Counter[str]()

    @abstractmethod
    def batches(self, size: int) -> Iterator[Batch]: ...

    def notes(self) -> Iterable[str]:
        return ()
