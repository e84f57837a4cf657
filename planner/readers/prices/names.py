"""Which GPUs a price list means by a name."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from planner.spec.gpu import Alias, Gpu

UNKNOWN = "of GPUs not in the catalogue"


def squashed(text: str) -> str:
    """Without letter case, spaces and punctuation, in which lists differ."""
    return re.sub(r"[^\w$€£¥]|_", "", text.casefold())


class Names:
    """A name may mean several GPUs: a user's copy of a catalogue file keeps its aliases."""

    def __init__(self, gpus: Iterable[Gpu]) -> None:
        self._own: dict[str, list[Gpu]] = {}
        self._aliases: dict[str, list[tuple[Alias, Gpu]]] = {}
        for gpu in gpus:
            for key in _keys(gpu.name, gpu) | _keys(gpu.title, gpu):
                self._own.setdefault(key, []).append(gpu)
            for alias in gpu.aliases:
                for key in _keys(alias.name, gpu):
                    self._aliases.setdefault(key, []).append((alias, gpu))

    def of_user(self, name: str) -> list[Gpu]:
        """Our own names come first, so that a row means what `--gpu` means by it."""
        return self._own.get(squashed(name)) or self.of_cloud(name, "")

    def of_cloud(self, name: str, instance: str) -> list[Gpu]:
        """By aliases alone: a cloud may use one of our names for another card."""
        return [
            gpu
            for alias, gpu in self._aliases.get(squashed(name), ())
            if _matches(instance, alias.instances) and not _matches(instance, alias.unless)
        ]

    def is_alias(self, name: str) -> bool:
        return squashed(name) in self._aliases


def _keys(name: str, gpu: Gpu) -> set[str]:
    return {squashed(name), squashed(gpu.vendor + name)} - {""}


def _matches(instance: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(instance.casefold(), pattern.casefold()) for pattern in patterns)
