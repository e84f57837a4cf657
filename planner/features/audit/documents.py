"""Load YAML within size limits, and pick values from it. Errors quote no line of it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from planner.spec.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 300_000

_CHARACTERS_A_VALUE = 64
_LONGEST_NUMBER = 100
# JSON writes an emoji as two escapes, which libyaml refuses.
_SURROGATE = re.compile(r"(?<=\\u)d[89a-f][0-9a-f]{2}", re.IGNORECASE)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def whole_number(self, node: yaml.ScalarNode) -> object:
        """Keep a very long integer as text, since Python refuses to print one."""
        return node.value if len(node.value) > _LONGEST_NUMBER else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)


@dataclass
class _Collection:
    start: yaml.CollectionStartEvent | None
    values_before: int
    key: yaml.Event | None = None
    entries: dict[str, str | None] = field(default_factory=dict)

    def add(self, node: yaml.Event) -> None:
        """Refuse a duplicate key: PyYAML keeps the last, which would lose a concatenated file."""
        if not isinstance(self.start, yaml.MappingStartEvent):
            return
        key, self.key = self.key, None if self.key else node
        if isinstance(key, yaml.ScalarEvent) and key.value != "<<":
            value = getattr(node, "value", None)
            if key.value in self.entries and (value is None or self.entries[key.value] != value):
                raise InputError(
                    f"gives a key twice{_at(key.start_mark)}. Keep one, or put --- between files."
                )
            self.entries[key.value] = value


def load_yaml(text: str) -> list[Any]:
    text = _SURROGATE.sub("fffd", text.replace("\t", "  "))
    try:
        _check(text)
        return list(yaml.load_all(text, _Loader))
    except InputError:
        raise
    # A tag that does not fit its value raises whatever its constructor meets.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"is not valid YAML{_at(getattr(error, 'problem_mark', None))}.") from None


def _at(mark: Any) -> str:
    return f", at line {mark.line + 1}" if mark else ""


def _check(text: str) -> None:
    """Check depth and size before anything is built, counting each alias as its expansion."""
    values, nest = 0, [_Collection(None, 0)]
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.NodeEvent):
            nest[-1].add(event)
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_A_VALUE
            values += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            # An alias to a collection that has not ended yet would expand without end.
            sizes[event.anchor] = MAX_VALUES
            nest.append(_Collection(event, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent) and (ended := nest.pop()).start:
            sizes[ended.start.anchor] = values - ended.values_before
        if len(nest) > MAX_DEPTH + 1:
            raise InputError(f"is nested too deeply. The most is {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise InputError(
                f"has more than {MAX_VALUES:,} values, with its aliases expanded. "
                "Give only the servers' objects."
            )


def as_table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def inside(value: object, *keys: str) -> Any:
    for key in keys:
        value = as_table(value).get(key)
    return value


def as_count(value: object, default: int, what: str) -> int:
    if value is None:
        return default
    if isinstance(value, dict | list) or not re.fullmatch(r"[0-9]{1,6}(\.0)?", str(value)):
        raise InputError(f"{what} must be a whole number.")
    return int(float(str(value)))


def as_words(value: object) -> list[str]:
    """A container's command: a list, or a text that is split as a shell would."""
    if not isinstance(value, str):
        if any(isinstance(word, dict | list) for word in as_list(value)):
            raise InputError("has a list or a table in place of a word. Put the word in quotes.")
        return [str(word) for word in as_list(value)]
    try:
        return shlex.split(value.replace("\\\n", " "))
    except ValueError:
        raise InputError("a command has a quote that is never closed.") from None
