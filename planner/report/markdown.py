"""Blocks as Markdown, which has no charts. Every piece of text is escaped."""

import re
from collections.abc import Iterable, Sequence
from typing import assert_never

from planner.report import blocks
from planner.report.words import figure, percent, printable


def render(report: Sequence[blocks.Block | None]) -> str:
    return _paragraphs(_block(block) for block in report if block) + "\n"


def _paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _block(block: blocks.Block) -> str:
    match block:
        case blocks.Heading(parts, settings):
            conditions = (_line(blocks.Phrases(line)) for line in (parts[1:], settings))
            return _paragraphs([f"# {_text(parts[0])}", *conditions])
        case blocks.Headline(text, _, notes, tiles):
            figures = (
                f"{tile.value} {tile.unit}" + (f" (80% range: {tile.range})" if tile.range else "")
                for tile in tiles
            )
            return _paragraphs([_bold(text), *map(_line, notes), _items(figures)])
        case blocks.Note(text):
            return _line(text or "")
        case blocks.Code(text):
            # An indented block has no closing fence for its own text to imitate.
            return "\n".join(f"    {printable(line)}" for line in text.split("\n"))
        case blocks.Bullets(title, lines):
            return f"## {_text(title)}\n\n{_items(lines)}"
        case blocks.Facts():
            return "\n".join(
                f"- {_line(label)}: {_text(value)}" if label else f"  - {_text(value)}"
                for label, value in block.stated
            )
        case blocks.Table():
            return _table(block)
        case blocks.Section(title, inner):
            body = render(inner).rstrip("\n")
            return body and f"## {_text(title)}\n\n{body}"
        case blocks.Chart() | blocks.TimeSeries():
            return ""
        case blocks.Detail(content):
            return _block(content) if content else ""
    assert_never(block)


def _items(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_line(line)}" for line in lines)


def _table(table: blocks.Table) -> str:
    rows = [
        [_text(name.lstrip(">")) for name in table.columns],
        ["---:" if name.startswith(">") else "---" for name in table.columns],
        *(
            list(map(_bold if number in table.chosen else _text, row))
            for number, row in enumerate(table.rows)
        ),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _bold(text: blocks.Value) -> str:
    return (inner := _text(text).strip()) and f"**{inner}**"


def _line(text: blocks.Value) -> str:
    """Text that starts a line, where the marks of lists and rules must be escaped too."""
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", _text(text).lstrip())


def _text(text: blocks.Value) -> str:
    match text:
        case str():
            # Entities, because not every renderer takes a backslash before these.
            text = printable(text.replace("\n", "; "))
            text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text)
        case blocks.Span(inner) | blocks.Strip(inner) | blocks.Detail(inner):
            return _text(inner)
        case blocks.Bar():
            return ""
        case blocks.Phrases(items):
            return ", ".join(map(_text, items))
        case blocks.Breakdown(parts):
            shares = text.shares
            amounts = (f"{name} {figure(parts[name])} ({percent(shares[name])})" for name in parts)
            return _text(f"{text.caption}: {', '.join(amounts)}")
    return "".join(map(_text, text))
