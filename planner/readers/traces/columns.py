"""What each of a log's columns holds, and the unit of its times."""

import re
from collections.abc import Iterable

import numpy as np

from planner.physics.arrays import FloatArray
from planner.readers.traces.dialects import CONVENTIONS, COUNT, GENERAL, PRODUCTS, UNCACHED, Dialect
from planner.spec.errors import InputError
from planner.spec.units import DAY

NEEDED = ("time", "input", "output")
HINT = "A trace has a time, input tokens and output tokens, as in time_s,input,output."

_UNITS = {
    1.0: "s|secs?|seconds?",
    1e-3: "ms|msecs?|millis|milliseconds?",
    1e-6: "us|μs|usecs?|micros|microseconds?",
    1e-9: "ns|nanos?|nanoseconds?",
    60.0: "mins?|minutes?",
    3600.0: "hours?",
    86400.0: "days?",
}
_ANY_UNIT = "|".join(_UNITS.values())
_ZONE = "(utc|gmt|local|iso|unix|epoch)?"
_TOKENS = "(tokens?|toks?|len|length|size)+(count)?"
_SAYS_TOKENS = "(tokens?|toks?)(len|length|size)?(count)?"
_REPLY = "(output|completion|generated|generation|gen|response|reply|decode|out)"
_WRITE = "(cache(creation|write))"

EPOCH_SECONDS = (9e8, 4.2e9)
"""The Unix times from 1998 to 2103."""
_SPREADSHEET_DAYS = (40_000, 55_000)


def _time(stem: str) -> str:
    return f"{_ZONE}({stem}){_ZONE}(in)?(?P<unit>{_ANY_UNIT})?{_ZONE}"


def _write(life: str) -> str:
    return f"{_WRITE}?(ephemeral)?{life}inputtokens|{COUNT}inputtokens{_WRITE}{life}"


# By preference: a bare "time" may be a latency, and a bare "prompt" its text, a "response_size"
# bytes, and a "context_length" the model's limit.
_PATTERNS = {
    "time": [
        _time("(request)?(arrival|arrived|received)(at|time|timestamp)?"),
        _time("(request)?(start|started|starting|sent|submit|submitted)(at|time|timestamp)?"),
        _time("(request|event)?(timestamp|datetime|ts)|timegenerated"),
        _time("(request)?(created|creation)(at|time)?"),
        _time("(event|relative)?time|t|offset|epoch|unix|when"),
        _time("requesttime|elapsed(time)?"),
        f"(?P<unit>{_ANY_UNIT})",
    ],
    "date": ["date|day", f"usagedate{_ZONE}"],
    "end": [_time("(end|ending)(at|time)?")],
    "input": [
        f"{COUNT}(input|prompt){_SAYS_TOKENS}",
        f"{COUNT}((context|request|prefill|in){_SAYS_TOKENS}|(input|prompt)len(gth)?)",
        "tokens?(in|input|prompt)|isl",
        f"{COUNT}(input|prompt|context|request|prefill|in){_TOKENS}",
        "input(sequence|seq)len(gth)?|promptevalcount",
        UNCACHED,
        "input|in",
        "prompt|context|prefill",
    ],
    "output": [
        f"{COUNT}{_REPLY}{_SAYS_TOKENS}",
        f"{COUNT}(output|completion)len(gth)?|tokens?(out|output|completion|generated)|osl",
        f"{COUNT}{_REPLY}{_TOKENS}",
        "output(sequence|seq)len(gth)?|evalcount",
        "output|out",
        "completion|generated|response|reply|decode",
    ],
    "cached": [
        f"{COUNT}(input|prompt)?cached(input|prompt|content)?({_TOKENS})?|promptcachehittokens",
        "tokenscached",
    ],
    "cache_read": [f"{COUNT}(cacheread(input)?{_TOKENS}|input(tokens)?cacheread)"],
    "cache_write": [f"{COUNT}({_WRITE}(input)?{_TOKENS}|input(tokens)?{_WRITE})"],
    "write_5m": [_write("5m")],
    "write_1h": [_write("1h")],
    "requests": [
        f"{COUNT}successfulrequests",
        f"{COUNT}(model|api)?(requests|calls)|(request|call)s?count",
    ],
    "failed": [f"{COUNT}failedrequests"],
    "reasoning": ["outputreasoning(tokens)?"],
    "model": ["model(name)?", "model(version|id|group)"],
    "status": ["(http|response)?status(code)?"],
    "id": ["(message|response)id", "requestid", "id"],
    "blocks": ["hashids"],
}
_BESIDE_INPUT = ("cache_read", "cache_write", "write_5m", "write_1h", "other_input")
_BESIDE_OUTPUT = ("reasoning", "other_output")
PARTS = (*_BESIDE_INPUT, *_BESIDE_OUTPUT, "write_within", "reasoning_within", "total")
"""Tokens that the input or the output leaves out, and counts that check the two."""
COUNTS = ("input", "output", "cached", "requests", "failed", *PARTS)
NUMERIC = ("time", "end", *COUNTS)
FIELDS = tuple(dict.fromkeys([*_PATTERNS, *PARTS, *(f for p in PRODUCTS for f in p.columns)]))


