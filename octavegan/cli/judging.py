"""Commands that judge a model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from octavegan.cli.common import (
    Device,
    Json,
    Picture,
    Weights,
    result,
    target,
)

Subject = Annotated[str, Argument(metavar="MODEL", help="A model, or any images in its place.")]
Reals = Annotated[str, Argument(help="The real images: a folder, an archive, an array or a name.")]
OwnSize = Annotated[str | None, Option(help="Default: the model's size, or the images' own.")]


def evaluate(
    model: Subject,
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
    features: Annotated[
        str | None,
        Option(help="inception (the standard, and the default), inception-tv or dinov2."),
    ] = None,
    weights: Weights = None,
    precision: Annotated[
        str, Option(help="Of the network: fp32, or the quicker tf32 or bf16.")
    ] = "fp32",
    parzen_samples: Annotated[int, Option(help="Refinements of each image.")] = 1000,
    seed: Annotated[int, Option(help="Decides the samples, patches and subsets.")] = 0,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a model, or a folder of images, against real ones."""
    from octavegan.evaluation.evaluate import evaluate

    report = evaluate(
        model,
        data,
        metrics=metrics,
        count=count,
        reals=reals,
        size=size,
        features=features,
        weights=weights,
        precision=precision,
        parzen_samples=parzen_samples,
        seed=seed,
        device=device or "auto",
    )
    result(json.dumps(report, indent=2) if as_json else report.as_text())


def nearest(
    model: Subject,
    data: Reals,
    out: Picture = None,
    count: Annotated[int, Option(help="Samples to check.")] = 500,
    size: OwnSize = None,
    features: Annotated[str, Option(help="pixels, inception, inception-tv or dinov2.")] = "pixels",
    weights: Weights = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Show samples beside their nearest training images, and say how many are copies."""
    from octavegan.evaluation.nearest import nearest
    from octavegan.pictures import table, write_sheet
    from octavegan.using import outputs

    format = outputs.format_of(out := target(out, "nearest.png"))
    found = nearest(
        model,
        data,
        count=count,
        size=size,
        features=features,
        weights=weights,
        device=device or "auto",
    )
    write_sheet(out, table(found.columns), format)
    summary = found.summary() | {"picture": str(out)}
    result(json.dumps(summary, indent=2) if as_json else f"{found.as_text()}\n{out}")


def serve(
    models: Annotated[list[str], Argument(help="Run folders or .safetensors files.")],
    real: Annotated[str, Option(help="The real images.")],
    out: Annotated[Path, Option(help="The study's folder. An existing study goes on.")],
    host: Annotated[str, Option(help="0.0.0.0 lets other devices take part.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    trials: Annotated[int | None, Option(help="Per person. Default: 33 per source.")] = None,
    device: Device = None,
) -> None:
    """Ask people, in a browser, whether briefly shown pictures are real."""
    from octavegan.study.server import serve

    serve(
        models,
        real,
        out,
        host=host,
        port=port,
        trials=trials,
        device=device or "auto",
        on_ready=result,
    )


def plot(folder: Annotated[Path, Argument(help="The study's folder.")]) -> None:
    """Draw the share judged real against duration, and write the tables."""
    from octavegan.study.results import plot

    result("\n".join(map(str, plot(folder))))
