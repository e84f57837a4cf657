"""What users stored with a release opens whole in this one. No prediction is pinned."""

import tomllib

import pytest

import planner
from tests.released.releases import each_file, read_json

NAMES = ("name", "model_title")


def lost(saved, loaded, place=""):
    """The places whose saved value is gone or changed. More keys may have come."""
    if isinstance(saved, dict) and isinstance(loaded, dict):
        return [
            spot
            for key, value in saved.items()
            for spot in lost(value, loaded.get(key, ...), f"{place}.{key}")
        ]
    if isinstance(saved, list) and isinstance(loaded, list) and len(saved) == len(loaded):
        pairs = enumerate(zip(saved, loaded, strict=True))
        return [spot for i, pair in pairs for spot in lost(*pair, f"{place}[{i}]")]
    return [] if saved == loaded else [f"{place}: {saved!r} became {loaded!r}"]


def read_toml(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def test_a_loss_is_seen_and_an_addition_is_not():
    saved = {"a": [{"b": 1, "c": None}]}
    assert lost(saved, {"a": [{"b": 1, "c": None, "new": 2}], "more": 3}) == []
    assert len(lost(saved, {"a": [{"b": 2}]})) == 2
    assert len(lost(saved, {"a": []})) == 1


@each_file("plans/*.json")
def test_a_plan_opens_whole_and_can_be_saved_again(release, file, tmp_path):
    plan = planner.load_plan(file)
    assert lost(read_json(file), plan.model_dump(mode="json")) == []
    (tmp_path / "again.json").write_text(plan.model_dump_json(), encoding="utf-8")
    assert planner.load_plan(tmp_path / "again.json") == plan


@each_file("plans/*.json")
def test_a_plan_gives_a_report(release, file, tmp_path):
    planner.save_report(tmp_path / "plan.md", plan=planner.load_plan(file))
    report, saved = (tmp_path / "plan.md").read_text(encoding="utf-8"), read_json(file)
    assert all(pool["kv_dtype"] in report for pool in saved["pools"])
    assert any(service[key] in report for service in saved["services"] for key in NAMES)


@each_file("plans/*.json")
def test_a_plan_is_launched_or_refused_with_a_reason(release, file):
    """An engine's rules may have been corrected since, but a refusal is never a crash."""
    try:
        launch = planner.launch(file)
    except planner.InputError as refusal:
        assert refusal.cause
        assert "unknown key" not in refusal.cause
    else:
        assert isinstance(launch, planner.Launch)


@each_file("plans/simple-*.json")
def test_a_simple_plan_still_launches_replays_and_is_kept(release, file, cli):
    (pool,) = read_json(file)["pools"]
    script = cli(f"launch {file}")
    assert script.exit_code == 0, script.output
    assert pool["engine"] in script.stdout

    replay = planner.replay(file, trace="data/trace.csv")
    (replayed,) = replay.deployment.pools
    assert (replayed.gpus, replayed.batch) == (pool["gpus"], pool["batch"])

    kept = cli(f"whatif {pool['model']} --keep {file} --speed 10 --vary rate=0.1,0.2")
    assert kept.exit_code == 0, kept.output


@each_file("models/*.toml")
def test_a_model_file_opens_whole_and_is_estimated(release, file):
    assert lost(read_toml(file), planner.show(file).model_dump(mode="json")) == []
    assert planner.estimate(file, gpu="h200", engine="custom").fits


@each_file("gpus/*.toml")
def test_a_gpu_file_opens_whole_and_is_estimated(release, file):
    saved = read_toml(file)
    saved["aliases"] = [{"name": a} if isinstance(a, str) else a for a in saved.get("aliases", [])]
    assert lost(saved, planner.show(file).model_dump(mode="json")) == []
    assert planner.estimate("models/dense.toml", gpu=file).fits


@each_file("scenarios/*.toml")
def test_a_scenario_asks_the_same_question_and_has_a_plan(release, file):
    plan = planner.plan(file)
    assert plan.pools
    asked = read_json(f"plans/scenario-{file.stem}.json")["services"]
    for saved, service in zip(asked, plan.services, strict=True):
        assert (service.name, service.model) == (saved["name"], saved["model"])
        assert service.targets.model_dump(include=set(saved["targets"])) == pytest.approx(
            saved["targets"]
        )
        for key in ("input", "output"):
            assert getattr(service.workload, key) == pytest.approx(saved["workload"][key])


@each_file("calibration.toml")
def test_a_calibration_opens_whole_and_changes_the_prediction(release, file):
    saved = read_toml(file)
    question = {"gpu": saved["gpu"], "engine": saved["engines"][0], "role": "both"}
    plan = planner.plan(saved["model"], speed=30, calibration=file, **question)
    assert lost(saved, plan.inputs.calibration.model_dump(mode="json")) == []
    calibrated = planner.estimate(saved["model"], calibration=file, **question)
    assert calibrated.tpot_ms != planner.estimate(saved["model"], **question).tpot_ms


@each_file("catalogue.json")
def test_the_catalogue_keeps_the_names_that_a_scenario_may_hold(release, file):
    was = read_json(file)
    assert all(isinstance(planner.show(name), planner.ModelFacts) for name in was["models"])
    assert all(isinstance(planner.show(name), planner.Gpu) for name in was["gpus"])
    assert set(was["scenarios"]) <= set(planner.catalogue().scenarios)


@each_file("plans/simple-vllm.json")
def test_an_older_plan_gains_the_figures_that_it_implies(release, file):
    saved = read_json(file) | {"cost_per_month": None}
    saved["pools"][0]["prefix_hit"] = None
    saved["pools"][0]["workload"]["prefix_hit"] = 0.25
    plan = planner.Plan.model_validate(saved)
    assert plan.pools[0].prefix_hit == 0.25
    assert plan.cost_per_month == pytest.approx(730 * saved["cost_per_hour"])
