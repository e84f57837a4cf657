"""The routes. Only the server's own page, or a program on this machine, may call them."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, closing
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse

import planner
from planner.features.explore import form, limits, openapi
from planner.features.explore.admission import Admission
from planner.features.explore.limits import LimitError
from planner.features.explore.options import OF_API, OF_PAGE
from planner.features.explore.uploads import Uploads
from planner.features.explore.workers import Message, Workers
from planner.question.scenario import FROM_TRACE
from planner.question.table import Option
from planner.spec.errors import InputError, located
from planner.spec.syntax import parse_json
from planner.spec.units import MIB

# Any port, so that it can be reached through an SSH tunnel.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_FAULT = "the planner failed on this question. The terminal that runs it has the traceback."


def app_for(started_with: Mapping[str, str]) -> FastAPI:
    """`started_with` is the first question."""
    workers, uploads = Workers(), Uploads()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(uploads):
            async with workers.running():
                yield

    admission, home = Admission(started_with, uploads), form.page(started_with)
    app = FastAPI(
        title="planner",
        version=planner.__version__,
        description=f"Each answer is what the command prints with --json. {limits.described()}",
        lifespan=lifespan,
        # Their pages load scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(_OwnCallersOnly)
    for error in (InputError, LimitError):
        app.add_exception_handler(error, _refuse)

    async def job_of(name: str, request: Request, table: Mapping[str, Option]) -> Message:
        options, folders = admission.admit(await _body(request), table)
        return {"job": name, "options": options, "folders": folders}

    async def messages(job: Message) -> AsyncIterator[Message]:
        async with aclosing(workers.run(job)) as running:
            async for message in running:
                if refusal := message.get("refusal"):
                    raise InputError(refusal.pop("cause"), **refusal)
                if message.get("fault"):
                    raise LimitError(500, _FAULT)
                yield message

    def answering(function: str) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            job = await job_of(function, request, OF_API[function])
            text = await _while_connected(request, _last(messages(job)))
            return Response(text, media_type="application/json")

        return answer

    for function, table in OF_API.items():
        app.post(
            f"/api/{function}",
            operation_id=function,
            summary=f"What planner {function} prints with --json",
            responses={200: {"model": getattr(planner, function.title())}}
            | openapi.refusals(403, 413, 422, 503, 504),
            openapi_extra=openapi.request_body(table),
        )(answering(function))

    @app.post(
        "/api/upload",
        operation_id="upload",
        summary="Keep a config.json or a request log, for questions to name",
        responses=openapi.refusals(403, 413, 422),
        openapi_extra={"requestBody": {"content": {"application/octet-stream": {}}}},
    )
    async def upload(
        request: Request, name: str = "", option: str = "", beside: str = ""
    ) -> openapi.Uploaded:
        """The body is the file. `option` is model or trace; by default the file's content tells.
        An hf_quant_config.json goes `beside` the `file` of its config.json."""
        if option not in ("", "model", "trace"):
            raise InputError("must be model or trace.", option="option")
        path = uploads.path(file := await uploads.store(name, request.stream(), beside))
        options = {"path": str(path), "option": option}
        option = await _last(
            messages({"job": "upload", "options": options, "folders": [str(path.parent)]})
        )
        replaced = (*FROM_TRACE, "scale", "trace_model") if option == "trace" else ()
        changes = dict.fromkeys(replaced) | {option: file}
        return openapi.Uploaded(file=file, option=option, changes=changes)

    @app.post("/page/{name}", include_in_schema=False)
    async def for_page(name: str, request: Request) -> Response:
        """Lines of JSON: progress and stages, then the end or a refusal."""
        if name not in ("page", *form.EXPORTS):
            raise HTTPException(404)
        job = await job_of(name, request, OF_PAGE)
        return StreamingResponse(_lines(messages(job)), media_type="application/x-ndjson")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(home)

    @app.get("/static/{name}", include_in_schema=False)
    def asset(name: str) -> Response:
        if name not in form.assets():
            raise HTTPException(404)
        text, media_type = form.assets()[name]
        return Response(text, media_type=media_type)

    return app


class _OwnCallersOnly:
    """The Host stops DNS rebinding, and the Origin stops another site's page."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def with_headers(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                own = ((name.lower().encode(), text.encode()) for name, text in _HEADERS.items())
                message["headers"] = [*message["headers"], *own]
            await send(message)

        app = self._app
        if scope["type"] == "http":
            headers = Request(scope).headers
            host, origin = headers.get("host", ""), headers.get("origin")
            if not _OWN_HOST.fullmatch(host) or origin not in (None, f"http://{host}"):
                cause = "only this server's own page, or a program on this machine, may call it."
                app = _refuse(None, LimitError(403, cause))
        await app(scope, receive, with_headers)


async def _body(request: Request) -> object:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limits.REQUEST_BYTES:
            raise LimitError(413, f"the request is over {limits.REQUEST_BYTES // MIB} MiB.")
    with located(place="the request"):
        content = parse_json(body.decode("utf-8-sig", errors="replace"))
    # JSON can spell half of a surrogate pair, which is no character.
    return json.loads(json.dumps(content, ensure_ascii=False).encode(errors="replace"))


async def _last(messages: AsyncIterator[Message]) -> str:
    *_, last = [message async for message in messages]
    return str(last["end"])


async def _while_connected(request: Request, work: Any) -> str:
    """A client that has left no longer holds a worker."""
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())
    await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    return "" if working.cancel() else str(working.result())


async def _lines(messages: AsyncIterator[Message]) -> AsyncIterator[str]:
    try:
        async with aclosing(messages):  # type: ignore[type-var]
            async for message in messages:
                yield json.dumps(message) + "\n"
    except (InputError, LimitError) as error:
        yield json.dumps(_refusal(error)) + "\n"


def _refusal(error: Exception) -> dict[str, str | None]:
    return {"detail": str(error), "option": getattr(error, "option", None)}


def _refuse(request: Request | None, error: Exception) -> Response:
    return JSONResponse(_refusal(error), getattr(error, "status", 422))
