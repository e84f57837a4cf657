"""The explorer in Chromium, against the command line."""

import shlex
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from hypothesis import given, settings

from planner.features.explore.options import OF_PAGE
from planner.report.words import dollars, hourly
from tests.explore.drawn import command_line, questions

BASE = {"model": "qwen3-8b", "speed": "30", "rate": "20", "gpu": "h100,l40s"}
CUT_OFF = """() => [...document.querySelectorAll("html, #question, .scroll, .decision, #pinned")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.textContent)"""


@pytest.fixture
def page(browser, client):
    """Any script error, dialog or request to another host fails the test."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: client.url in f"{sent.url}/" or problems.append(sent.url))
    page.ask = lambda question: (page.goto(f"{client.url}?{urlencode(question)}"), answered(page))
    yield page
    page.close()
    assert problems == []


def answered(page):
    page.wait_for_selector("body[data-state=current], body[data-state=refused]")


def finished(page):
    page.get_by_text("Up to date.").wait_for()


def address(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def decision(page):
    return " ".join(page.locator("#answer .decision").inner_text().split())


def assert_agrees(page, cli, command=None):
    """The page's bill, or its reason, is that of the command for its address."""
    answered(page)
    plan = cli(f"{command or command_line('plan', address(page))} --json").json
    assert (dollars(plan["cost_per_month"]) if plan["pools"] else plan["reason"]) in decision(page)
    return plan


def exported(page, button):
    page.get_by_role("button", name=button, exact=True).click()
    page.locator("dialog pre").wait_for()
    text = page.locator("dialog pre").text_content()
    page.keyboard.press("Escape")
    return text


