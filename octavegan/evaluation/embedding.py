"""One pass of a subject through a network. The features of the reals are cached."""

import hashlib
import json
from contextlib import suppress

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from octavegan.data.locate import cache_root
from octavegan.errors import InputError
from octavegan.evaluation.subjects import Images, Subject
from octavegan.metrics.features import Network
from octavegan.storage import read_tensors, write_tensors


def embed(subject: Images, count: int, network: Network) -> tuple[Tensor, Tensor]:
    """Features and logits of the subject's first `count` pictures, in its own order."""
    described = subject.describe()
    identity = [
        *map(described.get, ("digest", "preparation", "split")),
        subject.size,
        subject.channels,
    ]
    key = hashlib.sha256(json.dumps([identity, network.protocol()]).encode()).hexdigest()[:24]
    path = cache_root() / "features" / f"{key}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(f"{path}.lock"):
        known: dict[str, Tensor] = {}
        with suppress(FileNotFoundError, InputError):  # a damaged entry is made again
            known = read_tensors(path, "features")[1]
        if (done := len(known.get("features", ()))) < count:
            more = dict(
                zip(("features", "logits"), extracted(subject, done, count, network), strict=True)
            )
            known = {
                name: torch.cat([known[name], new]) if done else new for name, new in more.items()
            }
            write_tensors(path, "features", {}, known)
    return known["features"][:count], known["logits"][:count]


def in_source_order(subject: Subject, values: Tensor) -> Tensor:
    """As other tools read a folder, so that the same seed picks the same subsets."""
    if not isinstance(subject, Images):
        return values
    return values[torch.from_numpy(np.argsort(subject.order[: len(values)]))]


def extracted(subject: Subject, start: int, end: int, network: Network) -> tuple[Tensor, Tensor]:
    batches = subject.batches(end - start, network.device, "Features", start, network.batch)
    features, logits = map(torch.cat, zip(*map(network, batches), strict=True))
    if not features.isfinite().all():
        raise InputError(f"The weights in {network.path} give features that are not finite.")
    return features, logits
