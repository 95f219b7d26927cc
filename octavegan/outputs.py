"""The picture files that the commands write."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from octavegan import ui, views
from octavegan.config import Size
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.pictures import grid, table, table_cell, write_pngs, write_sheet
from octavegan.sampler import MAX_SEED, Sampler

GRID_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
FILMS = (".mp4", ".gif")
FILM_FRAMES, STRIP_FRAMES = 40, 8  # from one seed to the next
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
    sampler: Sampler,
    seeds: Sequence[int],
    out: Path,
    class_name: str | None,
    batch: int | None,
    truncation: float = 1.0,
) -> None:
    """One grid if `out` names a picture, else one file per seed in the folder `out`."""
    batch = sampler.batch_size(batch)
    draw = partial(sampler.sample, class_name=class_name, batch=batch, truncation=truncation)
    if format := GRID_FORMATS.get(out.suffix.lower()):
        _require_room(len(seeds), sampler.size, "Ask for fewer seeds, or give a folder as --out.")
        write_sheet(out, grid(draw(seeds)), format)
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
            yield from zip((out / f"seed{seed:04}.png" for seed in some), draw(some), strict=True)

    _write_files(out, named(), len(distinct))


def write_levels(
    sampler: Sampler, seeds: Sequence[int], out: Path, draws: int, class_name: str | None
) -> None:
    format, across = format_of(out), len(views.levels(sampler, seeds[:1]))
    _require_room(len(seeds) * draws * across, table_cell(sampler.size), "Ask for fewer seeds.")
    write_sheet(
        out, table(views.levels(sampler, seeds, draws=draws, class_name=class_name)), format
    )


def write_refined(
    sampler: Sampler,
    image: Path,
    seeds: Sequence[int],
    out: Path,
    start: int | None,
    class_name: str | None,
) -> None:
    format = format_of(out)
    if out.exists() and image.exists() and out.samefile(image):
        raise InputError(f"{out} is the image itself, and would be lost. Choose another --out.")
    _require_room(len(seeds), sampler.size, "Ask for fewer seeds.")
    pictures = views.refine(sampler, image, seeds=seeds, start=start, class_name=class_name)
    write_sheet(out, grid(pictures), format)


def write_walk(
    sampler: Sampler,
    seeds: Sequence[int],
    out: Path,
    frames: int | None,
    by_level: bool,
    class_name: str | None,
) -> None:
    """A looping film, or a strip from the first seed to the last."""
    if out.suffix.lower() in FILMS:
        if by_level:
            raise InputError("--levels makes a still picture. Give an --out that ends in .png.")
        _write_film(sampler, seeds, out, FILM_FRAMES if frames is None else frames, class_name)
        return
    format, frames = format_of(out, *FILMS), STRIP_FRAMES if frames is None else frames
    count, remedy = frames * (len(seeds) - 1) + 1, "Ask for fewer --frames or seeds."
    if by_level:
        _require_room(count * len(views.levels(sampler, [0])), table_cell(sampler.size), remedy)
        batches = views.walk(sampler, seeds, frames, False, class_name)
        write_sheet(out, table(views.columns_of(sampler, batches, parts=False)), format)
        return
    _require_room(count, sampler.size, remedy)
    pictures = views.interpolate(sampler, seeds, frames=frames, class_name=class_name)
    rows = [pictures[start : start + frames + 1] for start in range(0, count - 1, frames)]
    write_sheet(out, grid(np.concatenate(rows), frames + 1), format)


def _write_film(
    sampler: Sampler, seeds: Sequence[int], out: Path, frames: int, class_name: str | None
) -> None:
    from octavegan import movies  # only films need the video library

    batches, count = views.walk(sampler, seeds, frames, True, class_name), frames * len(seeds)
    is_gif = out.suffix.lower() == ".gif"
    if is_gif:  # which is put together in memory
        _require_room(count, movies.playing_size(sampler.size), "Write an .mp4, or fewer --frames.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with ui.progress_bar("Writing", count) as advance:

        def pictures() -> Iterator[np.ndarray]:
            for done, picture in enumerate(p for b in batches for p in sampler.render(*b)):
                advance(done)
                yield picture

        (movies.write_gif if is_gif else movies.write_mp4)(out, pictures(), sampler.size)


def format_of(out: Path, *others: str) -> str:
    if out.suffix.lower() not in GRID_FORMATS:
        suffixes = ", ".join([*others, *GRID_FORMATS])
        raise InputError(f"Cannot write {out}. Give an --out that ends in one of: {suffixes}.")
    return GRID_FORMATS[out.suffix.lower()]


def _require_room(count: int, size: Size, remedy: str) -> None:
    if count * size.width * size.height > MAX_GRID_PIXELS:
        raise InputError(
            f"{count:,} pictures come to over {MAX_GRID_PIXELS // 10**6} megapixels. {remedy}"
        )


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
