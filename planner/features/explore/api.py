"""`planner.explore`: check the first question, take a port, and serve until interrupted."""

import os
import socket
import threading
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Unpack

from planner.features.explore.options import OF_PLAN, PORT, USUAL_PORT
from planner.features.plan.api import timing_for
from planner.question.api_price import GivenPrice, quote_of
from planner.question.options import AIMS, Amount, PlanOptions
from planner.question.scenario import Source
from planner.question.spelling import spelt
from planner.question.table import given
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import user_path

EXAMPLE = {"model": "qwen3-32b", "speed": "30", "rate": "5"}
_ADDRESS = "127.0.0.1"


def explore(
    model: Reference | None = None,
    *,
    port: Amount | None = None,
    browser: bool = True,
    on_start: Callable[[str], None] = print,
    maximize: str | None = None,
    percentile: Amount | None = None,
    api_price: GivenPrice | None = None,
    **options: Unpack[PlanOptions],
) -> None:
    """Serve the explorer and its API on 127.0.0.1 until interrupted. `on_start` is told the URL.

    The page opens on the question that `plan` would be asked with the same arguments.
    """
    aims = {"maximize": maximize, "percentile": percentile, "api_price": api_price}
    asked = {name: value for name, value in {**options, **aims}.items() if value is not None}
    if model is None and not asked:
        first = EXAMPLE
    else:
        first = _checked(EXAMPLE["model"] if model is None else model, options, asked)
    import uvicorn

    from planner.features.explore.server import app_for

    with _listening(port) as listener:
        url = f"http://{_ADDRESS}:{listener.getsockname()[1]}/"
        app = app_for(first)
        on_start(url)
        if browser:
            # A browser that runs in the terminal would not return until it is closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1, ws="none")
        uvicorn.Server(config).run([listener])


def _checked(model: Reference, options: PlanOptions, asked: Mapping[str, Any]) -> dict[str, str]:
    """The question as text, once its options and files are known to be sound."""
    for name, value in {"model": model, **asked}.items():
        if isinstance(value, str | os.PathLike) and _is_pipe(value):
            cause = "is a pipe, and the explorer reads its files for every question. Save it first."
            raise InputError(cause, place=os.fspath(value), option=name if name in asked else None)
    questions = Source(model, options).questions({}, given(AIMS, asked).get("maximize"))
    timing_for(questions[0], options)
    quote_of(asked.get("api_price"), questions)
    texts = {name: spelt(value, OF_PLAN[name]) for name, value in asked.items()}
    switches = {name: text.lower() for name, text in texts.items() if OF_PLAN[name].is_switch}
    return {"model": os.fspath(model)} | texts | switches


def _is_pipe(name: Reference) -> bool:
    with suppress(OSError, ValueError):
        return user_path(name).is_fifo() or user_path(name).parts[:2] == ("/", "dev")
    return False


def _listening(port: Amount | None) -> socket.socket:
    number = USUAL_PORT if port is None else PORT.parse("port", port)
    try:
        return socket.create_server((_ADDRESS, number))
    except OSError as error:
        if port is None:
            return socket.create_server((_ADDRESS, 0))
        cause = f"{number} cannot be used: {os.strerror(error.errno or 0)}. Give another, or 0."
        raise InputError(cause, option="port") from None
