"""Conversations, people, and money with a period."""

import pytest

import planner
from planner.features.whatif.blocks import whatif_page
from planner.question.writing import scenario_text
from planner.report import markdown, words
from planner.spec.errors import InputError

SMALL = {"gpu": "h100", "engine": "vllm", "role": "both", "speed": 30, "tp": 1, "pp": 1}


def plan(**options):
    return planner.plan("qwen3-8b", **SMALL | options)


def heading(found):
    return words.question(found.services[0])


def test_conversations_are_their_turns_as_a_rate():
    found = plan(conversations="432k/day", turns=4)
    assert found.pools == plan(rate=20, turns=4).pools
    assert found.requests_per_s == 20
    assert "432k conversations a day (20 req/s)" in heading(found)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"conversations": "300k/day"}, "needs --turns"),
        ({"conversations": 3e5, "turns": 4}, "has no period"),
        ({"conversations": "9/day", "turns": 4, "rate": 1}, "not both"),
        ({"people": 9, "users": 9}, "not both"),
        ({"people": 9, "role": "prefill"}, "wait on decoding"),
        ({"budget": "3000/week"}, "per hour, day or month"),
        ({"budget": "3/s"}, "per hour, day or month"),
    ],
)
def test_bad_demands_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan(**options)


@pytest.mark.parametrize(
    ("budget", "said"),
    [
        ("$7,300/month", "at most $7,300 a month"),
        ("240/day", "at most $240.00 a day ($7,300 a month)"),
        (10, "at most $10.00 an hour ($7,300 a month)"),
    ],
)
def test_a_budget_is_said_in_its_period(budget, said):
    found = plan(rate=1, budget=budget)
    assert found.services[0].targets.budget == pytest.approx(10)
    assert said in heading(found)


@pytest.mark.parametrize(
    "demand", ['conversations = "1M/day"\nturns = 4\nhourly = "office"', "people = 2000"]
)
def test_each_remedy_is_spelt_as_asked_and_gives_a_plan(tmp_path, demand):
    file = tmp_path / "bot.toml"
    file.write_text(f'budget = "3000/month"\n[[service]]\nmodel = "qwen3-8b"\n{demand}\n')
    remedies = [change.advice.changes for change in planner.plan(file, **SMALL).relaxations]
    assert [name for changes in remedies for name in changes] == [demand.split()[0], "budget"]
    assert remedies[1]["budget"].endswith("/month")
    for changes in remedies:
        assert planner.plan(file, **SMALL | changes).pools


def test_a_written_scenario_keeps_its_periods():
    text = scenario_text("qwen3-8b", {"conversations": "9k/day", "turns": 2, "budget": "3k/month"})
    assert 'conversations = "9k/day"' in text
    assert 'budget = "3k/month"' in text


def test_people_who_think_need_far_less_than_as_many_users():
    assert plan(people=600, think_time="2min").gpus * 2 < plan(users=600).gpus


def test_the_most_people_is_the_last_number_with_a_plan():
    limited = {"max_gpus": 2, "think_time": "1min", "ttft": "1s"}
    most = plan(maximize="people", **limited).max_people
    assert plan(people=most, **limited).pools
    assert not plan(people=most + 1, **limited).pools


def test_a_kept_plan_serves_its_people_and_not_thrice_as_many():
    kept = plan(people=300, think_time="20s", budget="90k/month")
    cases = planner.whatif("qwen3-8b", keep=kept, vary={"people": [300, 900]}).cases
    assert [case.broken for case in cases] == [(), ("demand",)]
    assert planner.whatif("qwen3-8b", keep=kept, vary={"rate": 1}).passes


def test_whatif_keeps_periods_in_its_cases_and_requirements():
    answer = planner.whatif(
        "qwen3-8b",
        turns=4,
        vary=["conversations=10k/day,300k/day"],
        require=["cost<=3000/month", "cost_per_hour<=100/day"],
        price={"h100": 4},
        **SMALL,
    )
    assert answer.requirements == ("cost_per_month<=3000", "cost_per_day<=100")
    assert [len(case.failures) for case in answer.cases] == [0, 2]
    assert "conversations=300000/day" in markdown.render(whatif_page(answer))
