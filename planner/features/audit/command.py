"""`planner audit`."""

from typing import Annotated, Any

import planner
from planner.console.flags import Json, argument, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.features.audit.options import AUDIT

_SOURCE = argument("SOURCE", "A command in quotes, a script, a Dockerfile or a manifest; or -.")


@takes(AUDIT)
def audit(source: Annotated[str, _SOURCE], as_json: Json = False, **options: Any) -> None:
    """Say what a deployment costs and serves, and what to change.

    The source is parsed, never run. With --metrics or --rate it says how many replicas to keep,
    and what would give the same users the same speed for less.

    \b
    Example:
      planner audit "vllm serve Qwen/Qwen3-32B -tp 4" --gpu h100
      planner audit app.yaml --metrics a.txt --metrics b.txt --interval 5min
    """
    from planner.features.audit.blocks import audit_page

    with explaining_errors(), progress_bar("Auditing") as progress:
        answer = planner.audit(source, progress=progress, **options)
    present(answer, audit_page, as_json)


COMMANDS = {"audit": audit}
