"""Commands that look at data, and at its cache."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import keywords, result
from octavegan.errors import InputError


def inspect(
    data: flags.Data,
    size: flags.Size = None,
    out: Annotated[Path | None, Option(help="Write each image here, as training sees it.")] = None,
    as_json: flags.Json = False,
    preset: flags.Preset = None,
    classes: flags.Classes = False,
    labels: flags.Labels = None,
    fit: flags.Fit = None,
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


COMMANDS = [inspect]
