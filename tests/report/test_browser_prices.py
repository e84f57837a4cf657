"""The page at its reader's prices, and at each width. Expected figures are worked out here."""

import pytest

import planner
from planner.report import words

SCENARIO = """
[[service]]
model = "qwen3-32b"
rate = 20
speed = 40

[gpu.h100]
price = 2.1
instance_gpus = 8

[gpu.h200]
price = 3.6
owned = 4
owned_price = 1
"""
CUT_OFF = """() => [...document.querySelectorAll("html, .scroll, td, pre, dd, .decision, .prices")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.textContent)"""


@pytest.fixture(scope="module")
def fleet(browser, tmp_path_factory):
    """With owned GPUs, whole instances, and plans on both types."""
    scenario = tmp_path_factory.mktemp("prices") / "fleet.toml"
    scenario.write_text(SCENARIO)
    return planner.frontier(scenario, gpu="h100,h200")


@pytest.fixture
def page(fleet, path, visit):
    planner.save_report(path, frontier=fleet)
    return visit(viewport={"width": 1280, "height": 800})


def field(page, name):
    return page.get_by_role("textbox", name=f"{name} planned")


def curves(page):
    data = page.eval_on_selector(".plot", "plot => plot.data")
    return sorted(y for trace in data if trace["meta"] == "series" for y in trace["y"])


def test_typed_prices_move_the_curves_the_table_and_the_winner(fleet, page):
    plans = [plan for series in fleet.series.values() for plan in series]
    assert "several types" in fleet.series
    assert any(sum(r.count * r.gpus for r in plan.rentals) > plan.gpus for plan in plans)
    planned, winners = page.locator("main").inner_text(), set()
    for h100, h200, owned in [(9, 1.25, 0), (0.5, 7, 6)]:
        for name, price in {"H100 SXM": h100, "H200": h200, "H200, owned": owned}.items():
            field(page, name).fill(str(price))
        prices = {("h100", False): h100, ("h200", False): h200, ("h200", True): owned}

        def hourly(plan, prices=prices):
            return sum(r.count * r.gpus * prices[r.gpu, r.kind == "owned"] for r in plan.rentals)

        assert curves(page) == pytest.approx(sorted(map(hourly, plans)))
        winner = min((plan for plan in plans if plan.speed >= 40), key=hourly)
        name, month = words.bill_parts(winner)[0], f"{hourly(winner) * 730:,.0f}"
        winners.add(name)
        assert f"{name}, ${month} a month" in page.locator(".superseded").inner_text()
        assert f"${month} a month" in page.locator(".outcome").text_content()
        row = page.locator("[data-follows-prices] [aria-current]").first.locator("td")
        per_million = words.dollars(hourly(winner) / (20 * 1000 * 3600 / 1e6))[1:]
        assert {month, per_million, f"{hourly(winner):.2f}"} <= set(row.all_text_contents())
        assert page.get_by_text("same plans at new prices").is_visible()
    assert len(winners) == 2

    page.get_by_role("button", name="Reset").click()
    assert page.locator("main").inner_text() == planned
    for bad in ("-1", "1e999", "2,500", "<b>x"):
        field(page, "H200").fill(bad)
        assert field(page, "H200").get_attribute("aria-invalid") == "true"
        assert curves(page) == sorted(plan.cost_per_hour for plan in plans)


def test_the_winner_is_that_of_a_new_search(path, visit):
    question = {"gpu": "h100,l40s", "rate": 30, "speed": 40, "role": "both"}
    first = planner.plan("qwen3-8b", **question, price="h100=2,l40s=2")
    frontier = planner.frontier("qwen3-8b", **question, price="h100=2,l40s=2")
    planner.save_report(path, plan=first, frontier=frontier)
    page = visit()
    field(page, "L40S").fill(" $0,11")
    again = planner.plan("qwen3-8b", **question, price="h100=2,l40s=0.11")
    assert again.lead.gpu != first.lead.gpu
    said = f"{words.bill_parts(again)[0]}, {words.dollars(again.cost_per_month)} a month"
    assert said in page.locator(".superseded").inner_text()


def test_far_points_are_a_click_away_and_nothing_is_cut_off(fleet, page):
    def top():
        return 10 ** page.eval_on_selector(".plot", "plot => plot.layout.yaxis.range[1]")

    assert top() < 10 * fleet.at_target.cost_per_hour < max(curves(page))
    page.get_by_role("button", name="All points").click()
    assert top() > max(curves(page))

    field(page, "H200").fill("1000")
    # 688 pixels are A4 within its margins.
    for media, width in [("screen", 1280), ("screen", 961), ("screen", 390), ("print", 688)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("dispatchEvent(new Event('resize'))")
        assert page.evaluate(CUT_OFF) == []


def test_it_reads_without_javascript(fleet, path, visit):
    planner.save_report(path, frontier=fleet)
    text = visit(java_script_enabled=False).locator("main").inner_text()
    assert f"{fleet.at_target.cost_per_month:,.0f}" in text
    assert "Reset" not in text
    assert "All points" not in text


def test_with_no_demand_plans_are_compared_by_the_token(path, visit):
    frontier = planner.frontier("qwen3-8b", gpu="h100", speed=50, price="h100=2")
    planner.save_report(path, frontier=frontier)
    page, each = visit(), frontier.at_target.cost_per_million_tokens
    field(page, "H100 SXM").fill("6")
    said = page.locator(".outcome").text_content()
    assert f"The choice stands. It was {words.dollars(each)} per million" in said
    assert f"{words.dollars(3 * each)} per million" in said
