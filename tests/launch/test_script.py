"""The printed script, run by a real bash in which every program only records its call."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

import planner
from planner.engines.launching.words import yaml_text
from planner.features.launch import shell
from planner.features.launch.script import launch_script
from tests.launch.plans import ENGINES, launches, plan_of, pool

BASH = shutil.which("bash")
pytestmark = pytest.mark.skipif(not BASH or sys.platform == "win32", reason="needs bash")

PROGRAMS = ["vllm", "sglang", "trtllm-serve", "srun", "vllm-router", "python3", "planner", "caddy"]
STUB = f'#!{BASH}\nprintf "%s\\0" "${{0##*/}}" "$@" > "$CALLS/$$"; env -0 > "$CALLS/$$.env"\n'
ODD_NAMES = [
    'it\'s "a" b',
    "$(touch made) `touch made` ${PATH} $HOME !! \\",
    "one\ntouch made\nEND_OF_FILE\n: x # y",
    "模型 \x1b[31m\t*",
]


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    """Runs a script, and gives its calls as (argv, environment) and its folder."""
    programs = tmp_path_factory.mktemp("bin")
    for name in PROGRAMS:
        (programs / name).write_text(STUB)
        (programs / name).chmod(0o755)

    def run(script, **variables):
        folder, calls = tmp_path_factory.mktemp("node"), tmp_path_factory.mktemp("calls")
        env = {"PATH": f"{programs}:{os.defpath}", "CALLS": str(calls), **variables}
        done = subprocess.run(
            [BASH], input=f"{script}\nwait\n".encode(), cwd=folder, env=env, capture_output=True
        )
        found = [
            (words(path.with_suffix("")), dict(pair.split("=", 1) for pair in words(path)))
            for path in calls.glob("*.env")
        ]
        return found, folder, done.stderr.decode()

    return run


def words(path):
    return path.read_bytes().decode().split("\0")[:-1]


def check_node(bash, launch, node):
    values = {name: f"{name.lower()}.invalid" for name in launch.variables}

    def filled(text):
        for name, value in values.items():
            text = text.replace(f"${{{name}}}", value)
        return text

    script = launch_script(launch)
    names = [line[:-4] for line in script.splitlines() if line.endswith("() {")]
    calls, folder, errors = bash("\n".join([script, *names]), NODE=str(node), **values)
    own = [
        each
        for each in (*launch.commands, *launch.routers, *launch.front_doors)
        if each.node == node
    ]
    expected = [(*getattr(each, "launcher", ()), *each.argv) for each in own]
    expected += [argv for test in launch.benchmarks for argv in (test.argv, test.calibrate) if argv]
    assert errors == ""
    assert sorted(argv for argv, _ in calls) == sorted([*map(filled, argv)] for argv in expected)
    for process, argv in zip(own, expected, strict=False):
        wanted = {name: filled(value) for name, value in process.env.items()}
        assert any(a == [*map(filled, argv)] and wanted.items() <= e.items() for a, e in calls)
        for file, text in process.files.items():
            assert (folder / file).read_text() == filled(text)
    assert {path.suffix for path in folder.iterdir()} <= {".yaml", ".caddyfile"}
    assert script.isascii()


@pytest.mark.parametrize("engine", ENGINES)
def test_each_node_starts_exactly_its_own_commands(bash, engine):
    for launch in launches(engine)[::4]:
        for node in {0, len(launch.nodes) - 1, *(router.node for router in launch.routers)}:
            check_node(bash, launch, node)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_an_odd_name_stays_one_word(bash, engine, name):
    shared = {"engine": engine, "service": name, "tp": 4, "replicas": 2}
    pools = [pool("qwen3-32b", "h100", role=role, **shared) for role in ("prefill", "decode")]
    titled = [each.model_copy(update={"gpu_title": name}) for each in pools]
    launch = planner.launch(plan_of(*titled), checkpoint={name: name}, listen="0.0.0.0")
    assert all(name in each.argv for each in (*launch.commands, *launch.benchmarks))
    check_node(bash, launch, 0)


@pytest.mark.parametrize("name", [*ODD_NAMES, "yes", "1e3", "a: [b"], ids=range(7))
def test_an_odd_name_stays_one_yaml_string(bash, name):
    lines = shell.heredoc("f.yaml", yaml_text({"name": name, "host": "${HOST}:80"}), ["HOST"])
    _, folder, _ = bash("\n".join(lines), HOST="node")
    assert [path.name for path in folder.iterdir()] == ["f.yaml"]
    assert yaml.safe_load((folder / "f.yaml").read_text()) == {"name": name, "host": "node:80"}


def test_nothing_starts_without_a_variable_that_it_needs(bash):
    launch = planner.launch(plan_of(pool("mixtral-8x7b", "b200", weight_dtype="fp4")))
    calls, _, errors = bash(launch_script(launch))
    assert calls == []
    assert "CHECKPOINT" in errors


def test_the_front_door_does_not_open_with_an_empty_key(bash):
    launch = planner.launch(plan_of(pool("qwen3-8b", "h100")), listen="0.0.0.0")
    calls, _, errors = bash(launch.text, API_KEY="")
    assert [argv[0] for argv, _ in calls] == ["vllm"]
    assert "API_KEY" in errors


def test_the_script_is_the_same_at_any_width(bash, cli, monkeypatch, tmp_path):
    (tmp_path / "plan.json").write_text(plan_of(pool("qwen3-32b", "h100", tp=2)).model_dump_json())
    line = f"launch {tmp_path}/plan.json --checkpoint '/models/[bold]{'long ' * 40}'"
    wide = cli(line).stdout
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert cli(line).stdout == wide
    ((argv, _),), _, _ = bash(wide)
    assert argv == json.loads(cli(f"{line} --json").stdout)["commands"][0]["argv"]
