"""Quality per minute: the default recipe beside a U-Net. It writes its results as it goes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
import typer

import octavegan
from octavegan.storage.run_dir import Run
from octavegan.training.reporting.log import read_lines
from octavegan.utils.devices import describe, pick_device

GRID = 48


class Row(NamedTuple):
    name: str
    data: str  # an archive or a folder, by its name up to the first dot
    against: str
    size: int
    minutes: float = 5


CATS = "fewshot-256", "fewshot-heldout-256"
FLOWERS = "flowers-256", "flowers-256"
CIFAR = Row("cifar10-32", "cifar10-train", "cifar10-test", 32)
ON_CUDA = [Row("cats-256", *CATS, 256), Row("flowers-256", *FLOWERS, 256), CIFAR]
ELSEWHERE = [
    Row("cats-64", *CATS, 64),
    Row("cats-128", *CATS, 128, minutes=10),
    Row("flowers-64", *FLOWERS, 64),
    CIFAR,
]


def rows_in(folder: Path, cuda: bool) -> list[Row]:
    """The table's rows whose data is there. If none is, the folder itself is the data."""
    paths = {path.name.partition(".")[0]: str(path) for path in folder.iterdir()}
    rows = [
        row._replace(data=paths[row.data], against=paths[row.against])
        for row in (ON_CUDA if cuda else ELSEWHERE)
        if row.data in paths and row.against in paths
    ]
    return rows or [Row(folder.resolve().name, str(folder), str(folder), 256 if cuda else 64)]


def sample_count(device: torch.device) -> int:
    return 2500 if device.type == "cuda" else 1000


def scores(model: object, row: Row, device: torch.device) -> dict[str, float]:
    count = sample_count(device)
    options = {"features": "inception-tv", "precision": "bf16", "device": device.type}
    report = octavegan.evaluate(model, row.against, metrics="fd,recall,swd", count=count, **options)
    found = {name.removesuffix("_inception_tv"): value for name, value in report.scores.items()}
    return {name: found[name] for name in ("fd", "precision", "recall", "swd", "swd_floor")}


def ours(row: Row, device: torch.device, out: Path) -> dict[str, object]:
    """The whole command is timed, with nothing in the cache."""
    flags = [f"--size={row.size}", f"--minutes={row.minutes}", f"--device={device.type}"]
    command = [sys.executable, "-m", "octavegan", "train", row.data, *flags]
    with tempfile.TemporaryDirectory() as cache:
        run, began = Run(Path(tempfile.mkdtemp(prefix=f"{row.name}-", dir=out))), time.monotonic()
        environment = os.environ | {"OCTAVEGAN_CACHE": cache}
        subprocess.run([*command, f"--out={run.path}"], env=environment, check=True)
        seconds = time.monotonic() - began
    model = octavegan.load(run, device=device.type)
    octavegan.grid(model.sample(range(GRID))).save(out / f"{row.name}.png")
    return scores(model, row, device) | {
        "seconds": seconds,
        "images": read_lines(run)[-1]["images"],
        "copying_rate": octavegan.nearest(model, row.data, device=device.type).copying_rate,
        "model_mb": run.model.stat().st_size / 1e6,
        "run": str(run.path),
    }


def theirs(row: Row, device: torch.device, out: Path) -> dict[str, object]:
    """The peer's minutes are all training."""
    from benchmarks import unet

    pixels = octavegan.inspect(row.data, size=row.size).pixels
    count = sample_count(device)
    pictures, images = unet.train_and_sample(pixels, 60 * row.minutes, count, device)
    octavegan.grid(pictures[:GRID]).save(out / f"{row.name}-unet.png")
    return scores(pictures, row, device) | {"seconds": 60 * row.minutes, "images": images}


def main(
    data: Path,
    only: str = "",
    methods: str = "octave,unet",
    stretch: float = 1.0,
    device: str = "auto",
    out: Path = Path("build/quality.json"),
) -> None:
    """`only` picks the rows whose names contain it, and `stretch` multiplies their minutes."""
    chosen, grids, results = pick_device(device), out.with_suffix(""), []
    grids.mkdir(parents=True, exist_ok=True)
    for row in rows_in(data, chosen.type == "cuda"):
        row = row._replace(minutes=stretch * row.minutes)
        for method in methods.split(",") if only in row.name else []:
            found = {"octave": ours, "unet": theirs}[method](row, chosen, grids)
            facts = {"name": row.name, "method": method, "minutes": row.minutes}
            results.append(facts | found | {"device": describe(chosen), "torch": torch.__version__})
            out.write_text(json.dumps(results, indent=2) + "\n")
            print(
                f"{row.name:12} {method:7} FD {found['fd']:5.1f}, precision "
                f"{found['precision']:.2f}, recall {found['recall']:.2f}, SWD {found['swd']:5.1f}; "
                f"{found['images']:,} images in {found['seconds']:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
