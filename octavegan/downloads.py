"""Fetches a file once, and keeps it only if its checksum is right."""

import hashlib
import urllib.request
from pathlib import Path

from filelock import FileLock

from octavegan import ui
from octavegan.errors import InputError
from octavegan.files import replacing


def fetch(url: str, path: Path, algorithm: str, checksum: str, remedy: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            return path
        title = f"Downloading {path.name}"
        try:
            with (
                urllib.request.urlopen(url, timeout=60) as response,
                replacing(path) as scratch,
                scratch.open("wb") as file,
                ui.progress_bar(title, int(response.headers.get("Content-Length", 1))) as advance,
            ):
                digest = hashlib.new(algorithm, usedforsecurity=False)
                while chunk := response.read(2**20):
                    digest.update(chunk)
                    file.write(chunk)
                    advance(file.tell())
                if digest.hexdigest() != checksum:
                    raise OSError("the checksum is wrong")
        except OSError as error:
            raise InputError(f"Cannot download {url} ({error}). {remedy}") from None
    return path
