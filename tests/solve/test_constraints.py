"""Each named constraint is live in CP-SAT: with presolve off, only it keeps the answer right."""

import pytest

from planner.physics.datasheet import Datasheet
from planner.question.scenario import question_of
from planner.solve import constraints, space
from planner.solve.solver import Solver, solve

COMMON = {"engine": "vllm", "kv": "bf16", "role": "both", "chunk_tokens": 8192, "tp": "1,2"}
COMMON |= {"gpu": "h100,l40s", "price": "h100=4,l40s=1", "users": 24, "pp": 1}
BINDING = {
    "memory": {"input": 30_000},
    "speed": {"speed": 80},
    "first_token": {"ttft": "200ms"},
    "bandwidth": {"tp": 2, "link_load": 0.05},
    "demand": {"users": 100},
    "stock": {"stock": "l40s=1", "users": 60},
    "budget": {"budget": 1.5, "users": 60},
    "power": {"power": 0.5, "users": 60},
}


def remove(name, monkeypatch):
    others = tuple(own for own in constraints.CONSTRAINTS if own.name != name)
    monkeypatch.setattr(constraints, "CONSTRAINTS", others)


@pytest.mark.parametrize("name", [own.name for own in constraints.CONSTRAINTS])
def test_without_a_constraint_the_answer_breaks_it(name, monkeypatch):
    monkeypatch.setattr(space, "MAX_BATCH", 48)
    question = question_of("llama-3.1-8b", COMMON | BINDING[name])
    question = question.model_copy(update={"presolve": False})
    kept = solve([question], Datasheet())
    remove(name, monkeypatch)
    found = Solver([question], Datasheet())
    assert kept is None or found.optimum(found.limits, presolve="off").cost < kept.cost
    with pytest.raises(RuntimeError, match=rf"fails the check of \('{name}',\)"):
        found.checked(found.optimum(found.limits), found.limits)


def test_presolve_reads_the_same_declarations_and_the_check_does_not(monkeypatch):
    remove("speed", monkeypatch)
    question = question_of("llama-3.1-8b", {"gpu": "h200", "speed": 60, "role": "both"})
    with pytest.raises(RuntimeError, match=r"fails the check of \('speed'"):
        Solver([question], Datasheet()).plan()
