"""What `--help` shows, and what the shell completes."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.main import get_command

from planner.cli import app

COMMANDS = get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse_and_every_option(cli, name):
    text = cli(f"{name} --help").stdout
    examples = re.findall(rf"^ +planner {name}\b([^>\n]*)", text.replace("\\\n", ""), re.MULTILINE)
    assert examples
    for example in examples:
        with COMMANDS[name].make_context(name, shlex.split(example)) as context:
            assert not context.args
    flags = [p.opts[0] for p in COMMANDS[name].params if p.param_type_name == "option"]
    listed = re.findall(r"^  (--[\w-]+)(?= [A-Z/\[ ]| rate|$)", text, re.MULTILINE)
    assert sorted(listed) == sorted(flags)


def test_the_list_of_commands_cuts_no_summary_short(cli):
    assert "..." not in cli("--help").stdout.split("Commands:")[1]


def test_every_command_is_in_one_section_of_the_help(cli):
    listed = re.findall(r"^  (\w+)  ", cli("--help").stdout, re.MULTILINE)
    assert sorted(listed) == sorted(command.name for command in app.registered_commands)


def test_plan_starts_with_six_options(cli):
    first = cli("plan --help").stdout.split("Start with:\n")[1].split("\n\n")[0]
    flags = re.findall(r"^  --(\w+)", first, re.MULTILINE)
    assert flags == ["speed", "ttft", "rate", "gpu", "cloud", "price"]


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("fro", "frontier"),
        ("plan deeps", "deepseek-v3 deepseek-v4-flash deepseek-v4-pro deepseek-chat"),
        ("estimate deeps", "deepseek-v3 deepseek-v4-flash deepseek-v4-pro"),
        ("plan qwen3-8b --max-g", "--max-gpus"),
        ("plan qwen3-8b --gpu h100,h1", "h100,h100-nvl h100,h100-pcie"),
        ("plan qwen3-8b --role s", "split"),
        ("estimate qwen3-8b --kv fp", "fp8 fp4"),
        ("show mi32", "mi325x"),
        ("plan ./mine", ""),
    ],
)
def test_bash_completes(tmp_path, typed, offered):
    program = tmp_path / "planner"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m planner "$@"\n')
    program.chmod(0o755)
    script = f"""
        eval "$(_PLANNER_COMPLETE=source_bash "$0")"
        COMP_WORDS=(planner {typed}) COMP_CWORD={len(typed.split())}
        _planner_completion "$0" && echo "${{COMPREPLY[@]}}"
    """
    result = subprocess.run(["bash", "-c", script, program], capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, offered)