def squashed(title: str) -> str:
    """A title without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", title.casefold())


def product_of(titles: Iterable[str]) -> Dialect | None:
    """The product whose export has these titles."""
    plain = list(map(squashed, titles))

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, title) for title in plain)

    for product in PRODUCTS:
        if all(map(has, product.marks)) and not has(product.unless):
            return product
    return None


def named(titles: list[str], product: Dialect | None) -> list[str]:
    """The field that each column holds, or "" for none."""
    names, plain = [""] * len(titles), list(map(squashed, titles))
    for field, listed in (product.columns if product else _PATTERNS).items():
        patterns = (p for each in listed for p in (_PATTERNS[field] if each == GENERAL else [each]))
        found = (t for pattern in patterns for t in plain if re.fullmatch(pattern, t))
        if best := next((t for t in found if not names[plain.index(t)]), None):
            names = [field if t == best else name for t, name in zip(plain, names, strict=True)]
    meanings = _meanings(dict(zip(names, plain, strict=True)), product)
    return [meanings.get(name, name) for name in names]


def _meanings(titled: dict[str, str], product: Dialect | None) -> dict[str, str]:
    """The fields that this log's dialect makes into others, or into "" for none."""
    input_has_cache = next(
        dialect.input_has_cache
        for dialect in ([product] if product else []) + list(CONVENTIONS)
        if dialect.input_has_cache is not None
        and all(re.fullmatch(title, titled.get(f, "")) for f, title in dialect.titled.items())
    )
    meanings = {} if "time" in titled else {"date": "time"}
    if input_has_cache:
        meanings |= dict.fromkeys(_BESIDE_INPUT, "")
        meanings["cache_read"] = "" if "cached" in titled else "cached"
        meanings["cache_write"] = "write_within" if product else ""
    elif "cache_read" not in titled:
        meanings["cached"] = "cache_read"
    if product and product.output_has_reasoning:
        meanings["reasoning"] = "reasoning_within"
    elif not product and titled.get("output") != "output":
        meanings["reasoning"] = ""
    if "successful" not in titled.get("requests", ""):
        meanings["failed"] = ""  # They are among the requests.
    return meanings


def is_uncached(title: str) -> bool:
    """Whether an input column says that it leaves out cached tokens, as Anthropic's reports do."""
    return re.fullmatch(UNCACHED, squashed(title)) is not None


def refuse_rounded(times: FloatArray, title: str, place: str) -> None:
    """Refuse epoch times that a spreadsheet has cut to six digits, as in 1.76001E+12."""
    if (first := float(times.min())) < EPOCH_SECONDS[0]:
        return
    digits = times / 10 ** (np.floor(np.log10(first)) - 5)
    if (abs(digits - digits.round()) < 1e-9).all():
        cause = (
            f'"{title}" has only times such as {first:.6G}: a spreadsheet has rounded them. '
            "Use the original file, or format the column as a whole number before saving."
        )
        raise InputError(cause, place=place)


def is_unit(cell: str) -> bool:
    return re.fullmatch(_ANY_UNIT, squashed(cell)) is not None


def unit_in(title: str) -> float | None:
    """The seconds in the unit that a time column's name gives."""
    for pattern in _PATTERNS["time"]:
        # "timestamps" and "times" are plurals, where "time_s" has a unit.
        if (match := re.fullmatch(pattern, squashed(title))) and match["unit"]:
            if re.search(r"[a-z](?<![\W_])s$", title) and match["unit"] == "s":
                return None
            return next(s for s, names in _UNITS.items() if re.fullmatch(names, match["unit"]))
    return None


def seconds_in_unit(times: FloatArray, title: str, place: str, *, usual: float | None) -> float:
    """The unit of a time column: from its name, or an epoch value's size, or else `usual`."""
    if unit := unit_in(title):
        return unit
    first, last = float(times.min()), float(times.max())
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if EPOCH_SECONDS[0] <= first * unit and last * unit <= EPOCH_SECONDS[1]:
            return unit
    name, others = squashed(title), ("ms", "milliseconds")
    if "date" in name and _SPREADSHEET_DAYS[0] < first <= last < _SPREADSHEET_DAYS[1]:
        return DAY
    is_fractional = bool((times % 1).any())
    if is_fractional and _SPREADSHEET_DAYS[0] < first <= last < min(
        first + 62, _SPREADSHEET_DAYS[1]
    ):
        others = "days", "a spreadsheet's days"
    elif last < 1e8 and (usual or is_fractional):
        return usual or 1.0
    raise InputError(
        f'"{title}" runs from {first:.15g} to {last:.15g}, which may be seconds or {others[1]}. '
        f'Call it "{name}_s" or "{name}_{others[0]}".',
        place=place,
    )
