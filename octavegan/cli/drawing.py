"""Commands that draw with a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from octavegan.cli.common import (
    Batch,
    ClassName,
    Device,
    Model,
    Picture,
    Seeds,
    result,
    target,
)


def sample(
    model: Model,
    seeds: Seeds = "0-63",
    out: Annotated[
        Path | None,
        Option(help="A folder for one file per seed, or GRID.png. Default: a new grid."),
    ] = None,
    class_name: ClassName = None,
    truncation: Annotated[float, Option(help="Below 1, pictures are safer and more alike.")] = 1.0,
    batch: Batch = None,
    device: Device = None,
) -> None:
    """Draw pictures from a trained model."""
    from octavegan import outputs
    from octavegan.model import load

    chosen, out = outputs.parse_seeds(seeds), target(out, "samples.png")
    outputs.write_samples(load(model, device or "auto"), chosen, out, class_name, batch, truncation)
    result(str(out))


def interpolate(
    model: Model,
    seeds: Seeds = "0-3",
    out: Annotated[
        Path | None, Option(help="A looping .mp4 or .gif, or a .png strip. Default: a new .mp4.")
    ] = None,
    frames: Annotated[
        int | None, Option(help="From one seed to the next. Default: 40, or 8 in a strip.")
    ] = None,
    by_level: Annotated[
        bool, Option("--levels", help="A row for each step, and a column for each level.")
    ] = False,
    class_name: ClassName = None,
    device: Device = None,
) -> None:
    """Walk from one seed's picture to the next."""
    from octavegan import outputs
    from octavegan.model import load

    chosen, out = outputs.parse_seeds(seeds), target(out, "walk.png" if by_level else "walk.mp4")
    outputs.write_walk(load(model, device or "auto"), chosen, out, frames, by_level, class_name)
    result(str(out))


def levels(
    model: Model,
    seeds: Seeds = "0-7",
    out: Picture = None,
    draws: Annotated[int, Option(help="Rows per seed, all from its coarse start.")] = 1,
    class_name: ClassName = None,
    device: Device = None,
) -> None:
    """Show pictures being built up, scale by scale."""
    from octavegan import outputs
    from octavegan.model import load

    chosen, out = outputs.parse_seeds(seeds), target(out, "levels.png")
    outputs.write_levels(load(model, device or "auto"), chosen, out, draws, class_name)
    result(str(out))


def refine(
    model: Model,
    image: Annotated[Path, Argument(help="A small picture of your own.")],
    seeds: Seeds = "0",
    out: Picture = None,
    start: Annotated[
        int | None, Option(help="The level where it enters. Default: the largest that it fills.")
    ] = None,
    class_name: ClassName = None,
    device: Device = None,
) -> None:
    """Enlarge your own image through a LAPGAN's pyramid, which invents its detail."""
    from octavegan import outputs
    from octavegan.model import load

    chosen, out = outputs.parse_seeds(seeds), target(out, "refined.png")
    sampler = load(model, device or "auto")
    outputs.write_refined(sampler, image.expanduser(), chosen, out, start, class_name)
    result(str(out))
