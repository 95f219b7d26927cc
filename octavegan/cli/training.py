"""Commands that make and continue runs."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from octavegan.cli.common import (
    STARTED,
    Assignments,
    Batch,
    Classes,
    Data,
    Device,
    Gpus,
    Json,
    MicroBatch,
    MovedData,
    NewRun,
    Preset,
    Seed,
    Size,
    Weights,
    assigned,
    reporting_stop,
    result,
    run_result,
)
from octavegan.errors import InputError


@reporting_stop()
def train(
    data: Data,
    out: NewRun = None,
    preset: Preset = None,
    size: Size = None,
    minutes: Annotated[
        float | None, Option(help="Of the whole command. The schedule is fitted into it.")
    ] = None,
    images: Annotated[int | None, Option(help="Or into this many real images.")] = None,
    batch: Batch = None,
    micro_batch: MicroBatch = None,
    seed: Seed = None,
    classes: Classes = False,
    from_model: Annotated[str | None, Option("--from", help="Fine-tune this model.")] = None,
    weights: Weights = None,
    device: Device = None,
    gpus: Gpus = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    assignments: Assignments = None,
) -> None:
    """Train a generator on your images."""
    from octavegan import api

    run = api.train(
        data,
        out=out,
        preset=preset,
        size=size,
        minutes=minutes,
        images=images,
        batch=batch,
        seed=seed,
        classes=classes or None,
        micro_batch=micro_batch,
        device=device,
        gpus=gpus,
        config=config,
        from_model=from_model,
        weights=weights,
        started=STARTED,
        settings=assigned(assignments),
    )
    run_result(run.path)


@reporting_stop()
def resume(
    run: Annotated[Path, Argument(help="The run's folder.")],
    minutes: Annotated[float | None, Option(help="Train for this much longer.")] = None,
    images: Annotated[int | None, Option(help="Or on this many more images.")] = None,
    batch: Batch = None,
    micro_batch: MicroBatch = None,
    device: Device = None,
    gpus: Gpus = None,
    data: MovedData = None,
    weights: Weights = None,
) -> None:
    """Continue a run, or extend a finished one."""
    from octavegan import api

    done = api.resume(
        run,
        minutes=minutes,
        images=images,
        batch=batch,
        micro_batch=micro_batch,
        device=device,
        gpus=gpus,
        data=data,
        weights=weights,
        started=STARTED,
    )
    run_result(done.path)


@reporting_stop()
def retrain(
    run: Annotated[Path, Argument(help="A finished LAPGAN run. It is left as it is.")],
    level: Annotated[str, Option(help="The level's size, such as 14.")],
    out: NewRun = None,
    minutes: Annotated[float | None, Option(help="Default: as long as the level had.")] = None,
    images: Annotated[int | None, Option(help="Or this many real images.")] = None,
    batch: Batch = None,
    seed: Seed = None,
    device: Device = None,
    data: MovedData = None,
    assignments: Assignments = None,
) -> None:
    """Train one level of a LAPGAN afresh, and keep the others."""
    from octavegan import api

    done = api.retrain(
        run,
        level,
        out=out,
        minutes=minutes,
        images=images,
        batch=batch,
        seed=seed,
        device=device,
        data=data,
        settings=assigned(assignments),
    )
    run_result(done.path)


def inspect(
    data: Data,
    size: Size = None,
    out: Annotated[Path | None, Option(help="Write each image here, as training sees it.")] = None,
    as_json: Json = False,
    preset: Preset = None,
    classes: Classes = False,
    assignments: Assignments = None,
) -> None:
    """Say what training would see."""
    from octavegan import api
    from octavegan.using import outputs

    out, folder = out and out.expanduser(), Path(data).expanduser().resolve()
    if out and folder.is_dir() and out.resolve().is_relative_to(folder):
        raise InputError(
            f"{out} is inside the data, and would be trained on. Choose another --out."
        )
    dataset = api.inspect(
        data, size=size, preset=preset, classes=classes or None, settings=assigned(assignments)
    )
    if out:
        outputs.write_images(dataset, out)
    if as_json:
        print(json.dumps(dataset.summary(), indent=2))
        return
    result("\n".join(dataset.describe()))
    if others := dataset.contents.ignored:
        result("Not images: " + ", ".join(f"{suffix} ({n:,})" for suffix, n in others.items()))
    if dataset.classes:
        sizes = Counter(dataset.contents.classes)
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
