"""Downloads, against a local stand-in for the hub."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from click.testing import CliRunner
from huggingface_hub import constants

import keras_vda as vda
from keras_vda.data.cache.texts import embed_classes
from keras_vda.networks import load_backbone
from keras_vda.networks.backbones import FULL
from keras_vda.networks.hub import PINNED, fetch
from keras_vda.runs.experiment import Experiment
from keras_vda_launcher import main
from keras_vda_launcher.settings import Settings

pytestmark = pytest.mark.once


class Hub(BaseHTTPRequestHandler):
    """Each file's content is its own address."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        is_down = len(self.server.requests) <= self.server.failures
        self.send_response(503 if is_down else 200)
        self.send_header("Content-Length", str(0 if is_down else len(self.path)))
        self.send_header("ETag", hashlib.sha256(self.path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", self.path.split("/")[-2])
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def serve(failures, cache=None):
        server.requests, server.failures = [], failures
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache or constants.HF_HUB_CACHE))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("time.sleep", lambda _: None)
        return server.requests

    yield serve
    server.shutdown()
    server.server_close()


def test_a_passing_failure_gives_the_default_backbone_at_its_commits(serve, studio, tmp_path):
    requests, notes, progress = serve(2, tmp_path / "hub"), [], vda.Progress()
    progress.note = notes.append
    experiment = Experiment(Settings(source=studio["source"], target=studio["target"]), progress)
    experiment.announce_costs()
    assert experiment.plan.backbone == FULL
    assert "Downloading hf://google/siglip2-base-patch16-224 (1,501 MB), once" in notes
    assert len(list(tmp_path.glob("hub/*/snapshots/*/model.safetensors"))) == 2
    commits = {each.split("/")[-2] for each in requests if "/resolve/" in each}
    assert len(commits) == 2 and commits < {each.commit for each in PINNED.values()}


@pytest.mark.parametrize("finetune", [False, True])
def test_a_lasting_failure_ends_the_run_before_any_work(finetune, serve, studio, tmp_path):
    serve(np.inf, tmp_path / "hub")
    flags = [f"--{name}={studio[name]}" for name in ("source", "target")]
    flags += ["--recipe=finetune", f"--backbone={studio['backbone']}", "--image-size=16"] * finetune
    result = CliRunner().invoke(main, ["train", *flags, f"--out={tmp_path / 'run'}"])
    assert result.exit_code == 2 and not (tmp_path / "run").exists()
    assert all(each in result.output for each in ("Cannot download", "503", "HF_ENDPOINT"))


@pytest.mark.parametrize("name", ["dinov2-small", "resnet18"])
def test_cached_weights_load_without_a_request(name, serve):
    fetch(vda.networks.BACKBONES[name])
    requests = serve(np.inf)
    assert load_backbone(name, 28).outputs and not requests


@pytest.mark.slow
def test_texts_are_read_whole_or_refused(tmp_path):
    latin_1 = b"caf\xe9".decode(errors="surrogateescape")
    assert np.isfinite(embed_classes([latin_1], FULL, 768, tmp_path)).all()
    with pytest.raises(vda.InputError, match="too long"):
        embed_classes(["word " * 70], FULL, 768, tmp_path)
