"""A note's kind is data: it survives a saved plan, and is never guessed from users' text."""

import json
import pickle

import pytest
import yaml

import planner
from planner.report.blocks import warnings_and_assumed


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("notes") / "bare.toml"
    path.write_text('[[service]]\nmodel = "qwen3-8b"\nrate = 1\nttft = 500.0\n', encoding="utf-8")
    return planner.plan(path, gpu="h100", tp=1)


def warned(plan):
    return [note.text for note in warnings_and_assumed(plan.assumptions)[0]]


@pytest.mark.parametrize("newer_keys", [(), ("warnings", "asked")])
def test_a_warning_is_still_one_in_a_saved_plan(plan, tmp_path, newer_keys):
    saved = json.loads(plan.model_dump_json())
    for key in newer_keys:
        del saved[key]
    (tmp_path / "plan.json").write_text(json.dumps(saved), encoding="utf-8")
    (warning,) = warned(planner.load_plan(tmp_path / "plan.json"))
    assert warning.startswith("Warning: ttft = 500.0")


def test_notes_are_plain_text_when_dumped_and_keep_their_kind_when_pickled(plan):
    assert yaml.safe_load(yaml.safe_dump(plan.model_dump()))["warnings"] == warned(plan)
    assert warned(pickle.loads(pickle.dumps(plan))) == warned(plan) != []


def test_a_name_that_reads_like_a_note_is_not_taken_for_one(tmp_path):
    prices = tmp_path / "Warning: it has no effect .csv"
    prices.write_text("gpu,price\nh100,2\n", encoding="utf-8")
    launch = planner.launch("qwen3-8b", rate=1, tp=1, prices=prices)
    assert any(prices.name in note for note in launch.plan.assumptions)
    assert warned(launch.plan) == []
    assert not any(prices.name in note for note in launch.notes)
