import compileall
import gc
import json
import shlex
import shutil
from functools import cache
from pathlib import Path

import pytest
import typer.testing
from hypothesis import HealthCheck, Phase, settings
from typer.testing import CliRunner

from planner.cli import app

ROOT = Path(__file__).resolve().parents[1]

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
# Shrinking a question to the solver takes minutes, so only the thorough run does it.
_QUICK = {"max_examples": 24, "derandomize": True, "phases": [Phase.explicit, Phase.generate]}
settings.register_profile("quick", **_QUICK, **_COMMON)
settings.register_profile("thorough", max_examples=1500, **_COMMON)
settings.load_profile("quick")

# As the program's entry point does, since the collector would walk every import again and again.
gc.set_threshold(200_000)

pytest.register_assert_rewrite("tests.manual")

# Typer would build every command's flags again for each run of the command line.
typer.testing._get_command = cache(typer.testing._get_command)


def pytest_configure(config):
    config.addinivalue_line("markers", 'other_options: plans keep their "With other options"')
    # Where no bytecode is kept, each test that starts a process would compile the package.
    compileall.compile_dir(ROOT / "planner", quiet=1)


def pytest_collection_finish():
    """The garbage collector would walk thousands of collected tests again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _other_options(request, monkeypatch):
    """`plan` solves again for each option that might save money, which is most of its time."""
    if not request.node.get_closest_marker("other_options"):
        monkeypatch.setattr("planner.solve.explain.alternatives.with_other_options", lambda *_: ())


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("other people's measurements are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def config_of(shared_data, tmp_path_factory):
    """The folder with a catalogue model's config, or that of a checkpoint of the same shape."""

    alike = {
        "qwen3.6-27b": "Qwen--Qwen3.5-27B",
        "qwen3.6-35b-a3b": "nvidia--Qwen3.6-35B-A3B-NVFP4",
    }

    def find(model):
        if model.name in alike:
            path = shared_data / "configs" / alike[model.name] / "config.json"
            config = json.loads(path.read_text(encoding="utf-8")) | {"quantization_config": None}
            folder = tmp_path_factory.mktemp("config")
            (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
            return folder
        sources = [model.source, *(sibling.source for sibling in model.siblings)]
        folders = (shared_data / "configs" / source.replace("/", "--") for source in sources)
        return next(folder for folder in folders if folder.is_dir())

    return find


@pytest.fixture
def cli(monkeypatch):
    """Runs a command line at 80 columns. The result's `json` is its parsed output."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(line):
        arguments = shlex.split(line)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        if "--json" in arguments and result.exit_code < 2:
            result.json = json.loads(result.stdout)
        return result

    return run


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs the blocks of a page of the manual, in order."""
    from tests import manual

    manual.enter_folder(tmp_path, monkeypatch)

    def run(blocks):
        for language, block in blocks:
            manual.RUNNERS[language](cli, block)

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("chromium is not on the path")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def edited(tmp_path):
    """Writes a copy of a catalogue file with some text replaced, and gives its path."""

    def write(source, *changes, name="mine.toml"):
        text = (ROOT / source).read_text(encoding="utf-8")
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
