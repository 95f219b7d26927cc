"""One pass of a source through a network. The features of the reals are cached."""

import hashlib
import json
import zlib
from contextlib import suppress

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from octavegan.errors import InputError
from octavegan.evaluation.sources import DatasetSource, ImageSource
from octavegan.metrics.features import FeatureExtractor
from octavegan.storage.tensor_files import read_tensors, write_tensors
from octavegan.utils.files import cache_root


def embed(source: DatasetSource, count: int, network: FeatureExtractor) -> tuple[Tensor, Tensor]:
    """Features and logits of the source's first `count` pictures, in its own order."""
    rows = zlib.crc32(source.order.tobytes())
    identity = [source.dataset.manifest.digest, rows, source.own_size, source.size, source.channels]
    key = hashlib.sha256(json.dumps([identity, network.protocol()]).encode()).hexdigest()[:24]
    path = cache_root() / "features" / f"{key}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(f"{path}.lock"):
        known: dict[str, Tensor] = {}
        with suppress(FileNotFoundError, InputError):  # a damaged entry is made again
            header, stored = read_tensors(path, "features")
            known = stored if header.get("checksum") == _checksum(stored) else {}
            path.touch()  # the cache drops what has gone unused the longest
        if (done := len(known.get("features", ()))) < count:
            more = dict(
                zip(("features", "logits"), extracted(source, done, count, network), strict=True)
            )
            known = {
                name: torch.cat([known[name], new]) if done else new for name, new in more.items()
            }
            write_tensors(path, "features", {"checksum": _checksum(known)}, known)
    return known["features"][:count], known["logits"][:count]


def _checksum(tensors: dict[str, Tensor]) -> list[int]:
    return [zlib.crc32(tensors[name].numpy().tobytes()) for name in sorted(tensors)]


def in_source_order(source: ImageSource, values: Tensor) -> Tensor:
    """As other tools read a folder, so that the same seed picks the same subsets."""
    if not isinstance(source, DatasetSource):
        return values
    return values[torch.from_numpy(np.argsort(source.order[: len(values)]))]


def extracted(
    source: ImageSource, start: int, end: int, network: FeatureExtractor
) -> tuple[Tensor, Tensor]:
    batches = source.batches(end - start, network.device, "Features", start, network.batch)
    features, logits = map(torch.cat, zip(*map(network, batches), strict=True))
    if not features.isfinite().all():
        raise InputError(f"The weights in {network.path} give features that are not finite.")
    return features, logits
