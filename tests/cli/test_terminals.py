"""Terminals as schedulers and containers leave them."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from planner import cli


@pytest.fixture
def main(monkeypatch, capsys):
    """The real entry point, without what it sets for the whole process."""
    monkeypatch.setattr(cli, "tune_process", lambda: None)
    monkeypatch.setattr(cli.app, "registered_commands", cli.app.registered_commands)
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def run(line, *, closed=False):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as end:
            patch.setattr(sys, "argv", ["planner", *line.split()])
            patch.setattr(sys, "stderr", None if closed else sys.stderr)
            try:
                cli.main()
            finally:
                if closed and sys.stderr:
                    sys.stderr.close()
        return end.value.code, capsys.readouterr().out

    return run


def test_a_size_of_zero_is_an_unknown_size(main):
    os.environ.update(COLUMNS="0", LINES="0")
    assert "H100" in main("plan qwen3-8b --gpu h100")[1]


def test_a_closed_standard_error_changes_no_answer(main):
    assert "H100" in main("plan qwen3-8b --gpu h100", closed=True)[1]
    assert main("plan qwen3-8b --gpu none", closed=True) == (2, "")


@pytest.mark.parametrize("line", ["show h100", "show h100 --json", "launch qwen3-8b --gpu h100"])
def test_a_reader_that_has_left_is_not_taken_for_no_plan(line):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "planner", *line.split()]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_path_that_the_output_cannot_encode_is_escaped(tmp_path, main, monkeypatch):
    model = shutil.copy(Path(__file__).parents[2] / "models/qwen3-8b.toml", tmp_path / "日本.toml")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    main(f"whatif {model} --gpu h100 --range rate=50..100 --require gpus<=1")
    assert rb"\u65e5\u672c.toml" in written.getvalue().partition(b"Reproduce it")[2]
