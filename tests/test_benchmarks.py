import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from keras_vda import InputError
from keras_vda.data.benchmarks import OFFICE31

pytestmark = pytest.mark.any_backend


def archive(*names):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name))
    return content.getvalue()


GOOD = archive(*(f"{d}/images/{c}/1.jpg" for d in ("amazon", "webcam") for c in ("bike", "mug")))
ESCAPING = archive("../../escaped.jpg")
REPLIES = {  # status, body, and the length that the header promises
    "/good": (200, GOOD, len(GOOD)),
    "/escaping": (200, ESCAPING, len(ESCAPING)),
    "/missing": (404, b"", 0),
    "/page": (200, b"<!DOCTYPE html>", 15),
    "/cut": (200, GOOD[:50], len(GOOD)),
    "/other": (200, GOOD[::-1], len(GOOD)),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, length = REPLIES[self.path]
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def fetch(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def fetch(path, expected=GOOD):
            url = f"http://127.0.0.1:{server.server_port}{path}"
            benchmark = replace(
                OFFICE31, url=url, checksum=f"md5:{hashlib.md5(expected).hexdigest()}"
            )
            return benchmark.read_task("A-W", tmp_path, partial=False, note=print)

        yield fetch
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/missing", "404"), ("/page", "web page"), ("/cut", "cut short"), ("/other", "checksum")],
)
def test_a_failed_download_says_why_and_leaves_nothing(fetch, tmp_path, path, cause):
    with pytest.raises(InputError, match=rf"(?s){cause}.*office31/\{{amazon,dslr,webcam\}}/images"):
        fetch(path)
    assert {each.name for each in tmp_path.iterdir()} <= {".office31.lock"}
    (source,), _ = fetch("/good")
    assert source.labels == ["bike", "mug"]
    assert fetch("/missing")[0] == [source]  # no second download


def test_an_archive_cannot_write_outside_its_folder(fetch, tmp_path):
    with pytest.raises(InputError, match="outside"):
        fetch("/escaping", ESCAPING)
    assert not list(tmp_path.rglob("*.jpg"))


def test_task_names():
    assert OFFICE31.parse_task("a,dslr-W") == (["amazon", "dslr"], ["webcam"])
    for task in ("A", "A-X", "A-W-D", "A-A", "A-"):
        with pytest.raises(InputError, match="task"):
            OFFICE31.parse_task(task)


def test_the_real_partial_task(data_dir):
    (source,), (target,) = OFFICE31.read_task("A-W", data_dir, partial=True, note=pytest.fail)
    assert (len(source), len(target), len(set(target.labels))) == (2817, 295, 10)
