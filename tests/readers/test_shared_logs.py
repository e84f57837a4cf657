"""The logs of ../shared/cases have the values that their READMEs give."""

import pytest

import planner


@pytest.fixture
def cases(root):
    if not (folder := root.parent / "shared" / "cases").is_dir():
        pytest.skip("the cases are not beside this checkout")
    return folder


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("inputs/counted_rows.csv", {"rate": 2, "input": 1500, "output": 200}),
        (
            "reports/openai-usage-by-minute.csv",
            {
                "requests": 1072,
                "minutes": 30,
                "rate": 0.6,
                "input": 1234,
                "output": 297,
                "hit": 0.25,
            },
        ),
        ("defaults/rate-limited.csv", {"rate": 10, "input": 2000, "output": 300}),
        ("defaults/no-usage.csv", {"rate": 10, "input": 2000, "output": 300}),
        ("defaults/minutes-only.csv", {"rate": 5}),
        ("strangers/gateway-export.jsonl", {"requests": 3, "input": 900, "output": 120}),
        ("strangers/usage-buckets.jsonl", {"input": 2000, "output": 400, "hit": 0.75}),
        ("reports/anthropic-requests.jsonl", {"input": 34_610, "hit": 0.96}),
        ("reports/litellm-spend-logs.json", {"requests": 24, "input": 1407, "output": 268}),
        ("reports/repeated-usage-lines.jsonl", {"requests": 20, "input": 37_394}),
    ],
)
def test_a_log_has_its_right_figures(cases, name, right):
    facts = planner.show(cases / name)
    read = {
        "requests": facts.requests,
        "minutes": facts.duration_s / 60,
        "rate": round(facts.rate, 2),
        "input": round(facts.input.mean),
        "output": round(facts.output.mean),
        "hit": round(facts.prefix_reuse or 0, 2),
    }
    assert {key: read[key] for key in right} == right


def test_times_that_lost_their_hours_are_refused(cases):
    with pytest.raises(planner.InputError, match="lost the date and the hours"):
        planner.show(cases / "inputs/excel_minutes.csv")


def test_two_models_are_named_and_rejections_counted_apart(cases):
    facts = planner.show(cases / "inputs/two_models.csv")
    assert "turned away or lack a length: 3." in facts.warnings[1]
    assert all(word in facts.warnings[0] for word in ("tagger", "chat-large", "--trace-model"))


def test_a_bare_tpot_opens_with_a_warning(cases):
    assert any(
        "33.3ms" in note for note in planner.plan(cases / "inputs/bare_tpot.toml").assumptions
    )
