"""The recorded releases, as parameters of tests."""

import json
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/plans"))


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def each_file(pattern):
    """Runs a test on each release's files, with `file` relative to `release`."""
    cases = [
        pytest.param(release, path.relative_to(release), id=f"{release.name}-{path.stem}")
        for release in RELEASES
        for path in sorted(release.glob(pattern))
    ]
    if not cases:
        raise FileNotFoundError(f"no release has {pattern}")
    return pytest.mark.parametrize(("release", "file"), cases, indirect=["release"])


def documented(part):
    """The name and the content of each entry in one part of each release's `docs.json`."""
    return [
        pytest.param(name, entry, id=f"{path.parent.name}-{name}")
        for path in sorted(Path(__file__).parent.glob("*/docs.json"))
        for name, entry in read_json(path)[part].items()
    ]
