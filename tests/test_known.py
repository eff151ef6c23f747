import hashlib
import os
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from support import refused

from mpi_minimax._data import known

CONTENT = b"+1 1:0.5\n-1 2:1\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """A folder served on the loopback in place of the publisher, and an empty cache."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    (folder / "tiny.svm").write_bytes(CONTENT)
    monkeypatch.setitem(known.KNOWN, "tiny", known.Published("tiny.svm", DIGEST))
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("MPI_MINIMAX_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


def test_names():
    assert all(map(known.is_known, ["a9a", "a9a.t", "w8a", "ijcnn1", "digits"]))
    assert not known.is_known("./a9a")
    with refused("file-missing", "w8a?"):
        known.locate("w8")


def test_a_download_is_cached(mirror, tmp_path):
    assert known.locate("tiny") == tmp_path / "cache" / "mpi-minimax" / "tiny.svm"
    (mirror / "tiny.svm").unlink()
    assert known.read_known("tiny").labels.tolist() == [1, -1]
    assert known.known_checksum("tiny") == DIGEST


def test_a_damaged_cache_is_replaced():
    known.locate("tiny").write_bytes(b"+1")
    assert known.locate("tiny").read_bytes() == CONTENT


def test_the_data_folder_comes_first(mirror, monkeypatch):
    monkeypatch.setenv("MPI_MINIMAX_DATA", str(mirror))
    assert known.locate("tiny") == mirror / "tiny.svm"
    (mirror / "tiny.svm").write_bytes(CONTENT[:9])
    with refused("file-damaged", "tiny.svm"):
        known.read_known("tiny")


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("1")])
def test_a_failed_download_names_the_remedies(mirror, tmp_path, spoil):
    spoil(mirror / "tiny.svm")
    with refused("download-failed", "mpi-minimax fetch tiny", "MPI_MINIMAX_DATA"):
        known.locate("tiny")
    assert not list((tmp_path / "cache").rglob("*.svm"))


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(known, "_TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MPI_MINIMAX_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with refused("download-failed", "timed out"):
            known.locate("tiny")


def test_digits_needs_no_download():
    data = known.read_known("digits")
    assert (len(data.rows), data.rows.width, data.rows.values.max()) == (1797, 64, 1)
    assert set(data.labels) == set(range(10))
    assert known.locate("digits").is_file()


@pytest.mark.parametrize(
    ("name", "rows", "positives"),
    [("a9a", 32561, 7841), ("a9a.t", 16281, 3846), ("w8a", 49749, 1479), ("ijcnn1", 49990, 4853)],
)
def test_published_sets(name, rows, positives):
    if not os.environ.get("MPI_MINIMAX_DATA"):
        pytest.skip("MPI_MINIMAX_DATA does not name a folder of real data sets")
    data = known.read_known(name)
    assert (len(data.rows), (data.labels > 0).sum()) == (rows, positives)
