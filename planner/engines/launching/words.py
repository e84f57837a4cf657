"""Build command-line arguments and YAML, with placeholders for what only the user knows."""

import json
import math
import re
from collections.abc import Mapping
from itertools import count

from planner.spec.launch import placeholder

THIS_MACHINE = "127.0.0.1"
EVERY_ADDRESS = "0.0.0.0"
# PyYAML leaves 1e3, 0o7, y and n bare, and Go's parsers read them as numbers and booleans.
_NOT_TEXT_IN_GO = re.compile(r"[-+]?[\d._][\w.+-]*|[yYnN]")


def flags(settings: Mapping[str, object]) -> tuple[str, ...]:
    """True is a bare flag, None and False leave it out, and a table is given as JSON."""
    words: list[str] = []
    for flag, value in settings.items():
        if value is True:
            words.append(flag)
        elif isinstance(value, dict):
            words += [flag, json.dumps(value, separators=(",", ":"))]
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return tuple(words)


def above_one(ways: int) -> int | None:
    return ways if ways > 1 else None


def yaml_text(*documents: Mapping[str, object]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):  # type: ignore[misc]
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        style = "|" if value.endswith("\n") else "'" if _NOT_TEXT_IN_GO.fullmatch(value) else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    return str(yaml.dump_all(map(dict, documents), Dumper=Dumper, sort_keys=False, width=math.inf))


class Variables:
    """The shell variables that the user must set, each with its meaning."""

    def __init__(self) -> None:
        self.meanings: dict[str, str] = {}

    def numbered(self, stem: str, meaning: str) -> str:
        """The placeholder for this meaning: STEM for the first meaning, then STEM_2, and so on."""
        names = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
        return placeholder(
            next(n for n in names if self.meanings.setdefault(n, meaning) == meaning)
        )
