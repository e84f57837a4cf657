"""The JSON API against the command line, and what it refuses."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from urllib.parse import quote
from urllib.request import urlopen

import pytest
from hypothesis import given, settings

from planner.features.explore import limits
from planner.features.explore.options import OF_API, OF_PAGE
from tests.explore.conftest import CONFIG, LOG
from tests.explore.drawn import command_line, questions

SMALL = {"model": "qwen3-8b", "gpu": "h100", "speed": "30", "rate": "2"}
pytestmark = pytest.mark.other_options


@settings(max_examples=settings.default.max_examples // 2)
@given(question=questions())
def test_a_plan_is_what_the_command_prints(client, cli, question):
    printed = cli(command_line("plan", question) + " --json").stdout
    assert client("/api/plan", question) == (200, printed)


def test_so_are_a_frontier_and_a_capacity(client, cli):
    printed = cli(command_line("frontier", SMALL) + " --axis ttft --json").stdout
    assert client("/api/frontier", SMALL | {"axis": "ttft"}) == (200, printed)
    printed = cli("capacity qwen3-8b gpt-oss-20b --gpu l40s --gpus 2 --json").stdout
    asked = {"models": ["qwen3-8b", "gpt-oss-20b"], "gpu": "l40s", "gpus": 2}
    assert client("/api/capacity", asked) == (200, printed)


def test_values_may_be_those_of_python(client, cli):
    asked = {"model": "qwen3-8b", "gpu": ["h100"], "rate": 2, "price": {"h100": 2.5}, "ttft": None}
    printed = cli("plan qwen3-8b --gpu h100 --rate 2 --price h100=2.5 --json").stdout
    assert client("/api/plan", asked) == (200, printed)


def test_clients_at_once_each_get_their_own_answer(client):
    def bill(price):
        plan = client("/api/plan", SMALL | {"price": {"h100": price}}).json
        return plan["cost_per_hour"] / plan["gpus"]

    with ThreadPoolExecutor(6) as clients:
        assert list(clients.map(bill, range(1, 7))) == pytest.approx(range(1, 7))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (SMALL | {"speed": "fast"}, 'speed: "fast" is not a number'),
        (SMALL | {"sped": 3}, 'unknown option "sped". Did you mean "speed"?'),
        (SMALL | {"model": "qwen3-8"}, 'Did you mean "qwen3-8b"'),
        (SMALL | {"gpu": "h10"}, 'unknown GPU "h10"'),
        (SMALL | {"export": "model.mps"}, 'unknown option "export"'),
        (SMALL | {"model": "\ud800"}, "model: "),
        (SMALL | {"speed": "\ud800"}, "speed: "),
        (SMALL | {"presolve": "x"}, "presolve: must be true or false"),
        ({"speed": 3}, "model: name one"),
        ([1], "must be a JSON object"),
        (b"{", "the request"),
    ],
)
def test_bad_input_is_422_with_the_message(client, body, message):
    reply = client("/api/plan", body)
    assert (reply.status, message in reply.json["detail"]) == (422, True), reply.text


@pytest.mark.parametrize("function", OF_API)
def test_no_value_of_the_wrong_type_fails_the_server(client, function):
    # The unknown engine stops each question before it is solved.
    base = {"models": ["qwen3-8b"], "gpus": 1} if function == "capacity" else {"model": "qwen3-8b"}
    base |= {"gpu": "h100", "engine": "none"}
    for name in OF_API[function]:
        for value in ([], [[{}]], {"a": {"b": []}}, -1e308):
            reply = client(f"/api/{function}", base | {name: value})
            assert reply.status == 422, (name, value, reply.text)


def test_no_option_tells_whether_a_file_is_there(client, tmp_path):
    """Reading a file, or only looking for it, would change the message."""
    for name in OF_PAGE:
        for file in (tmp_path / "a.toml", tmp_path / "a.json", tmp_path / "a.csv"):
            for value in (str(file), [str(file)], f"{file}=2", f"{file}:name", f"h100,{file}"):
                question = {"model": "qwen3-8b", name: value}
                absent = client.job("scenario", question)
                file.write_text("secret")
                assert client.job("scenario", question) == absent, (name, value)
                file.unlink()


@pytest.mark.parametrize("name", ["model", "draft"])
@pytest.mark.parametrize("value", ["tests", "nobody/nothing", "http://127.0.0.1:9/config.json"])
def test_no_folder_id_or_url_is_opened(client, name, value):
    reply = client("/api/plan", SMALL | {name: value})
    assert (reply.status, reply.json["option"]) == (422, name)
    assert "cannot name a file" in reply.text or "unknown model" in reply.text


def test_the_files_that_the_server_was_started_with_may_be_named(client):
    plan = client("/api/plan", SMALL | {"gpu": client.own_gpu, "price": "mine=2"}).json
    assert plan["pools"][0]["gpu"] == "mine"
    assert client("/api/plan", SMALL | {"calibration": client.own_gpu}).status == 422


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "planner.example"},
        {"Host": "localhost.example:80"},
        {"Origin": "https://planner.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_site_cannot_call_it(client, headers):
    for path, body in [("/", None), ("/api/plan", SMALL), ("/api/upload?name=a.csv", b"a")]:
        assert client(path, body, **headers).status == 403


def test_uploads_give_the_plan_of_the_same_files(client, cli, files):
    model, trace = (
        client.upload(n, (files / n).read_text()) for n in ("config.json", "requests.csv")
    )
    served = client("/api/plan", {"model": model, "trace": trace, "speed": "30", "gpu": "l4"}).text
    printed = cli("plan config.json --trace requests.csv --speed 30 --gpu l4 --json").stdout
    assert served == printed.replace(f"{files}/", "")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("../../a.toml", '[[service]]\nmodel = "qwen3-8b"', "a.toml: could name other files"),
        ("bad.json", "{", "bad.json"),
        ("prices.csv", "gpu,price\nh100,2\n", "prices.csv"),
        ("hf_quant_config.json", "{}", "hf_quant_config.json: goes with a config.json"),
    ],
)
def test_an_upload_is_a_config_or_a_log(client, name, text, message):
    reply = client(f"/api/upload?name={quote(name)}", text.encode())
    assert (reply.status, reply.json["detail"][: len(message)]) == (422, message)


def test_an_upload_is_for_no_other_option(client):
    assert client("/api/plan", SMALL | {"gpu": client.upload("a.csv", LOG)}).status == 422


def test_sizes_are_limited(client, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 1000)
    monkeypatch.setattr(limits, "KEPT_UPLOADS", 1)
    monkeypatch.setattr(limits, "REQUEST_BYTES", 100)
    assert client("/api/upload?name=a.csv", b"a" * 1001).status == 413
    assert client("/api/plan", {"model": "a" * 100}).status == 413
    first, _ = (client.upload(name, json.dumps(CONFIG)) for name in ("a.json", "b.json"))
    assert "does not have a.json. Upload it again" in client("/api/plan", {"model": first}).text


def test_time_and_waiting_are_limited_and_the_server_recovers(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "SECONDS_A_QUESTION", 0)
        assert client("/api/plan", SMALL).status == 504
        patch.setattr(limits, "WAITING", 0)
        assert client("/api/plan", SMALL).status == 503
    assert client("/api/plan", SMALL | {"rate": 3}).json["services"][0]["targets"]["rate"] == 3


def test_an_answer_that_nobody_waits_for_reaches_nobody_else(client):
    for speed in range(31, 31 + 2 * limits.WORKERS):
        connection = client.send("/page/page", SMALL | {"speed": speed})
        connection.getresponse().readline()
        connection.close()
    assert client("/api/plan", SMALL).json["services"][0]["targets"]["speed"] == 30


def test_the_description_has_every_keyword_and_key(client):
    described = client("/openapi.json").json
    for function, table in OF_API.items():
        route = described["paths"][f"/api/{function}"]["post"]
        body = route["requestBody"]["content"]["application/json"]["schema"]
        assert list(body["properties"]) == list(table)
    reference = described["paths"]["/api/plan"]["post"]["responses"]["200"]["content"]
    name = reference["application/json"]["schema"]["$ref"].rpartition("/")[2]
    keys = described["components"]["schemas"][name]["properties"]
    assert keys.keys() == client("/api/plan", SMALL).json.keys()


def test_the_command_opens_a_browser_on_its_own_question(cli, monkeypatch):
    opened, pages = SimpleQueue(), []
    monkeypatch.setattr("webbrowser.open", opened.put)
    monkeypatch.setattr("planner.features.explore.form.page", pages.append)
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    flags = "--rate 2M/day --gpu h100 --gpu l4 --no-whole-instances --api-price 1,2"
    assert cli(f"explore qwen3-8b {flags}").stdout.split()[2] == opened.get(timeout=60)
    options = {"rate": "2M/day", "gpu": "h100,l4", "whole_instances": "false", "api_price": "1,2"}
    assert pages == [{"model": "qwen3-8b", **options}]


def test_bad_input_stops_the_command_before_it_serves(cli):
    assert 'Did you mean "qwen3-8b"' in cli("explore qwen3-8").stderr
    assert "is a pipe" in cli("explore qwen3-8b --trace /dev/stdin").stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli(f"explore qwen3-8b --port {taken.getsockname()[1]}")
    assert (result.exit_code, "--port: " in result.stderr) == (2, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_the_command_serves_and_leaves_nothing_behind(name, tmp_path, root, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # A background job inherits an ignored SIGINT, and nohup an ignored SIGHUP.
    start = (
        "import signal as s; s.signal(s.SIGINT, s.default_int_handler); "
        "s.signal(s.SIGHUP, s.SIG_DFL); from planner.__main__ import main; main()"
    )
    command = [sys.executable, "-c", start, "explore", "--no-browser", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=root, **pipes) as process, ExitStack() as cleanup:
        cleanup.callback(process.kill)
        url = process.stdout.readline().split()[2]
        with urlopen(f"{url}api/upload?name=a.csv", LOG.encode()) as reply:
            assert json.load(reply)["option"] == "trace"
        assert list(tmp_path.rglob("a.csv"))
        process.send_signal(getattr(signal, name))
        # The workers share the server's standard error, which closes only when they have all ended.
        assert process.communicate(timeout=60) == ("", "")
    assert list(tmp_path.iterdir()) == []
