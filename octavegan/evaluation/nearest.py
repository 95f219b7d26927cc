"""Samples beside their nearest training images, and the share of them that are copies."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from octavegan.config import Size, parse_size
from octavegan.data.duplicates import duplicate_groups
from octavegan.data.subset import Subset
from octavegan.errors import InputError, require_range
from octavegan.evaluation.feature_cache import embed
from octavegan.evaluation.sources import DatasetSource, ImageSource, Pair, open_pair
from octavegan.metrics.features import FeatureExtractor
from octavegan.metrics.neighbours import RANK, Neighbours, copy_threshold, search
from octavegan.pyramids import TRAINING, size_of
from octavegan.storage.image_files import flattened, table
from octavegan.utils import console, html
from octavegan.utils.arguments import checked
from octavegan.utils.devices import pick_device
from octavegan.utils.files import AnyPath
from octavegan.utils.ops import from_pixels

PIXELS = "pixels"
MAX_COUNT, CALIBRATING_REALS = 10_000, 500
MAX_COMPARED_SIDE = 64  # larger pictures are averaged down, so that a slight shift hides no copy
QUERIES, BLOCK_PIXELS, BLOCK_IMAGES = 1000, 2**21, 2048  # compared at once
SHOWN_SAMPLES, SHOWN_NEIGHBOURS = 12, 4


@dataclass(frozen=True, kw_only=True)
class NearestResult:
    copying_rate: float
    real_rate: float  # the share of reals that the same rule calls copies of other reals
    matches: list[dict[str, Any]]  # for each sample, from the likeliest copy down
    columns: dict[str, np.ndarray]  # pictures of the first few, and of their neighbours
    protocol: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "columns"}

    def _repr_html_(self) -> str:
        return html.pre(self.as_text()) + html.image(table(self.columns))

    def as_text(self) -> str:
        copies = [match for match in self.matches if match["copy"]]
        return "\n".join(
            [
                f"Copying rate: {self.copying_rate:.1%} ({len(copies):,} of {len(self.matches):,})",
                f"By the same rule, {self.real_rate:.1%} of the real images copy another.",
                *(
                    f"  {m['sample']} copies {m['nearest']}{', mirrored' if m['mirrored'] else ''}"
                    for m in copies[:SHOWN_SAMPLES]
                ),
            ]
        )


@checked
def nearest(
    model: object,
    data: object,
    *,
    count: int = 500,
    size: int | str | tuple[int, int] | None = None,
    features: str = PIXELS,
    weights: AnyPath | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
) -> NearestResult:
    """Looks for copies of `data`, mirrored or not, among a model's samples or a set of images."""
    require_range("--count", count, 1, MAX_COUNT)
    chosen = pick_device(device)
    network = None if features == PIXELS else FeatureExtractor(features, weights, chosen)
    asked_size = None if size is None else parse_size(size)
    pair = open_pair(model, data, asked_size, chosen, settings=settings)
    return search_copies(pair, count, network, chosen)


