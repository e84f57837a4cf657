"""Notes that code must tell apart. Code reads a note's `kind` and `option`, never its words."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import PlainSerializer, WrapValidator

Kind = Literal["assumption", "warning", "no_effect"]


class Notice(str):
    """A note with its kind, and the option that it is about. To users and in JSON it is text."""

    kind: Kind
    option: str | None
    body: str
    """The text without the label that a warning starts with."""

    def __new__(cls, text: str, kind: Kind = "assumption", option: str | None = None) -> Self:
        notice = super().__new__(cls, text)
        notice.kind, notice.option, notice.body = kind, option, str(text)
        return notice

    @classmethod
    def of(cls, note: str) -> "Notice":
        """Plain text is an assumption about no option."""
        return note if isinstance(note, Notice) else cls(note)


def warning(text: str) -> Notice:
    """An assumption that is probably not what the user meant."""
    notice = Notice(f"Warning: {text}", "warning")
    notice.body = text
    return notice


def is_warning(note: str) -> bool:
    return Notice.of(note).kind == "warning"


def is_about(note: str, option: str) -> bool:
    """True for an assumption that was tagged with this option."""
    notice = Notice.of(note)
    return (notice.kind, notice.option) == ("assumption", option)


def prefixed(prefix: str, note: str) -> Notice:
    """The same note, introduced by whom it applies to."""
    notice = Notice.of(note)
    return Notice(f"{prefix}: {note}", notice.kind, notice.option)


def _keep_notice(value: object, as_text: Callable[[object], str]) -> str:
    return value if isinstance(value, Notice) else as_text(value)


NoteText = Annotated[str, WrapValidator(_keep_notice), PlainSerializer(str, return_type=str)]
"""The type of a note in a record. Pydantic would turn a `Notice` into a plain `str`."""
