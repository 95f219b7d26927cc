import hashlib
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
from huggingface_hub import constants

from octavegan import InputError
from octavegan.storage.downloads import fetch

DATA = np.random.default_rng(0).bytes(3000)


@pytest.fixture
def download(serve, monkeypatch, tmp_path):
    """From a server whose replies are cut off after the given numbers of bytes."""
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100)
    monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda seconds: None)

    def run(cuts, chunked=False, ranges=True):
        starts = []

        class Flaky(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if ranges else 0
                starts.append(start)
                rest, self.close_connection = DATA[start:], True
                part = rest[: cuts.pop(0)] if cuts else rest
                self.send_response(206 if start else 200)
                self.send_header("Content-Range", f"bytes {start}-{len(DATA) - 1}/{len(DATA)}")
                if chunked:
                    self.send_header("Transfer-Encoding", "chunked")
                    part = b"%x\r\n%s\r\n" % (len(part), part) + b"0\r\n\r\n" * (part == rest)
                else:
                    self.send_header("Content-Length", len(rest))
                self.end_headers()
                self.wfile.write(part)

        path = fetch(serve(Flaky), tmp_path / "file", "md5", hashlib.md5(DATA).hexdigest(), "")
        assert path.read_bytes() == DATA
        return starts

    return run


@pytest.mark.parametrize("chunked", [False, True])
def test_a_download_that_is_cut_goes_on_from_there(download, chunked):
    assert download([1000, 1000], chunked) == [0, 1000, 2000]


@pytest.mark.parametrize(("ranges", "start"), [(True, 999), (False, 0)])
def test_one_that_keeps_failing_names_the_cause_and_the_next_try_finishes(download, ranges, start):
    with pytest.raises(InputError, match="closed connection"):
        download([1000] + [0] * 20)
    assert download([], ranges=ranges) == [start]
