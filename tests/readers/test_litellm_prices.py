"""LiteLLM's price file as people save it, with prices that are not used, and damaged."""

import json
import random
import re

import pytest

from planner.readers.prices.litellm import MAX_BYTES, read_entry
from planner.spec.errors import InputError

ENTRY = {
    "input_cost_per_token": 3e-07,
    "output_cost_per_token": 1.2e-06,
    "input_cost_per_token_above_200k_tokens": 6e-07,
    "output_cost_per_token_batches": 6e-07,
    "tiered_pricing": [{"range": [1000, 9000], "input_cost_per_token": 4e-07}],
}


def text_of(**more):
    return json.dumps({"big": ENTRY | more}, indent=1)


@pytest.fixture
def read(tmp_path):
    def of(text, encoding="utf-8"):
        (tmp_path / "list.json").write_bytes(text.encode(encoding))
        return read_entry(tmp_path / "list.json", "big", 2000)

    return of


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_pasted_list_gives_its_prices(read, encoding):
    text = f"```json\n{text_of()}\n```\n".replace(" ", "\u00a0").replace("\n", "\r\n")
    price, notes = read(text, encoding)
    assert (price.input, price.output, notes) == (0.4, 1.2, [])


@pytest.mark.parametrize(
    ("more", "note"),
    [
        ({"output_cost_per_reasoning_token": 4e-06}, "output_cost_per_reasoning_token"),
        ({"off_peak_pricing": {"hours_utc": "16:30-00:30"}}, "off_peak_pricing"),
    ],
)
def test_what_could_change_the_bill_is_named(read, more, note):
    assert note in read(text_of(**more))[1][0]


@pytest.mark.parametrize(("caches", "input"), [(True, 0.5), (False, 0.4)])
def test_traffic_that_caches_pays_for_writing_to_the_cache(tmp_path, caches, input):
    text = text_of(cache_read_input_token_cost=4e-08, cache_creation_input_token_cost=5e-07)
    (path := tmp_path / "list.json").write_text(text)
    assert read_entry(path, "big", 2000, caches=caches)[0].input == input


REFUSED = {
    "0 for its output": lambda: text_of(output_cost_per_token=0),
    "range of two numbers": lambda: text_of(tiered_pricing=[{"range": ["0", "9000"]}]),
    "web page": lambda: "<!DOCTYPE html>",
    "cut off": lambda: text_of()[:60],
    "too deeply": lambda: "[" * 100_000,
    "16 MiB": lambda: " " * MAX_BYTES + text_of(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_list_that_cannot_be_read_has_its_cause(read, cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSED[cause]())


def test_a_damaged_list_gives_sound_prices_or_is_named(read):
    draw, answers = random.Random(0), 0
    odd = ["NaN", "Infinity", "-1", "0", "1e-320", "9" * 400, "true", "null", "[]", "{}", '"a"', ""]
    for _ in range(400):
        text = text_of(cache_read_input_token_cost=3e-08, input_cost_per_request=0.005)
        for _ in range(draw.randint(1, 2)):
            start, end = draw.choice(list(re.finditer(r'"\w*"|[\w.-]+', text))).span()
            text = text[:start] + draw.choice(odd) + text[end:]
        try:
            price, _ = read(text)
        except InputError as error:
            assert "list.json" in error.place
        else:
            assert all(0 <= usd <= 1e6 for usd in (price.input, price.output, price.cached or 0))
            answers += 1
    assert answers > 30
