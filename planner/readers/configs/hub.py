"""The config files of a Hugging Face id. The library's own cache, token and offline mode apply."""

import logging
import os
import re
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from threading import Thread, current_thread
from typing import Any, Generic, TypeVar

from planner.readers.configs.checkpoint import (
    INDEX,
    MODULES,
    Contents,
    contents_of,
    refuse_other_kinds,
)
from planner.readers.configs.config import Config, read_config
from planner.readers.configs.reading import (
    CONFIG,
    QUANTIZATION,
    TOKENIZER,
    model_of,
    names_code,
    with_remote_code,
)
from planner.spec.errors import InputError
from planner.spec.model import Model

T = TypeVar("T")

TIMEOUT = 15.0
"""Seconds for one file. The library alone would try again for minutes."""

_ID = re.compile(
    r"(https://(?:huggingface|hf)\.co/)?(?P<id>\w[\w.-]*/\w[\w.-]*)(?(1)(?:/tree/main)?)/?",
    re.ASCII,
)
_OR_A_FILE = f"or give the path of its {CONFIG}."
_UNCHECKED = f"The Hub was not reached, so the checkpoint is taken to have no {QUANTIZATION}."
_THREAD = "planner-download"


class _NoAnswerError(InputError):
    """The Hub could not say whether it has a file."""


class _TooManyRequestsError(Exception):
    """Of no kind that the library catches."""


def hub_id(text: str) -> str | None:
    """The id in "owner/name", or in the address of a model's page."""
    match = _ID.fullmatch(text.strip())
    return match["id"] if match else None


def fetch_model(repository: str) -> Model:
    from huggingface_hub import try_to_load_from_cache

    notes: list[str] = []
    config, is_reached = None, True
    try:
        config = _download(repository, CONFIG)
        quantization = config and _download(repository, QUANTIZATION)
    except _NoAnswerError:
        is_reached = False
        cached, beside = (try_to_load_from_cache(repository, n) for n in (CONFIG, QUANTIZATION))
        # With the Hub down, the library gives a cached file but fails on one known to be absent.
        if not isinstance(cached, str) or (config and beside is None):
            raise
        config, quantization = Path(cached), Path(beside) if isinstance(beside, str) else None
        # A cache that another program filled has no record of the files that do not exist.
        notes += [_UNCHECKED] if beside is None else []
    contents = _contents(repository) if is_reached else Contents()
    refuse_other_kinds(contents, repository)
    if config is None:
        cause = (
            f"has no {CONFIG} on Hugging Face. Check its spelling. "
            "For an adapter or a GGUF file, give the model that it was made from."
        )
        raise InputError(cause, place=repository)
    # What the cache holds beside the config tells the same with no network.
    cached_files = contents_of(config.parent)
    known = Contents({*cached_files.files, *contents.files}, cached_files.task or contents.task)
    refuse_other_kinds(known, repository, repository.rpartition("/")[2])
    whole = read_config(config, f"{repository}, {CONFIG}")
    model = model_of(
        whole,
        read_config(quantization, f"{repository}, {QUANTIZATION}") if quantization else None,
        title=repository.split("/")[1],
        fetch_index=partial(_optional, repository, INDEX),
        hub_count=contents.parameters,
    )
    model = with_remote_code(model, whole, None)
    if names_code(whole) and not model.remote_code:
        model = with_remote_code(model, whole, _optional(repository, TOKENIZER))
    return model.model_copy(update={"source": repository, "notes": (*model.notes, *notes)})


def fetch_config(repository: str) -> Config:
    if (path := _download_or_cached(repository, CONFIG)) is None:
        raise InputError(f"has no {CONFIG} on Hugging Face. Check its spelling.", place=repository)
    return read_config(path, f"{repository}, {CONFIG}")


def _contents(repository: str) -> Contents:
    """The Hub's listing. A mirror may have none, and is then asked for the one telling file."""
    contents = None
    with suppress(Exception):  # The library lets its HTTP client's own errors through.
        contents = _Request(partial(_listing, repository)).result()
    if contents is None or MODULES in contents.files:
        _download_or_cached(repository, MODULES)
    return contents or Contents()


