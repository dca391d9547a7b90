import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from host_tests.support.board.quick_serial import sitecustomize
from host_tests.support.programs.site import site, workdir  # noqa: F401
from wakepost_tools.flash import flashing


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A stand-in board that is going to answer gets as long as a busy computer needs."""
    monkeypatch.setattr(flashing, "AWAKE_S", 20)
    monkeypatch.setattr(flashing, "BOOT_S", 20)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sitecustomize.__file__), prepend=os.pathsep)


@pytest.fixture
def image_url(tmp_path):
    """Where `image.bin` in the test's folder is served, on loopback."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/image.bin"
        server.shutdown()
