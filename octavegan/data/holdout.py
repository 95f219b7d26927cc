"""The images that a run keeps out of training, which are known one by one."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from octavegan.config import Settings
from octavegan.data.duplicates import are_duplicates, in_batches, reach_of, thumbnails_of
from octavegan.data.imageset import ImageSet

BLOCK = 4096
SPARE = 64  # candidates, in place of those whose duplicates cannot all be held out


class HeldOut(Settings):
    """What a model and a checkpoint keep of them."""

    digests: tuple[str, ...]  # of each one's pixels, at the size that the run read them at
    unseen: bool = (
        True  # False if this run, or a model that it started from, may have trained on them
    )


def chosen(dataset: ImageSet) -> ImageSet:
    """With up to `settings.holdout` images held out, none of which has a duplicate in training."""
    most = min(dataset.settings.holdout, len(dataset.pixels) // 10)
    if dataset.settings.version == 1:
        return holding(dataset, dataset.view().fixed_permutation(most).tolist())
    candidates = dataset.view().fixed_permutation(most + SPARE if most else 0).tolist()
    twins, held = _duplicates(dataset, candidates, most), set[int]()
    others = {row for rows in twins.values() if len(rows) <= most for row in rows} - twins.keys()
    twins |= _duplicates(dataset, sorted(others)[: 2 * len(candidates)], most)
    for group in map(twins.__getitem__, candidates):
        if len(held) + len(group - held) <= most and all(twins.get(t) == group for t in group):
            held |= group
    return holding(dataset, held)


def holding(dataset: ImageSet, rows: Iterable[int]) -> ImageSet:
    return replace(dataset, held_out=tuple(sorted(rows)))


def record(dataset: ImageSet, unseen: bool) -> HeldOut | None:
    rows = list(dataset.held_out)
    if dataset.settings.version == 1:  # which did not look for duplicates
        rows = _without_duplicates_elsewhere(dataset, rows)
    digests = tuple(dict.fromkeys(_digests(dataset, np.array(rows, np.int64)))) if rows else ()
    return HeldOut(digests=digests, unseen=unseen) if digests else None


def found(dataset: ImageSet, held_out: HeldOut | tuple[int, str] | None) -> list[int]:
    """The rows that are those images, whatever has been added or removed since."""
    if isinstance(held_out, HeldOut):
        wanted, digests = set(held_out.digests), _digests(dataset, np.arange(len(dataset.pixels)))
        return [row for row, digest in enumerate(digests) if digest in wanted]
    if not (held_out and dataset.manifest.digest.startswith(held_out[1])):
        return []
    rows = dataset.view().fixed_permutation(held_out[0]).tolist()
    return _without_duplicates_elsewhere(dataset, rows)


def with_duplicates(dataset: ImageSet, rows: list[int]) -> set[int]:
    return set(rows).union(*_duplicates(dataset, rows, len(dataset.pixels)).values())


def _without_duplicates_elsewhere(dataset: ImageSet, rows: list[int]) -> list[int]:
    twins, held = _duplicates(dataset, rows, len(rows)), set(rows)
    return [row for row in rows if twins[row] <= held]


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
