"""Ids, through the real client. All but the last test talk to a local server."""

import hashlib
import json
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import huggingface_hub
import pytest
from huggingface_hub import constants

import planner
from planner.readers.configs import hub

CONFIG, QUANTIZATION = "config.json", "hf_quant_config.json"
NO_FILE = (404, "EntryNotFound")


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`: an object, or a status and an error code, for each file name.

    A list has an answer for each request in turn.
    """

    def do_GET(self):
        name = self.path.rsplit("/", 1)[1]
        self.server.asked.add(name)
        self.server.requests += 1
        self.server.awake.wait(10)
        entry = self.server.files.get(name, NO_FILE)
        entry = entry.pop(0) if isinstance(entry, list) else entry
        status, code = entry if isinstance(entry, tuple) else (200, None)
        body = json.dumps(entry).encode()
        self.send_response(status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def point_at(endpoint, monkeypatch):
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def closed():
    """An address of ours at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.awake = {}, set(), Event()
        server.requests = 0
        server.awake.set()
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(f"http://127.0.0.1:{server.server_port}", monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        # An earlier test's request may still be retrying, and would close this test's client.
        monkeypatch.setattr("huggingface_hub.utils._http.close_session", lambda: None)
        yield server
        server.awake.set()
        server.shutdown()


def test_only_the_config_files_are_fetched(server, plain):
    server.files = {CONFIG: plain, QUANTIZATION: {"quantization": {"quant_algo": "FP8"}}}
    facts = planner.show("acme/Mine-8B")
    assert (facts.title, facts.source, facts.weights.dtype) == ("Mine-8B", "acme/Mine-8B", "fp8")
    # The last is the Hub's listing. This server has none, so it is asked for modules.json.
    assert server.asked == {CONFIG, QUANTIZATION, "modules.json", "Mine-8B"}


def listing(*files, **more):
    return {"id": "acme/mine", "siblings": [{"rfilename": name} for name in files], **more}


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"mine": listing(CONFIG, "Q4/mine-Q4_K_M.gguf")}, "GGUF is not read"),
        ({"mine": listing("mine.gguf"), CONFIG: NO_FILE}, "GGUF is not read"),
        ({"mine": listing(CONFIG, cardData={"pipeline_tag": "text-ranking"})}, "is a reranker"),
        ({"modules.json": {}}, "is an embedding model"),
    ],
)
def test_a_repository_is_told_what_it_holds(server, plain, files, told):
    server.files = {CONFIG: plain} | files
    with pytest.raises(planner.InputError, match=told):
        planner.show("acme/mine")


def test_a_gguf_file_or_a_guessed_task_beside_the_weights_refuses_nothing(server, plain):
    files = listing(CONFIG, "model.safetensors", "mine.gguf", pipeline_tag="feature-extraction")
    server.files = {CONFIG: plain, "mine": files}
    assert planner.show("acme/mine").notes == ()


def test_an_embedding_model_is_still_one_offline(server, plain, monkeypatch):
    server.files = {CONFIG: plain, "mine": listing(CONFIG, "modules.json"), "modules.json": {}}
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        with pytest.raises(planner.InputError, match="is an embedding model"):
            planner.show("acme/mine")


@pytest.mark.parametrize(
    "count",
    [
        {"mine": listing(safetensors={"parameters": {}, "total": 8_030_261_248})},
        {"model.safetensors.index.json": {"metadata": {"total_size": 16_060_522_496}}},
    ],
)
def test_the_hubs_count_excuses_an_unknown_key(server, plain, count):
    server.files = {CONFIG: plain | {"mlp_groups": 2}}
    with pytest.raises(planner.InputError, match='"mlp_groups"'):
        planner.show("acme/other")
    server.files |= count
    assert "8,030,261,248 parameters confirms" in planner.show("acme/mine").notes[0]


@pytest.mark.parametrize("answer", [NO_FILE, (404, None)], ids=["hub", "mirror"])
def test_the_quantisation_file_may_be_absent(server, plain, answer):
    server.files = {CONFIG: plain, QUANTIZATION: answer}
    facts = planner.show("acme/mine")
    assert (facts.weights.dtype, facts.notes) == ("bf16", ())


def test_a_quantisation_file_that_fails_is_not_taken_as_absent(server, plain):
    server.files = {CONFIG: plain, QUANTIZATION: (403, None)}
    with pytest.raises(planner.InputError, match=f"its {QUANTIZATION} could not be fetched"):
        planner.show("acme/mine")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, "GatedRepo"), "is gated. Accept its terms"),
        ((404, "RepoNotFound"), "is neither a path here nor a model on Hugging Face"),
        ((401, None), "answered 401. Check the id and your token"),
        (NO_FILE, "has no config.json"),
        ((403, None), "the server answered 403"),
        ({"hidden_size": 64}, 'config.json: the key "num_hidden_layers" is missing'),
    ],
)
def test_each_failure_is_one_line_with_its_cause(server, cli, answer, cause):
    server.files = {CONFIG: answer}
    result = cli("plan acme/mine")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 2
    assert line.startswith("Error: acme/mine")
    assert cause in line


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(hub, "TIMEOUT", 0.2)
    server.awake.clear()
    with pytest.raises(planner.InputError, match=r"no answer in 0\.2 s"):
        planner.show("acme/mine")


def test_a_refusal_that_the_library_waits_out_is_no_time_out(server, monkeypatch):
    server.files = {CONFIG: (403, None)}
    with pytest.raises(planner.InputError):  # The client's first use is slow.
        planner.show("acme/mine")
    monkeypatch.setattr(hub, "TIMEOUT", 0.5)
    server.files = {CONFIG: (503, None)}
    with pytest.raises(planner.InputError, match="the server answered 503"):
        planner.show("acme/mine")


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_too_many_requests_are_not_followed_by_more(server, plain, allowed):
    server.files = {CONFIG: [plain] * allowed + [(429, None)] * 20}
    with pytest.raises(planner.InputError, match="answered 429, too many requests"):
        planner.show("acme/mine")
    assert server.requests == allowed + 1


def test_a_passing_fault_of_the_hub_is_waited_out(server, plain):
    server.files = {CONFIG: [(503, None)] + [plain] * 5}
    assert planner.show("acme/mine").source == "acme/mine"


def test_a_failed_handshake_is_no_time_out(server, monkeypatch):
    point_at(f"https://127.0.0.1:{server.server_port}", monkeypatch)
    with pytest.raises(planner.InputError, match="TLS handshake failed"):
        planner.show("acme/mine")


def test_an_unreachable_hub_falls_back_on_the_cache(server, closed, plain, monkeypatch):
    server.files = {CONFIG: plain}
    online = planner.show("acme/mine")
    point_at(closed, monkeypatch)
    assert planner.show("acme/mine") == online
    with pytest.raises(planner.InputError, match=r"acme/other: .* cannot be reached"):
        planner.show("acme/other")


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_hub_that_is_down_falls_back_on_the_cache(server, plain, monkeypatch, status):
    """The library itself gives the cached config, but fails on a file that it knows is absent."""
    server.files = {CONFIG: plain}
    online = planner.show("acme/mine")
    monkeypatch.setattr(hub, "TIMEOUT", 0.5)
    server.files = dict.fromkeys([CONFIG, QUANTIZATION], (status, None))
    assert planner.show("acme/mine") == online


def test_offline_mode_uses_only_the_cache(server, plain, monkeypatch):
    server.files = {CONFIG: plain}
    huggingface_hub.hf_hub_download("acme/mine", CONFIG)
    server.asked.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert QUANTIZATION in planner.show("acme/mine").notes[0]
    with pytest.raises(planner.InputError, match="HF_HUB_OFFLINE is set"):
        planner.show("acme/other")
    assert hub.fetch_config("acme/mine").values == plain
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")
    with pytest.raises(planner.InputError, match="TRANSFORMERS_OFFLINE is set"):
        hub.fetch_config("acme/other")
    assert not server.asked


@pytest.mark.parametrize(
    ("text", "repository"),
    [
        ("https://hf.co/acme/mine", "acme/mine"),
        ("https://huggingface.co/acme/mine/tree/main", "acme/mine"),
        ("https://huggingface.co/acme/mine/tree/fp8", None),
        ("acme/mine/tree/main", None),
    ],
)
def test_an_address_names_a_model_only_on_its_main_branch(text, repository):
    assert hub.hub_id(text) == repository


@pytest.mark.parametrize(
    ("tokenizer", "trusted"),
    [({"auto_map": {"AutoTokenizer": ["own.Own", None]}}, True), ({}, False), ((500, None), False)],
)
def test_a_built_in_model_needs_remote_code_only_for_its_tokenizer(
    server, plain, tokenizer, trusted, monkeypatch
):
    monkeypatch.setattr(hub, "TIMEOUT", 2)
    config = plain | {"model_type": "llama", "auto_map": {"AutoConfig": "own.Config"}}
    server.files = {CONFIG: config, "tokenizer_config.json": tokenizer}
    assert bool(planner.show("acme/mine").remote_code) == trusted


def test_a_folder_comes_before_an_id(server, saved, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path.parent)
    assert planner.show(f"{tmp_path.name}/{saved().name}").source is None
    assert not server.asked


def test_a_public_model_loads_by_its_id():
    try:
        facts = planner.show("HuggingFaceTB/SmolLM2-135M-Instruct")
    except planner.InputError as error:
        if "could not be fetched" in error.cause or "HF_HUB_OFFLINE" in error.cause:
            pytest.skip(f"the Hub is unreachable: {error}")
        raise
    assert facts.parameters == pytest.approx(135e6, rel=0.01)
