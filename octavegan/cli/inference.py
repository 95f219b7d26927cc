"""Commands that draw with a trained model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import Overwrite, destination, keywords, parse_seeds, result
from octavegan.utils import console
from octavegan.utils.files import expanded

if TYPE_CHECKING:
    from octavegan.core.latent import Seed

MODEL_AND_SEEDS = ("model", "device", "precision", "seeds", "latents", "out")
Latents = Annotated[
    list[Path] | None, Option("--latent", help="What `project` wrote. They come before any seeds.")
]
Truncation = Annotated[float, Option(help="Below 1, pictures are safer and more alike.")]
Precision = Annotated[str, Option(help="fp32, or the quicker fp16 (GPU) or bf16.")]


def _seeds(help_default: str) -> Any:
    return Option(help=f"Such as 0-99, or 1,5,10-12. Default: {help_default}.")


def _chosen(latents: list[Path] | None, seeds: str | None, default: str) -> list["Seed"]:
    numbers = [] if seeds is None and latents else parse_seeds(default if seeds is None else seeds)
    return [*map(octavegan.Latent.load, latents or []), *numbers]


def sample(
    model: flags.Model,
    seeds: Annotated[str | None, _seeds("0-63")] = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for one file per seed, or GRID.png. Default: a new grid."),
    ] = None,
    beside: Annotated[str | None, Option(help="Real images, for a row above the grid.")] = None,
    latents: Latents = None,
    class_name: flags.ClassName = None,
    truncation: Truncation = 1.0,
    batch: flags.Batch = None,
    precision: Precision = "fp32",
    device: flags.Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw pictures from a trained model."""
    options = keywords(locals(), *MODEL_AND_SEEDS)
    chosen = _chosen(latents, seeds, "0-63")
    sampler = octavegan.load(model, device or "auto", precision)
    with destination(out, "samples.png") as out:
        octavegan.write_samples(sampler, chosen, out, **options)
    result(str(out))


def interpolate(
    model: flags.Model,
    seeds: Annotated[str | None, _seeds("0-3")] = None,
    out: Annotated[
        Path | None, Option(help="A looping .mp4 or .gif, or a .png strip. Default: a new .mp4.")
    ] = None,
    latents: Latents = None,
    frames: Annotated[
        int | None, Option(help="From one seed to the next. Default: 40, or 8 in a strip.")
    ] = None,
    vary: Annotated[str, Option(help="Which scales change: both, coarse or fine.")] = "both",
    levels: Annotated[
        bool, Option("--levels", help="A row for each step, and a column for each level.")
    ] = False,
    class_name: flags.ClassName = None,
    truncation: Truncation = 1.0,
    precision: Precision = "fp32",
    device: flags.Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Walk from one seed's picture to the next."""
    options = keywords(locals(), *MODEL_AND_SEEDS)
    chosen = _chosen(latents, seeds, "0-3")
    sampler = octavegan.load(model, device or "auto", precision)
    with destination(out, "walk.png" if levels else "walk.mp4") as out:
        octavegan.write_walk(sampler, chosen, out, **options)
    result(str(out))


def levels(
    model: flags.Model,
    seeds: Annotated[str | None, _seeds("0-7")] = None,
    out: flags.Picture = None,
    latents: Latents = None,
    draws: Annotated[int, Option(help="Rows per seed, all from its coarse start.")] = 1,
    class_name: flags.ClassName = None,
    device: flags.Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Show pictures being built up, scale by scale."""
    from octavegan.inference import outputs

    chosen, sampler = _chosen(latents, seeds, "0-7"), octavegan.load(model, device or "auto")
    with destination(out, "levels.png") as out:
        outputs.write_levels(sampler, chosen, out, draws, class_name, overwrite)
    result(str(out))


def refine(
    model: flags.Model,
    image: Annotated[Path, Argument(help="A small picture of your own.")],
    seeds: flags.Seeds = "0",
    out: flags.Picture = None,
    start: Annotated[
        int | None, Option(help="The level where it enters. Default: the largest that it fills.")
    ] = None,
    class_name: flags.ClassName = None,
    device: flags.Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Enlarge your own image through a LAPGAN's pyramid, which invents its detail."""
    from octavegan.inference import outputs

    chosen, sampler = parse_seeds(seeds), octavegan.load(model, device or "auto")
    with destination(out, "refined.png") as out:
        outputs.write_refined(sampler, expanded(image), chosen, out, start, class_name, overwrite)
    result(str(out))


def project(
    model: flags.Model,
    image: Annotated[Path, Argument(help="The picture to reproduce.")],
    out: Annotated[Path | None, Option(help="A folder. Default: a new one.")] = None,
    steps: Annotated[int, Option(help="Of the search.")] = 400,
    class_name: flags.ClassName = None,
    device: flags.Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the latent of a given picture, for `sample --latent` and `interpolate --latent`."""
    from octavegan.inference import outputs

    sampler = octavegan.load(model, device or "auto")
    with destination(out, "projection") as out:
        found = outputs.write_projection(
            sampler, expanded(image), out, steps, class_name, overwrite
        )
    its_class = f", as a picture of the class {found.latent.class_name}" if sampler.classes else ""
    console.say(f"Reproduced with a PSNR of {found.psnr:.1f} dB{its_class}.")
    result(str(out))


def export(
    model: flags.Model,
    out: Annotated[
        Path | None, Option(help="A .safetensors or .onnx file. Default: a new .safetensors.")
    ] = None,
    half: Annotated[bool, Option("--half", help="16-bit weights, for half the size.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one file that stands alone."""
    with destination(out, "model.safetensors") as out:
        octavegan.export(model, out, half=half, overwrite=overwrite)
    result(str(out))


COMMANDS = [sample, interpolate, levels, refine, project, export]
