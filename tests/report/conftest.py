import json

import pytest


@pytest.fixture
def hostile_name():
    return "=1+1 <script>alert(1)</script> [bold]x"


@pytest.fixture
def hostile_title():
    return '@A1 <a href="#x">y</a>|</script><img src=x onerror=alert(2)> %{x} &lt;'


@pytest.fixture
def hostile(edited, hostile_name, hostile_title):
    """The arguments of a question whose service and GPU are named to be read as code."""
    scenario = edited("scenarios/support-bot.toml", '"support"', json.dumps(hostile_name))
    title = f"title = {json.dumps(hostile_title)}"
    gpu = edited("hardware/h200.toml", 'title = "H200"', title, name="odd.toml")
    return f"{scenario} --gpu {gpu}"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def visit(browser, path):
    """Opens the page. Any error, dialog or request for something else fails the test."""
    problems, pages = [], []

    def open_page(**settings):
        page = browser.new_page(offline=True, **settings)
        page.set_default_timeout(15_000)
        pages.append(page)
        page.on("console", lambda note: note.type == "error" and problems.append(note.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url != path.as_uri() and problems.append(sent.url))
        page.goto(path.as_uri())
        if settings.get("java_script_enabled", True):
            page.wait_for_selector(".scatterlayer .point")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []
