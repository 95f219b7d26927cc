"""Commands that look at data, and at its cache."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import octavegan
from octavegan.cli import flags
from octavegan.cli.common import Overwrite, keywords, result
from octavegan.errors import InputError
from octavegan.utils.console import counted
from octavegan.utils.files import cache_root, expanded

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
EXAMPLES = 5
CLASSES_LISTED = 100
UNEVEN = 10  # times as many images in the largest class as in the smallest
CACHE_PARTS = {
    "data": "decoded images",
    "features": "features of real images",
    "compiled": "compiled steps",
    "downloads": "downloaded data sets",
}


def inspect(
    data: flags.Data,
    size: flags.Size = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for each image as training sees it, or a .png for a contact sheet."),
    ] = None,
    as_json: flags.Json = False,
    preset: flags.Preset = None,
    classes: flags.Classes = False,
    labels: flags.Labels = None,
    fit: flags.Fit = None,
    settings: flags.Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Say what training would see, and whether it will train well."""
    given = keywords(locals(), "out", "as_json", "overwrite")
    from octavegan.inference import outputs

    out, folder = out and expanded(out), expanded(data).resolve()
    is_sheet = out is not None and out.suffix.lower() in SHEET_SUFFIXES and not out.is_dir()
    if out and not is_sheet and folder.is_dir() and out.resolve().is_relative_to(folder):
        raise InputError(f"{out} is inside the data. Choose another --out.")
    dataset = octavegan.inspect(**given)
    if out and is_sheet:
        outputs.write_contact_sheet(dataset, dataset.contact_sheet(), out, overwrite)
    elif out:
        outputs.write_images(dataset, out, overwrite)
    summary = dataset.summary()
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    lines = [*dataset.describe(), *_sizes(summary), *_classes(summary), *_flaws(summary)]
    if others := summary["ignored"]:
        lines.append("Not images: " + ", ".join(f"{kind} ({n:,})" for kind, n in others.items()))
    if summary["enlargement"] > 1 and dataset.settings.resample != "nearest":
        lines.append(_pixel_art(summary))
    lines.append(f"Wrote {out}" if out else "--out sheet.png would draw a contact sheet.")
    result("\n".join(lines))


def _sizes(summary: dict[str, Any]) -> list[str]:
    sizes = {rank: f"{width}x{height}" for rank, (width, height) in summary["sizes"].items()}
    if len(set(sizes.values())) == 1:
        return [f"Sizes: {sizes['median']}"]
    return (
        ["Sizes: " + ", ".join(f"{rank} {size}" for rank, size in sizes.items())] if sizes else []
    )


def _classes(summary: dict[str, Any]) -> list[str]:
    if not (counts := summary["per_class"]):
        return []
    named = [f"{name} ({count:,})" for name, count in counts.items()]
    lines = [f"Classes: {_some(named, CLASSES_LISTED)}"]
    small, large = min(counts, key=counts.get), max(counts, key=counts.get)
    if counts[large] >= UNEVEN * counts[small]:
        lines.append(f"  uneven: {large} has {counts[large]:,}, and {small} only {counts[small]:,}")
    return lines


def _flaws(summary: dict[str, Any]) -> list[str]:
    lines = []
    if groups := summary["duplicates"]:
        repeats = counted(sum(len(group) - 1 for group in groups), "image")
        pairs = [f"{name} = {group[0]}" for group in groups for name in group[1:]]
        lines.append(f"Duplicates: {repeats}, copied or mirrored: {_some(pairs)}")
    if names := summary["blank"]:
        lines.append(f"Blank: {counted(len(names), 'image')}: {_some(names)}")
    if names := summary["tiny"]:
        count = counted(len(names), "image")
        lines.append(f"Tiny: {count}, under half the training size: {_some(names)}")
    return lines or ["No duplicate, blank or tiny images."]


def _pixel_art(summary: dict[str, Any]) -> str:
    factor = summary["enlargement"]
    width, height = (max(side // factor, 4) for side in summary["sizes"]["median"])
    size = width if width == height else f"{width}x{height}"
    return (
        f"These look like pixel art, enlarged {factor} times. "
        f"To keep hard pixels: --set data.resample=nearest --size {size}"
    )


def _some(items: list[str], most: int = EXAMPLES) -> str:
    rest = f", and {len(items) - most:,} more that --json names" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def cache(
    clear: Annotated[bool, Option("--clear", help="Remove all that is not in use.")] = False,
) -> None:
    """Show what the cache holds, and its size."""
    from octavegan.data import cache_size
    from octavegan.data.cache_size import amount

    limit = cache_size.limit()
    if clear:
        result(f"Removed {amount(cache_size.clear())}.")
    items = cache_size.items()
    total = sum(item.bytes for item in items)
    lines = [f"{cache_root()} holds {amount(total)}. Its limit is {limit / 1e9:g} GB."]
    for part, title in CACHE_PARTS.items():
        if sizes := [item.bytes for item in items if item.part == part]:
            lines.append(f"  {title}: {amount(sum(sizes))} in {counted(len(sizes), 'item')}")
    if clear and total:
        lines.append("What is left is in use by a command that is running.")
    result("\n".join(lines))


COMMANDS = [inspect, cache]
