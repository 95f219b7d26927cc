"""The `octavegan` command. Each command imports what it needs, so `--help` stays instant."""

import errno
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from octavegan import __version__, ui
from octavegan.errors import InputError, Interrupted, TrainingError, is_out_of_memory
from octavegan.files import printable, unused

app = typer.Typer(
    help="Turn a folder of images into a generator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str,
    Argument(help="A folder, .zip or .tar of images, a .npy or .npz, or: demo, cifar10, stl10."),
]
Preset = Annotated[str | None, Option(help="The recipe; `octavegan presets` lists them.")]
Size = Annotated[str | None, Option(help="256, or 96x64 (width x height). Default: from the data.")]
Batch = Annotated[int | None, Option(help="Images per batch.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or mps.")]
Classes = Annotated[bool, Option("--classes", help="Use subfolders as labels.")]
Model = Annotated[Path, Argument(help="A run folder or a .safetensors file.")]
Seeds = Annotated[str, Option(help="Such as 0-99, or 1,5,10-12.")]
ClassName = Annotated[str | None, Option("--class", help="Draw only this class.")]
Picture = Annotated[Path | None, Option(help="A .png, .jpg or .webp. Default: a new file.")]
NewRun = Annotated[Path | None, Option(help="The run's folder. Default: new, in runs/.")]
Seed = Annotated[int | None, Option(help="Decides the weights, the order and the noise.")]
MovedData = Annotated[str | None, Option(help="The images, if they have moved or changed.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, by dotted name.")
]


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"octavegan {__version__}")
        raise typer.Exit


def _settings(assignments: list[str] | None) -> dict[str, object]:
    from octavegan.config import parse_assignment

    return dict(map(parse_assignment, assignments or []))


@contextmanager
def _reporting_stop() -> Iterator[None]:
    """Typer would end on a KeyboardInterrupt in silence."""
    try:
        yield
    except Interrupted as stop:
        ui.say(str(stop))
        raise typer.Exit(128 + stop.signal) from None


@app.command()
@_reporting_stop()
def train(
    data: Data,
    out: NewRun = None,
    preset: Preset = None,
    size: Size = None,
    minutes: Annotated[float | None, Option(help="Fit the whole schedule into this.")] = None,
    images: Annotated[int | None, Option(help="Or into this many real images.")] = None,
    batch: Batch = None,
    seed: Seed = None,
    classes: Classes = False,
    device: Device = None,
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
        device=device,
        config=config,
        settings=_settings(assignments),
    )
    _result(str(run.path))


@app.command()
@_reporting_stop()
def resume(
    run: Annotated[Path, Argument(help="The run's folder.")],
    minutes: Annotated[float | None, Option(help="Train for this much longer.")] = None,
    images: Annotated[int | None, Option(help="Or on this many more images.")] = None,
    batch: Batch = None,
    device: Device = None,
    data: MovedData = None,
) -> None:
    """Continue a run, or extend a finished one."""
    from octavegan import api

    done = api.resume(run, minutes=minutes, images=images, batch=batch, device=device, data=data)
    _result(str(done.path))


@app.command()
@_reporting_stop()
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
        settings=_settings(assignments),
    )
    _result(str(done.path))


@app.command()
def inspect(
    data: Data,
    size: Size = None,
    out: Annotated[Path | None, Option(help="Write each image here, as training sees it.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    preset: Preset = None,
    classes: Classes = False,
    assignments: Assignments = None,
) -> None:
    """Say what training would see."""
    from octavegan import api, outputs

    out, folder = out and out.expanduser(), Path(data).expanduser().resolve()
    if out and folder.is_dir() and out.resolve().is_relative_to(folder):
        raise InputError(
            f"{out} is inside the data, and would be trained on. Choose another --out."
        )
    dataset = api.inspect(
        data, size=size, preset=preset, classes=classes or None, settings=_settings(assignments)
    )
    if out:
        outputs.write_images(dataset, out)
    if as_json:
        print(json.dumps(dataset.summary(), indent=2))
        return
    _result("\n".join(dataset.describe()))
    if others := dataset.contents.ignored:
        _result("Not images: " + ", ".join(f"{suffix} ({n:,})" for suffix, n in others.items()))
    if dataset.classes:
        sizes = Counter(dataset.contents.classes)
        _result("Classes: " + ", ".join(f"{name} ({sizes[name]:,})" for name in dataset.classes))


@app.command()
def sample(
    model: Model,
    seeds: Seeds = "0-63",
    out: Annotated[
        Path | None,
        Option(help="A folder for one file per seed, or GRID.png. Default: a new grid."),
    ] = None,
    class_name: ClassName = None,
    batch: Batch = None,
    device: Device = None,
) -> None:
    """Draw pictures from a trained model."""
    from octavegan import outputs
    from octavegan.model import load

    chosen, out = outputs.parse_seeds(seeds), _target(out, "samples.png")
    outputs.write_samples(load(model, device or "auto"), chosen, out, class_name, batch)
    _result(str(out))


@app.command()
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

    chosen, out = outputs.parse_seeds(seeds), _target(out, "walk.png" if by_level else "walk.mp4")
    outputs.write_walk(load(model, device or "auto"), chosen, out, frames, by_level, class_name)
    _result(str(out))


@app.command()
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

    chosen, out = outputs.parse_seeds(seeds), _target(out, "levels.png")
    outputs.write_levels(load(model, device or "auto"), chosen, out, draws, class_name)
    _result(str(out))


@app.command()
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

    chosen, out = outputs.parse_seeds(seeds), _target(out, "refined.png")
    sampler = load(model, device or "auto")
    outputs.write_refined(sampler, image.expanduser(), chosen, out, start, class_name)
    _result(str(out))


@app.command()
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


def _target(out: Path | None, default: str) -> Path:
    return out.expanduser() if out else unused(Path(default))


def _result(text: str) -> None:
    typer.echo(printable(text))


def main() -> None:
    try:
        app()
    except (InputError, TrainingError) as error:
        ui.say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space and try again." if full else "Check the path and its permissions."
        ui.say(f"Error: {error}. {remedy}")
        sys.exit(1 if full or not error.filename else 2)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        ui.say("Error: out of memory. Use a smaller --batch or --size, or another --device.")
        sys.exit(1)
