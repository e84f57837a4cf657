"""What the server allows. The manual and /openapi.json state each of these."""

import os

from planner.spec.units import MIB

REQUEST_BYTES = MIB
UPLOAD_BYTES = 256 * MIB
KEPT_UPLOAD_BYTES = 1024 * MIB
KEPT_UPLOADS = 64
"""Past either, the uploads that were used longest ago are deleted."""
SECONDS_A_QUESTION = 300
WORKERS = max(2, min(os.cpu_count() or 2, 4))
"""Questions that are solved at once. The second lets a new one start while an old one stops."""
WAITING = 64


def described() -> str:
    return (
        f"A request has at most {REQUEST_BYTES // MIB} MiB, and an upload "
        f"{UPLOAD_BYTES // MIB} MiB (413). The last {KEPT_UPLOADS} uploads are kept, up to "
        f"{KEPT_UPLOAD_BYTES // MIB:,} MiB, until the server stops. {WORKERS} questions are solved "
        f"at once, and {WAITING} more may wait (503). A question is stopped after "
        f"{SECONDS_A_QUESTION} s of work (504)."
    )


class LimitError(Exception):
    """A request that passes a limit, or that a worker could not finish."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
