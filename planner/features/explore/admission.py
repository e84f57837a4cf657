"""Which questions a request may ask. It may name what ships with the planner, an upload, or a file
that the server was started with; never another file, a Hugging Face id or a URL."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from planner.features.explore.options import OF_PAGE
from planner.features.explore.uploads import PREFIX, Uploads
from planner.question.api_price import is_figures
from planner.question.offers import pairs_in
from planner.question.table import Option, refuse_unknown
from planner.spec import catalogue
from planner.spec.base import key_name, split_commas
from planner.spec.errors import InputError, located, shortened, unknown

_MODELS = ("model", "models")
_GPUS = ("gpu", "only")
_NO_FILES = "A request cannot name a file, a Hugging Face id or a URL."
_AT_START = "Name it when you start planner explore."
_OR_UPLOAD = "Upload the file, or name it when you start planner explore."


class Admitted(NamedTuple):
    options: dict[str, Any]
    """With each upload's path in place of its reference."""
    folders: list[str]
    """Those of the uploads, which no answer shows."""


class Admission:
    def __init__(self, started_with: Mapping[str, Any], uploads: Uploads) -> None:
        self._uploads = uploads
        self._started_with = started_with

    def admit(self, body: object, table: Mapping[str, Option]) -> Admitted:
        if not isinstance(body, dict):
            raise InputError('the request must be a JSON object, such as {"model": "qwen3-32b"}.')
        options = {name: value for name, value in body.items() if value is not None}
        refuse_unknown(options, table)
        if "model" in table and "model" not in options:
            raise InputError("name one, such as qwen3-32b.", option="model")
        folders: list[str] = []
        for name, value in options.items():
            with located(option=name):
                if name == "models" and isinstance(value, list):
                    options[name] = [self._value(name, table[name], v, folders) for v in value]
                else:
                    options[name] = self._value(name, table[name], value, folders)
        return Admitted(options, folders)

    def _value(self, name: str, row: Option, value: Any, folders: list[str]) -> Any:
        takes_upload = name in (*_MODELS, "trace")
        if takes_upload and isinstance(value, str) and value.startswith(PREFIX):
            path = self._uploads.path(value)
            # The planner's own TOML files can name other files.
            if name in _MODELS and path.suffix.casefold() != ".json":
                raise InputError(f"{path.name} is not a config.json. {_AT_START}")
            folders.append(str(path.parent))
            return str(path)
        own = "gpu" if row.scope == "gpu" else _kind(name)
        allowed = list(_files_in(own, OF_PAGE.get(own, row), self._started_with.get(own)))
        for given in _files_in(name, row, value):
            if given not in allowed:
                raise InputError(_refusal(name, row, given, takes_upload))
        return value


def _kind(name: str) -> str:
    return "model" if name in _MODELS else name


def _files_in(name: str, row: Option, value: Any) -> Iterable[object]:
    """The parts of a value that the planner could take for a file, an id or a URL."""
    if value is None:
        return ()
    if row.scope == "gpu":
        return (gpu.strip() for gpu, _ in pairs_in(value or {}, "3.20") if catalogue.is_path(gpu))
    if name == "api_price":
        return [value] if isinstance(value, str) and not is_figures(value) else ()
    if name in _MODELS:
        return () if _is_shipped_model(value) else [value]
    if not row.names_files:
        return ()
    parts: Any = split_commas(value) if row.is_list or name in _GPUS else [value]
    parts = parts if isinstance(parts, list) else [parts]
    if name in _GPUS:
        return filter(catalogue.is_path, parts)
    return (part for part in parts if key_name(part) not in map(key_name, row.offered))


def _is_shipped_model(value: Any) -> bool:
    if catalogue.name_of(value) in (*catalogue.model_names(), *catalogue.scenarios()):
        return True
    # The id of a catalogue checkpoint needs no network. A folder of that name would be read first.
    is_listed = catalogue.find_checkpoint(value, catalogue.models().values()) is not None
    return is_listed and not os.path.lexists(value)


def _refusal(name: str, row: Option, given: object, takes_upload: bool) -> str:
    way_out = f"{_NO_FILES} {_OR_UPLOAD if takes_upload else _AT_START}"
    if name == "api_price":
        return f"give dollars per million tokens, such as 0.27,1.10. {way_out}"
    is_word = re.fullmatch(r"[\w .-]*", str(given)) and not str(given).endswith((".toml", ".json"))
    if is_word and row.offered:
        return unknown("model" if name in _MODELS else "name", given, row.offered, see=way_out)
    return f'"{shortened(given)}" was not opened. {way_out}'
