"""Models that people have put on the Hugging Face hub."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from octavegan import ui
from octavegan.errors import InputError, first_line

NAMES = ("model.safetensors", "best.safetensors", "latest.safetensors")
_ADDRESS = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(refs/pr/\d+|[^/]+))?(?:/(.+\.safetensors))?")
_SCHEME = re.compile(r"hf://?")  # pathlib drops one slash


def is_address(model: str | os.PathLike[str]) -> bool:
    """Not if it looks like a mistyped path, which must not be sent out or load other weights."""
    text = os.fspath(model)
    if _SCHEME.match(text):
        return True
    owner, _, name = text.partition("/")
    looks_local = owner == "runs" or Path(owner).exists() or name.endswith(".safetensors")
    return isinstance(model, str) and not looks_local and bool(_ADDRESS.fullmatch(text))


def fetch(address: str) -> Path:
    """Of `OWNER/NAME` or `hf://OWNER/NAME[@REVISION][/FILE]`. Offline, a cached copy serves."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    if not (match := _ADDRESS.fullmatch(_SCHEME.sub("", address, count=1))):
        raise InputError(f"Cannot read {address}. Write hf://OWNER/NAME[@REVISION][/FILE].")
    repository, revision, file = match.groups()
    names, reason = [file] if file else NAMES, ""
    ui.say(f"Looking for {repository} on the Hugging Face hub.")
    for name in names:
        try:
            return Path(hf_hub_download(repository, name, revision=revision and unquote(revision)))
        except LocalEntryNotFoundError:
            reason = "the hub cannot be reached, or refuses"
        except EntryNotFoundError:
            continue
        except Exception as error:  # the hub and its HTTP client share no base class
            reason = first_line(error).rstrip(".")
            break
    raise InputError(
        f"There is no model at {address}, here or on the Hugging Face hub: "
        f"{reason or 'the repository holds no ' + ' or '.join(names)}. "
        "Check the name; a private repository needs `hf auth login`."
    )
