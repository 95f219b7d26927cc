"""What a request to draw into a file passes before the drawing."""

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
    drawn = [seed.identity if isinstance(seed, Latent) else seed for seed in seeds]
    mark = mark_for(request, identity(model.path), drawn, identity(images))
    guard.check_file(out, mark, [*inputs(model, seeds), images], overwrite)
    return mark


def inputs(model: Sampler, seeds: Sequence[Seed]) -> list[Path | None]:
    return [model.path, *(path for s in seeds if isinstance(s, Latent) for path in s.files)]


def require_drawable(
    model: Sampler, seeds: Sequence[Seed], class_name: str | None, truncation: float
) -> None:
    """Drawing would find the same faults, but perhaps with some files already written."""
    model.sample([], class_name=class_name, truncation=truncation)
    for latent in (seed for seed in seeds if isinstance(seed, Latent)):
        next(model.batches([latent], class_name))


def require_picture(out: Path, *others: str) -> None:
    if out.suffix.lower() not in (suffixes := [*others, *FORMATS]):
        raise InputError(
            f"Cannot write {out}. Give an --out that ends in one of: {', '.join(suffixes)}."
        )
