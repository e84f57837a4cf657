"""pandas is slow to import, so only a command that reads a table or a log may import it."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("command", "imports_pandas"),
    [
        ("plan deepseek-v3 --speed 20", False),
        ("frontier deepseek-v3 --gpu h200", False),
        ("show tests/released/cd9324c/data/checkpoint/config.json", False),
        ("show scenarios/bursty-trace.csv", True),
    ],
)
def test_pandas_is_imported_only_for_a_file_that_needs_it(root, command, imports_pandas):
    program = [sys.executable, "-X", "importtime", "-m", "planner", *command.split()]
    log = subprocess.run(program, cwd=root, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert ("pandas" in modules) == imports_pandas
