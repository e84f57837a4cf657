"""An address with a login or a signed query is refused, and not shown."""

import pytest

import planner
from tests.audit.test_secrets import ADDRESSES

# No request is made: these are no HTTP addresses.
SECRET = [own.replace("https", "gs") for own in (*ADDRESSES, "hunter2:a=b@h.example/m")]
ASKED = {"gpu": "h100", "speed": 30}


@pytest.fixture(scope="module")
def plan():
    return planner.plan("qwen3-8b", **ASKED)


def refusal(source, **options):
    with pytest.raises(planner.InputError) as caught:
        planner.launch(source, **options)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("address", SECRET, ids=range(len(SECRET)))
def test_an_option_with_a_login_is_refused(plan, address):
    service = plan.services[0].name
    for given in (address, f"{service}={address}", {service: address}):
        assert "has a login" in refusal(plan, checkpoint=given)
    for option in ("checkpoint", "draft"):
        assert "has a login" in refusal("qwen3-8b", **ASKED, **{option: address})


@pytest.mark.parametrize("key", ["checkpoint", "draft"])
def test_a_scenario_with_a_login_is_refused(tmp_path, key):
    text = f'[[service]]\nmodel = "qwen3-8b"\n{key} = "{SECRET[0]}"\n'
    (path := tmp_path / "s.toml").write_text(text)
    refusal(path, **ASKED)
    with pytest.raises(planner.InputError) as caught:
        planner.plan(path, **ASKED)
    assert "hunter2" not in str(caught.value)


def test_a_saved_plan_with_a_login_is_refused(tmp_path):
    text = '[[service]]\nmodel = "qwen3-8b"\ncheckpoint = "acme/tuned"\n'
    (path := tmp_path / "s.toml").write_text(text)
    saved = planner.plan(path, **ASKED).model_dump_json().replace("acme/tuned", SECRET[0])
    (path := tmp_path / "plan.json").write_text(saved)
    assert "has a login" in refusal(path)


@pytest.mark.parametrize("checkpoint", ["s3://bucket/m", "/models/me@work/m", "acme/m:Q4"])
def test_a_plain_address_is_served(plan, checkpoint):
    assert checkpoint in planner.launch(plan, checkpoint=checkpoint).commands[0].argv
