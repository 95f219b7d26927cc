"""The files that the commands write. Each passes the guard before any work is done for it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from octavegan.core import latent
from octavegan.core.latent import Latent, Seed, listed, some_of
from octavegan.core.sampler import Sampler
from octavegan.data.imageset import ImageSet
from octavegan.errors import InputError
from octavegan.evaluation.nearest import NearestResult, nearest
from octavegan.inference import by_level, checks, grids, interpolation, projection
from octavegan.inference.models import AnyModel, opened
from octavegan.storage import guard
from octavegan.storage.image_files import (
    FORMATS,
    make_grid,
    require_room,
    table,
    table_cell,
    write_image,
    write_pngs,
)
from octavegan.storage.marks import identity, mark_for
from octavegan.utils import console
from octavegan.utils.arguments import checked
from octavegan.utils.files import AnyPath, expanded

FILMS = (".mp4", ".gif")
FILM_FRAMES, STRIP_FRAMES = 40, 8  # from one seed to the next


@checked
def write_samples(
    model: AnyModel,
    seeds: Iterable[Seed],
    out: AnyPath,
    *,
    class_name: str | None = None,
    batch: int | None = None,
    truncation: float = 1.0,
    beside: object = None,
    overwrite: bool = False,
) -> None:
    """One grid if `out` names a picture, else one file per seed in the folder `out`."""
    model, seeds, out = opened(model), some_of(seeds), expanded(out)
    batch, request = model.batch_size(batch), ("sample", class_name, float(truncation))
    checks.require_drawable(model, seeds, class_name, truncation)
    draw = partial(model.sample, class_name=class_name, batch=batch, truncation=truncation)
    if out.suffix.lower() in FORMATS:
        require_room(len(seeds), model.size, "Ask for fewer seeds, or give a folder as --out.")
        mark = checks.claim(out, request, model, seeds, overwrite, beside)
        reals = grids.reals_like(model.image_spec, beside, class_name)
        _write_sheet(out, grids.sheet(draw(seeds), None, reals), mark, model)
        return
    if re.fullmatch(r"\.[A-Za-z]\w{2,3}", out.suffix) and not out.is_dir():
        raise InputError(
            f"{out} looks like a file, and a grid is written as {', '.join(FORMATS)}. "
            "Change the suffix, or make the folder first."
        )
    if beside is not None:
        raise InputError("--beside adds a row to a grid. Give an --out that ends in .png.")
    seeds, request_of_model = list(dict.fromkeys(seeds)), (*request, identity(model.path))
    guard.check_folder(out, _files(seeds, request_of_model), checks.inputs(model, seeds), overwrite)
    pictures = (p for at in range(0, len(seeds), batch) for p in draw(seeds[at : at + batch]))
    with model.keeping_means():
        _write_files(out, _files(seeds, request_of_model), pictures, len(seeds))


def _files(seeds: Sequence[Seed], request: tuple[object, ...]) -> Iterator[tuple[str, str]]:
    """Each one's name and mark. A seed is in its name, so more seeds may join the folder."""
    latents, mark = 0, mark_for(request)
    for seed in seeds:
        if isinstance(seed, Latent):
            yield f"latent{latents}.png", mark_for(request, seed.identity)
            latents += 1
        else:
            yield f"seed{seed:04}.png", mark


def write_projection(
    model: Sampler, image: Path, out: Path, steps: int, class_name: str | None, overwrite: bool
) -> projection.Projection:
    mark = projection.mark_of(model, image, steps, class_name)
    files = [(name, mark) for name in (latent.FILE_NAME, *latent.PICTURES)]
    guard.check_folder(out, files, [model.path, image], overwrite)
    found = projection.project(model, image, steps=steps, class_name=class_name)
    found.latent.write(out / latent.FILE_NAME)
    for name, pixels in zip(latent.PICTURES, (found.picture, found.target), strict=True):
        write_image(out / name, pixels, mark)
    return found


def write_levels(
    model: Sampler,
    seeds: Sequence[Seed],
    out: Path,
    draws: int,
    class_name: str | None,
    overwrite: bool = False,
) -> None:
    checks.require_picture(out)
    across = len(by_level.levels(model, [0]))
    require_room(len(seeds) * draws * across, table_cell(model.size), by_level.FEWER_ROWS)
    mark = checks.claim(out, ("levels", draws, class_name), model, seeds, overwrite)
    sheet = table(by_level.levels(model, seeds, draws=draws, class_name=class_name))
    _write_sheet(out, sheet, mark, model)


