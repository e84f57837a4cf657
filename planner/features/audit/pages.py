"""The series of a Prometheus page, from a file or a URL."""

import math
import re
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from http.client import HTTPException
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from planner.features.audit.pasted import plain, straightened
from planner.spec.errors import InputError, listed, located
from planner.spec.files import read_text, user_path
from planner.spec.redaction import without_logins
from planner.spec.units import MIB

MAX_PAGE_BYTES = 16 * MIB
MAX_LINES = 200_000
MAX_SERIES = 20_000
MAX_SERIES_CHARACTERS = 4 * MIB
MAX_LINE_CHARACTERS = 10_000
TIMEOUT = 10.0

Labels = tuple[tuple[str, str], ...]
Page = dict[str, dict[Labels, float]]
"""Values by series name and labels. NaN stands for any negative, huge or invalid value."""

# Ray exports an engine's series under a prefix of its own.
_NAME = re.compile(r"(?:(?:ray_)?(vllm|sglang|trtllm)[:_])?(.*)", re.DOTALL)
_SERIES = re.compile(r"[A-Za-z_:][\w:]*+\s*+(\{|(?<=\s)([-+.\d]\S*+|NaN)(\s++\d++)?$)")
_OF_ENGINE = re.compile(r"^(vllm|sglang|trtllm)[:_]|(vllm|sglang|trtllm)[:_]\w{1,200}+\{")
_BUCKET = re.compile(r"[\w:]+_bucket\{.*\}\s+\S")
_SAVE = "Save it again with curl -o FILE."


def is_url(name: str) -> bool:
    return name.casefold().startswith(("http://", "https://"))


def shown(name: str) -> str:
    """A page's name for messages. A URL is cut to its host, since its path may be a secret."""
    return "/".join(without_logins(name).split("/")[:3]) if is_url(name) else without_logins(name)


def _fetched(url: str) -> str:
    if "@" in url.partition("://")[2].partition("/")[0]:
        raise InputError("has a password, which is not sent. Save the page, and give the file.")
    try:
        if not urlsplit(url).path:
            url += "/metrics"
        with urllib.request.urlopen(url, timeout=TIMEOUT) as reply:
            content: bytes = reply.read(MAX_PAGE_BYTES + 1)
    except urllib.error.HTTPError as error:
        cause = f"answers with status {error.code}."
        if error.code == 404:
            cause += " SGLang needs --enable-metrics, and TensorRT-LLM's is at /prometheus/metrics."
        raise InputError(cause) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        why = (
            "it timed out" if isinstance(reason, TimeoutError) else getattr(reason, "strerror", "")
        )
        raise InputError(f"does not answer{f': {why}' if why else ''}.") from None
    if len(content) > MAX_PAGE_BYTES:
        raise InputError(f"is larger than {MAX_PAGE_BYTES // MIB} MiB.")
    return content.decode(errors="replace")


def read_page(name: str) -> tuple[str, Page, list[str]]:
    """Read a page from a file or a URL, and return its engine, its series and any notes."""
    page: Page = defaultdict(dict)
    engines = set()
    with located(place=shown(name)):
        text = _fetched(name) if is_url(name) else read_text(user_path(name), limit=MAX_PAGE_BYTES)
        if text.count("\n") > MAX_LINES:
            raise InputError(f"has more than {MAX_LINES:,} lines. Give one server's page.")
        lines = [line.strip() for line in straightened(plain(text)).split("\n")]
        for number, sample in _samples(lines):
            engine, series = (_NAME.sub(part, sample.name, count=1) for part in (r"\1", r"\2"))
            engines |= {engine} - {""}
            value = _amount(sample.value)
            known = page[series].setdefault(tuple(sorted(sample.labels.items())), value)
            if known is not value and known != value:
                raise InputError(
                    f"gives a series a second value, at line {number}. If it holds two pages, "
                    "save each in a file of its own, and give --metrics twice."
                )
        if len(engines) > 1:
            raise InputError(f"has series of {listed(sorted(engines))}. Give one server's page.")
        if not engines and "e2e_request_latency_seconds_count" not in page:
            raise InputError("has no series of vLLM, SGLang or TensorRT-LLM.")
    may_be_cut = lines[-1].startswith("#") or _SERIES.match(lines[-1])
    note = f"The last line of {shown(name)} has no end, so the page may be cut off."
    return next(iter(engines), "trtllm"), page, [note] if may_be_cut else []


def _amount(value: float) -> float:
    """Bound a value so that no ratio of two overflows: 0 if tiny, NaN if negative or huge."""
    return float(value) * (value > 1e-12) if 0 <= value < 1e18 else math.nan


def _samples(lines: list[str]) -> Iterator[tuple[int, Sample]]:
    """Yield each sample with its line number.

    Shell prompts, headers and progress output are skipped before and after the series. Between
    series they are an error, since they may have cut a value in two.
    """
    rows = [(at, line) for at, line in enumerate(lines, 1) if line and not line.startswith("#")]
    series = [i for i, (_, s) in enumerate(rows) if _SERIES.match(s) or _OF_ENGINE.search(s)]
    if rows and not series:
        raise InputError(f"is not a Prometheus page: see its line {rows[0][0]}. {_SAVE}")
    rows = rows[series[0] : series[-1] + 1] if series else []
    for number, line in rows:
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"its line {number} has more than {MAX_LINE_CHARACTERS:,} characters.")
    rows = [(number, line) for number, line in rows if not _BUCKET.match(line)]
    if len(rows) > MAX_SERIES or sum(len(line) for _, line in rows) > MAX_SERIES_CHARACTERS:
        most = f"{MAX_SERIES:,} series, or {MAX_SERIES_CHARACTERS // MIB} MiB of them"
        raise InputError(f"has more than {most}. Give one server's page.")
    # Parse line by line, so that an error has a line number and no TYPE line is needed.
    for number, line in rows:
        if not (sample := _sample(line)):
            fault = "is cut off" if number == len(lines) else "has a line that is no series"
            raise InputError(f"{fault}, at line {number}. {_SAVE}")
        yield number, sample


def _sample(line: str) -> Sample | None:
    if not _SERIES.match(line):
        return None
    try:
        families = text_string_to_metric_families(line.replace("\t", " "))
        return next((sample for family in families for sample in family.samples), None)
    except (ValueError, IndexError, OverflowError):
        return None
