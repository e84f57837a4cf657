"""The one error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the way out."""

    def __init__(self, cause: str, *, place: str | None = None, option: str | None = None) -> None:
        # An option is kept apart from other places: the command line spells it as a flag.
        self.cause, self.place, self.option = cause, place, option
        where = option or place
        super().__init__(f"{where}: {cause}" if where else cause)


def unknown(what: str, given: object, known: Iterable[str], *, see: str | None = None) -> str:
    """Say that `given` is not a known name, and offer the nearest ones."""
    names, text = list(known), shortened(given)
    typed = text.casefold()
    longer = [name for name in names if len(typed) > 2 and name.startswith(typed)]
    # A very close name is offered alone.
    close = get_close_matches(typed, names, cutoff=0.85) or get_close_matches(typed, names)
    nearest = list(dict.fromkeys([*close, *longer]))[:3]
    if nearest:
        quoted = (f'"{name}"' for name in nearest)
        return f'unknown {what} "{text}". Did you mean {listed(quoted, "or")}?'
    return f'unknown {what} "{text}". ' + (see or f"Choose from {listed(names, 'or')}.")


def shortened(value: object, most: int = 80) -> str:
    """What a message quotes of a value, which may be as long as its file."""
    text = str(value)
    return text if len(text) <= most else text[:most] + "..."


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as a sentence does: "a, b and c"."""
    *most, last = words
    return f"{', '.join(most)} {conjunction} {last}" if most else last
