"""The flags and the habits that several commands share."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from octavegan import ui
from octavegan.errors import InputError, Interrupted
from octavegan.files import printable, unused

MAX_SEEDS = 10_000_000
STARTED = time.monotonic()  # so that --minutes counts the loading of PyTorch too

Data = Annotated[
    str,
    Argument(help="A folder, .zip or .tar of images, a .npy or .npz, or: demo, cifar10, stl10."),
]
Preset = Annotated[str | None, Option(help="The recipe; `octavegan presets` lists them.")]
Size = Annotated[str | None, Option(help="256, or 96x64 (width x height). Default: from the data.")]
Batch = Annotated[int | None, Option(help="Images per batch.")]
MicroBatch = Annotated[
    int | None, Option(help="The most images taken at a time; gradients accumulate.")
]
Gpus = Annotated[int | None, Option(help="Train on this many of the machine's GPUs.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or mps.")]
Classes = Annotated[bool, Option("--classes", help="Use subfolders as labels.")]
Model = Annotated[
    str, Argument(help="A run folder, a .safetensors file, or OWNER/NAME on the hub.")
]
Seeds = Annotated[str, Option(help="Such as 0-99, or 1,5,10-12.")]
ClassName = Annotated[str | None, Option("--class", help="Draw only this class.")]
Picture = Annotated[Path | None, Option(help="A .png, .jpg or .webp. Default: a new file.")]
NewRun = Annotated[Path | None, Option(help="The run's folder. Default: new, in runs/.")]
Seed = Annotated[int | None, Option(help="Decides the weights, the order and the noise.")]
MovedData = Annotated[str | None, Option(help="The images, if they have moved or changed.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, by dotted name.")
]
Weights = Annotated[
    Path | None, Option(help="The pretrained network's weights, instead of a download.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def parse_seeds(text: str) -> list[int]:
    """Reads "7", "0-99" or "1,2,10-12". Ranges include both ends."""
    from octavegan.sampler import MAX_SEED

    seeds: list[int] = []
    for part in filter(str.strip, text.split(",")):
        match = re.fullmatch(r"\s*(\d{1,10})\s*(?:-\s*(\d{1,10}))?\s*", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= MAX_SEED:
            raise InputError(
                f"Cannot read {part!r} as seeds. Write 7, 0-99 or 1,2,10-12, up to {MAX_SEED}."
            )
        if len(seeds) + last - first >= MAX_SEEDS:
            raise InputError(f"That is over {MAX_SEEDS:,} seeds. Ask for fewer at a time.")
        seeds += range(first, last + 1)
    if not seeds:
        raise InputError("No seeds are given. Write 7, 0-99 or 1,2,10-12.")
    return seeds


def assigned(assignments: list[str] | None) -> dict[str, object]:
    from octavegan.config import parse_assignment

    return dict(map(parse_assignment, assignments or []))


@contextmanager
def reporting_stop() -> Iterator[None]:
    """Typer would end on a KeyboardInterrupt in silence."""
    try:
        yield
    except Interrupted as stop:
        ui.say(str(stop))
        raise typer.Exit(128 + stop.signal) from None


def target(out: Path | None, default: str) -> Path:
    return out.expanduser() if out else unused(Path(default))


def result(text: str) -> None:
    typer.echo(printable(text))


def run_result(path: Path) -> None:
    if os.environ.get("RANK", "0") == "0":  # of torchrun's processes, one speaks
        result(str(path))
