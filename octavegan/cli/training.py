"""Commands that make and continue runs."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import STARTED, keywords, reporting_stop, result, run_result
from octavegan.errors import InputError


@reporting_stop()
def train(
    data: flags.Data,
    out: flags.NewRun = None,
    preset: flags.Preset = None,
    size: flags.Size = None,
    minutes: Annotated[
        float | None, Option(help="Of the whole command. The schedule is fitted into it.")
    ] = None,
    images: Annotated[int | None, Option(help="Or into this many real images.")] = None,
    batch: flags.Batch = None,
    micro_batch: flags.MicroBatch = None,
    seed: flags.Seed = None,
    classes: flags.Classes = False,
    from_model: Annotated[str | None, Option("--from", help="Fine-tune this model.")] = None,
    weights: flags.Weights = None,
    device: flags.Device = None,
    gpus: flags.Gpus = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    settings: flags.Settings = None,
) -> None:
    """Train a generator on your images."""
    run_result(octavegan.train(**keywords(locals()), started=STARTED).path)


@reporting_stop()
def resume(
    run: Annotated[Path, Argument(help="The run's folder.")],
    minutes: Annotated[float | None, Option(help="Train for this much longer.")] = None,
    images: Annotated[int | None, Option(help="Or on this many more images.")] = None,
    batch: flags.Batch = None,
    micro_batch: flags.MicroBatch = None,
    device: flags.Device = None,
    gpus: flags.Gpus = None,
    data: flags.MovedData = None,
    weights: flags.Weights = None,
) -> None:
    """Continue a run, or extend a finished one."""
    run_result(octavegan.resume(**keywords(locals()), started=STARTED).path)


@reporting_stop()
def retrain(
    run: Annotated[Path, Argument(help="A finished LAPGAN run. It is left as it is.")],
    level: Annotated[str, Option(help="The level's size, such as 14.")],
    out: flags.NewRun = None,
    minutes: Annotated[float | None, Option(help="Default: as long as the level had.")] = None,
    images: Annotated[int | None, Option(help="Or this many real images.")] = None,
    batch: flags.Batch = None,
    seed: flags.Seed = None,
    device: flags.Device = None,
    data: flags.MovedData = None,
    settings: flags.Settings = None,
) -> None:
    """Train one level of a LAPGAN afresh, and keep the others."""
    run_result(octavegan.retrain(**keywords(locals())).path)


def inspect(
    data: flags.Data,
    size: flags.Size = None,
    out: Annotated[Path | None, Option(help="Write each image here, as training sees it.")] = None,
    as_json: flags.Json = False,
    preset: flags.Preset = None,
    classes: flags.Classes = False,
    settings: flags.Settings = None,
) -> None:
    """Say what training would see."""
    given = keywords(locals(), "out", "as_json")
    from octavegan.inference import outputs

    out, folder = out and out.expanduser(), Path(data).expanduser().resolve()
    if out and folder.is_dir() and out.resolve().is_relative_to(folder):
        raise InputError(
            f"{out} is inside the data, and would be trained on. Choose another --out."
        )
    dataset = octavegan.inspect(**given)
    if out:
        outputs.write_images(dataset, out)
    if as_json:
        print(json.dumps(dataset.summary(), indent=2))
        return
    result("\n".join(dataset.describe()))
    if others := dataset.manifest.ignored:
        result("Not images: " + ", ".join(f"{suffix} ({n:,})" for suffix, n in others.items()))
    if dataset.classes:
        sizes = Counter(dataset.manifest.classes)
        result("Classes: " + ", ".join(f"{name} ({sizes[name]:,})" for name in dataset.classes))


def presets(
    name: Annotated[str | None, Argument(help="Print this preset as TOML.")] = None,
) -> None:
    """List the presets, or print one."""
    from octavegan.presets import DEFAULT, PRESETS, compose

    if name:
        print(compose(name).to_toml(), end="")
        return
    for known, recipe in PRESETS.items():
        print(f"{known:18} {recipe.__doc__}{' The default.' if known == DEFAULT else ''}")