def search_copies(
    pair: Pair, count: int, network: FeatureExtractor | None, device: torch.device
) -> NearestResult:
    fakes, reals = pair.fakes, pair.reals
    if reals.available < 3:
        raise InputError("Copying is judged by how far reals lie apart. Give at least three.")
    count, probes = int(min(count, fakes.available)), int(min(CALIBRATING_REALS, reals.available))

    # A model that trained on crops can only have copied those.
    crop = reals.dataset.settings.crop if reals.size == reals.own_size and not network else None
    crops = reals.dataset.view(reals.order, corners=True) if crop else None
    vectors = partial(_features, network) if network else _pixels
    groups = torch.from_numpy(duplicate_groups(reals.dataset.view(reals.order)))
    if len(groups.unique()) < 3:  # such as textures, whose thumbnails are all alike
        groups = torch.arange(len(groups))
    rank, parts = min(RANK, len(groups.unique()) - 1), []
    for source, total in (fakes, count), (reals, probes):
        for start in range(0, total, QUERIES):
            rows = torch.arange(start, min(start + QUERIES, total), device=device)
            queries = _mirrored(source, start, len(rows), vectors, device, network).to(device)
            own = rows if source is reals else torch.full_like(rows, -1)
            parts.append(search(queries, _blocks(reals, crops, network, device), rank, own, groups))
    found = Neighbours(*map(torch.cat, zip(*parts, strict=True)))
    closeness, of_reals = found.closeness().split([count, probes])
    threshold, order = copy_threshold(of_reals), closeness.argsort(stable=True).tolist()
    return NearestResult(
        copying_rate=int((closeness < threshold).sum()) / count,
        real_rate=int((of_reals < threshold).sum()) / probes,
        matches=[
            {
                "sample": _name(fakes, index),
                "nearest": _name(reals, int(found.images[index, 0])),
                "mirrored": bool(found.mirrored[index, 0]),
                "closeness": closeness[index].item(),
                "copy": bool(closeness[index] < threshold),
            }
            for index in order
        ],
        columns=_columns(fakes, reals, crops, found, order[:SHOWN_SAMPLES]),
        protocol={
            "samples": fakes.describe() | {"count": count},
            "reals": reals.describe() | {"calibrating": probes},
            "features": network.protocol() if network else PIXELS,
            "rank": rank,
            "threshold": threshold,
        },
    )


def _features(network: FeatureExtractor, pixels: Tensor) -> Tensor:
    return network(pixels)[0]


def _pixels(pixels: Tensor) -> Tensor:
    images = from_pixels(pixels)
    if (scale := MAX_COMPARED_SIDE / max(size_of(images))) < 1:
        images = TRAINING.down(images, Size(*(math.ceil(s * scale) for s in size_of(images))))
    return images.flatten(1)


def _mirrored(
    source: ImageSource,
    start: int,
    count: int,
    vectors: Callable[[Tensor], Tensor],
    device: torch.device,
    network: FeatureExtractor | None,
) -> Tensor:
    """[count, 2, D]. Mirroring the few queries spares mirroring every training image."""
    batches = source.batches(count, device, "Samples", start, network.batch if network else None)
    return torch.cat([torch.stack([vectors(b), vectors(b.flip(2))], 1) for b in batches])


def _blocks(
    reals: DatasetSource,
    crops: Subset | None,
    network: FeatureExtractor | None,
    device: torch.device,
) -> Iterator[Tensor]:
    """Every real's vectors [images, crops, D], in the source's order."""
    count = int(reals.available)
    if network:
        yield from (b.to(device) for b in embed(reals, count, network)[0][:, None].split(1024))
        return
    each = len(crops) // count if crops else 1
    step = max(min(BLOCK_PIXELS // math.prod(reals.size), BLOCK_IMAGES) // each, 1)
    with console.progress_bar("Searching", count) as advance:
        for start in range(0, count, step):
            end = start + step
            pixels = (
                flattened(crops[start * each : end * each]) if crops else reals.pictures(start, end)
            )
            yield _pixels(torch.tensor(pixels, device=device)).unflatten(0, (-1, each))
            advance(end)


def _name(source: ImageSource, index: int) -> str:
    if isinstance(source, DatasetSource):
        return source.dataset.manifest.names[source.order[index]]
    return f"seed {index}"


def _columns(
    fakes: ImageSource,
    reals: DatasetSource,
    crops: Subset | None,
    found: Neighbours,
    rows: list[int],
) -> dict[str, np.ndarray]:
    def neighbour(row: int, rank: int) -> np.ndarray:
        _, image, crop, mirrored = (int(part[row, rank]) for part in found)
        if crops:
            pixels = flattened(crops[np.array([image * len(crops) // len(reals.order) + crop])])
        else:
            pixels = reals.pictures(image, image + 1)
        return pixels[:, :, ::-1] if mirrored else pixels

    columns = {"sample": np.concatenate([fakes.pictures(row, row + 1) for row in rows])}
    for rank in range(min(SHOWN_NEIGHBOURS, found.images.shape[1])):
        columns[f"real {rank + 1}"] = np.concatenate([neighbour(row, rank) for row in rows])
    return columns
