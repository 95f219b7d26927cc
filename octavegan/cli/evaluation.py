"""Commands that evaluate a model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import Overwrite, destination, keywords, result

Fakes = Annotated[str, Argument(metavar="MODEL", help="A model, or any images in its place.")]
Reals = Annotated[str, Argument(help="The real images: a folder, an archive, an array or a name.")]
RealSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="How to read the reals, such as data.split=test."),
]
OwnSize = Annotated[str | None, Option(help="Default: the model's size, or the images' own.")]


def evaluate(
    model: Fakes,
    data: Reals,
    metrics: Annotated[
        str | None,
        Option(help="From swd,msssim,fid,is,kid,precision,recall,parzen. Default: all that apply."),
    ] = None,
    count: Annotated[
        int | None, Option(help="Samples. Default: 50,000 on a CUDA GPU, else 2,000.")
    ] = None,
    reals: Annotated[int | None, Option(help="Real images, at most. Default: as --count.")] = None,
    size: OwnSize = None,
    features: flags.Features = None,
    weights: flags.Weights = None,
    precision: Annotated[
        str, Option(help="Of the network: fp32, or the quicker tf32 or bf16.")
    ] = "fp32",
    parzen_samples: Annotated[int, Option(help="Refinements of each image.")] = 1000,
    per_class: Annotated[
        bool, Option("--per-class", help="Also each class against its own reals.")
    ] = False,
    seed: Annotated[int, Option(help="Decides the samples, patches and subsets.")] = 0,
    device: flags.Device = None,
    settings: RealSettings = None,
    as_json: flags.Json = False,
) -> None:
    """Score a model, or a folder of images, against real ones."""
    report = octavegan.evaluate(**keywords(locals(), "as_json"))
    result(json.dumps(report, indent=2) if as_json else report.as_text())


def nearest(
    model: Fakes,
    data: Reals,
    out: flags.Picture = None,
    overwrite: Overwrite = False,
    count: Annotated[int, Option(help="Samples to check.")] = 500,
    size: OwnSize = None,
    features: Annotated[str, Option(help="pixels, inception, inception-tv or dinov2.")] = "pixels",
    weights: flags.Weights = None,
    device: flags.Device = None,
    settings: RealSettings = None,
    as_json: flags.Json = False,
) -> None:
    """Show samples beside their nearest training images, and say how many are copies."""
    given = keywords(locals(), "out", "as_json")
    from octavegan.inference import outputs

    with destination(out, "nearest.png") as out:
        found = outputs.write_nearest(out=out, **given)
    summary = found.summary() | {"picture": str(out)}
    result(json.dumps(summary, indent=2) if as_json else f"{found.as_text()}\n{out}")


def serve(
    models: Annotated[list[str], Argument(help="Run folders or .safetensors files.")],
    real: Annotated[str, Option(help="The real images.")],
    out: Annotated[Path, Option(help="The study's folder. An existing study goes on.")],
    host: Annotated[str, Option(help="0.0.0.0 lets other devices take part.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    trials: Annotated[int | None, Option(help="Per person. Default: 33 per source.")] = None,
    device: flags.Device = None,
) -> None:
    """Ask people, in a browser, whether briefly shown pictures are real."""
    given = keywords(locals())
    from octavegan.study.server import serve

    serve(**given, on_ready=result)


def plot(folder: Annotated[Path, Argument(help="The study's folder.")]) -> None:
    """Draw the share judged real against duration, and write the tables."""
    from octavegan.study.results import plot

    result("\n".join(map(str, plot(folder))))
