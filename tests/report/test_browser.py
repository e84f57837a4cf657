"""The page in a real browser that has no network."""

import pytest

import planner
from planner.report import html
from planner.report.blocks import Chart, Point, Series, View

QUESTION = "qwen3-32b --gpu h100,h200 --speed 50"
PHONE = {"width": 375, "height": 700}


def plotted(page, part):
    return page.eval_on_selector(".plot", f"plot => plot.{part}")


def traces(page, role):
    return [t for t in plotted(page, "data") if t["meta"] == role]


def drawn(page):
    return {t["name"]: list(zip(t["x"], t["y"], strict=True)) for t in traces(page, "series")}


def hover(page):
    """The label of the chosen plan, whose marker is the last to be drawn."""
    marker = page.locator(".scatterlayer .point").last
    marker.scroll_into_view_if_needed()
    marker.hover(force=True)
    return page.wait_for_selector(".hovertext").text_content()


@pytest.mark.parametrize(
    ("demand", "cost"), [("", "cost_per_million_tokens"), ("--rate 40", "cost_per_hour")]
)
def test_the_chart_has_the_points_of_the_json(cli, path, visit, demand, cost):
    frontier = cli(f"frontier {QUESTION} {demand} --json --html {path}").json
    titles, page = {"h100": "H100 SXM", "h200": "H200"}, visit()
    series = {titles.get(gpu, gpu): plans for gpu, plans in frontier["series"].items()}
    assert drawn(page) == {
        gpu: [(plan["speed"], plan[cost]) for plan in plans] for gpu, plans in series.items()
    }
    assert page.locator(".scatterlayer .point").count() == sum(map(len, series.values())) + 1
    for band, name in zip(traces(page, "band"), drawn(page), strict=True):
        assert sorted(band["y"]) == sorted(end for p in series[name] for end in p["ranges"][cost])
    assert traces(page, "chosen")[0]["y"] == [frontier["at_target"][cost]]
    assert plotted(page, "layout.shapes[0].x0") == 50
    rows = page.locator("section", has_text="at each speed").locator("tbody tr")
    assert rows.count() == sum(len(plan["pools"]) for plan in frontier["points"])

    page.get_by_role("button", name="tok/s per GPU").click()
    assert drawn(page) == {
        gpu: [(plan["speed"], plan["tokens_per_s_per_gpu"]) for plan in plans]
        for gpu, plans in series.items()
    }


def test_hover_gives_the_layout(cli, path, visit):
    pool = planner.Plan(**cli(f"plan {QUESTION} --json --html {path}").json).lead
    label = hover(visit())
    assert f" × {pool.gpu_title}" in label
    assert f"{pool.ways} on {pool.engine}batch {pool.batch}" in label


def test_a_frontier_of_ttft_is_drawn_against_ttft(cli, path, visit):
    line = "frontier qwen3-8b --axis ttft --gpu h100 --ttft 700ms"
    plans = cli(f"{line} --json --html {path}").json["series"]["h100"]
    page = visit()
    assert traces(page, "series")[0]["x"] == [plan["pools"][0]["ttft_ms"] for plan in plans]
    assert "--axis ttft" in page.locator("pre").last.text_content()
    assert plotted(page, "layout.shapes[0].x0") == 700


def test_hostile_names_stay_text(cli, path, visit, hostile, hostile_name, hostile_title):
    cli(f"plan {hostile} --html {path}")
    page = visit()
    assert page.title().startswith(hostile_name)
    assert page.locator(".legendtext").first.text_content() == hostile_title
    assert hostile_title in hover(page)
    assert hostile_title in page.locator(".decision h2").text_content()
    assert page.locator("main a, main img, main script").count() == 0


def test_it_fits_a_phone_and_prints_dark_on_white_from_dark_mode(cli, path, visit):
    cli(f"plan {QUESTION} --html {path}")
    page = visit(viewport=PHONE, color_scheme="dark")

    def brightness(selector, style):
        colour = page.eval_on_selector(selector, f"node => getComputedStyle(node).{style}")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert brightness("body", "backgroundColor") < 50 < 200 < brightness(".xtick text", "fill")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert brightness(".xtick text", "fill") < 50 < 200 < brightness("body", "backgroundColor")


def test_each_chart_of_a_page_has_its_own_points_and_buttons(path, visit):
    def view(name, y):
        return View(name, [Series("A", [Point(1, y), Point(2, y)])], button=name)

    charts = [Chart("x", [view(f"low {n}", n), view(f"high {n}", 10 * n)]) for n in (1, 2)]
    path.write_text(html.render(charts), encoding="utf-8")
    page = visit()
    page.get_by_role("button", name="high 2").click()
    heights = page.eval_on_selector_all(".plot", "plots => plots.map(plot => plot.data[0].y)")
    assert heights == [[1, 1], [20, 20]]
