"""A server as a source states it, before its model and its GPU are looked up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from planner.engines.launching.arguments import Arguments
from planner.features.audit.documents import as_table, load_yaml
from planner.features.audit.shell import Context
from planner.spec.choices import Engine, Role
from planner.spec.errors import InputError, shortened
from planner.spec.files import read_text

# The settings in which the nodes of one replica, or the replicas of one pool, differ.
_OF_NODE = ("node_rank", "dp_rank", "headless", "first_gpu")


@dataclass(frozen=True, eq=False)
class Holding:
    """The GPUs that a pod, a job or a cluster holds. The servers inside it share this object."""

    gpus: int
    """On all its nodes together, or 0 if unstated."""
    key: str
    """Where the source states them."""
    nodes: int = 1
    copies: int = 1


@dataclass(frozen=True)
class Found:
    """`count` servers with the same command."""

    engine: Engine
    words: Sequence[str]
    place: str = ""
    count: int = 1
    unsure: str = ""
    """Why `count` is not known, if it is not."""
    keys: Mapping[str, Any] = field(default_factory=dict)
    """Settings that are given as a table, in place of a configuration file."""
    files: Mapping[str, str] = field(default_factory=dict)
    folder: Path = Path()
    launcher: Sequence[str] = ()
    """The words before the server's command, such as srun's."""
    context: Context = field(default_factory=Context)
    labels: Mapping[str, str] = field(default_factory=dict)
    """The labels that its nodes must have."""
    gpu_name: str = ""
    """Its GPU type, in a scheduler's spelling."""
    holding: Holding | None = None
    is_open: bool = False
    """True if the source does not say how many of it run inside its holding."""
    machine: object = None
    """Equal among servers that are known to be on one machine."""
    devices: tuple[str, ...] = ()
    """The GPUs of that machine that it may use, if stated."""
    idle_gpus: float = 0
    """Each server's share of the GPUs that are held and not used."""
    spare_gpus: int = 0
    """If it is open: the GPUs that are held for it, however many of it run."""
    node_gpus: int = 0
    """The most GPUs that it has on one node, or 0 if unstated."""
    role: Role | None = None
    """Set if the source gives the role outside the command, as in a label."""
    doubts: tuple[str, ...] = ()

    def doubting(self, *doubts: str) -> "Found":
        return replace(self, doubts=(*self.doubts, *doubts))

    def uncounted(self, why: str) -> "Found":
        return replace(self, unsure=self.unsure or why)

    def held_by(self, holding: Holding | None) -> "Found":
        return replace(self, holding=holding, is_open=bool(self.unsure))

    @cached_property
    def flags(self) -> Arguments:
        """The settings of the command alone."""
        return Arguments(self.engine, self.words, self.keys)

    @cached_property
    def arguments(self) -> Arguments:
        """The settings of the command and of its configuration file."""
        if not (name := self.flags.values.get("file")) or not isinstance(name, str):
            return self.flags
        base = name.rpartition("/")[2]
        beside = {path.rpartition("/")[2]: text for path, text in self.files.items()}
        if (text := self.files.get(name, beside.get(base))) is None:
            if not (path := next(filter(is_file, (self.folder / name, self.folder / base)), None)):
                self.flags.text("file")
                raise InputError(
                    f"its {shortened(base)} may set the GPUs, and is not in the source. Put that "
                    "file beside the source."
                )
            text = read_text(path)
        try:
            keys = _keys_in(str(text))
        except InputError as error:
            raise InputError(f"its {shortened(base)} {error.cause}") from None
        return Arguments(self.engine, self.words, keys)


def pool_settings(arguments: Arguments, *ignored: str) -> str:
    """A text that is equal for the servers of one pool."""
    values = arguments.values.items()
    kept = sorted((k, str(v)) for k, v in values if k not in (*_OF_NODE, *ignored))
    return repr((arguments.engine, kept))


@lru_cache(maxsize=4)
def _keys_in(text: str) -> Mapping[str, Any]:
    """Parse a configuration file. Cached, since the servers of a loop share one."""
    return as_table(next(iter(load_yaml(text)), None))


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False
