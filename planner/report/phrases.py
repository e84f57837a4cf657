"""Lists in running text, for a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text


@dataclass(frozen=True)
class Phrases:
    """A list that wraps between its items rather than inside them."""

    items: Sequence[str | Text]
    ending: str = ","

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        line = Text()
        for position, item in enumerate(self.items, start=1):
            phrase = Text.assemble(item, self.ending if position < len(self.items) else "")
            if line and line.cell_len + 1 + phrase.cell_len > options.max_width:
                yield line
                line = Text()
            line = Text.assemble(line, " " if line else "", phrase)
        yield line
