"""Commands that draw with a trained model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import Overwrite, destination, keywords, parse_seeds, result
from octavegan.errors import InputError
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


def _seed_or_latent(flag: str, text: str) -> "Seed":
    if text.strip().isdecimal():
        return parse_seeds(text)[0]
    if not (text and expanded(text).exists()):
        raise InputError(f"{flag} takes a seed, such as 7, or a latent's file, and not {text!r}.")
    return octavegan.Latent.load(text)


def sample(
    model: flags.Model,
    seeds: Annotated[str | None, _seeds("0-63, or 0-15 with --near")] = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for one file per seed, or GRID.png. Default: a new grid."),
    ] = None,
    beside: Annotated[str | None, Option(help="Real images, for a row above the grid.")] = None,
    near: Annotated[
        str | None, Option(metavar="SEED", help="Variations of this seed or latent, one per seed.")
    ] = None,
    spread: Annotated[float | None, Option(help="How far variations go. Default: 0.7.")] = None,
    mix: Annotated[
        str | None, Option(metavar="A,B", help="A's layout with B's colour and texture.")
    ] = None,
    per_class: Annotated[
        int | None, Option(help="So many of each class: a folder for each, or a row.")
    ] = None,
    columns: Annotated[int | None, Option(help="Of the grid. Default: near a square.")] = None,
    gap: Annotated[int, Option(help="Pixels between the grid's pictures.")] = 2,
    scale: Annotated[int, Option(help="Enlarge so many times, by repeating pixels.")] = 1,
    captions: Annotated[bool, Option("--captions", help="Write its seed under each.")] = False,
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
    chosen = None
    if seeds is not None or latents or (mix is None and per_class is None):
        chosen = _chosen(latents, seeds, "0-63" if near is None else "0-15")
    if near is not None:
        options["near"] = _seed_or_latent("--near", near)
    if mix is not None:
        options["mix"] = [_seed_or_latent("--mix", part) for part in mix.split(",")]
    sampler = octavegan.load(model, device or "auto", precision)
    with destination(out, "samples.png") as out:
        octavegan.write_samples(sampler, chosen, out, **options)
    result(str(out))


def interpolate(
    model: flags.Model,
    seeds: Annotated[str | None, _seeds("0-3")] = None,
    out: Annotated[
        Path | None,
        Option(help="An .mp4, a .gif, a folder of frames or a .png strip. Default: a new .mp4."),
    ] = None,
    latents: Latents = None,
    frames: Annotated[
        int | None, Option(help="From one seed to the next. Default: 40, or 8 in a strip.")
    ] = None,
    fps: Annotated[float | None, Option(help="Frames a second. Default: 25.")] = None,
    scale: Annotated[
        int | None, Option(help="Enlarge so many times. Default: a film to 256 px or more.")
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


def explore(
    model: flags.Model,
    port: Annotated[
        int | None, Option(help="0 takes any free one. Default: 8001, if it is free.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="For favourites and what you save. Default: MODEL-explored, beside the model."),
    ] = None,
    device: flags.Device = None,
) -> None:
    """Browse a model's pictures, vary and mix them, and make loops, in a local page."""
    given = keywords(locals())
    from octavegan.explore.server import serve

    serve(**given, on_ready=result)


COMMANDS = [explore, sample, interpolate, levels, refine, project, export]
