"""The price at which a rival would win, held to what `plan` answers at that price."""

import pytest

import planner
from planner.features.plan.rivals import rivals_of

TWO = {"gpu": "h100,h200", "speed": 30}
FLEET = """
[[service]]
model = "qwen3-8b"
rate = 4

[[service]]
model = "qwen3-32b"
rate = 2

[gpu.h100]
[gpu.h200]
price = 20
"""


def uses(gpu, model, options, option, price):
    prices = ",".join(filter(None, [options.get(option), f"{gpu}={price}"]))
    plan = planner.plan(model, **options | {option: prices})
    return gpu in {pool.gpu for pool in plan.pools}


def check(model, options, option="price"):
    (rival,) = rivals_of(planner.plan(model, **options))
    price = rival.winning_price
    assert uses(rival.gpu, model, options, option, price)
    # The next price of three digits may tie, and is at most 1% more.
    assert not uses(rival.gpu, model, options, option, price * 1.011)
    then = planner.plan(model, **options | rival.changes)
    assert then.cost == pytest.approx(rival.winning_plan.cost)
    return rival


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 10},
        {"rate": 3, "cloud": "aws"},
        {"rate": 10, "stock": "h100=4", "price": "h100=9"},
        {"users": 100, "confidence": 0.9},
        {},
        {"within": 0},
        {"requests": 100_000, "deadline": "8h"},
        {"maximize": "rate", "budget": 40},
    ],
    ids=lambda options: " ".join(options) or "no demand",
)
def test_a_rival_wins_at_its_price_and_not_above(options):
    check("qwen3-32b", TWO | options)


def test_a_rival_over_the_budget_has_a_price_too():
    budget = planner.plan("qwen3-32b", rate=10, **TWO).cost_per_hour
    assert check("qwen3-32b", TWO | {"rate": 10, "budget": budget}).alone is None


def test_a_type_that_is_all_owned_wins_by_its_owned_price():
    owned = {"owned": "h100=8", "stock": "h100=8", "owned_price": "h100=30", "price": "h100=40"}
    rival = check("qwen3-32b", TWO | {"rate": 2} | owned, "owned_price")
    assert rival.planned_price == 30


def test_a_fleets_unused_type_has_a_price(tmp_path):
    (tmp_path / "fleet.toml").write_text(FLEET)
    assert check(tmp_path / "fleet.toml", {}).gpu == "h200"


def test_one_gpu_against_one_wins_a_cent_below_the_other():
    plan = planner.plan("qwen3-8b", gpu="h100,h200", rate=0.1, price="h100=2,h200=5")
    assert [(rival.gpu, rival.winning_price) for rival in rivals_of(plan)] == [("h200", 1.99)]


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [
        ({"speed": 120, "rate": 1}, "slo"),
        ({"rate": 10, "max_gpus": 3}, "limits"),
        ({"maximize": "rate", "max_gpus": 2}, "outdone"),
    ],
)
def test_no_price_is_given_where_none_would_do(options, obstacle):
    options = options | {"gpu": "h200,l4"}
    (rival,) = rivals_of(planner.plan("qwen3-8b", **options))
    assert (rival.gpu, rival.winning_price, rival.obstacle) == ("l4", None, obstacle)
    assert not uses("l4", "qwen3-8b", options, "price", 0.01)


def test_an_open_search_prices_every_type_on_the_chart():
    frontier = planner.frontier("qwen3-8b", speed=50, rate=5)
    losers = set(frontier.series) - {frontier.at_target.lead.gpu}
    assert {rival.gpu for rival in rivals_of(None, frontier)} == losers != set()


def test_a_plan_whose_files_have_changed_gets_no_prices(tmp_path):
    scenario = tmp_path / "fleet.toml"
    scenario.write_text(FLEET)
    plan = planner.plan(scenario, service="qwen3-8b")
    assert rivals_of(plan)
    scenario.write_text(FLEET.replace("rate = 4", "rate = 40"))
    assert rivals_of(plan) == ()
    scenario.unlink()
    planner.save_report(tmp_path / "page.md", plan=plan)
    assert "would win" not in (tmp_path / "page.md").read_text("utf-8")


@pytest.mark.parametrize("command", ["plan", "frontier"])
def test_only_a_report_solves_for_them(cli, monkeypatch, tmp_path, command):
    monkeypatch.setattr("planner.features.plan.rivals._Trials", None)
    line = f"{command} qwen3-8b --gpu h100,l40s --json"
    assert cli(f"{line} --csv {tmp_path}/r.csv").exit_code == 0
    with pytest.raises(TypeError):
        cli(f"{line} --markdown {tmp_path}/r.md")
