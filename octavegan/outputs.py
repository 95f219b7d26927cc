"""The files that `sample` and `inspect` write."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from octavegan import ui
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.pictures import grid, write_pngs, write_sheet
from octavegan.sampler import MAX_SEED, Sampler

GRID_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
MAX_GRID_PIXELS = 250_000_000
MAX_SEEDS = 10_000_000


def parse_seeds(text: str) -> list[int]:
    """Reads "7", "0-99" or "1,2,10-12". Ranges include both ends."""
    seeds: list[int] = []
    for part in filter(str.strip, text.split(",")):
        match = re.fullmatch(r"\s*(\d{1,10})\s*(?:-\s*(\d{1,10}))?\s*", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= MAX_SEED:
            raise InputError(
                f"Cannot read {part!r} as seeds. Write 7, 0-99 or 1,2,10-12, up to {MAX_SEED}."
            )
        if len(seeds) + last - first >= MAX_SEEDS:
            raise InputError(f"That is over {MAX_SEEDS:,} seeds. Ask for fewer at a time.")
        seeds += range(first, last + 1)
    if not seeds:
        raise InputError("No seeds are given. Write 7, 0-99 or 1,2,10-12.")
    return seeds


def write_samples(
    sampler: Sampler, seeds: Sequence[int], out: Path, class_name: str | None, batch: int | None
) -> None:
    """One grid if `out` names a picture, else one file per seed in the folder `out`."""
    batch = sampler.batch_size(batch)
    sampler.labels(seeds[:1], class_name)  # refuses a wrong class before anything is written
    if format := GRID_FORMATS.get(out.suffix.lower()):
        if len(seeds) * sampler.size.width * sampler.size.height > MAX_GRID_PIXELS:
            raise InputError(
                f"{len(seeds):,} pictures make a grid of over {MAX_GRID_PIXELS // 10**6} "
                "megapixels. Ask for fewer seeds, or give a folder as --out."
            )
        write_sheet(out, grid(sampler.sample(seeds, class_name=class_name, batch=batch)), format)
        return
    if re.fullmatch(r"\.[A-Za-z]\w{2,3}", out.suffix) and not out.is_dir():
        raise InputError(
            f"{out} looks like a file, and a grid is written as {', '.join(GRID_FORMATS)}. "
            "Change the suffix, or make the folder first."
        )

    distinct = list(dict.fromkeys(seeds))

    def named() -> Iterator[tuple[Path, np.ndarray]]:
        for start in range(0, len(distinct), batch):
            some = distinct[start : start + batch]
            pictures = sampler.sample(some, class_name=class_name, batch=batch)
            yield from zip((out / f"seed{seed:04}.png" for seed in some), pictures, strict=True)

    _write_files(out, named(), len(distinct))


def write_images(dataset: ImageSet, out: Path) -> None:
    """Each image as `out/<its relative path>.png`."""
    paths = (out / f"{name}.png" for name in dataset.contents.names)
    _write_files(out, zip(paths, dataset.pixels, strict=True), len(dataset.pixels))


def _write_files(folder: Path, named: Iterable[tuple[Path, np.ndarray]], count: int) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    with ui.progress_bar("Writing", count) as advance:
        for done, _ in enumerate(write_pngs(named), 1):
            advance(done)
