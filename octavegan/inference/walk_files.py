"""What `octavegan interpolate` writes: a film, a folder of frames, or a strip."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from octavegan.core.latent import Seed, listed
from octavegan.core.sampler import Sampler
from octavegan.errors import InputError
from octavegan.inference import by_level, checks, folders, interpolation
from octavegan.inference.grids import Layout
from octavegan.inference.models import AnyModel, opened
from octavegan.storage import guard
from octavegan.storage.image_files import (
    make_grid,
    require_room,
    scaled,
    table,
    table_cell,
    write_image,
)
from octavegan.utils import console
from octavegan.utils.arguments import checked
from octavegan.utils.files import AnyPath, expanded

FILMS = (".mp4", ".gif")
FILM_FRAMES, STRIP_FRAMES = 40, 8  # from one seed to the next
FPS = 25
FEWER = "Ask for fewer --frames or seeds, or a smaller --scale."


@checked
def write_walk(
    model: AnyModel,
    seeds: Iterable[Seed],
    out: AnyPath,
    *,
    frames: int | None = None,
    fps: float | None = None,
    scale: int | None = None,
    class_name: str | None = None,
    vary: str = "both",
    truncation: float = 1.0,
    levels: bool = False,
    overwrite: bool = False,
) -> None:
    """A looping film or a folder of its frames, or a strip from the first seed to the last."""
    model, seeds, out = opened(model), listed(seeds), expanded(out)
    is_folder, is_film = checks.is_folder(out, *FILMS), out.suffix.lower() in FILMS
    loops = is_folder or is_film
    if levels and (loops or vary != "both" or truncation != 1 or scale is not None):
        raise InputError("--levels makes a still .png, without --vary, --truncation or --scale.")
    if fps is not None and not loops:
        raise InputError("--fps is for a film. Give an --out that ends in .mp4, or drop it.")
    if frames is None:
        frames = FILM_FRAMES if loops else STRIP_FRAMES
    checks.require_drawable(model, seeds, class_name, truncation)
    batches = interpolation.walk(model, seeds, frames, loops, class_name, vary)
    layout = Layout(scale=1 if scale is None else scale)
    length = frames * len(seeds) if loops else frames * (len(seeds) - 1) + 1
    pictures = (picture for batch in batches for picture in batch.rendered(model, truncation))
    request = "interpolate", frames, class_name, vary, float(truncation), bool(levels), scale
    fps = float(FPS if fps is None else fps)

    with model.keeping_means():
        if is_folder:
            require_room(1, layout.enlarged(model.size), "Use a smaller --scale.")
            mark, inputs = checks.mark_of(request, model, seeds), checks.inputs(model, seeds)
            enlarged = (scaled(picture, layout.scale) for picture in pictures)
            _write_frames(out, enlarged, length, mark, inputs, overwrite)
            return
        mark = checks.claim(out, (*request, fps), model, seeds, overwrite)
        if is_film:
            _write_film(out, pictures, length, mark, model, fps, scale)
        elif levels:
            by_level.require_unedited(seeds)
            require_room(length * len(by_level.levels(model, [0])), table_cell(model.size), FEWER)
            columns = by_level.columns_of(model, (b.nearer() for b in batches), length, parts=False)
            write_image(out, table(columns), mark, model.is_pixel_art)
        else:
            require_room(length, layout.enlarged(model.size), FEWER)
            strip = np.stack(list(pictures))
            rows = [strip[start : start + frames + 1] for start in range(0, length - 1, frames)]
            sheet = make_grid(scaled(np.concatenate(rows), layout.scale), frames + 1)
            write_image(out, sheet, mark, model.is_pixel_art)


def _write_frames(
    out: Path,
    pictures: Iterator[np.ndarray],
    length: int,
    mark: str,
    inputs: Iterable[object],
    overwrite: bool,
) -> None:
    names = folders.frame_names(length)
    stale = folders.other_frames(out, names)
    guard.check_folder(out, ((name, mark) for name in names + stale), inputs, overwrite)
    folders.write(out, ((name, mark) for name in names), pictures, length)
    for name in stale:
        (out / name).unlink()


def _write_film(
    out: Path,
    pictures: Iterator[np.ndarray],
    length: int,
    mark: str,
    model: Sampler,
    fps: float,
    scale: int | None,
) -> None:
    from octavegan.inference import video

    film = video.Film(model.size, model.is_pixel_art, mark, fps, scale)
    frames = console.tracked("Writing", pictures, length)
    if out.suffix.lower() == ".mp4":
        film.write_mp4(out, frames)
    else:
        film.write_gif(out, frames, length)
