"""Commands that draw with a trained model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from octavegan import ui
from octavegan.cli.common import (
    Batch,
    ClassName,
    Device,
    Model,
    Picture,
    Seeds,
    parse_seeds,
    result,
    target,
)

if TYPE_CHECKING:
    from octavegan.latent import Seed

Latents = Annotated[
    list[Path] | None, Option("--latent", help="What `project` wrote. They come before any seeds.")
]
Truncation = Annotated[float, Option(help="Below 1, pictures are safer and more alike.")]
Precision = Annotated[str, Option(help="fp32, or the quicker fp16 (GPU) or bf16.")]


def _seeds(help_default: str) -> Any:
    return Option(help=f"Such as 0-99, or 1,5,10-12. Default: {help_default}.")


def _chosen(latents: list[Path] | None, seeds: str | None, default: str) -> list["Seed"]:
    from octavegan.latent import Latent

    numbers = [] if seeds is None and latents else parse_seeds(default if seeds is None else seeds)
    return [*map(Latent.load, latents or []), *numbers]


def sample(
    model: Model,
    seeds: Annotated[str | None, _seeds("0-63")] = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for one file per seed, or GRID.png. Default: a new grid."),
    ] = None,
    beside: Annotated[str | None, Option(help="Real images, for a row above the grid.")] = None,
    latents: Latents = None,
    class_name: ClassName = None,
    truncation: Truncation = 1.0,
    batch: Batch = None,
    precision: Precision = "fp32",
    device: Device = None,
) -> None:
    """Draw pictures from a trained model."""
    from octavegan.model import load
    from octavegan.using.outputs import write_samples

    chosen, out = _chosen(latents, seeds, "0-63"), target(out, "samples.png")
    write_samples(
        load(model, device or "auto", precision),
        chosen,
        out,
        class_name=class_name,
        batch=batch,
        truncation=truncation,
        beside=beside,
    )
    result(str(out))


def interpolate(
    model: Model,
    seeds: Annotated[str | None, _seeds("0-3")] = None,
    out: Annotated[
        Path | None, Option(help="A looping .mp4 or .gif, or a .png strip. Default: a new .mp4.")
    ] = None,
    latents: Latents = None,
    frames: Annotated[
        int | None, Option(help="From one seed to the next. Default: 40, or 8 in a strip.")
    ] = None,
    vary: Annotated[str, Option(help="Which scales change: both, coarse or fine.")] = "both",
    by_level: Annotated[
        bool, Option("--levels", help="A row for each step, and a column for each level.")
    ] = False,
    class_name: ClassName = None,
    truncation: Truncation = 1.0,
    precision: Precision = "fp32",
    device: Device = None,
) -> None:
    """Walk from one seed's picture to the next."""
    from octavegan.model import load
    from octavegan.using.outputs import write_walk

    chosen = _chosen(latents, seeds, "0-3")
    out = target(out, "walk.png" if by_level else "walk.mp4")
    write_walk(
        load(model, device or "auto", precision),
        chosen,
        out,
        frames=frames,
        class_name=class_name,
        vary=vary,
        truncation=truncation,
        levels=by_level,
    )
    result(str(out))


def levels(
    model: Model,
    seeds: Annotated[str | None, _seeds("0-7")] = None,
    out: Picture = None,
    latents: Latents = None,
    draws: Annotated[int, Option(help="Rows per seed, all from its coarse start.")] = 1,
    class_name: ClassName = None,
    device: Device = None,
) -> None:
    """Show pictures being built up, scale by scale."""
    from octavegan.model import load
    from octavegan.using import outputs

    chosen, out = _chosen(latents, seeds, "0-7"), target(out, "levels.png")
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
    from octavegan.model import load
    from octavegan.using import outputs

    chosen, out = parse_seeds(seeds), target(out, "refined.png")
    sampler = load(model, device or "auto")
    outputs.write_refined(sampler, image.expanduser(), chosen, out, start, class_name)
    result(str(out))


def project(
    model: Model,
    image: Annotated[Path, Argument(help="The picture to reproduce.")],
    out: Annotated[Path | None, Option(help="A folder. Default: a new one.")] = None,
    steps: Annotated[int, Option(help="Of the search.")] = 400,
    class_name: ClassName = None,
    device: Device = None,
) -> None:
    """Find the latent of a given picture, for `sample --latent` and `interpolate --latent`."""
    from octavegan.model import load
    from octavegan.using import outputs

    sampler, out = load(model, device or "auto"), target(out, "projection")
    found = outputs.write_projection(sampler, image.expanduser(), out, steps, class_name)
    its_class = f", as a picture of the class {found.latent.class_name}" * bool(sampler.classes)
    ui.say(f"Reproduced with a PSNR of {found.psnr:.1f} dB{its_class}.")
    result(str(out))


def export(
    model: Model,
    out: Annotated[
        Path | None, Option(help="A .safetensors or .onnx file. Default: a new .safetensors.")
    ] = None,
    half: Annotated[bool, Option("--half", help="16-bit weights, for half the size.")] = False,
) -> None:
    """Write a model as one file that stands alone."""
    from octavegan.model import load
    from octavegan.using.exporting import export

    result(str(export(load(model, "cpu"), target(out, "model.safetensors"), half=half)))
