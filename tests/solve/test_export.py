"""Solvers other than CP-SAT read the exported model, and find the plan's cost."""

import math

import pytest
from ortools.linear_solver.python import model_builder

import planner
from planner.solve.model import Model
from tests.api.test_pools_and_fleets import fleet, service

QWEN = {"gpu": "h100,h200", "speed": 30, "ttft": "1s"}
QUESTIONS = {
    "one pool": ("qwen3-32b", {**QWEN, "rate": 50, "role": "both"}),
    "separate pools": ("qwen3-32b", {**QWEN, "rate": 50, "role": "split"}),
    "users": ("qwen3-32b", {**QWEN, "users": 500, "role": "split", "budget": 500, "power": 90}),
    "mixed types": ("qwen3-32b", {**QWEN, "rate": 50, "stock": "h100=24,h200=56"}),
    "no demand": ("qwen3-32b", QWEN),
    "a fleet": ("shared-cluster", {}),
}


def solved(path, solver_name):
    model, solver = model_builder.Model(), model_builder.Solver(solver_name)
    assert model.import_from_mps_file(str(path))
    solver.set_solver_specific_parameters("limits/gap = 0")
    assert solver.solve(model) == model_builder.SolveStatus.OPTIMAL
    return solver.objective_value, [row.name for row in model.get_linear_constraints()]


@pytest.mark.parametrize("name", QUESTIONS)
def test_scip_finds_the_same_cost(name, tmp_path):
    model, options = QUESTIONS[name]
    plan = planner.plan(model, export=tmp_path / "model.mps", **options)
    cost, rows = solved(tmp_path / "model.mps", "scip")
    assert cost == pytest.approx(plan.cost_per_hour, rel=1e-7)
    named = ["memory", "speed", "first_token", "bandwidth"] + ["demand"] * (name != "no demand")
    named += {"users": ["budget", "power"], "mixed types": ["stock"]}.get(name, [])
    assert [own for own in named if not any(row.startswith(own) for row in rows)] == []


def test_any_name_of_a_service_can_be_read_back(tmp_path):
    services = [service(name, model="qwen3-8b", rate=3) for name in ("* é RHS", "* è RHS")]
    plan = planner.plan(fleet(tmp_path, services, ""), gpu="h100", export=tmp_path / "a.mps")
    assert solved(tmp_path / "a.mps", "scip")[0] == pytest.approx(plan.cost_per_hour)


def test_an_export_replaces_no_input_and_comes_only_with_a_model(cli, tmp_path):
    (prices := tmp_path / "prices.csv").write_text("gpu,price\nh100,2\n")
    asked = f"plan qwen3-8b --gpu h100 --rate 2 --speed 20 --prices {prices} --export"
    assert "own files" in cli(f"{asked} {prices}").stderr
    assert "--percentile" in cli(f"{asked} {tmp_path}/a.mps --percentile 99").stderr
    assert cli(f"{asked} {tmp_path}/a.mps --budget 1").exit_code == 1
    assert [path.name for path in tmp_path.iterdir()] == ["prices.csv"]


SMALL = {"gpu": "h100,l40s", "engine": "vllm", "kv": "bf16", "tp": "1,2", "pp": 1}
SMALL |= {"role": "both", "chunk_tokens": 2048, "input": 8000}


def without_rows(path, prefix):
    """The optimum that SCIP finds with these rows of the export lifted."""
    model, solver = model_builder.Model(), model_builder.Solver("scip")
    assert model.import_from_mps_file(str(path))
    rows = [row for row in model.get_linear_constraints() if row.name.startswith(prefix)]
    assert rows
    for row in rows:
        row.upper_bound = math.inf
    assert solver.solve(model) == model_builder.SolveStatus.OPTIMAL
    return solver.objective_value


def test_with_no_presolve_the_speed_and_memory_rows_do_the_work(tmp_path):
    asked, path = SMALL | {"speed": 15, "users": 300}, tmp_path / "model.mps"
    plan = planner.plan("llama-3.1-8b", presolve=False, export=path, **asked)
    assert plan.cost_per_hour == planner.plan("llama-3.1-8b", **asked).cost_per_hour
    assert solved(path, "scip")[0] == pytest.approx(plan.cost_per_hour)
    assert without_rows(path, "speed") < plan.cost_per_hour * 0.99
    assert without_rows(path, "memory") < plan.cost_per_hour * 0.99


def test_the_export_has_the_pools_that_lost_too(tmp_path):
    plan = planner.plan("qwen3-32b", speed=30, export=tmp_path / "model.mps")
    names = {word for word in (tmp_path / "model.mps").read_text().split() if word[:4] == "use_"}
    assert len({name.split("_both_")[1].split("_")[0] for name in names}) > 5 > len(plan.pools)


def test_no_presolve_refuses_a_large_question_and_says_what_to_pin(cli):
    refused = cli("plan deepseek-v3 --speed 20 --no-presolve")
    assert refused.exit_code == 2
    assert "--no-presolve: this question has over 50,000 columns" in refused.stderr
    assert "Pin some of --gpu" in " ".join(refused.stderr.split())
    assert "--requests" in cli("plan qwen3-8b --requests 1000 --no-presolve").stderr


def test_an_export_has_mixed_pools_even_where_none_is_chosen(tmp_path):
    asked = SMALL | {"speed": 15, "users": 50, "mix": True, "price": "h100=1,l40s=1"}
    plan = planner.plan("llama-3.1-8b", export=(path := tmp_path / "model.mps"), **asked)
    cost, rows = solved(path, "scip")
    assert (len(plan.pools), cost) == (1, pytest.approx(plan.cost_per_hour))
    assert any(row.endswith("mixed") for row in rows)


@pytest.mark.parametrize("asked", [{}, {"maximize": "users", "max_gpus": 2}])
@pytest.mark.parametrize(("presolve", "level"), [(True, "dominance"), (False, "off")])
def test_no_cost_bound_shortens_the_model_of_the_answer(monkeypatch, asked, presolve, level):
    levels, minimize = [], Model.minimize

    def watched(model, *arguments, **settings):
        levels.append(model._problem.presolve)
        return minimize(model, *arguments, **settings)

    monkeypatch.setattr(Model, "minimize", watched)
    monkeypatch.setattr("planner.solve.explain.answer.explained", lambda solver, plan: plan)
    planner.plan("qwen3-8b", speed=30, presolve=presolve, **SMALL | {"gpu": "h100"} | asked)
    # With presolve on, the search for a maximum may use cost bounds. Its plan may not.
    assert set(levels[-2:] if presolve and asked else levels) == {level}
