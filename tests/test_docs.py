"""The manual's commands, examples, files and links work, and its output is today's."""

import re
from pathlib import Path

import pytest

import planner

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text(encoding="utf-8"))]


COMMANDS = [
    line.split("#")[0].removeprefix("planner ")
    for block in blocks("sh")
    for line in block.splitlines()
    if line.startswith("planner ")
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(cli, command):
    assert cli(command).exit_code == (1 if "--points" in command else 0)


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.splitlines()[0])
def test_printed_output_is_what_the_command_prints(cli, block):
    command, output = block.removeprefix("$ planner ").split("\n", 1)
    assert cli(command).stdout == output


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: block.splitlines()[2][:40])
def test_a_python_example_runs(block):
    exec(block, {})


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block[:12])
def test_a_file_is_read(block, tmp_path):
    path = tmp_path / "example.toml"
    path.write_text(block, encoding="utf-8")
    if "[[service]]" in block:
        assert planner.plan(path).status == "optimal"
    else:
        assert planner.show(path).name == "example"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
