"""What a request to draw into a file passes before the drawing."""

import re
from collections.abc import Sequence
from pathlib import Path

from octavegan.core.latent import Latent, Seed
from octavegan.core.sampler import Sampler
from octavegan.errors import InputError
from octavegan.storage import guard
from octavegan.storage.image_files import FORMATS
from octavegan.storage.marks import identity, mark_for


def claim(
    out: Path,
    request: tuple[object, ...],
    model: Sampler,
    seeds: Sequence[Seed],
    overwrite: bool,
    images: object = None,
) -> str:
    """The mark for `out`, if it may be written."""
    mark = mark_of(request, model, seeds, images)
    guard.check_file(out, mark, [*inputs(model, seeds), images], overwrite)
    return mark


def mark_of(request: object, model: Sampler, seeds: Sequence[Seed], images: object = None) -> str:
    drawn = [seed.identity if isinstance(seed, Latent) else seed for seed in seeds]
    return mark_for(request, identity(model.path), drawn, identity(images))


def inputs(model: Sampler, seeds: Sequence[Seed]) -> list[Path | None]:
    return [model.path, *(path for s in seeds if isinstance(s, Latent) for path in s.files)]


def require_drawable(
    model: Sampler, seeds: Sequence[Seed], class_name: str | None, truncation: float
) -> None:
    """Drawing would find the same faults, but perhaps with some files already written."""
    model.sample([], class_name=class_name, truncation=truncation)
    for latent in (seed for seed in seeds if isinstance(seed, Latent)):
        model.latent(latent, class_name)
        if latent.style:
            model.mixed(latent, latent.style)


def is_folder(out: Path, *others: str) -> bool:
    """Whether `out` is meant as one, and not as a picture or a file with one of `others`."""
    if out.suffix.lower() in (suffixes := [*others, *FORMATS]):
        return False
    if re.fullmatch(r"\.[A-Za-z]\w{2,3}", out.suffix) and not out.is_dir():
        raise InputError(
            f"{out} looks like a file, and those are written as {', '.join(suffixes)}. "
            "Change the suffix, or make the folder first."
        )
    return True


def require_picture(out: Path) -> None:
    if out.suffix.lower() not in FORMATS:
        raise InputError(
            f"Cannot write {out}. Give an --out that ends in one of: {', '.join(FORMATS)}."
        )
