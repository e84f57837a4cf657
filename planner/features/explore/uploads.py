"""Files that were dropped into the page. A question names one as upload:HASH/NAME."""

import hashlib
import re
import shutil
from collections.abc import AsyncIterable
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from planner.features.explore import limits
from planner.readers.configs.reading import CONFIG, QUANTIZATION, TOKENIZER
from planner.spec.errors import InputError, shortened
from planner.spec.units import MIB

PREFIX = "upload:"
# A config.json gives its model the name of its folder.
_FOLDER = "your-model"


class Uploads:
    def __init__(self) -> None:
        self._temporary = TemporaryDirectory(prefix="planner-", ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name).resolve()
        self._files: dict[str, tuple[Path, int]] = {}
        """With their sizes, by reference. The one used last comes last."""

    async def store(self, name: str, content: AsyncIterable[bytes], beside: str = "") -> str:
        """Returns the reference, which is the same whenever the same file is stored.

        A file that belongs with a config.json is stored with a copy of the upload `beside`, and
        the reference is then that of the copy.
        """
        is_side_file = (name := _plain_name(name)) in (QUANTIZATION, TOKENIZER)
        config = self.path(beside) if is_side_file and beside.startswith(PREFIX) else None
        if is_side_file and not (config and config.name == CONFIG):
            raise InputError(f"goes with a {CONFIG}. Upload that first.", place=name)
        path, digest = self._folder / uuid4().hex / _FOLDER / name, hashlib.sha256()
        path.parent.mkdir(parents=True)
        try:
            if config:
                shutil.copytree(config.parent, path.parent, dirs_exist_ok=True)
                digest.update(f"{beside}/{name}".encode())
            with path.open("wb") as file:
                async for piece in content:
                    digest.update(piece)
                    file.write(piece)
                    if (size := file.tell()) > limits.UPLOAD_BYTES:
                        raise limits.LimitError(413, _too_large(name))
            if not (size := path.stat().st_size):
                raise InputError("is empty.", place=name)
        except BaseException:
            _delete(path)
            raise
        if config:
            path, size = (
                path.with_name(CONFIG),
                sum(f.stat().st_size for f in path.parent.iterdir()),
            )
        reference = f"{PREFIX}{digest.hexdigest()[:16]}/{path.name}"
        if reference in self._files:
            _delete(path)
        self._files[reference] = self._files.pop(reference, (path, size))
        while len(self._files) > limits.KEPT_UPLOADS or self._bytes > limits.KEPT_UPLOAD_BYTES:
            _delete(self._files.pop(next(iter(self._files)))[0])
        return reference

    def path(self, reference: str) -> Path:
        if reference not in self._files:
            name = shortened(reference.rpartition("/")[2])
            raise InputError(f"this server does not have {name}. Upload it again.")
        self._files[reference] = self._files.pop(reference)
        return self._files[reference][0]

    def close(self) -> None:
        self._temporary.cleanup()

    @property
    def _bytes(self) -> int:
        return sum(size for _, size in self._files.values())


def _plain_name(name: str) -> str:
    """No folder, nothing that a file system refuses, and no start that reads as a flag."""
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1]))
    name = re.sub(r'[<>:"|?*]', "_", name).lstrip("-.~ ").rstrip(". ")
    return name.encode()[-200:].decode(errors="ignore") or "upload"


def _too_large(name: str) -> str:
    return (
        f"{name} is larger than {limits.UPLOAD_BYTES // MIB} MiB. Gzip it, or give it on the "
        "command line: planner explore MODEL --trace FILE."
    )


def _delete(path: Path) -> None:
    shutil.rmtree(path.parents[1], ignore_errors=True)
