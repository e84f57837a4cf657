"""Delimited text as people and spreadsheets save it: find the header, and let pandas read the rows.

pandas takes a quarter of a second to import, so only the functions that read rows import it.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from planner.physics.arrays import BoolArray
from planner.spec.base import key_name
from planner.spec.errors import InputError, listed, shortened
from planner.spec.units import MIB

if TYPE_CHECKING:
    from pandas import DataFrame, Series

DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER = 20
MAX_COLUMNS = 1000
MAX_EMPTY_LINES = 1_100_000
"""Consecutive ones. A spreadsheet may export all of its 1,048,576 rows."""

_MAX_CELLS = 20_000_000
_MOST_NAMED = 60
# A spreadsheet's error, such as #N/A or #REF!, is not a comment.
_COMMENT = re.compile(r"```|(?!#N/A$|#[A-Z/0]+[!?]$)#")
_NO_MARK = "\x1f"
_CLOSING_QUOTE = '-"'
"""It ends a quoted cell if one is open, and is otherwise a cell by itself."""


def column_name(title: str) -> str:
    return key_name(title.strip().strip('"'))


def check_gap(path: Path, last_row: int, line: int) -> None:
    """Refuse an endless run of empty lines."""
    if line - last_row > MAX_EMPTY_LINES:
        cause = f"starts over {MAX_EMPTY_LINES:,} lines that hold no row."
        raise InputError(cause, place=f"{path}, line {last_row + 1}")


def named_columns(columns: Iterable[str]) -> str:
    """A file's column titles as a list that is safe to print on a terminal."""
    names = [shortened("".join(filter(str.isprintable, c)), 40) for c in dict.fromkeys(columns)]
    return listed([*names[:_MOST_NAMED], "others"] if len(names) > _MOST_NAMED else names)


def unread_notes(columns: Collection[str], of: str = "") -> list[str]:
    """A note that names the ignored columns, since any of them might change what a row means."""
    whose = f" of {of}" if of else ""
    return [f"Columns{whose} that were not read: {named_columns(columns)}."] if columns else []


def in_blocks(lines: Iterable[str]) -> Iterator[str]:
    """Join lines into the blocks that a `Table` takes."""
    rest = iter(lines)
    while some := list(islice(rest, 10_000)):
        yield "\n".join(some) + "\n"


def matching(cells: Series, test: Callable[[str], object]) -> BoolArray:
    """Which cells pass `test`. It is called once for each distinct text."""
    codes, distinct = cells.factorize()
    return np.asarray(np.array([bool(test(cell)) for cell in distinct.tolist()], bool)[codes])


def split_cells(
    text: str, delimiter: str, width: int, numeric: Collection[int] = (), mark: str | None = None
) -> DataFrame:
    """A row of `width` cells for each line, indexed by line from 0. Cells are text, but a
    `numeric` column that has only plain numbers and empty cells comes as floats. With no
    decimal `mark`, only whole numbers are plain.

    Raises ValueError if a row is wider, or a quote is left open.
    """
    import pandas as pd

    if (lines := text.count("\n") + 1) * width > _MAX_CELLS:
        raise ValueError("too many cells")
    rows = pd.read_csv(
        # pandas takes the surplus cells of a first row for an index, so ours is empty.
        io.BytesIO(f"{delimiter * (width - 1)}\n{text}\n".encode(errors="replace")),
        sep=delimiter,
        names=range(width),
        dtype={column: object for column in range(width) if column not in numeric},
        decimal=mark or _NO_MARK,
        keep_default_na=False,
        na_values={column: [""] for column in numeric},
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )[1:]
    rows.index -= 1
    if len(rows) < lines:
        # Quoted cells hold line breaks.
        texts = (cells.to_numpy() for _, cells in rows.select_dtypes(exclude=float).items())
        breaks = np.sum([[str(cell).count("\n") for cell in cells] for cells in texts], axis=0)
        rows.index += breaks.cumsum() - breaks
    return rows


def as_text(cells: Series) -> Series:
    """A column as stripped text, with "" for a missing value."""
    import pandas as pd

    values = cells.to_numpy(object)
    if pd.api.types.infer_dtype(values, skipna=False) != "string":
        values = map(str, cells.to_numpy(object, na_value=""))
    return pd.Series(np.fromiter(map(str.strip, values), object), cells.index, object)


