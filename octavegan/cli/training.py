"""Commands that make and continue runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import STARTED, keywords, reporting_stop, run_result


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
    labels: flags.Labels = None,
    fit: flags.Fit = None,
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


COMMANDS = [train, resume, retrain, presets]
