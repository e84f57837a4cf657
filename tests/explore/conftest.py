import json
import socket
import threading
from http.client import HTTPConnection
from typing import NamedTuple

import pytest
import uvicorn

from planner.features.explore.server import app_for

CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
    "torch_dtype": "bfloat16",
}
LOG = "timestamp,input_tokens,output_tokens\n" + "".join(
    f"{second / 2},{300 + second % 7 * 50},{40 + second % 5 * 10}\n" for second in range(200)
)


class Reply(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client(NamedTuple):
    port: int
    own_gpu: str
    """The file that the server was started with."""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def send(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def __call__(self, path, body=None, **headers):
        connection = self.send(path, body, **headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.read().decode())
        connection.close()
        return reply

    def upload(self, name, text):
        return self(f"/api/upload?name={name}", text.encode()).json["file"]

    def job(self, name, question):
        """The last message of one of the page's jobs."""
        return json.loads(self(f"/page/{name}", question).text.splitlines()[-1])


@pytest.fixture(scope="session")
def client(tmp_path_factory, root):
    """A real server, with its worker processes. It runs here, so that its limits can be patched."""
    gpu = tmp_path_factory.mktemp("explore") / "mine.toml"
    gpu.write_text((root / "hardware/h100.toml").read_text("utf-8"), encoding="utf-8")
    first = {"model": "qwen3-8b", "speed": "30", "rate": "5", "gpu": f"l40s,{gpu}"}
    server = uvicorn.Server(uvicorn.Config(app_for(first), log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield Client(listener.getsockname()[1], str(gpu))
        server.should_exit = True
        thread.join()


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The user's own folder, with a config and a log."""
    (folder := tmp_path / "your-model").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "requests.csv").write_text(LOG)
    monkeypatch.chdir(folder)
    return folder
