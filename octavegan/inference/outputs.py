"""The files that the commands write. Each passes the guard before any work is done for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from octavegan.core import latent
from octavegan.core.latent import Seed
from octavegan.core.sampler import Sampler
from octavegan.data.imageset import ImageSet
from octavegan.evaluation.nearest import NearestResult, nearest
from octavegan.inference import by_level, checks, folders, projection
from octavegan.storage import guard
from octavegan.storage.image_files import (
    make_grid,
    require_room,
    table,
    table_cell,
    write_image,
)
from octavegan.storage.marks import identity, mark_for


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
    folders.write(out, files, dataset.pixels, len(files))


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
