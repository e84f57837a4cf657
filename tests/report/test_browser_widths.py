"""The page at each width, on paper and without JavaScript."""

import pytest

import planner

SCENARIO = """
[[service]]
model = "qwen3-32b"
rate = "1.7M/day"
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
    for media, width in [
        ("screen", 1280),
        ("screen", 1151),
        ("screen", 961),
        ("screen", 390),
        ("print", 688),
    ]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("dispatchEvent(new Event('resize'))")
        assert page.evaluate(CUT_OFF) == []


def test_it_reads_without_javascript(fleet, path, visit):
    planner.save_report(path, frontier=fleet)
    text = visit(java_script_enabled=False).locator("main").inner_text()
    assert f"{fleet.at_target.cost_per_month:,.0f}" in text
    assert "All points" not in text


# The patterns that are on more than one line, and how many of them were found at all.
BROKEN = """(patterns) => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const broken = [], found = new Set();
  while (walker.nextNode()) for (const pattern of patterns) {
    for (const match of walker.currentNode.data.matchAll(new RegExp(pattern, "g"))) {
      const range = document.createRange();
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top)));
      if (lines.size > 1) broken.push(match[0]);
      if (lines.size) found.add(pattern);
    }
  }
  return [broken, found.size];
}"""
NAMES = [r"--[a-z][a-z-]+", r"llama-3\.3-70b", r"p5\w*\.48xlarge", r"\d+ × [Hh]\d00", "× H100 SXM"]


def test_names_and_flags_stay_whole_on_a_phone_and_a_command_is_copied_exactly(cli, path, visit):
    traffic = "--speed 30 --rate 2M/day --max-length 9000"
    line = f"plan llama-3.3-70b {traffic} --gpu h100,h200 --cloud aws --price h200=20 --html"
    cli(f"{line} {path}")
    page = visit()
    # Each width moves the ends of the lines.
    for width in range(350, 400, 5):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(BROKEN, NAMES) == [[], len(NAMES)]
    copy = "node => { getSelection().selectAllChildren(node); return getSelection().toString(); }"
    copied = page.locator("pre").last.evaluate(copy)
    assert copied == f"planner {line} report.html"


@pytest.mark.parametrize("name", ["W" * 150 + "-name" * 10, "W" * 50 + "-x"], ids=len)
def test_a_long_name_wraps(cli, edited, path, visit, name):
    scenario = edited("scenarios/support-bot.toml", '"support"', f'"{name}"')
    gpu = edited("hardware/h200.toml", 'title = "H200"', f'title = "{name}"', name="odd.toml")
    cli(f"plan {scenario} --gpu {gpu},h100 --html {path}")
    page = visit(viewport={"width": 390, "height": 800})
    assert name in page.locator("h1").inner_text()
    assert page.evaluate(CUT_OFF) == []
