"""What tells whether a set will train well: its sizes, blanks and duplicates, and a look at it."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from octavegan.config import MAX_SIDE, Size
from octavegan.data import duplicates, sizing
from octavegan.data.manifest import Manifest
from octavegan.data.subset import Subset
from octavegan.storage.image_files import make_grid, to_image
from octavegan.utils import console

BLOCK = 512
LEAF = 256  # each image is compared with so many of those most like it, and up to twice as many
BLANK_LEVELS = 8  # of 255, between a blank picture's darkest and lightest pixel
SHEET_IMAGES, SHEET_SIDE = 100, 128


def spread_of_sizes(manifest: Manifest) -> dict[str, list[int]]:
    """The files' own width and height, ranked by area."""
    if not manifest.sizes:
        return {}
    table = np.array(sorted(manifest.sizes, key=lambda row: row[0] * row[1]))
    middle = int(np.searchsorted(table[:, 2].cumsum(), table[:, 2].sum() / 2))
    rows = {"smallest": 0, "median": middle, "largest": -1}
    return {name: table[row, :2].tolist() for name, row in rows.items()}


def share_cropped(manifest: Manifest, size: Size) -> float:
    """Of the average image's area."""
    if not manifest.sizes:
        return 0
    widths, heights, counts = np.array(manifest.sizes).T
    ratios = widths / heights * size.height / size.width
    return round(float(1 - np.average(np.minimum(ratios, 1 / ratios), weights=counts)), 4)


def size_of_their_shape(manifest: Manifest, size: Size) -> Size | None:
    """One with about the short side of `size`, if the images share a shape."""
    table = np.array(manifest.sizes)
    sizes = [Size(*row) for row in _spread(table[:, :2].repeat(table[:, 2], 0), BLOCK).tolist()]
    if not (aspect := sizing.shared_aspect(sizes)):
        return None
    near = next(sizing.sizes_of_aspect(aspect, min(size), MAX_SIDE), Size(*[min(size)] * 2))
    return near if near != size and share_cropped(manifest, near) < 0.1 else None


def blanks_and_duplicates(images: Subset, names: Sequence[str]) -> dict[str, Any]:
    """Duplicates come in groups, by the rule of duplicates.py, and leave out the blanks."""
    shape = (len(images), images.shape[3], *reversed(duplicates.COMPARED))
    blank, keys = np.zeros(len(images), bool), []
    with (
        tempfile.TemporaryFile() as file,
        console.progress_bar("Comparing", len(images)) as advance,
    ):
        thumbnails = np.memmap(file, np.float32, "w+", shape=shape)
        for start in range(0, len(images), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(images)))
            thumbnails[rows] = small = duplicates.thumbnails_of(images, rows).numpy()
            # Fine grain vanishes in a thumbnail, so it only says which images to look at.
            for row in rows[np.ptp(small, (2, 3)).max(1) * 127.5 <= 2 * BLANK_LEVELS]:
                blank[row] = np.ptp(images[row : row + 1], (0, 1, 2)).max() <= BLANK_LEVELS
            keys.append(_key(small))
            advance(rows[-1] + 1)
        groups = _groups(thumbnails, np.concatenate(keys), np.flatnonzero(~blank))
    return {
        "blank": [names[row] for row in np.flatnonzero(blank).tolist()],
        "duplicates": [[names[row] for row in group] for group in groups],
    }


def contact_sheet(images: Subset, resample: str) -> np.ndarray:
    side = max(images.size)
    scale = SHEET_SIDE / side if side > SHEET_SIDE else SHEET_SIDE // side
    cell = Size(*(max(round(length * scale), 1) for length in images.size))
    filter = Image.Resampling["NEAREST" if scale >= 1 else resample.upper()]
    rows = _spread(np.arange(len(images)), SHEET_IMAGES)
    cells = [to_image(images[row : row + 1][0]).resize(cell, filter) for row in rows]
    return make_grid(np.stack([np.atleast_3d(np.asarray(each)) for each in cells]))


def _spread(values: np.ndarray, most: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def _key(thumbnails: np.ndarray) -> np.ndarray:
    """[N, 8 C]: the means of large patches, which are the same for a mirror image."""
    count, channels, height, width = thumbnails.shape
    folded = (thumbnails + thumbnails[..., ::-1])[..., : width // 2]
    return folded.reshape(count, channels, 4, height // 4, 2, -1).mean((3, 5)).reshape(count, -1)


def _groups(thumbnails: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> list[list[int]]:
    """Comparing all pairs would take N². The order of a k-d tree brings like pictures together."""
    from scipy.spatial import cKDTree

    if not len(rows):
        return []
    reach = duplicates.reach_of(torch.from_numpy(thumbnails[_spread(rows, 8 * BLOCK)]))
    order = rows[cKDTree(keys[rows], leafsize=LEAF).indices]
    firsts, groups = np.arange(len(thumbnails)), defaultdict[int, list[int]](list)
    for start in range(0, len(order), LEAF):
        near = order[max(start - LEAF, 0) : start + LEAF]
        block, count = torch.from_numpy(thumbnails[near]), len(order[start : start + LEAF])
        alike = duplicates.are_duplicates(block[-count:], block, reach).numpy()
        for row, match in zip(near[-count:], near[alike.argmax(1)], strict=True):
            firsts[row] = firsts[match]
    for row in rows[np.bincount(firsts)[firsts[rows]] > 1].tolist():
        groups[firsts[row]].append(row)
    return list(groups.values())
