"""Quote and wrap text for bash. The output is printable ASCII, whatever the input holds."""

import re
import shlex
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence

from planner.report.words import printable

WIDTH = 80
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_END = "END_OF_FILE"


def comment(text: str, *, hang: int = 0) -> list[str]:
    plain = printable(text, "ascii")
    later = "# " + " " * hang
    return textwrap.wrap(
        plain, WIDTH, initial_indent="# ", subsequent_indent=later, break_on_hyphens=False
    )


def word(text: str, variables: Collection[str]) -> str:
    """Quote one word. Only placeholders of `variables` expand, and bash fails if one is unset."""
    parts = (
        f'"${{{part}:?}}"' if is_variable else _literal(part)
        for part, is_variable in _split(text, variables)
    )
    return "".join(parts) or "''"


def assignments(env: Mapping[str, str], variables: Collection[str]) -> list[str]:
    return [f"{name}={word(value, variables)}" for name, value in env.items()]


def phrases(argv: Sequence[str], variables: Collection[str]) -> list[str]:
    """Quote the words, joining each flag to its first value so that no line break parts them."""
    joined: list[str] = []
    for before, text in zip(["", *argv], argv, strict=False):
        if before.startswith("-") and not text.startswith("-"):
            joined[-1] += f" {word(text, variables)}"
        else:
            joined.append(word(text, variables))
    return joined


def filled(parts: Sequence[str], indent: str = "", *, joint: str = " \\") -> list[str]:
    """One command over as many lines as it needs. No part is ever broken."""
    lines = [indent + parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + 1 + len(part) + len(joint) <= WIDTH:
            lines[-1] += f" {part}"
        else:
            lines[-1] += joint
            lines.append(f"{indent}  {part}")
    return lines


def heredoc(file: str, text: str, variables: Collection[str], indent: str = "") -> list[str]:
    """The lines that write a file. Its body is not indented, since bash would keep the spaces."""
    body = "".join(
        f"${{{part}:?}}" if is_variable else re.sub(r"[\\$`]", r"\\\g<0>", part)
        for part, is_variable in _split(text, variables)
    )
    return [f"{indent}cat > {word(file, ())} <<{_END}", *body.splitlines(), _END]


def _split(text: str, variables: Collection[str]) -> Iterator[tuple[str, bool]]:
    start = 0
    for found in _PLACEHOLDER.finditer(text):
        if found[1] in variables:
            yield text[start : found.start()], False
            yield found[1], True
            start = found.end()
    yield text[start:], False


def _literal(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text and shlex.quote(text)
    # A terminal acts on control characters, and may not have the others.
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\x{byte:02x}"
        for byte in text.encode()
    )
    return f"$'{''.join(escaped)}'"
