"""No output replaces an input or another output, and Ctrl-C is clean at any time."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import planner
from planner.cli import app
from tests.cli import samples

ENV = os.environ | {"PYTHONPATH": str(Path(planner.__file__).parents[1])}
SMALL = "--gpu h100 --speed 30 --engine vllm --role both --tp 1 --pp 1"
# For each command that writes: a question, and the inputs that it names.
QUESTIONS = {
    "plan": (f"model.toml {SMALL} --trace log.csv --prices one.csv", "model.toml log.csv one.csv"),
    "frontier": (f"model.toml {SMALL} --rate 2 --prices one.csv", "model.toml one.csv"),
    "replay": ("plan.json --trace log.csv", "plan.json log.csv"),
    "sweep": ("moe.toml --gpu gpu.toml", "moe.toml gpu.toml"),
    "audit": ("serve.sh --gpu gpu.toml --rate 1", "serve.sh gpu.toml"),
    "calibrate": ("runs.csv --model qwen3-8b --gpu h100", "runs.csv"),
}
OUTPUTS = {
    name: [p.opts[0] for p in command.params if p.metavar == "FILE" and "write" in p.help.lower()]
    for name, command in typer.main.get_command(app).commands.items()
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, root):
    monkeypatch.chdir(tmp_path)
    shutil.copy(root / "models/qwen3-8b.toml", "model.toml")
    shutil.copy(root / "models/qwen3-30b-a3b.toml", "moe.toml")
    shutil.copy(root / "hardware/h100.toml", "gpu.toml")
    Path("log.csv").write_text("t_s,in,out\n0,900,90\n5,900,90\n")
    Path("serve.sh").write_text(samples.SERVER)
    for name in ("one.csv", "runs.csv"):
        Path(name).write_text(samples.FILES[name])


def test_every_command_that_writes_a_file_is_tried():
    assert {name for name, flags in OUTPUTS.items() if flags} == set(QUESTIONS)


@pytest.mark.parametrize(
    ("command", "flag"), [(name, flag) for name, flags in OUTPUTS.items() for flag in flags]
)
def test_no_output_replaces_an_input(cli, command, flag):
    question, inputs = QUESTIONS[command]
    if flag == "--export":
        # Replays choose the plan for a log of requests, so only totals have a model to write.
        Path("log.csv").write_text("t_s,requests,in,out\n0,5,900,90\n60,5,900,90\n")
    if command == "replay":
        plan = planner.plan("qwen3-8b", gpu="h100", rate=1, role="both", engine="vllm")
        Path("plan.json").write_text(plan.model_dump_json())
    for name in inputs.split():
        before = Path(name).read_bytes()
        result = cli(f"{command} {question} {flag} ./{name}")
        assert (result.exit_code, Path(name).read_bytes()) == (2, before)
        causes = ("own files", "is no calibration", "is not a scenario that audit wrote")
        assert any(cause in result.stderr for cause in causes)


def test_an_input_is_known_under_another_name(cli):
    Path("link.csv").symlink_to("gpu.toml")
    Path("hard.csv").hardlink_to("gpu.toml")
    for name in ("link.csv", "hard.csv"):
        assert "own files" in cli(f"sweep qwen3-30b-a3b --gpu gpu.toml --csv {name}").stderr


@pytest.mark.parametrize(
    ("command", "first", "second"),
    [(name, *pair) for name, flags in OUTPUTS.items() for pair in itertools.combinations(flags, 2)],
)
def test_two_outputs_cannot_share_a_file(cli, command, first, second):
    result = cli(f"{command} {QUESTIONS[command][0]} {first} x {second} ./x")
    assert (result.exit_code, Path("x").exists()) == (2, False)
    assert "is also the file of" in result.stderr


def test_a_report_cannot_take_the_place_of_standard_output():
    command = [sys.executable, "-m", "planner", "plan", "qwen3-8b", "--json", "--csv", "x"]
    with Path("x").open("w") as output:
        ended = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, env=ENV, check=False)
    assert (ended.returncode, b"standard output" in ended.stderr) == (2, True)


def test_only_out_replaces_a_calibration_of_something_else(cli):
    Path("other.csv").write_text(samples.FILES["runs.csv"].replace("h100", "h200"))
    first, other = "calibrate runs.csv --gpu h100", "calibrate other.csv --gpu h200"
    assert "replaces" not in cli(f"{first} --model qwen3-8b").stdout
    assert "replaces" in json.dumps(cli(f"{first} --model qwen3-8b --json").json["remarks"])
    before = (path := Path("calibration.toml")).read_text()
    refused = cli(f"{other} --model qwen3-8b")
    assert (refused.exit_code, path.read_text()) == (2, before)
    assert "qwen3-8b on h100 with vllm" in refused.stderr
    assert cli(f"{other} --model qwen3-8b --out {path}").exit_code == 0
    assert "h200" in path.read_text()


INTERRUPTING = """
import atexit, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(*_):
    signal.raise_signal(signal.SIGINT)
def disguised():
    try:
        interrupt()
    except KeyboardInterrupt as error:
        raise ImportError("initialization failed") from error
def in_a_finaliser():
    type("Doomed", (), {{"__del__": interrupt}})()
def at_exit():
    atexit.register(interrupt)
class Finder:
    def find_spec(self, name, *_):
        if name == "{module}":
            {how}()
sys.meta_path.insert(0, Finder())
sys.argv[1:] = ["show", "qwen3-8b"]
runpy.run_module("planner", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("typer", "interrupt"),
        ("lazy_loader", "interrupt"),
        ("numpy", "disguised"),
        ("typer", "in_a_finaliser"),
        ("typer", "at_exit"),
    ],
)
def test_ctrl_c_gives_130_and_no_traceback(module, how):
    command = [sys.executable, "-c", INTERRUPTING.format(module=module, how=how)]
    ended = subprocess.run(command, capture_output=True, env=ENV, check=False)
    assert (ended.returncode, ended.stderr) == (130, b"")
