"""Parse a server's command line into settings, by the flag names in its engine's `flags.toml`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from planner.spec.choices import ENGINES, Engine, KvDtype, Overlap, Role
from planner.spec.errors import InputError
from planner.spec.files import read_shipped
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.redaction import safe_flag, safe_value
from planner.spec.support import has_table

_FLAG = re.compile(r"--?[A-Za-z][\w.-]{0,80}", re.ASCII)
_SECRET = re.compile(r"(key|token|secret|password|credential)$")
# A mistyped flag or a misplaced variable, either of which may hold a secret.
_NO_MODEL = re.compile(r"\s*-|\w+=")
_VARIABLE = re.compile(r"\$[{(](\w+)[})]")
# The engines' own spelling: a small letter is a power of 1,000, and a capital one of 1,024.
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}
_LARGEST = 10**15
_DEEPEST = 3


class _Table(NamedTuple):
    programs: list[list[str]]
    settings: dict[str, str]
    """The setting that each flag sets."""
    switches: frozenset[str]
    inert: re.Pattern[str]
    unmodelled: frozenset[str]


@cache
def _table(engine: Engine) -> _Table:
    content = read_shipped(Path(__file__).parents[1] / engine / "flags.toml")
    named = content["values"] | content["switches"]
    return _Table(
        [program.split() for program in content["programs"]],
        {_plain(flag): setting for setting, flags in named.items() for flag in flags},
        frozenset(content["switches"]),
        re.compile("|".join(_plain(flag).replace("*", ".*") for flag in content["inert"])),
        frozenset(map(_plain, content["unmodelled"])),
    )


def _plain(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


def find_server(words: Sequence[str]) -> tuple[Engine, Sequence[str]] | None:
    """Find the engine that a command starts, behind any wrapper, and the arguments given to it."""
    names = [word.rpartition("/")[2] for word in words]
    for engine in filter(has_table, ENGINES):
        for program in _table(engine).programs:
            for at in (i for i, name in enumerate(names) if name == program[0]):
                if names[at : at + len(program)] == program:
                    return engine, words[at + len(program) :]
    return None


class Arguments:
    """A server's settings, from its flags and from the `keys` of its configuration file.

    Flags override keys. Only the values of known settings are kept, so no secret can be shown.
    """

    def __init__(self, engine: Engine, words: Sequence[str], keys: Mapping[str, Any]) -> None:
        self.engine, self._table = engine, _table(engine)
        self.values: dict[str, Any] = {}
        self.flags: dict[str, str] = {}
        """The flag with which each setting was given."""
        self.unknown: list[str] = []
        self.unmodelled: list[str] = []
        for key, value in keys.items():
            self._set(str(key), value)
        for flag, value in self._pairs(list(reversed(words))):
            self._set(flag, value)

    def _pairs(self, words: list[str]) -> Iterator[tuple[str, Any]]:
        """Yield each flag with its value, and store the positional model. `words` are reversed.

        An unknown flag takes the words up to the next flag, unless the model can only be among
        them.
        """
        takes_words, flag_before, last_path, shown_flag = False, "", None, "the model"
        while words:
            flag, has_value, value = (word := words.pop()).partition("=")
            if not _FLAG.fullmatch(flag):
                if takes_words:
                    is_safe = self._table.inert.fullmatch(flag_before) and "key" not in flag_before
                    is_path = "/" in word and not _NO_MODEL.match(word)
                    last_path = word if is_safe and is_path else last_path
                elif "model" in self.values and (variable := _VARIABLE.fullmatch(word)):
                    self.unmodelled.append(f"${variable[1]} (not set here)")
                elif word and "model" not in self.values and not _NO_MODEL.match(word):
                    self.values["model"] = safe_value(word)
                elif word and safe_value(word) != self.values.get("model"):
                    # It may be a secret, so report only its position.
                    self.unmodelled.append(f"a stray word after {shown_flag}")
                continue
            flag_before, shown_flag = _plain(flag), safe_flag(flag)
            setting = self._table.settings.get(_plain(flag))
            is_secret = bool(_SECRET.search(flag)) and not setting
            is_switch = setting in self._table.switches
            takes_words = not (setting or has_value or flag.startswith(_BARE))
            follows = words and not is_switch and (setting or "." in flag or is_secret)
            if not has_value and follows and (is_secret or not words[-1].startswith("--")):
                has_value, value, takes_words = "=", words.pop(), is_secret
            yield flag, value if has_value else True
        if last_path:
            self.values.setdefault("model", safe_value(last_path))

    def _set(self, flag: str, value: Any, depth: int = 0) -> None:
        """Store one flag. A table is flattened, whether in JSON, in YAML or as dotted flags."""
        name, table = _plain(flag), self._table
        head, _, key = name.partition(".")
        if setting := table.settings.get(name):
            self.flags[setting] = flag
            if isinstance(value, str) and setting.endswith("_config"):
                value = _table_in(value, flag)
            if isinstance(value, dict) and depth < _DEEPEST:
                self.values[setting] = True
                for inner, inner_value in value.items():
                    self._set(f"{flag}.{inner}", inner_value, depth + 1)
            elif not (isinstance(value, dict | list) and not setting.endswith("_list")):
                self.values[setting] = safe_value(value) if isinstance(value, str) else value
        elif key and (parent := table.settings.get(head)):
            self.values.setdefault(parent, True)
        elif name in table.unmodelled:
            if value is True or value not in ("1", 1, "0", 0):
                self.unmodelled.append(flag)
        elif not table.inert.fullmatch(head) and _FLAG.fullmatch("--" + name):
            self.unknown.append(safe_flag(flag))

    def has(self, setting: str) -> bool:
        return self.values.get(setting) not in (None, False, "false", "False")

    def text(self, setting: str) -> str | None:
        value = self.values.get(setting)
        if value is None or value is True:
            return None
        if variable := _VARIABLE.search(str(value)):
            raise self._error(setting, f"depends on {variable[1]}, which is not set here.")
        return str(value)

    def number(self, setting: str) -> float | None:
        if (text := self.text(setting)) is None:
            if self.values.get(setting) is True:
                raise self._error(setting, "has no value.")
            return None
        if not (found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)([kKmMgG]?)\s*", text, re.ASCII)):
            raise self._error(setting, "must be a number.")
        if (value := float(found[1]) * _UNITS[found[2]]) > _LARGEST:
            raise self._error(setting, "is too large.")
        return value

    def is_auto(self, setting: str) -> bool:
        """True for -1 or "auto", which leave the value to the engine."""
        return str(self.values.get(setting)).casefold() in ("-1", "auto")

    def count(self, setting: str, default: int = 0) -> int:
        return default if self.is_auto(setting) else int(self.number(setting) or default)

    def rank(self, *settings: str) -> int:
        """Sum these rank settings. One that is an unset variable counts as rank 0."""
        known = (s for s in settings if not _VARIABLE.search(str(self.values.get(s))))
        return sum(map(self.count, known))

    def kv_dtype(self) -> KvDtype:
        name = (self.text("kv") or "auto").casefold()
        return "fp4" if "fp4" in name else "fp8" if "8" in name else "bf16"

    def _error(self, setting: str, cause: str) -> InputError:
        return InputError(f"{self.flags[setting]} {cause}")


# Flags with these prefixes take no value, so a word after one is the model.
_BARE = ("--enable", "--disable", "--no-", "--trust")


def _table_in(text: str, flag: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        # A file's name, or a level such as 3.
        if text.lstrip().startswith("{"):
            raise InputError(f"{flag} is not valid JSON. Put it in single quotes.") from None
        return None


@dataclass(frozen=True)
class Settings:
    """One server's layout and limits, with its engine's defaults filled in."""

    role: Role
    tp: int
    dp: int
    ep: int
    pp: int
    batch: int
    chunk_tokens: int
    copies: int = 1
    """The independent replicas that this one command starts."""
    overlap: Overlap = "none"
    redundant_experts: int = 0
    draft_tokens: int = 0
    host_bytes: float = 0
    """The host memory for KV cache offloading, per GPU."""
    host_omits_index: bool = False
    """True if sparse attention's indexer keys take host memory on top of `host_bytes`."""
    host_ratio: float = 0
    """Host memory as a multiple of the GPU's KV cache, where no size is given."""
    has_all_to_all: bool = True
    """False if the flags select all-gather in place of an all-to-all backend for the experts."""


def settings_of(arguments: Arguments, model: Model, gpu: Gpu) -> Settings:
    reader = import_module(f"planner.engines.{arguments.engine}.reading")
    settings: Settings = reader.settings(arguments, model, gpu)
    return settings
