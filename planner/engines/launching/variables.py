"""What only the user knows, as named placeholders."""

from itertools import count

from planner.spec.launch import placeholder


class Variables:
    """The names that were handed out, each with what it stands for."""

    def __init__(self) -> None:
        self.meanings: dict[str, str] = {}

    def numbered(self, stem: str, meaning: str) -> str:
        """The placeholder for this meaning: the stem, numbered from its second use on."""
        names = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
        return placeholder(
            next(n for n in names if self.meanings.setdefault(n, meaning) == meaning)
        )