@settings(max_examples=settings.default.max_examples // 4)
@given(question=questions())
def test_the_page_agrees_with_the_command_line(page, cli, question):
    page.ask(question)
    assert_agrees(page, cli, command_line("plan", question))


def test_it_opens_on_the_first_question_with_a_field_for_every_option(page, client):
    page.goto(client.url)
    answered(page)
    assert address(page)["gpu"] == f"l40s,{client.own_gpu}"
    fields = page.eval_on_selector_all("form [name]", "all => all.map((field) => field.name)")
    assert sorted(fields) == sorted(OF_PAGE)
    assert page.locator("form [name]:visible").count() <= 10


def test_a_change_is_solved_again_and_back_returns(page, cli):
    page.ask(BASE)
    before = decision(page)
    page.get_by_label("rate", exact=True).fill("200")
    assert page.get_attribute("body", "data-state") == "stale" or decision(page) != before
    assert_agrees(page, cli, command_line("plan", BASE | {"rate": "200"}))
    assert address(page) == BASE | {"rate": "200"}
    after = decision(page)
    page.reload()
    answered(page)
    assert decision(page) == after != before
    page.go_back()
    page.get_by_text("20 req/s").first.wait_for()
    assert (decision(page), page.input_value("[name=rate]")) == (before, "20")


def test_an_old_answer_never_looks_current(page, cli):
    page.ask(BASE)
    held = []
    page.route("**/page/page", lambda route: held.append(route))
    with page.expect_request("**/page/page"):
        page.fill("[name=rate]", "100")
    assert "out of date" in page.inner_text("#state")
    assert float(page.eval_on_selector("#answer", "node => getComputedStyle(node).opacity")) < 0.5
    assert page.get_by_role("button", name="Launch script").is_disabled()
    page.unroute("**/page/page")
    page.fill("[name=rate]", "lots")
    page.wait_for_selector("body[data-state=refused]")
    assert "out of date" in page.inner_text("#state")
    assert '"lots"' in page.inner_text("#refusal-rate")
    page.fill("[name=rate]", "300")
    assert assert_agrees(page, cli)["services"][0]["targets"]["rate"] == 300


def test_each_point_of_the_chart_becomes_the_plan(page):
    page.ask(BASE | {"price": "h100=3,l40s=1"})
    finished(page)
    page.get_by_role("button", name="All points").click()
    series = page.locator(".scatterlayer .trace:has(.js-line):has(.point)")
    traces = page.eval_on_selector(".plot", "plot => plot.data.filter((t) => t.meta == 'series')")
    for line, trace in enumerate(traces):
        at = len(trace["y"]) - 1
        point = series.nth(line).locator(".point").nth(at)
        point.hover(force=True)
        page.locator(".hovertext").wait_for()
        point.click(force=True)
        page.wait_for_function(
            "speed => location.search.includes(`speed=${speed}`)",
            arg=trace["customdata"][at]["speed"],
        )
        finished(page)
        assert f"{hourly(trace['y'][at])} an hour" in decision(page)
        # The chart still compares both types, at the prices that were typed.
        assert page.locator(".legendtext").count() == len(traces) + 1 == 3
        page.go_back()
        page.get_by_text("at 30 tok/s").first.wait_for()
        finished(page)
        page.get_by_role("button", name="All points").click()


@pytest.mark.parametrize(
    "hopeless", [{"speed": "900"}, {"rate": "500", "stock": "h100=1,l40s=1", "ttft": "1ms"}]
)
def test_each_remedy_is_a_button_that_gives_a_plan(page, hopeless):
    page.ask(BASE | hopeless)
    remedies = page.locator("#answer li [data-changes]")
    assert decision(page).startswith("No plan") and remedies.count()
    for index in range(remedies.count()):
        page.ask(BASE | hopeless)
        remedies.nth(index).click()
        answered(page)
        assert "a month" in decision(page)


def test_by_keyboard_alone_pin_change_and_pick(page, cli):
    def tab_to(selector, key="Tab"):
        for _ in range(80):
            page.keyboard.press(key)
            if page.evaluate("name => document.activeElement.matches(name)", selector):
                return
        pytest.fail(f"the keyboard does not reach {selector}")

    page.ask(BASE)
    first = assert_agrees(page, cli)
    tab_to("#pin")
    page.keyboard.press("Enter")
    tab_to("[name=rate]", "Shift+Tab")
    page.keyboard.type("200\n")
    second = assert_agrees(page, cli)
    rows = [row.split("\t") for row in page.locator("#pinned tr").all_inner_texts()]
    bills = [plan["cost_per_month"] for plan in (first, second)]
    assert ["rate", "20", "200", ""] in rows
    assert ["a month", *map(dollars, bills), f"{bills[1] / bills[0] - 1:+,.0%}"] in rows
    finished(page)
    tab_to("tr:last-child td:first-child [data-changes]")
    page.keyboard.press("Enter")
    assert assert_agrees(page, cli)["cost_per_month"] > bills[1]
    assert page.evaluate("document.activeElement.id") == "answer"


def pick(page, series, at):
    """As a click on the chart does. Returns the point's dollars an hour."""
    finished(page)
    return page.eval_on_selector(
        ".plot",
        """(plot, [name, at]) => {
          const line = plot.data.find((trace) => trace.name == name);
          plot.emit("plotly_click", { points: [{ customdata: line.customdata.at(at) }] });
          return line.y.at(at);
        }""",
        [series, at],
    )


def test_a_pick_of_another_type_is_not_called_the_cheapest_and_does_not_last(page, cli):
    page.ask(BASE)
    page.locator(".plot .point").first.wait_for()
    pick(page, "L40S", -1)
    finished(page)
    assert decision(page).startswith("Your pick, on L40S alone")
    assert "On any type, the cheapest at this speed is" in decision(page)
    page.fill("[name=speed]", "30")
    assert_agrees(page, cli, command_line("plan", BASE))
    assert address(page) == BASE


def test_a_point_behind_a_maximum_is_the_plan_for_the_demand_found(page):
    page.ask(
        {"model": "qwen3-8b", "speed": "60", "gpu": "h100", "maximize": "rate", "budget": "20"}
    )
    page.locator(".plot .point").first.wait_for()
    bill = pick(page, "H100 SXM", 0)
    answered(page)
    assert bill < 19 and f"{hourly(bill)} an hour" in decision(page)


def test_empty_fields_show_the_scenarios_values_and_other_options_are_buttons(page, cli):
    page.ask({"model": "office-hours"})
    shown = [page.get_attribute(f"[name={name}]", "placeholder") for name in ("input", "gpu")]
    assert shown == ["3000", "h100,h200"]
    page.get_by_role("button", name="--weights fp8").click()
    assert assert_agrees(page, cli)["pools"][0]["weight_dtype"] == "fp8"


def test_a_checkpoints_two_files_are_read_together_and_a_wrong_file_changes_nothing(
    page, cli, files
):
    (side := files / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    page.ask(BASE)
    page.set_input_files("#file", {"name": "a.toml", "mimeType": "text/plain", "buffer": b"a = 1"})
    page.get_by_text("Nothing was changed").wait_for()
    assert (address(page), page.get_attribute("body", "data-state")) == (BASE, "current")
    page.set_input_files("#file", [side, files / "config.json"])
    plan = assert_agrees(page, cli, command_line("plan", BASE | {"model": "config.json"}))
    assert plan["pools"][0]["weight_dtype"] == "fp8"
    assert "fp8 weights" in page.inner_text("#answer")


def test_the_list_of_gpus_fills_the_fields(page, cli):
    page.ask({"model": "qwen3-8b", "rate": "5", "gpu": "l40s"})
    page.get_by_text("Pick GPUs").click()
    page.fill("[data-gpu=h100] [type=text]", "0,50")
    assert assert_agrees(page, cli)["pools"][0]["price"] == 0.5
    page.uncheck("[data-gpu=h100] [type=checkbox]")
    assert assert_agrees(page, cli)["pools"][0]["gpu"] == "l40s"


def test_what_is_taken_away_is_the_same_question(page, cli, files):
    question = BASE | {"api_price": "0.1,0.4"}
    page.ask(question)
    command = exported(page, "Command").strip().removeprefix("planner ")
    plan = assert_agrees(page, cli, command)
    assert plan["api"]
    (files / "scenario.toml").write_text(exported(page, "Scenario file"), encoding="utf-8")
    assert cli("plan scenario.toml --json").json["pools"] == plan["pools"]
    launch = command_line("launch", BASE)
    assert exported(page, "Launch script") == cli(launch).stdout
    assert exported(page, "Kubernetes") == cli(f"{launch} --format kubernetes").stdout
    with page.expect_download() as saved:
        page.get_by_role("button", name="Saved report").click()
    assert dollars(plan["cost_per_month"]) in saved.value.path().read_text("utf-8")


def test_dropped_files_are_planned_and_their_names_stay_text(page, cli, files):
    name = "'><img src=x onerror=alert(1)> $(x) &lt;"
    page.ask(BASE | {"gpu": "l4"})
    for file, dropped in [("config.json", f"{name}.json"), ("requests.csv", "my log.csv")]:
        carried = page.evaluate_handle(
            """([text, name]) => {
              const carried = new DataTransfer();
              carried.items.add(new File([text], name));
              return carried;
            }""",
            [(files / file).read_text(), dropped],
        )
        page.dispatch_event("body", "drop", {"dataTransfer": carried})
        answered(page)
    finished(page)
    assert "onerror=alert(1)_ $(x) &lt;" in page.inner_text("h1")
    assert "rate" not in address(page)
    _, _, model, *options = shlex.split(exported(page, "Command"))
    assert options == ["--speed", "30", "--trace", "my log.csv", "--gpu", "l4"]
    (files / "config.json").rename(model)
    (files / "requests.csv").rename("my log.csv")
    assert assert_agrees(page, cli, shlex.join(["plan", model, *options]))["tail"]


def test_a_hostile_link_stays_text(page):
    markup = "</small><img src=x onerror=alert(1)>"
    for question in (BASE | {"speed": markup}, BASE | {markup: "1"}):
        page.ask(question)
        assert markup in page.inner_text("#state")
    assert page.locator("img").count() == 0


def test_nothing_is_cut_off_and_a_phone_always_shows_the_decision(page):
    page.ask(BASE)
    page.click("#pin")
    page.fill("[name=speed]", "60")
    finished(page)
    for width in (1280, 900, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("dispatchEvent(new Event('resize'))")
        assert page.evaluate(CUT_OFF) == []
    page.evaluate("scrollTo(0, 0)")
    box = page.locator("#brief").bounding_box()
    assert 0 < box["y"] < box["y"] + box["height"] <= 800
    assert page.inner_text("#brief").startswith("Cheapest")
