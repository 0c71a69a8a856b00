import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rotbench import load_dataset
from rotbench.jobs import download
from tests.helpers import contents


@pytest.fixture
def server(blocks, monkeypatch):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for name, content in contents(blocks).items():
            file.writestr(name, content)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(archive.getvalue())))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.server.downloads += 1
            self.wfile.write(archive.getvalue()[: self.server.cut])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cut, server.downloads = None, 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/val2017.zip"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setitem(download.DATASETS, "coco", ([download.Archive(url)], "coco", "coco"))
        yield server
        server.shutdown()


def test_half_an_archive_never_looks_whole(server, tmp_path, rotbench):
    server.cut = 700
    assert "download failed" in rotbench.fails("download", "coco", "--out", tmp_path / "data")
    assert contents(tmp_path / "data") == {}
    server.cut = None
    rotbench("download", "coco", "--out", tmp_path / "data")
    assert len(load_dataset(tmp_path / "data" / "coco").samples) == 4
    server.downloads = 0
    rotbench("download", "coco", "--out", tmp_path / "data")
    assert server.downloads == 0
