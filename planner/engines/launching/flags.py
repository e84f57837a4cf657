"""An engine's flags by name, from its `flags.toml`."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import NamedTuple

from planner.spec.choices import ENGINES, Engine
from planner.spec.errors import InputError, listed
from planner.spec.files import read_shipped
from planner.spec.redaction import safe_flag
from planner.spec.support import has_table

_WITHOUT = "which is not modelled. To audit the server without that, remove it."
_REFUSALS = {
    "pooling": "makes a pooling server, which generates no tokens. Audit the others without it.",
    "encoder": "makes an encoder, which generates no tokens. Audit the others without it.",
    "gpus": f"adds GPUs for context parallelism, {_WITHOUT}",
    "offloaded": f"keeps weights in host memory, {_WITHOUT}",
    "float32": f"asks for 32-bit weights, {_WITHOUT}",
    "no_gpu": f"asks for a device that is no GPU, {_WITHOUT}",
    "reshaped": "may change the model. Remove it, and give the changed config with --model.",
    "section": "picks a part of a file, which is not read. Give that part with --config.",
}
# Names that count GPUs or replicas, in any engine or wrapper.
_COUNTS = re.compile(
    r"(tp|dp|pp)\d*|.*parallel(ism|-size)?|(.*-)?(tp|dp|pp)-size|world-size|nproc.*"
    r"|(n|num-)?(gpus|nodes|replicas|shards?)|gpu-count"
)
_WAYS = ("tp", "dp", "pp")
_MISSPELT = 0.85


class Flags(NamedTuple):
    """Names are as `plain` gives them."""

    programs: list[list[str]]
    settings: dict[str, str]
    """The setting that each flag sets."""
    switches: frozenset[str]
    inert: re.Pattern[str]
    unmodelled: frozenset[str]
    refused: dict[str, tuple[str, str]]
    """Each flag's kind of refusal, and the pattern of the values that it is for."""
    takes_prefixes: bool
    names: frozenset[str]
    short: frozenset[str]
    """The names that take one hyphen, such as -tp. They are not among `names`."""
    variables: dict[str, str]
    """The flag that each environment variable stands for."""

    def in_full(self, flag: str) -> str:
        """Complete a flag as argparse does: the start of a name will do, where it is unique."""
        name, dot, key = plain(flag).partition(".")
        if name in self.names or not flag.startswith("--"):
            return flag
        longer = sorted(known for known in self.names if known.startswith(name))
        if not any(known in self.settings or known in self.refused for known in longer):
            if name in self.short:
                raise InputError(f"{safe_flag(flag)} takes one hyphen. Write -{name}.")
            return flag
        # Some refused flags are only a wrapper's, so they make no other flag ambiguous.
        longer = [n for n in longer if n in self.settings or n not in self.refused] or longer
        if (
            len({self.settings.get(known, known) for known in longer}) > 1
            or not self.takes_prefixes
        ):
            choices = listed((f"--{known}" for known in longer[:4]), "or")
            raise InputError(f"{safe_flag(flag)} is not a whole flag. Write {choices}.")
        return f"--{longer[0]}{dot}{key}"

    def check(self, flag: str, value: object) -> None:
        """Refuse a flag that changes the GPUs or the weights in a way that is not modelled."""
        kind, when = self.refused.get(plain(flag).partition(".")[0], ("", ""))
        if kind and value not in (None, False) and re.search(when, f"{flag} {value}"):
            raise InputError(f"{safe_flag(flag)} {_REFUSALS[kind]}")

    def check_unknown(self, flag: str) -> None:
        ways = [name for name, setting in self.settings.items() if setting in _WAYS]
        close = get_close_matches(name := plain(flag), ways, 1, _MISSPELT)
        if close or _COUNTS.fullmatch(name):
            raise InputError(
                f"{safe_flag(flag)} is not a flag of this engine, and may be meant to set its "
                f"GPUs. Remove it, or write the engine's own, such as --{(close or ways)[0]}."
            )


@cache
def flags_of(engine: Engine) -> Flags:
    content = read_shipped(Path(__file__).parents[1] / engine / "flags.toml")
    named = content["values"] | content["switches"]
    settings = {plain(flag): setting for setting, flags in named.items() for flag in flags}
    inert, unmodelled = (list(map(plain, content[key])) for key in ("inert", "unmodelled"))
    refused = {
        plain(flag): (kind, row.get("when", ""))
        for kind, row in content["refused"].items()
        for flag in row["flags"]
    }
    names = (*settings, *inert, *unmodelled, *refused)
    short = {plain(f) for flags in named.values() for f in flags if re.match(r"-\w+$", f)}
    return Flags(
        programs=[program.split() for program in content["programs"]],
        settings=settings,
        switches=frozenset(content["switches"]),
        inert=re.compile("|".join(name.replace("*", ".*") for name in inert)),
        unmodelled=frozenset(unmodelled),
        refused=refused,
        takes_prefixes=content["takes_prefixes"],
        names=frozenset(name for name in names if not re.search(r"[*.]", name)) - short,
        short=frozenset(short),
        variables=content.get("variables", {}),
    )


def plain(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


def find_server(words: Sequence[str]) -> tuple[Engine, Sequence[str]] | None:
    """Find the engine that a command starts, behind any wrapper, and the arguments given to it."""
    names = [word.rpartition("/")[2] for word in words]
    for engine in filter(has_table, ENGINES):
        for program in flags_of(engine).programs:
            for at in (i for i, name in enumerate(names) if name == program[0]):
                if names[at : at + len(program)] == program:
                    return engine, words[at + len(program) :]
    return None
