"""Parse a server's command line into settings, by the flag names in its engine's `flags.toml`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from planner.engines.launching.flags import flags_of, plain
from planner.spec.choices import Engine, KvDtype, Overlap, Role
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.redaction import safe_flag, safe_value

AS_IT_RUNS = "give the server's command as it runs, which ps shows"

_FLAG = re.compile(r"--?[A-Za-z][\w.-]{0,80}", re.ASCII)
_SECRET = re.compile(r"(key|token|secret|password|credential)$")
# A mistyped flag or a misplaced variable, either of which may hold a secret.
_NO_MODEL = re.compile(r"\s*-|\w+=")
_VARIABLE = re.compile(r"\$[{(](\w+|@)[})]")
_OF_FLAGS = re.compile(r"@|arg|opt|flag|param|extra", re.IGNORECASE)
_JOINED = re.compile(r"\s*(--[A-Za-z][\w.-]{0,80}|-[a-z]{2})(=\S*)?\s+\S")
_TEMPLATE = re.compile(r"\{\{|\{%|\{\w+\}$|\$\w+$|\.\.\.$")
# The engines' own spelling: a small letter is a power of 1,000, and a capital one of 1,024.
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}
_LARGEST = 10**15
_DEEPEST = 3


class Arguments:
    """A server's settings, from its flags and from the `keys` of its configuration file.

    Flags override keys. Only the values of known settings are kept, so no secret can be shown.
    """

    def __init__(self, engine: Engine, words: Sequence[str], keys: Mapping[str, Any]) -> None:
        self.engine, self._table = engine, flags_of(engine)
        self.values: dict[str, Any] = {}
        self.flags: dict[str, str] = {}
        """The flag with which each setting was given."""
        self.unknown: list[str] = []
        self.unmodelled: list[str] = []
        for key, value in keys.items():
            self._set(str(key), value)
        in_file = dict(self.values)
        self.values.pop("model", None)
        for flag, value in self._pairs(list(reversed(words))):
            self._set(flag, value)
        self.values = in_file | self.values
        self.overridden = {key for key in in_file if str(in_file[key]) != str(self.values[key])}
        """The settings to which the file and the flags give different values."""

    def _pairs(self, words: list[str]) -> Iterator[tuple[str, Any]]:
        """Yield each flag with its value, and store the positional model. `words` are reversed.

        An unknown flag takes the words up to the next flag, unless the model can only be among
        them.
        """
        takes_words, flag_before, last_path, shown_flag = False, "", None, "the model"
        while words:
            flag, has_value, value = (word := words.pop()).partition("=")
            if not _FLAG.fullmatch(flag):
                self._check_word(word, is_model=not takes_words and "model" not in self.values)
                if takes_words:
                    last_path = word if self._may_be_model(word, flag_before) else last_path
                elif word.strip() and "model" not in self.values and not _NO_MODEL.match(word):
                    self.values["model"] = safe_value(word)
                elif word.strip() and safe_value(word) != self.values.get("model"):
                    # It may be a secret, so report only its position.
                    cause = f"has a stray word after {shown_flag}, which its engine would refuse"
                    raise InputError(f"{cause}. Remove it.")
                continue
            flag = self._table.in_full(flag)
            flag_before, shown_flag = plain(flag), safe_flag(flag)
            setting = self._table.settings.get(flag_before)
            is_bare = setting in self._table.switches or (not setting and flag.startswith(_BARE))
            is_secret = bool(_SECRET.search(flag)) and not setting
            if (
                not (has_value or is_bare)
                and words
                and (is_secret or _is_value(words[-1], setting))
            ):
                has_value, value = "=", words.pop()
                last_path = value if self._may_be_model(value, flag_before) else last_path
            takes_words = setting == "alias" or not (setting or "=" in word or "." in flag)
            takes_words &= "model" in self.values or not is_bare
            if setting == "model":
                self._check_word(str(self.values.get("model", "")), is_model=False)
            yield flag, value if has_value else True
        if last_path:
            self.values.setdefault("model", safe_value(last_path))

    def _may_be_model(self, word: str, flag_before: str) -> bool:
        is_safe = self._table.inert.fullmatch(flag_before) and "key" not in flag_before
        return bool(is_safe and "/" in word and not _NO_MODEL.match(word))

    def _check_word(self, word: str, *, is_model: bool) -> None:
        """Refuse a word that is no flag's value, and may stand for flags."""
        variable = _VARIABLE.match(word)
        if variable and (not is_model or _OF_FLAGS.search(variable[1])):
            raise InputError(f"may get more flags from {_unset(variable[1])}")
        if joined := _JOINED.match(word):
            cause = f"{safe_flag(joined[1])} is in one word with what follows it"
            raise InputError(f"{cause}, which its engine would refuse. Join its value with =.")
        if "-" in (name := plain(word.partition("=")[0])) and name in self._table.settings:
            raise InputError(f"has {name} without its hyphens. Write --{name}.")
        if _TEMPLATE.match(word) and not is_model:
            raise InputError(f"has a placeholder for more flags. Fill it in, or {AS_IT_RUNS}.")

    def _set(self, flag: str, value: Any, depth: int = 0) -> None:
        """Store one flag. A table is flattened, whether in JSON, in YAML or as dotted flags."""
        name, table = plain(flag), self._table
        head, _, key = name.partition(".")
        table.check(flag, value)
        # Of --x and --no-x, the last holds.
        opposite = table.settings.get(name[3:] if name.startswith("no-") else f"no-{name}", "")
        if opposite in table.switches:
            self.values[opposite] = False
        if (setting := table.settings.get(name)) == "overrides":
            for inner, inner_value in _overrides(str(value), flag).items() if not depth else ():
                self._set(inner, inner_value, depth + 1)
        elif setting:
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
        elif head in table.unmodelled:
            if value is True or value not in ("1", 1, "0", 0):
                self.unmodelled.append(safe_flag(flag) if key else flag)
        elif _FLAG.fullmatch("--" + name) and not (
            opposite or head in table.refused or table.inert.fullmatch(head)
        ):
            table.check_unknown(flag)
            self.unknown.append(safe_flag(flag))

    def has(self, setting: str) -> bool:
        return self.values.get(setting) not in (None, False, "false", "False")

    def text(self, setting: str) -> str | None:
        value = self.values.get(setting)
        if value is None or value is True:
            return None
        if variable := _VARIABLE.search(str(value)):
            raise self._error(setting, f"depends on {_unset(variable[1])}")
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

    @property
    def leads(self) -> bool:
        """True unless the command is for a worker node or a later DP rank of a replica."""
        return not (self.has("headless") or self.rank("node_rank", "dp_rank"))

    @property
    def gpus(self) -> int:
        """The GPUs that the server uses, on all its nodes."""
        for setting in ("tp", "dp", "pp"):
            if (ways := self.number(setting)) is not None and (ways < 1 or ways % 1):
                raise self._error(setting, "must be a whole number above 0.")
        ranks = 1 if self.has("dp_attention") else self.count("dp", 1)
        return self.count("tp", 1) * self.count("pp", 1) * ranks

    @property
    def nodes(self) -> int:
        """The nodes that the flags spread the server over, or 1 if they do not say."""
        local = self.rank("dp_local")
        return max(self.rank("nodes"), self.count("dp", 1) // local if local else 1, 1)

    def kv_dtype(self) -> KvDtype:
        name = (self.text("kv") or "auto").casefold()
        return "fp4" if "fp4" in name else "fp8" if "8" in name else "bf16"

    def _error(self, setting: str, cause: str) -> InputError:
        return InputError(f"{self.flags[setting]} {cause}")


# Flags with these prefixes take no value, so a word after one is the model.
_BARE = ("--enable", "--disable", "--no-", "--trust", "--async-scheduling", "--is-", "--skip-")


def _is_value(word: str, setting: str | None) -> bool:
    """Whether a word belongs to the flag before it. An unknown flag may take none."""
    if word.startswith("--") or _FLAG.fullmatch(word.partition("=")[0]) or _JOINED.match(word):
        return False
    variable = _VARIABLE.fullmatch(word)
    return bool(setting) or not (variable and re.search(r"@|args|opts|flags", variable[1].lower()))


def _unset(variable: str) -> str:
    return f"${variable}, whose value is not known here. Write the value in, or {AS_IT_RUNS}."


def _overrides(text: str, flag: str) -> dict[str, Any]:
    """Keys of the configuration file, given on the command line as JSON or as KEY=VALUE."""
    if isinstance(keys := _table_in(text, flag), dict):
        return keys
    key, has_value, value = text.partition("=")
    if not has_value:
        raise InputError(f"{flag} is neither JSON nor KEY=VALUE. Write its value in.")
    return {key: value}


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
