"""One entry of LiteLLM's model_prices_and_context_window.json, whose prices are per token."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planner.spec.api_cost import ApiPrice
from planner.spec.errors import InputError, listed, located, shortened, unknown
from planner.spec.files import read_json
from planner.spec.units import KILO, MIB, MILLION

FILE_NAME = "model_prices_and_context_window.json"
MAX_BYTES = 16 * MIB

_MOST_PER_TOKEN = 1
_MOST_SHOWN = 6
_NAMED = "input_cost_per_token", "output_cost_per_token", "input_cost_per_request"
_CACHED = "cache_read_input_token_cost", "input_cost_per_token_cache_hit"
_IS_PRICE = re.compile("cost|(?<!tiered_)pricing")
# Prices of other lengths, media, tools and classes of service, which plain text does not pay.
_ELSEWHERE = re.compile(
    r"_above_[0-9]+k_tokens$|cache_creation|image|audio|video|pixel|search|batches|priority|flex"
)


def read_entry(
    path: Path, name: str, prompt: int, *, caches: bool = False
) -> tuple[ApiPrice, list[str]]:
    """The prices for prompts of so many tokens, and notes on what they leave out. Traffic that
    `caches` prefixes writes its new tokens to the cache, and pays for that."""
    entries = read_json(path, limit=MAX_BYTES)
    if not isinstance(entries, dict):
        raise InputError("is not a table of models, as LiteLLM's is.", place=str(path))
    entries.pop("sample_spec", None)
    name = _named(name, entries, path)
    place = f"{path}, {name}"
    if not isinstance(entries[name], dict):
        raise InputError("is not a table of prices.", place=place)
    with located(place=place):
        entry = _at_length(entries[name], prompt)

    def price(*keys: str) -> float | None:
        key = next((key for key in keys if entry.get(key) is not None), None)
        if key and not (type(entry[key]) in (int, float) and 0 <= entry[key] <= _MOST_PER_TOKEN):
            raise InputError(f"{key} must be a number of dollars, from 0 to 1.", place=place)
        return float(entry[key]) if key else None

    input, output = price("input_cost_per_token"), price("output_cost_per_token")
    if input is None or output is None:
        raise InputError("has no price for each input and output token.", place=place)
    cached = price(*_CACHED)
    if not (input and output):
        cause = f"has a price of 0 for its {'output' if input else 'input'} tokens, "
        raise InputError(f"{cause}which may stand for one not known. Give figures.", place=place)
    if caches and cached is not None:
        input = max(input, price("cache_creation_input_token_cost") or 0)
    notes = []
    others = (key for key in entry if _IS_PRICE.search(key) and key not in (*_NAMED, *_CACHED))
    if unused := [shortened(key) for key in others if entry[key] and not _ELSEWHERE.search(key)]:
        notes.append(f"{name} also has {listed(unused[:_MOST_SHOWN])}, which is not counted.")
    return ApiPrice(
        input=round(input * MILLION, 9),
        output=round(output * MILLION, 9),
        cached=cached and round(cached * MILLION, 9),
        per_request=price("input_cost_per_request") or 0,
        name=name,
    ), notes


def _named(name: str, entries: Mapping[str, Any], path: Path) -> str:
    """The entry's exact name. Part of one is refused: each provider has its price."""
    if same := [entry for entry in entries if entry.casefold() == name.casefold()]:
        return name if name in same else same[0]
    alike = [entry for entry in entries if name.casefold() in entry.casefold()]
    if not alike:
        raise InputError(unknown("entry", name, entries), place=str(path))
    count = f"{len(alike):,} hold it, such as" if len(alike) > _MOST_SHOWN else "Did you mean"
    cause = f'has no entry "{name}". {count} {listed(alike[:_MOST_SHOWN], "or")}.'
    raise InputError(cause, place=str(path))


def _at_length(entry: Mapping[str, Any], prompt: int) -> dict[str, Any]:
    """A long prompt sets the prices of its whole request, by a key's suffix or by a tier."""
    prices = dict(entry)
    suffixed = (re.fullmatch(r"(.+)_above_([0-9]{1,6})k_tokens", key) for key in entry)
    for found in sorted(filter(None, suffixed), key=lambda found: int(found[2])):
        if prompt > int(found[2]) * KILO:
            prices[found[1]] = entry[found[0]]
    tiers = entry.get("tiered_pricing")
    for tier in tiers if isinstance(tiers, list) else ():
        match tier:
            case {"range": [int() | float() as least, _]}:
                prices |= tier if prompt > least else {}
            case _:
                raise InputError("each of its tiered_pricing needs a range of two numbers.")
    return prices
