"""`--api-price`: figures, or the name of an entry in the user's price file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from planner.question.options import PLAN, Amount
from planner.readers.prices import litellm
from planner.spec.api_cost import ApiPrice
from planner.spec.errors import InputError, shortened
from planner.spec.files import user_path
from planner.spec.question import Question

GivenPrice = str | Sequence[Amount]

_FORMS = (
    "Give dollars per million input and output tokens, such as 0.27,1.10, and perhaps a third "
    f"for cached input. Or give FILE.json:NAME, an entry of LiteLLM's {litellm.FILE_NAME}."
)


class Quote(NamedTuple):
    price: ApiPrice
    notes: list[str]


def quote_of(given: GivenPrice | None, questions: Sequence[Question]) -> Quote | None:
    if given is None:
        return None
    service = questions[0].service
    if len(questions) > 1:
        raise _refused("is for one service. Name it with --service.")
    if service.workload.role != "both":
        raise _refused("compares whole requests, so it cannot go with --role prefill or decode.")
    if questions[0].offers[0].price is None:
        raise _refused(f"needs the GPU's price. Give --price {questions[0].offers[0].gpu.name}=2.")
    if isinstance(given, str) and not is_figures(given):
        load = service.workload
        return Quote(*litellm.read_entry(*_entry(given), load.input, caches=load.prefix_hit > 0))
    figures = given.split(",") if isinstance(given, str) else given
    if not isinstance(figures, Sequence) or len(figures) not in (2, 3):
        raise _refused(_FORMS)
    if any(re.search(r"0\.00000*[1-9]|\de-0*[4-9]", str(price)) for price in figures):
        raise _refused(f"these look like prices per token. {_FORMS}")
    input, output, *cached = (PLAN["owned_price"].parse("api_price", price) for price in figures)
    return Quote(ApiPrice(input=input, output=output, cached=next(iter(cached), None)), [])


def is_figures(given: str) -> bool:
    """False for the name of an entry in a price file."""
    return bool(re.match(r"[\s$]*[-.\d][^/:]*(,|$)|\s*$", given))


def _entry(given: str) -> tuple[Path, str]:
    """Split FILE.json:NAME. A name may itself contain colons and slashes."""
    file, has_file, name = given.partition(".json:")
    if has_file:
        return user_path(f"{file}.json"), name.strip()
    if given.endswith(".json") or not Path(litellm.FILE_NAME).exists():
        raise _refused(f'"{shortened(given)}" is no price, and names no entry of a file. {_FORMS}')
    return Path(litellm.FILE_NAME), given.strip()


def _refused(cause: str) -> InputError:
    return InputError(cause, option="api_price")