def write_refined(
    model: Sampler,
    image: Path,
    seeds: Sequence[Seed],
    out: Path,
    start: int | None,
    class_name: str | None,
    overwrite: bool = False,
) -> None:
    checks.require_picture(out)
    require_room(len(seeds), model.size, "Ask for fewer seeds.")
    mark = checks.claim(out, ("refine", start, class_name), model, seeds, overwrite, image)
    pictures = by_level.refine(model, image, seeds=seeds, start=start, class_name=class_name)
    _write_sheet(out, make_grid(pictures), mark, model)


@checked
def write_walk(
    model: AnyModel,
    seeds: Iterable[Seed],
    out: AnyPath,
    *,
    frames: int | None = None,
    class_name: str | None = None,
    vary: str = "both",
    truncation: float = 1.0,
    levels: bool = False,
    overwrite: bool = False,
) -> None:
    """A looping film, or a strip from the first seed to the last."""
    model, seeds, out = opened(model), listed(seeds), expanded(out)
    checks.require_picture(out, *FILMS)
    is_film = out.suffix.lower() in FILMS
    if levels and (is_film or vary != "both" or truncation != 1):
        raise InputError("--levels makes a still .png, without --vary or --truncation.")
    if frames is None:
        frames = FILM_FRAMES if is_film else STRIP_FRAMES
    checks.require_drawable(model, seeds[:1], class_name, truncation)
    batches = interpolation.walk(model, seeds, frames, is_film, class_name, vary)
    request = "interpolate", frames, class_name, vary, float(truncation), bool(levels)
    mark = checks.claim(out, request, model, seeds, overwrite)
    length, remedy = frames * (len(seeds) - 1) + 1, "Ask for fewer --frames or seeds."
    if levels:
        require_room(length * len(by_level.levels(model, [0])), table_cell(model.size), remedy)
        columns = by_level.columns_of(model, (b[:2] for b in batches), length, parts=False)
        _write_sheet(out, table(columns), mark, model)
        return
    pictures = (picture for batch in batches for picture in batch.rendered(model, truncation))
    with model.keeping_means():
        if is_film:
            _write_film(out, pictures, frames * len(seeds), mark, model)
            return
        require_room(length, model.size, remedy)
        strip = np.stack(list(pictures))
    rows = [strip[start : start + frames + 1] for start in range(0, length - 1, frames)]
    _write_sheet(out, make_grid(np.concatenate(rows), frames + 1), mark, model)


def write_nearest(
    model: str, data: str, out: Path, overwrite: bool = False, **options: Any
) -> NearestResult:
    """`options` are those of `nearest`."""
    checks.require_picture(out)
    asked = sorted((name, str(value)) for name, value in options.items() if name != "device")
    mark = mark_for("nearest", identity(model), identity(data), asked)
    guard.check_file(out, mark, [model, data, options.get("weights")], overwrite)
    found = nearest(model, data, **options)
    write_image(out, table(found.columns), mark, lossless=True)  # copies are judged from it
    return found


def write_images(dataset: ImageSet, out: Path, overwrite: bool = False) -> None:
    """Each image as `out/<its relative path>.png`."""
    mark = _mark_of(dataset)
    files = [(f"{name}.png", mark) for name in dataset.manifest.names]
    guard.check_folder(out, files, [dataset.settings.source], overwrite)
    _write_files(out, files, dataset.pixels, len(files))


def write_contact_sheet(
    dataset: ImageSet, sheet: np.ndarray, out: Path, overwrite: bool = False
) -> None:
    checks.require_picture(out)
    guard.check_file(out, mark := _mark_of(dataset), [dataset.settings.source], overwrite)
    write_image(out, sheet, mark, lossless=True)


def _mark_of(dataset: ImageSet) -> str:
    prepared = dataset.pixels.shape[1:], dataset.reading()
    return mark_for("inspect", identity(dataset.settings.source), prepared)


def _write_sheet(out: Path, sheet: np.ndarray | Image.Image, mark: str, model: Sampler) -> None:
    write_image(out, sheet, mark, lossless=model.is_pixel_art)


def _write_film(
    out: Path, pictures: Iterator[np.ndarray], length: int, mark: str, model: Sampler
) -> None:
    from octavegan.inference import video

    frames = console.tracked("Writing", pictures, length)
    if out.suffix.lower() == ".mp4":
        video.write_mp4(out, frames, model.size, mark, model.is_pixel_art)
        return
    # A GIF is put together in memory.
    require_room(length, video.playing_size(model.size), "Write an .mp4, or fewer --frames.")
    video.write_gif(out, frames, model.size, mark, model.is_pixel_art)


def _write_files(
    folder: Path, files: Iterable[tuple[str, str]], pictures: Iterable[np.ndarray], length: int
) -> None:
    pairs = zip(files, pictures, strict=True)
    written = write_pngs((folder / name, picture, mark) for (name, mark), picture in pairs)
    deque(console.tracked("Writing", written, length), maxlen=0)
