"""Each flag of each command changes the answer's figures, or the answer names it as having none."""

import json
import shlex
import shutil
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest
import typer.main
from typer.testing import CliRunner

import planner
from planner.cli import app
from planner.features.accuracy import validate
from planner.question.options import PLAN
from planner.question.scenario import question_of
from planner.solve import problem
from planner.spec import errors
from tests.cli import samples
from tests.measure.conftest import PaperBench

PROGRAM = typer.main.get_command(app)
FLAGS = {
    name: [own for p in command.params for own in p.opts if own.startswith("--")]
    for name, command in PROGRAM.commands.items()
    # It prints no answer, and hands its flags on to `plan`.
    if name != "explore"
}
ECHOES = {"services", "service", "targets", "workload", "inputs", "point", "requirements"}
ECHOES |= {
    "assumptions",
    "notes",
    "remarks",
    "rests_on",
    "command",
    "asked",
    "warnings",
    "kv_dtype",
    "weight_dtype",
}
"""The keys that say the question again, or are prose."""


class Seen(NamedTuple):
    status: int
    text: str
    written: dict[str, int]
    """The size of each file."""
    handed_on: set[object]


def parts(line):
    """The argument, under "", and each flag's value."""
    found, flag = {}, ""
    for word in shlex.split(line):
        if word.startswith("--"):
            found[flag := word] = None
        else:
            found[flag] = word
    return found


def samples_in(command, text):
    """Each line's flag, its own words, and those beside it."""
    switches = {
        own for p in PROGRAM.commands[command].params if getattr(p, "is_flag", 0) for own in p.opts
    }
    for words in filter(None, map(shlex.split, text.splitlines())):
        flag = words[0] if words[0] in FLAGS[command] else words[0].replace("--no-", "--")
        count = 1 if flag in switches else 2
        yield flag, shlex.join(words[:count]), shlex.join(words[count:])


@cache
def samples_of(command):
    text = f"{samples.SHARED}\n{samples.OWN.get(command, '')}"
    return {flag: words for flag, *words in samples_in(command, text)}


def words_of(command, *lines):
    merged = {
        flag: own for line in (samples.BASES[command], *lines) for flag, own in parts(line).items()
    }
    has_hours = command == "schedule" and merged.get("--hourly") != "office"
    if has_hours and merged.pop("--rate", None) == "!":
        merged["--hourly"] = "!"
    words = [command, *filter(None, [merged.pop("", None)])]
    for flag, value in merged.items():
        for each in value.split(",") if flag == "--metrics" else [value]:
            words += [] if each == "!" else filter(None, [flag, each])
    return tuple(words)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A time limit, a device or a search's seed need not change a figure, so it is watched."""
    handed_on = set()

    def watched(make):
        return lambda value: handed_on.add(value) or make(value)

    @cache
    def run(words):
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        handed_on.clear()
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        text = result.stderr if result.exit_code == 2 else result.stdout
        written = {path.as_posix(): path.stat().st_size for path in Path("out").iterdir()}
        return Seen(result.exit_code, text, written, {*handed_on})

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("effects"))
        # Building every command's flags takes longer than most of these answers.
        patch.setattr("typer.testing._get_command", lambda app: PROGRAM)
        # A flag must change the decision itself, so what is said around that is not worked out.
        patch.setattr("planner.solve.explain.answer.with_alternatives", lambda solver, plan: plan)
        patch.setattr("planner.solve.explain.answer.allowances", lambda question, timing: ())
        patch.setattr("planner.features.plan.frontier.STEPS", 2)
        patch.setattr("planner.solve.solver.Clock", watched(problem.Clock))
        patch.setattr("planner.features.whatif.search.Random", watched(Random))
        patch.setattr(
            "planner.features.measure.api.open_bench", watched(lambda device: PaperBench())
        )
        samples.write_files()
        yield run


def without(value, keys):
    if isinstance(value, dict):
        return {key: without(own, keys) for key, own in value.items() if key not in keys}
    if isinstance(value, list):
        return [without(own, keys) for own in value]
    if isinstance(value, float):
        return f"{value:.9g}"
    if isinstance(value, str):
        return [line for line in value.splitlines() if not line.startswith("#")]
    return value


def figures(seen, flag):
    answer = json.loads(seen.text) if seen.text.startswith("{") else seen.text
    return without(answer, ECHOES | {flag[2:].replace("-", "_")}), set(seen.written)


def is_named(flag, seen):
    return f"{flag} has no effect" in " ".join(seen.text.replace("\n#", " ").split())


def pair(run, command, own, beside):
    as_json = "" if own in ("--json", "--toml") else "--json"
    before, after = (run(words_of(command, beside, more, as_json)) for more in ("", own))
    assert before.status < 2, before.text
    assert after.status < 2, after.text
    return before, after


WITHOUT_EFFECT = [
    (command, *sample)
    for command, text in samples.WITHOUT_EFFECT.items()
    for sample in samples_in(command, text)
]
# Each of these has a test of its own below.
REFUSED = [("schedule", flag) for flag in ("--requests", "--deadline", "--users", "--people")]
APART = {*REFUSED, ("fit", "--out"), ("measure", "--overwrite")}
NEVER_USED = {("schedule", flag) for flag in ("--within",)}
# These commands make their question as `plan` does, where each option that they share is tested.
LIKE_PLAN = ("frontier", "launch", "whatif", "schedule", "capacity")
# One option of a service, one of the settings, and those that a command must read itself.
PASSED_ON = {"--speed", "--confidence", "--calibration", "--kernels"}
SHARED = {errors.flag(name) for name in PLAN} - PASSED_ON


