"""The program's start. It imports the rest only once Ctrl-C is provided for."""

import os
import sys

INTERRUPTED = 130
"""What a shell reports of a program that SIGINT ended."""


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _run() -> None:
    import signal

    def stop(*_: object) -> None:
        os._exit(INTERRUPTED)

    def unwind(*_: object) -> None:
        """So that the cursor comes back and no draft is left. A second Ctrl-C does not wait."""
        signal.signal(signal.SIGINT, stop)
        # What is raised in a finaliser would be printed and ignored.
        sys.unraisablehook = stop
        raise KeyboardInterrupt

    # A shell's background job inherits an ignored SIGINT, and keeps it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, unwind)
    try:
        from planner import cli

        cli.main()
    finally:
        # An extension that is loading turns the interrupt into an error of its own.
        if signal.getsignal(signal.SIGINT) is stop:
            sys.exit(INTERRUPTED)
        if signal.getsignal(signal.SIGINT) is unwind:
            signal.signal(signal.SIGINT, stop)


if __name__ == "__main__":
    main()
