import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from host_tests.support.programs.site import site, workdir  # noqa: F401


@pytest.fixture
def image_url(tmp_path):
    """Where `image.bin` in the test's folder is served, on loopback."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/image.bin"
        server.shutdown()
