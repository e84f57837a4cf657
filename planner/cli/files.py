"""The report files that `plan` and `frontier` write beside their answer."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import planner
from planner.cli.options import option
from planner.spec.errors import InputError

if TYPE_CHECKING:
    from planner.report.saving import Format
    from planner.spec.plan import Frontier, Plan

FILES: dict[str, Any] = {
    "html": Annotated[str | None, option("FILE", "Write a page with charts that works offline.")],
    "csv": Annotated[str | None, option("FILE", "Write a row for each plan.")],
    "markdown": Annotated[str | None, option("FILE", "Write the report as Markdown.")],
}


@dataclass(frozen=True)
class Files:
    paths: dict[Format, Path]

    @classmethod
    def split(cls, options: dict[str, Any]) -> tuple[Files, dict[str, Any]]:
        """The files that were asked for, and the options that make the question."""
        paths: dict[Any, Path] = {}
        for name in (name for name in FILES if name in options):
            if not options[name]:
                raise InputError("needs the name of a file.", option=name)
            for other, path in paths.items():
                if os.path.realpath(path) == os.path.realpath(options[name]):
                    raise InputError(f"is also the file of --{other}. Name another.", option=name)
            paths[name] = Path(options[name])
        return cls(paths), {name: value for name, value in options.items() if name not in FILES}

    def write(
        self,
        arguments: list[str],
        question: dict[str, Any],
        *,
        plan: Plan | None = None,
        frontier: Frontier | None = None,
        backdrop: Frontier | None = None,
    ) -> None:
        """Only the page gets `backdrop`, so that no file depends on which others are written."""
        from planner.report.terminal import printable
        from planner.report.words import flag

        typed = [word for name, value in question.items() for word in (flag(name), str(value))]
        for kind, path in self.paths.items():
            planner.save_report(
                path,
                plan=plan,
                frontier=frontier or (backdrop if kind == "html" else None),
                command=shlex.join(["planner", *arguments, *typed, flag(kind), path.name]),
                format=kind,
            )
            print(printable(f"Wrote {path}", sys.stderr.encoding), file=sys.stderr)