def needs_a_run(command, flag):
    has_a_sample = flag in {name for name, *_ in samples_in(command, samples.OWN.get(command, ""))}
    is_repeat = command in LIKE_PLAN and flag in SHARED and not has_a_sample
    return not is_repeat and (command, flag) not in APART | NEVER_USED


@pytest.mark.parametrize(
    ("command", "flag"), [(c, flag) for c in FLAGS for flag in FLAGS[c] if needs_a_run(c, flag)]
)
def test_a_flag_changes_the_answer(run, command, flag):
    assert flag in samples_of(command), "Give it a line in tests/cli/samples.py."
    before, after = pair(run, command, *samples_of(command)[flag])
    if flag in ("--time-limit", "--device") or (command, flag) == ("whatif", "--seed"):
        assert after.handed_on - before.handed_on
    elif flag == "--timezone":
        assert json.loads(before.text)["timezone"] != json.loads(after.text)["timezone"]
    elif flag == "--no-presolve":
        assert after.written["out/a.mps"] > before.written["out/a.mps"]
    else:
        assert figures(before, flag) != figures(after, flag)
    assert not is_named(flag, after)


@pytest.mark.parametrize("command", LIKE_PLAN)
def test_a_command_makes_its_question_from_every_shared_option(run, command, monkeypatch):
    def refuse(self, model, options, *_):
        seen.update(options)
        raise planner.InputError("seen.")

    seen = {}
    monkeypatch.setattr("planner.question.scenario.Source.__init__", refuse)
    for flag in SHARED & set(FLAGS[command]) - {f for c, f in REFUSED if c == command}:
        seen.clear()
        words = words_of(command, *reversed(samples_of(command).get(flag, [flag])))
        CliRunner().invoke(app, words, catch_exceptions=False)
        assert flag in map(errors.flag, seen)


@pytest.mark.parametrize(("command", "flag", "own", "beside"), WITHOUT_EFFECT)
def test_a_flag_that_changes_nothing_is_named(run, command, flag, own, beside):
    before, after = pair(run, command, own, beside)
    assert figures(before, flag) == figures(after, flag)
    assert is_named(flag, after)


@pytest.mark.parametrize("sample", {own[0]: own for own in WITHOUT_EFFECT}.values(), ids=str)
def test_the_note_is_printed_too(run, sample):
    command, flag, own, beside = sample
    assert is_named(flag, run(words_of(command, beside, own)))


def test_a_flag_that_a_command_never_uses_has_such_a_note():
    assert {sample[:2] for sample in WITHOUT_EFFECT} >= NEVER_USED


@pytest.mark.parametrize(("command", "flag"), REFUSED)
def test_a_flag_that_cannot_apply_is_refused_by_name(run, command, flag):
    assert run(words_of(command, samples_of(command)[flag][0])).text.startswith(f"Error: {flag}: ")


def test_fit_writes_to_its_folder(run, monkeypatch):
    """The fit itself takes minutes."""
    monkeypatch.setattr(validate, "fit", lambda runs, out, progress: [Path(out) / "fitted"])
    assert str(Path("out/fitted")) in run(("fit", "runs.csv", "--out", "out")).text


def test_overwrite_replaces_the_tables_of_others(run):
    Path("theirs").mkdir()
    Path("theirs/h800_mla.csv").write_text("b,latency\n1,1\n")
    seen = [run(words_of("measure", "--out theirs", more)) for more in ("", "--overwrite")]
    assert [own.status for own in seen] == [2, 0]


@pytest.mark.parametrize("command", ["plan", "frontier", "whatif", "launch", "schedule"])
def test_a_scenarios_keys_are_named_and_its_warnings_shown(run, command):
    Path("idle.toml").write_text(
        'within = 0.3\n[[service]]\nmodel = "qwen3-8b"\nttft = 500.0\n'
        "[gpu.h100]\nreserved_price = 1\n"
    )
    seen = run(words_of(command, "idle.toml"))
    assert is_named("The scenario's within", seen)
    assert is_named("The scenario's reserved_price", seen) == (command != "schedule")
    assert "Warning: ttft = 500.0" in seen.text


@pytest.mark.parametrize("command", ["frontier", "whatif"])
def test_a_percentile_that_is_not_sized_for_is_named(run, command):
    Path("tail.toml").write_text('[[service]]\nmodel = "qwen3-8b"\npercentile = 99\n')
    assert is_named("The scenario's percentile", run(words_of(command, "tail.toml")))


def test_whatif_names_only_what_no_case_uses(run):
    idle = f"{samples.IDLE} --headroom 0.7"
    assert is_named("--headroom", run(words_of("whatif", idle)))
    assert not is_named("--headroom", run(words_of("whatif", idle, "--vary rate=20")))
    assert is_named("--within", run(words_of("whatif", "--vary within=0.1,0.2")))


def test_options_that_a_command_makes_up_are_not_named(run):
    saved = planner.plan("qwen3-8b", gpu="h100", tp=1, pp=1, role="decode", users=9)
    assert planner.whatif("qwen3-8b", keep=saved).assumptions == ()
    assert "no effect" not in run(words_of("audit", "--headroom 0.7 --rate 20", "--json")).text


def test_an_audits_scenario_keeps_its_margin_and_layouts(run):
    run(words_of("audit", "--out kept.toml --headroom 0.7 --layouts all --calibration slow.toml"))
    question = question_of("kept.toml", {})
    assert (question.service.targets.headroom, question.layouts) == (0.7, "all")
    assert question.correction.gpu == "h100"


@pytest.mark.parametrize("command", ["plan", "frontier", "whatif", "schedule", "replay"])
def test_a_logs_warning_comes_before_the_answer(run, command):
    beside = "--requests ! --trace log.csv" if command == "replay" else samples.LOG
    assert run(words_of(command, beside)).text.split("\n\n")[1].startswith("Warning: ")
