import os
import sys
import threading
from contextlib import ExitStack
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from octavegan import cli

# No test may lean on a download, or on what an earlier one left on this machine.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVEGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    """Twelve 16 px images in the classes "cold" and "warm"."""
    random = np.random.default_rng(0)
    for name, colour in {"cold": (20, 60, 200), "warm": (200, 90, 20)}.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(6):
            pixels = (colour + random.integers(40, size=(16, 16, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{index}.png")
    return tmp_path / "photos"


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line, *more):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["octavegan", *line.split(), *more])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def serve(monkeypatch):
    """Serves a request handler on loopback, and gives the address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:

        def start(handler):
            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), handler))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def site(serve):
    """The address of the test's own folder."""
    return serve(SimpleHTTPRequestHandler)