def _listing(repository: str) -> Contents:
    from huggingface_hub import HfApi

    info = HfApi().model_info(repository, timeout=2 * TIMEOUT)
    # Where the card states no task, the Hub guesses one, and takes some chat models for encoders.
    task = info.card_data.get("pipeline_tag") if info.card_data else None
    files = {file.rfilename for file in info.siblings or ()}
    return Contents(files, task, info.safetensors.total if info.safetensors else None)


def _optional(repository: str, name: str) -> Path | None:
    """For a file that a plan can do without, so that a Hub that fails here is not the error."""
    try:
        return _download_or_cached(repository, name)
    except InputError:
        return None


def _download_or_cached(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        return _download(repository, name)
    except InputError:
        if (cached := try_to_load_from_cache(repository, name)) is None:
            raise
        return Path(cached) if isinstance(cached, str) else None


def _download(repository: str, name: str) -> Path | None:
    """None if the repository has no such file."""
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        by_transformers = os.getenv("TRANSFORMERS_OFFLINE") and not os.getenv("HF_HUB_OFFLINE")
        variable = "TRANSFORMERS_OFFLINE" if by_transformers else "HF_HUB_OFFLINE"
        cause = f"is not in the cache, and {variable} is set. Unset it, {_OR_A_FILE}"
        raise _NoAnswerError(cause, place=repository)
    download = _Request(partial(_fetched, repository, name))
    try:
        return download.result()
    except errors.GatedRepoError:
        cause = f'is gated. Accept its terms on Hugging Face and run "hf auth login", {_OR_A_FILE}'
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = (
            "is neither a path here nor a model on Hugging Face. Check its spelling. "
            'For a private model, run "hf auth login".'
        )
    except Exception as error:  # The library lets its HTTP client's own errors through.
        # A mirror's 404 lacks the header by which the library knows a missing file.
        if _status(error) == HTTPStatus.NOT_FOUND:
            return None
        reason = _reason(error, _status(error) or download.refusal)
        cause = f"its {name} could not be fetched from Hugging Face: {reason}, {_OR_A_FILE}"
        raise _NoAnswerError(cause, place=repository) from None
    raise InputError(cause, place=repository)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    responses = (getattr(link, "response", None) for link in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


def _reason(error: BaseException, status: int | None) -> str:
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return 'the server answered 429, too many requests. Wait a few minutes, run "hf auth login"'
    if status:
        is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        way_out = "Check the id and your token" if is_denied else "Try again later"
        return f"the server answered {status}. {way_out}"
    if isinstance(error, TimeoutError):
        return f"no answer in {TIMEOUT:g} s. Check the connection"
    if any(isinstance(link, ssl.SSLError) for link in _causes(error)):
        return "the TLS handshake failed. Behind a proxy, name its certificate in SSL_CERT_FILE"
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}. Check HF_HOME"
    return "it cannot be reached. Check the connection"


def _fetched(repository: str, name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    # A download would try a failed connection again until our time is up. This does not.
    with suppress(HfHubHTTPError):
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=2 * TIMEOUT)
    return Path(hub.hf_hub_download(repository, name))


class _Request(Thread, Generic[T]):
    """A daemon thread, so that a request that hangs does not hold up the exit."""

    def __init__(self, ask: Callable[[], T]) -> None:
        super().__init__(name=_THREAD, daemon=True)
        self._ask = ask
        self._outcome: Future[T] = Future()
        self.refusal: int | None = None
        """The status of the last answer, if it was an error."""

    def result(self) -> T:
        for handler in logging.getLogger("huggingface_hub").handlers:
            handler.addFilter(_is_not_ours)
        self.start()
        return self._outcome.result(TIMEOUT)

    def run(self) -> None:
        try:
            import huggingface_hub as hub

            if _note_refusal not in (hooks := hub.get_session().event_hooks["response"]):
                hooks.append(_note_refusal)
            self._outcome.set_result(self._ask())
        except Exception as error:
            self._outcome.set_exception(error)


def _note_refusal(response: Any) -> None:
    """The library waits out a 429 or a 5xx and asks again, which from outside is silence.

    A 5xx may pass in a second. A 429 lasts for minutes, so it ends the download.
    """
    if isinstance(thread := current_thread(), _Request):
        thread.refusal = response.status_code if response.is_error else None
        if thread.refusal == HTTPStatus.TOO_MANY_REQUESTS:
            raise _TooManyRequestsError


def _is_not_ours(record: logging.LogRecord) -> bool:
    """The library logs each attempt, which would bury the one message that matters."""
    return record.threadName != _THREAD
