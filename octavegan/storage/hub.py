"""Models that people have put on the Hugging Face hub."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from octavegan.errors import InputError, first_line
from octavegan.storage.run_dir import Run
from octavegan.utils import console
from octavegan.utils.files import AnyPath

MODEL_FILE = "model.safetensors"
NAMES = (MODEL_FILE, Run(Path()).best.name, Run(Path()).latest.name)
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
    """The model at `OWNER/NAME` or `hf://OWNER/NAME[@REVISION][/FILE]`."""
    if not (match := _ADDRESS.fullmatch(_SCHEME.sub("", address, count=1))):
        raise InputError(f"Cannot read {address}. Write hf://OWNER/NAME[@REVISION][/FILE].")
    remedy = "There is no model at that path either. A private repository needs `hf auth login`."
    return download(
        match[1], remedy, [match[3]] if match[3] else NAMES, unquote(match[2] or "main")
    )


def download(
    repository: str, remedy: str, names: Sequence[str] = (MODEL_FILE,), revision: str | None = None
) -> Path:
    """The first of `names` that it has. Offline, a cached copy serves.

    With no `revision`, a cached copy always serves, so that scores stay comparable.
    """
    import huggingface_hub as hf

    copies = (hf.try_to_load_from_cache(repository, name, revision=revision) for name in names)
    cached = next((Path(copy) for copy in copies if isinstance(copy, str)), None)
    if cached and not revision:
        return cached
    console.say(f"Fetching {repository} from the Hugging Face hub.")
    reason = f"it holds no {' or '.join(names)}"
    try:
        for name in names:
            with suppress(hf.errors.EntryNotFoundError):
                # Offline, the download itself would go on retrying for a long time.
                hf.get_hf_file_metadata(
                    hf.hf_hub_url(repository, name, revision=revision), timeout=10
                )
                return Path(hf.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub and its HTTP client share no base class
        if cached:
            return cached
        reason = first_line(error)
    raise InputError(f"Cannot download {repository}: {reason}\n{remedy}")
