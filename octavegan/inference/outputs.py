"""The picture files that the commands write."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from octavegan.config import Size
from octavegan.core.latent import FILE_NAME, Latent, Seed, listed, some_of
from octavegan.core.sampler import Sampler
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.inference import by_level, grids, interpolation
from octavegan.inference.projection import Projection, project
from octavegan.storage.image_files import make_grid, table, table_cell, write_image, write_pngs
from octavegan.utils import console
from octavegan.utils.files import AnyPath

GRID_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
FILMS = (".mp4", ".gif")
FILM_FRAMES, STRIP_FRAMES = 40, 8  # from one seed to the next
MAX_GRID_PIXELS = 250_000_000


def write_samples(
    model: Sampler,
    seeds: Iterable[Seed],
    out: AnyPath,
    *,
    class_name: str | None = None,
    batch: int | None = None,
    truncation: float = 1.0,
    beside: object = None,
) -> None:
    """One grid if `out` names a picture, else one file per seed in the folder `out`."""
    seeds, out, batch = some_of(seeds), Path(out).expanduser(), model.batch_size(batch)
    draw = partial(model.sample, class_name=class_name, batch=batch, truncation=truncation)
    if format := GRID_FORMATS.get(out.suffix.lower()):
        _require_room(len(seeds), model.size, "Ask for fewer seeds, or give a folder as --out.")
        reals = grids.reals_like(model.image_spec, beside, class_name)
        write_image(out, grids.sheet(draw(seeds), None, reals), format)
        return
    if re.fullmatch(r"\.[A-Za-z]\w{2,3}", out.suffix) and not out.is_dir():
        raise InputError(
            f"{out} looks like a file, and a grid is written as {', '.join(GRID_FORMATS)}. "
            "Change the suffix, or make the folder first."
        )
    if beside is not None:
        raise InputError("--beside adds a row to a grid. Give an --out that ends in .png.")
    distinct, latents = list(dict.fromkeys(seeds)), count()

    def named() -> Iterator[tuple[Path, np.ndarray]]:
        for start in range(0, len(distinct), batch):
            some = distinct[start : start + batch]
            for seed, picture in zip(some, draw(some), strict=True):
                name = f"latent{next(latents)}" if isinstance(seed, Latent) else f"seed{seed:04}"
                yield out / f"{name}.png", picture

    _write_files(out, named(), len(distinct))


def write_projection(
    model: Sampler, image: Path, out: Path, steps: int, class_name: str | None
) -> Projection:
    paths = out / "projection.png", out / "target.png"
    _require_folder(out)
    _spare(image, *paths)
    found = project(model, image, steps=steps, class_name=class_name)
    for path, pixels in zip(paths, (found.picture, found.target), strict=True):
        write_image(path, pixels)
    found.latent.save(out / FILE_NAME)
    return found


def _spare(image: Path, *outs: Path) -> None:
    for out in outs:
        if out.exists() and image.exists() and out.samefile(image):
            raise InputError(f"{out} is the image itself, and would be lost. Choose another --out.")


def write_levels(
    sampler: Sampler, seeds: Sequence[Seed], out: Path, draws: int, class_name: str | None
) -> None:
    format, across = format_of(out), len(by_level.levels(sampler, seeds[:1]))
    _require_room(len(seeds) * draws * across, table_cell(sampler.size), "Ask for fewer seeds.")
    write_image(
        out, table(by_level.levels(sampler, seeds, draws=draws, class_name=class_name)), format
    )


def write_refined(
    sampler: Sampler,
    image: Path,
    seeds: Sequence[Seed],
    out: Path,
    start: int | None,
    class_name: str | None,
) -> None:
    format = format_of(out)
    _spare(image, out)
    _require_room(len(seeds), sampler.size, "Ask for fewer seeds.")
    pictures = by_level.refine(sampler, image, seeds=seeds, start=start, class_name=class_name)
    write_image(out, make_grid(pictures), format)


def write_walk(
    model: Sampler,
    seeds: Iterable[Seed],
    out: AnyPath,
    *,
    frames: int | None = None,
    class_name: str | None = None,
    vary: str = "both",
    truncation: float = 1.0,
    levels: bool = False,
) -> None:
    """A looping film, or a strip from the first seed to the last."""
    seeds, out = listed(seeds), Path(out).expanduser()
    is_film = out.suffix.lower() in FILMS
    if levels and (is_film or vary != "both" or truncation != 1):
        raise InputError("--levels makes a still .png, without --vary or --truncation.")
    if frames is None:
        frames = FILM_FRAMES if is_film else STRIP_FRAMES
    batches = interpolation.walk(model, seeds, frames, is_film, class_name, vary)
    pictures = (picture for batch in batches for picture in batch.rendered(model, truncation))
    if is_film:
        _write_film(out, pictures, frames * len(seeds), model.size)
        return
    format, length = format_of(out, *FILMS), frames * (len(seeds) - 1) + 1
    remedy = "Ask for fewer --frames or seeds."
    if levels:
        _require_room(length * len(by_level.levels(model, [0])), table_cell(model.size), remedy)
        columns = by_level.columns_of(model, (batch[:2] for batch in batches), parts=False)
        write_image(out, table(columns), format)
        return
    _require_room(length, model.size, remedy)
    strip = np.stack(list(pictures))
    rows = [strip[start : start + frames + 1] for start in range(0, length - 1, frames)]
    write_image(out, make_grid(np.concatenate(rows), frames + 1), format)


def _write_film(out: Path, pictures: Iterator[np.ndarray], length: int, size: Size) -> None:
    from octavegan.inference import video

    is_gif = out.suffix.lower() == ".gif"
    if is_gif:  # which is put together in memory
        _require_room(length, video.playing_size(size), "Write an .mp4, or fewer --frames.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write = video.write_gif if is_gif else video.write_mp4
    write(out, console.tracked("Writing", pictures, length), size)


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
    paths = (out / f"{name}.png" for name in dataset.manifest.names)
    _write_files(out, zip(paths, dataset.pixels, strict=True), len(dataset.pixels))


def _write_files(folder: Path, named: Iterable[tuple[Path, np.ndarray]], length: int) -> None:
    _require_folder(folder)
    deque(console.tracked("Writing", write_pngs(named), length), maxlen=0)


def _require_folder(path: Path) -> None:
    if path.is_file():
        raise InputError(f"{path} is a file. Give a folder as --out.")
