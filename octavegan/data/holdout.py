"""The images that a run keeps out of training, which are known one by one."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from octavegan.config import Settings
from octavegan.data.duplicates import are_duplicates, in_batches, reach_of, thumbnails_of
from octavegan.data.imageset import ImageSet

BLOCK = 4096


class HeldOut(Settings):
    """What a model and a checkpoint keep of them."""

    digests: tuple[str, ...]  # of each one's pixels, at the size that the run read them at
    unseen: bool = True  # False if a model that the run started from may have trained on them


def chosen(dataset: ImageSet) -> ImageSet:
    """With up to `settings.holdout` images held out, none of which has a duplicate in training."""
    most = min(dataset.settings.holdout, len(dataset.pixels) // 10)
    candidates = dataset.view().fixed_permutation(most).tolist()
    if dataset.settings.version == 1:
        return holding(dataset, set(candidates))
    twins, held = _duplicates(dataset, candidates, most), set[int]()
    others = {row for rows in twins.values() if len(rows) <= most for row in rows} - twins.keys()
    twins |= _duplicates(dataset, sorted(others)[:most], most)
    for row in candidates:
        group = twins[row]
        if all(twins.get(twin) == group for twin in group) and len(held | group) <= most:
            held |= group
    return holding(dataset, held)


def holding(dataset: ImageSet, rows: set[int]) -> ImageSet:
    return replace(dataset, held_out=tuple(sorted(rows)))


def with_duplicates(dataset: ImageSet, rows: list[int]) -> set[int]:
    return set(rows).union(*_duplicates(dataset, rows, len(dataset.pixels)).values())


def record(dataset: ImageSet, unseen: bool) -> HeldOut | None:
    digests = tuple(dict.fromkeys(_digests(dataset, np.array(dataset.held_out, np.int64))))
    return HeldOut(digests=digests, unseen=unseen) if digests else None


def found(dataset: ImageSet, held_out: HeldOut | tuple[int, str] | None) -> list[int]:
    """The rows that are those images, whatever has been added or removed since."""
    if not isinstance(held_out, HeldOut):
        count, digest = held_out or (0, "")
        is_same = dataset.manifest.digest.startswith(digest)
        return dataset.view().fixed_permutation(count if is_same else 0).tolist()
    wanted, digests = set(held_out.digests), _digests(dataset, np.arange(len(dataset.pixels)))
    return [row for row, digest in enumerate(digests) if digest in wanted]


def _digests(dataset: ImageSet, rows: np.ndarray) -> Iterator[str]:
    images = dataset.view()
    for batch in in_batches(images, rows):
        yield from (hashlib.sha256(image.data).hexdigest()[:16] for image in images[batch])


def _duplicates(dataset: ImageSet, rows: list[int], most: int) -> dict[int, set[int]]:
    """Each row's duplicates, itself among them. The search for one's ends beyond the `most`."""
    images, twins = dataset.view(), {row: {row} for row in rows}
    if not rows:
        return twins
    own = thumbnails_of(images, np.array(rows))
    reach = reach_of(thumbnails_of(images, images.fixed_permutation(BLOCK)))
    for start in range(0, len(images), BLOCK):
        block = np.arange(start, min(start + BLOCK, len(images)))
        near = are_duplicates(own, thumbnails_of(images, block), reach).numpy()
        for index in np.flatnonzero(near.any(1)):
            if len(twins[rows[index]]) <= most:
                twins[rows[index]].update(block[near[index]][: most + 1].tolist())
    return twins
