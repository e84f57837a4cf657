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
