"""Each way in which the hub can refuse has its own message, and a full cache needs no hub. The hub is on loopback."""

import hashlib
import http.server
import threading
from pathlib import Path

import pets
import pytest
from helpers import refused

COMMIT = "0123456789" * 4


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        owner, model, kind, revision, *file = [*self.path.strip("/").split("/"), "", "", ""]
        path = Path("hub", model, *file)
        if model == "gated":
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif owner == "api" or kind != "resolve" or not Path("hub", model).is_dir():
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", "v1", COMMIT):
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif not path.is_file():
            self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        else:
            content = path.read_bytes()
            self.answer(200, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X-Repo-Commit": COMMIT}, content)

    do_GET = do_HEAD

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(here, monkeypatch):
    from huggingface_hub import constants
    from huggingface_hub.hf_api import api

    pets.folders(count=2)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(here / "cache"))
        monkeypatch.setattr(api, "endpoint", url)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("us/gated", ["is gated", "hf auth login"]),
        ("us/unknown", ["no such model"]),
        ("us/exported@v9", ["no revision v9"]),
        ("us/exported", ["only as ONNX", "--model=exported/onnx/model.onnx"]),
        ("us/bare", ["only as ONNX", "--model=bare/model.onnx"]),
    ],
)
def test_each_refusal_has_its_own_message(command, hub, name, phrases):
    for file in ("exported/config.json", "exported/onnx/model.onnx", "bare/model.onnx"):
        Path("hub", file).parent.mkdir(parents=True, exist_ok=True)
        Path("hub", file).write_text("{}")
    refused(command("predict", f"--model={name}", "photos"), *phrases)
    if "@" not in name:
        flags = "--config.data.source=photos", f"--config.model.weights={name}"
        pets.folders(count=6)
        refused(command(*pets.TRAIN, *flags), *phrases)


def test_a_full_cache_needs_no_hub(command, hub, monkeypatch, transformers):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    net = transformers.ViTForImageClassification(transformers.ViTConfig(**shape, image_size=32))
    net.save_pretrained("hub/net", max_shard_size="20KB")
    transformers.ViTImageProcessor(size=32).save_pretrained("hub/net")
    expected = command("predict", "--model=hub/net", "photos").stdout
    assert len(expected.splitlines()) == 5
    for name in ("us/net", "us/net@v1"):
        assert command("predict", f"--model={name}", "photos").stdout == expected

    hub.shutdown()
    hub.server_close()
    assert command("predict", "--model=us/net", "photos").stdout == expected
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert command("predict", "--model=us/net@v1", "photos").stdout == expected
    refused(command("predict", "--model=us/other", "photos"), "nor in the cache")
