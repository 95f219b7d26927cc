"""Models that people have put on the Hugging Face hub."""

import errno
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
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
    if not _SCHEME.match(address) and (near := _near_path(address)):
        raise InputError(f"There is no {address} here. Did you mean {near}, or hf://{address}?")
    remedy = "" if _SCHEME.match(address) else f"There is no file or folder {address} either."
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

    cached = cached_copy(repository, names, revision)
    if cached and not revision:
        return cached
    console.say(f"Fetching {repository} from the Hugging Face hub.")
    cause = f"It holds no {' or '.join(names)}. Name the file: hf://{repository}/FILE."
    try:
        for name in names:
            with suppress(hf.errors.RemoteEntryNotFoundError):
                # Offline, the download itself would go on retrying for a long time.
                hf.get_hf_file_metadata(
                    hf.hf_hub_url(repository, name, revision=revision), timeout=10
                )
                return Path(hf.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub and its HTTP client share no base class
        if cached:
            return cached
        cause = _cause(error, revision)
    raise InputError(f"Cannot download {repository}. {cause}\n{remedy}".strip())


def cached_copy(
    repository: str, names: Sequence[str] = (MODEL_FILE,), revision: str | None = None
) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    copies = (try_to_load_from_cache(repository, name, revision=revision) for name in names)
    return next((Path(copy) for copy in copies if isinstance(copy, str)), None)


def _cause(error: Exception, revision: str | None) -> str:
    """With its remedy."""
    from huggingface_hub import errors

    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and there is no cached copy. Unset it."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"It has no revision {revision}. Check the branch, tag or commit."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
        return f"Its cache cannot be written: {error.strerror}. Free some space, or set HF_HOME."
    if not isinstance(error, errors.HfHubHTTPError):
        return (
            f"The hub cannot be reached: {first_line(error)}. Check the connection and any proxy."
        )
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return "You have no access to it. Ask for access on its page, and use `hf auth login`."
    return {
        401: "It is private, or does not exist. Log in with `hf auth login`, or check the name.",
        404: "There is no such repository. Check the name.",
        429: "The hub has had too many requests from here. Wait a few minutes.",
    }.get(status, f"The hub has a fault of its own (status {status}). Try again later.")


def _near_path(address: str) -> Path | None:
    """The local path that `address` may be a slip for."""
    owner, _, rest = address.partition("/")
    folders = [path.name for path in Path().iterdir() if path.is_dir()]
    return next((Path(near, rest) for near in get_close_matches(owner, folders, 1, 0.7)), None)