class Table:
    """The rows under the first line that has the `needed` columns. Titles may stand above it.

    `blocks` are the file's text in whole lines. `naming` maps a line's titles to column names.
    """

    def __init__(
        self,
        path: Path,
        blocks: Iterator[str],
        needed: Collection[str],
        naming: Callable[[list[str]], list[str]],
    ) -> None:
        self.path, lines = path, next(blocks, "").split("\n", LINES_BEFORE_HEADER)
        self.mark: str | None = None
        """The decimal mark. Until the caller sets it, a column with marks stays text."""
        missing, nearest = list(needed), ""
        for number, line in enumerate(lines[:LINES_BEFORE_HEADER], start=1):
            for delimiter in DELIMITERS:
                # A spreadsheet may export all of its columns, however empty.
                if line.rstrip(delimiter).count(delimiter) >= MAX_COLUMNS:
                    cause = f"has more than {MAX_COLUMNS:,} columns."
                    raise InputError(cause, place=self.place(number))
                titles = [column_name(title) for title in line.rstrip(delimiter).split(delimiter)]
                names = naming(titles)
                if absent := [name for name in needed if name not in names]:
                    if len(absent) < len(missing):
                        missing, nearest = absent, f' Its header is "{shortened(line.strip())}".'
                    continue
                for name in (name for name in names if name and names.count(name) > 1):
                    raise InputError(f'has two columns called "{name}".', place=str(path))
                self.delimiter, self.titles, self.names = delimiter, titles, names
                self._header_line, self._width = number, line.count(delimiter) + 1
                self._columns = min(self._width, MAX_COLUMNS)
                self._blocks = chain(["\n".join(lines[number:])], blocks)
                return
        columns = "columns" if len(missing) > 1 else "column"
        quoted = listed(f'"{name}"' for name in missing)
        raise InputError(f"has no {columns} {quoted}.{nearest}", place=str(path))

    def place(self, line: int, column: str | None = None) -> str:
        return f"{self.path}, line {line}, {column}" if column else f"{self.path}, line {line}"

    def unread(self, columns: Collection[str]) -> list[str]:
        """The titles of the columns that are not among `columns`."""
        titled = zip(self.titles, self.names, strict=True)
        return [title for title, name in titled if title and name not in columns]

    def frames(
        self, columns: Collection[str], numeric: Collection[str] = ()
    ) -> Iterator[DataFrame]:
        """These columns, a block at a time, indexed by line number. Empty rows, comments and
        repeats of the header are dropped."""
        wanted = {column: name for column, name in enumerate(self.names) if name in columns}
        numbers = [column for column, name in wanted.items() if name in numeric]
        last_row = self._header_line
        for rows, next_line in self._rows(numbers):
            frame = rows[list(wanted)].apply(lambda c: c if c.dtype.kind == "f" else as_text(c))
            if len(frame := frame[~self._is_filler(frame)]):
                last_row = frame.index[-1]
                yield frame.rename(columns=wanted)
            check_gap(self.path, last_row, next_line)

    def _rows(self, numeric: list[int]) -> Iterator[tuple[DataFrame, int]]:
        """Each block's rows without comments, and the number of the line that follows them."""
        line, unfinished = self._header_line + 1, ""
        for block in self._blocks:
            text = (unfinished + block).lstrip("\n")
            line += len(unfinished) + len(block) - len(text)
            has_quotes, unfinished = '"' in text, ""
            # A block may end inside a quoted cell. That row is then read with the next block.
            ending = f"\n{self.delimiter * self._columns}{_CLOSING_QUOTE}" if has_quotes else ""
            rows = self._split(text.rstrip("\n") + ending, line, numeric)
            if has_quotes:
                unfinished = "\n".join(text.split("\n")[rows.index[-1] :])
                rows = rows[:-1]
            rows.index += line
            line += text.count("\n") - unfinished.count("\n")
            if "#" in text or "```" in text:
                rows = rows[~matching(as_text(rows[0]), _COMMENT.match)]
            self._refuse_surplus(rows)
            yield rows, line
            if len(unfinished) > MIB:
                break
        if unfinished.strip():
            raise InputError("has a quote that is never closed.", place=self.place(line))

    def _split(self, text: str, line: int, numeric: list[int]) -> DataFrame:
        width = self._columns + 1 if text.endswith(_CLOSING_QUOTE) else self._columns
        try:
            return split_cells(text, self.delimiter, width, numeric, self.mark)
        except (ValueError, OverflowError):
            # A row may be wider than the header for no worse reason than a comment or empty cells.
            lines = [row.rstrip(self.delimiter) for row in text.split("\n")]
        widths = [row.count(self.delimiter) + 1 for row in lines]
        try:
            wider = max(width, min(max(widths), MAX_COLUMNS))
            return split_cells("\n".join(lines), self.delimiter, wider)
        except ValueError:
            odd = int(np.argmax(widths) if max(widths) > self._width else np.argmin(widths))
            raise self._wrong_width(line + odd, widths[odd]) from None

    def _refuse_surplus(self, rows: DataFrame) -> None:
        for column in rows.columns[self._width :][::-1]:
            for line in rows.index[as_text(rows[column]) != ""]:
                raise self._wrong_width(line, column + 1)

    def _wrong_width(self, line: int, cells: int) -> InputError:
        cause = f"has {cells:,} cells, and the header has {self._width}."
        return InputError(cause, place=self.place(line))

    def _is_filler(self, frame: DataFrame) -> BoolArray:
        """Rows in which each cell is empty or its column's title, as where files were joined."""
        is_filler = np.array(frame.select_dtypes(float).isna().all(axis=1), bool)
        for column in frame.select_dtypes(exclude=float):
            is_filler[is_filler] = [
                not cell[:1].isdigit()
                and column_name(cell.lstrip("\ufeff")) in ("", self.titles[column])
                for cell in frame[column][is_filler].tolist()
            ]
        return is_filler
