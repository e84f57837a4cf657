"""The page at each width, on paper and without JavaScript."""

import pytest

import planner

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
CUT_OFF = """() => [...document.querySelectorAll("html, .scroll, td, pre, dd, .decision")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.textContent)"""


@pytest.fixture(scope="module")
def fleet(browser, tmp_path_factory):
    """With owned GPUs, whole instances, and plans on both types."""
    scenario = tmp_path_factory.mktemp("widths") / "fleet.toml"
    scenario.write_text(SCENARIO)
    return planner.frontier(scenario, gpu="h100,h200")


@pytest.fixture
def page(fleet, path, visit):
    planner.save_report(path, frontier=fleet)
    return visit(viewport={"width": 1280, "height": 800})


def curves(page):
    data = page.eval_on_selector(".plot", "plot => plot.data")
    return sorted(y for trace in data if trace["meta"] == "series" for y in trace["y"])


def test_far_points_are_a_click_away_and_nothing_is_cut_off(fleet, page):
    def top():
        return 10 ** page.eval_on_selector(".plot", "plot => plot.layout.yaxis.range[1]")

    assert top() < 10 * fleet.at_target.cost_per_hour < max(curves(page))
    page.get_by_role("button", name="All points").click()
    assert top() > max(curves(page))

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
    assert "All points" not in text
