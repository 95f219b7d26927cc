"""Fetches a file once, and keeps it only if its checksum is right."""

import hashlib
from pathlib import Path
from unittest.mock import patch

from filelock import FileLock

from octavegan.errors import InputError, first_line
from octavegan.utils.files import PARTIAL


def fetch(url: str, path: Path, algorithm: str, checksum: str, remedy: str) -> Path:
    """What has arrived is kept, so that another try goes on from there."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import http_get  # retries and resumes, from any host

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL}")
    with FileLock(f"{path}.lock"):
        if path.exists():
            return path
        # The hub's offline switch is not meant for other hosts.
        with partial.open("ab") as file, patch.object(constants, "HF_HUB_OFFLINE", False):
            try:
                # One byte is fetched again, since a server refuses a range that is empty.
                start = file.seek(file.truncate(max(file.tell() - 1, 0)))
                http_get(url, file, resume_size=start, displayed_filename=path.name)
            except Exception as error:  # the hub's and its HTTP client's share no base class
                raise InputError(f"Cannot download {url}: {first_line(error)}. {remedy}") from None
        if digest_of(partial, algorithm) != checksum:
            partial.unlink()
            raise InputError(f"{url} arrived whole, but its checksum is wrong. {remedy}")
        return partial.replace(path)


def digest_of(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        hashed = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return hashed.hexdigest()
