"""A program that follows a release's user docs keeps working. Printed output may change."""

import re
from importlib import import_module

import pytest
import typer

import planner
from planner.cli import app
from tests import manual
from tests.released.documented import key_paths, pages
from tests.released.releases import documented

TODAY = pages()
# Examples that CHANGELOG.md changes: the old words, the new ones, and what it says of them.
UPGRADES = {
    # The page sets two hosts, and with a dense model aggregated the plan takes three.
    "docs/guides/deploy.md": (
        "--rate 10 --engine vllm",
        "--rate 10 --engine vllm --layouts all --no-whole-instances",
        "--layouts all",
    ),
    # The page calibrates the GPU type that the plan before it chose.
    "docs/tutorial.md": ("--gpu h200 --calibration", "--gpu h100 --calibration", "plans change"),
}


def not_run_today(blocks):
    """Drop the commands that today's manual runs too, unless they read or write a file."""
    today = {line for page in TODAY.values() for _, block in page for line in block.splitlines()}
    repeats = {line for line in today if re.fullmatch(r"planner (?:(?!\.[a-z]|>|--out).)*", line)}
    for language, block in blocks:
        yield language, "".join(f"{line}\n" for line in block.splitlines() if line not in repeats)


@pytest.mark.parametrize(("page", "blocks"), documented("pages"))
def test_a_released_page_can_be_followed(follow, root, page, blocks):
    if blocks == TODAY.get(page):
        pytest.skip("today's page has the same blocks, and tests/test_docs.py runs them")
    if page in UPGRADES:
        old, new, step = UPGRADES[page]
        assert step in (root / "CHANGELOG.md").read_text("utf-8")
        blocks = [(kind, block.replace(old, new)) for kind, block in blocks]
    follow(not_run_today(blocks))


def test_printed_output_may_change_but_the_exit_status_may_not(follow):
    too_few = "$ planner plan deepseek-v3 --gpu h200 --speed 20 --max-gpus 2\n"
    follow(manual.without_output([("console", too_few + "No plan: in other words.\n")]))
    with pytest.raises(AssertionError, match="--max-gpus 2"):
        follow(manual.without_output([("console", too_few + "Cheapest: 2 × H200\n")]))


@pytest.mark.parametrize(("command", "flags"), documented("flags"))
def test_a_command_keeps_its_documented_flags(command, flags):
    parameters = typer.main.get_command(app).commands[command].params
    accepted = {flag for option in parameters for flag in (*option.opts, *option.secondary_opts)}
    assert set(flags.split()) - accepted == set()


@pytest.mark.parametrize(("answer", "keys"), documented("keys"))
def test_an_answer_keeps_its_documented_json_keys(answer, keys):
    assert set(keys.split()) - key_paths(getattr(planner, answer)) == set()


@pytest.mark.parametrize(("module", "names"), documented("python"))
def test_a_module_keeps_its_documented_names(module, names):
    assert [name for name in names.split() if not hasattr(import_module(module), name)] == []
