"""Models that people have put on the Hugging Face hub."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from octavegan import ui
from octavegan.errors import InputError, first_line
from octavegan.files import AnyPath

NAMES = ("model.safetensors", "best.safetensors", "latest.safetensors")
_ADDRESS = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(refs/pr/\d+|[^/]+))?(?:/(.+\.safetensors))?")
_SCHEME = re.compile(r"hf://?")  # pathlib drops one slash


def is_address(model: AnyPath) -> bool:
    """Not if it looks like a mistyped path, which must not be sent out or load other weights."""
    text = os.fspath(model)
    if _SCHEME.match(text):
        return True
    owner, _, name = text.partition("/")
    looks_local = owner == "runs" or Path(owner).exists() or name.endswith(".safetensors")
    return isinstance(model, str) and not looks_local and bool(_ADDRESS.fullmatch(text))


def fetch(address: str) -> Path:
    """Of `OWNER/NAME` or `hf://OWNER/NAME[@REVISION][/FILE]`. Offline, a cached copy serves."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    if not (match := _ADDRESS.fullmatch(_SCHEME.sub("", address, count=1))):
        raise InputError(f"Cannot read {address}. Write hf://OWNER/NAME[@REVISION][/FILE].")
    repository, revision = match[1], unquote(match[2] or "main")
    names = [match[3]] if match[3] else NAMES
    reason = f"the repository holds no {' or '.join(names)}"
    ui.say(f"Looking for {repository} on the Hugging Face hub.")
    try:
        for name in names:
            with suppress(EntryNotFoundError):
                return download(repository, name, revision)
    except Exception as error:  # the hub and its HTTP client share no base class
        reason = first_line(error).rstrip(".")
        for name in names:
            cached = try_to_load_from_cache(repository, name, revision=revision)
            if isinstance(cached, str):
                return Path(cached)
    raise InputError(
        f"There is no model at {address}, here or on the Hugging Face hub: {reason}. "
        "Check the name; a private repository needs `hf auth login`."
    )


def download(repository: str, name: str, revision: str | None = None) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # Offline, the download itself would go on retrying for a long time.
    get_hf_file_metadata(hf_hub_url(repository, name, revision=revision), timeout=10)
    return Path(hf_hub_download(repository, name, revision=revision))
