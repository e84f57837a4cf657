"""The files that commands write beside their answer."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import planner
from planner.question.options import OUTPUT
from planner.question.table import Option
from planner.spec.errors import InputError, flag
from planner.spec.invocation import as_typed

if TYPE_CHECKING:
    from planner.features.plan.saving import Format
    from planner.spec.plan import Frontier, Plan
    from planner.spec.replay import Replay
    from planner.spec.rival import Rival

FILES = {
    "html": Option("FILE", "Write a page with charts that works offline.", OUTPUT),
    "csv": Option("FILE", "Write a row for each pool of each plan.", OUTPUT),
    "markdown": Option("FILE", "Write the report as Markdown.", OUTPUT),
}


def checked_outputs(outputs: Mapping[str, str | None], kernels: str | None) -> dict[str, Path]:
    """The files that options name, by option. Each must be apart from the others, from standard
    output and from the inputs. `write_text` looks again, once all the inputs have been read."""
    from planner.spec.files import user_path, writable

    tables = kernels and os.path.realpath(user_path(kernels))
    paths: dict[str, Path] = {}
    for name, typed in outputs.items():
        if typed is None:
            continue
        real = Path(os.path.realpath(path := writable(typed, name)))
        if str(real.parent) == tables and os.path.lexists(real):
            raise InputError(f"{typed} could be one of the question's own files.", option=name)
        if _is_standard_output(real):
            raise InputError("is also where standard output goes. Name another.", option=name)
        for other in (other for other in paths if Path(os.path.realpath(paths[other])) == real):
            raise InputError(f"is also the file of --{other}. Name another.", option=name)
        paths[name] = path
    return paths


def _is_standard_output(path: Path) -> bool:
    try:
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False


@dataclass(frozen=True)
class Files:
    paths: dict[Format, Path]

    @classmethod
    def split(cls, options: dict[str, Any], **others: str | None) -> tuple[Files, dict[str, Any]]:
        """The reports that were asked for, and the options that make the question. `others` are
        the command's other outputs."""
        reports = {name: options.get(name) for name in FILES}
        checked = checked_outputs(reports | others, options.get("kernels"))
        paths: dict[Any, Path] = {name: checked[name] for name in FILES if name in checked}
        return cls(paths), {name: value for name, value in options.items() if name not in FILES}

    def write(
        self,
        arguments: list[str],
        question: dict[str, Any],
        *,
        plan: Plan | None = None,
        frontier: Frontier | None = None,
        backdrop: Frontier | None = None,
        replay: Replay | None = None,
        rivals: Sequence[Rival] = (),
    ) -> None:
        """Write each report. Only HTML gets `backdrop`, the frontier that is drawn behind a
        plan."""
        from planner.question.spelling import storable
        from planner.report.words import printable
        from planner.spec.files import refuse_input

        # All first, so that a refusal leaves none written.
        for path in self.paths.values():
            refuse_input(path)
        # A report is shared, so a URL loses its login.
        arguments = [storable(word, may_be_url=True) for word in arguments]
        if "draft" in question:
            question = question | {"draft": storable(question["draft"], may_be_url=True)}
        typed = as_typed(question.items())
        for kind, path in self.paths.items():
            planner.save_report(
                path,
                plan=plan,
                frontier=frontier or (backdrop if kind == "html" else None),
                replay=replay,
                rivals=rivals,
                command=shlex.join(["planner", *arguments, *typed, flag(kind), path.name]),
                format=kind,
            )
            print(printable(f"Wrote {path}", sys.stderr.encoding), file=sys.stderr)
