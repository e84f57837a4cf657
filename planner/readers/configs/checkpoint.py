"""What the files beside a config say: that it is GGUF or an embedding model, and its parameters."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from planner.readers.configs.config import Config
from planner.readers.configs.decoder import ONLY_DECODERS
from planner.spec.errors import InputError, UnmodelledError
from planner.spec.files import read_json

INDEX, MODULES = "model.safetensors.index.json", "modules.json"

_WEIGHTS = re.compile(r"[^/]*\.safetensors|pytorch_model[^/]*\.bin")
# sentence-transformers writes these. An engine that finds them starts a pooling server.
_POOLING_FILES = (
    MODULES,
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
_POOLING_TASKS = {
    "feature-extraction": "an embedding model",
    "sentence-similarity": "an embedding model",
    "visual-document-retrieval": "an embedding model",
    "text-ranking": "a reranker",
    "text-classification": "a classifier or a reranker",
    "token-classification": "a classifier",
}
_POOLING_WORD = re.compile(r"(?<![a-z])(?:embed(?:ding)?|rerank(?:er)?)(?![a-z])", re.IGNORECASE)
_CARD_TASK = re.compile(r"""^pipeline_tag: *["']?([\w-]+)""", re.MULTILINE)
_CARD_BYTES = 2**20
# A file, a repository that says what it holds, or llama.cpp's "owner/name:Q4_K_M".
_GGUF_NAME = re.compile(r".*[-_.]gguf(?::\w+)?/?|.*/.*:(?:UD-)?I?Q\d\w*", re.IGNORECASE)
_MAX_INDEX_BYTES = 2**27


class Contents(NamedTuple):
    """A checkpoint's files, the task that its model card states, and the Hub's count."""

    files: Collection[str] = ()
    task: str | None = None
    parameters: int | None = None

    @property
    def has_weights(self) -> bool:
        return any(map(_WEIGHTS.fullmatch, self.files))


def contents_of(folder: Path) -> Contents:
    found = (
        path for pattern in ("*", "*/*.gguf", _POOLING_FILES[-1]) for path in folder.glob(pattern)
    )
    task = None
    with suppress(OSError), (folder / "README.md").open("rb") as card:
        header = card.read(_CARD_BYTES).decode("utf-8-sig", "replace").partition("\n---")[0]
        task = _CARD_TASK.search(header)
    return Contents(
        {path.relative_to(folder).as_posix() for path in found}, task[1] if task else None
    )


def refuse_other_kinds(contents: Contents, place: str, title: str = "") -> None:
    """GGUF repositories and embedding models often hold a chat model's config.json. Where that is
    all there is, only the `title` tells."""
    copy = "a copy of its config.json"
    if not contents.has_weights and any(f.casefold().endswith(".gguf") for f in contents.files):
        raise _gguf_refusal(place)
    if what := _POOLING_TASKS.get(contents.task or ""):
        why = f"its model card's pipeline_tag is {contents.task}"
    elif name := next((name for name in _POOLING_FILES if name in contents.files), None):
        what, why = "an embedding model or a reranker", f"it has sentence-transformers' {name}"
    elif not contents.task and (word := _POOLING_WORD.search(title)):
        what, why = "an embedding model or a reranker", f'its name says "{word[0]}"'
        copy += " under another name"
    else:
        return
    way_out = f"If it does generate text, give {copy}."
    raise UnmodelledError(f"is {what}: {why}. {ONLY_DECODERS} {way_out}", place=place)


def refuse_gguf(reference: str, path: Path) -> None:
    """A file is known by its first bytes, and what is not on this machine by its name."""
    is_gguf = not os.path.isdir(path) and bool(_GGUF_NAME.fullmatch(reference.strip()))  # noqa: PTH112
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        with suppress(OSError), path.open("rb") as file:
            is_gguf |= file.read(4) == b"GGUF"
    if is_gguf:
        raise _gguf_refusal(reference)


def counts_in(index: Path | None, config: Config, *, is_quantized: bool) -> Iterator[int]:
    """The parameters that an index states. Older ones have only bytes, which tell the count if the
    weights are of one dtype. An index that cannot be read confirms nothing."""
    with suppress(InputError):
        content = read_json(index, limit=_MAX_INDEX_BYTES) if index else None
        metadata = Config(content, INDEX).child("metadata") if isinstance(content, dict) else None
        if metadata and (count := metadata.count("total_parameters", most=10**15)):
            yield count
        elif metadata and not is_quantized and (size := metadata.count("total_size", most=10**15)):
            yield size // (4 if config.text("dtype", "torch_dtype") == "float32" else 2)


def _gguf_refusal(place: str) -> UnmodelledError:
    cause = (
        "is a GGUF checkpoint. GGUF is not read: give the original's config.json or its Hugging "
        "Face id, with --weights int4 or int8 for a conversion that the engines serve."
    )
    return UnmodelledError(cause, place=place)
