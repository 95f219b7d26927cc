"""What a run records as it goes: log.jsonl, TensorBoard events and sample grids."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from octavegan.core.sampler import Sampler
from octavegan.storage.image_files import make_grid, write_image
from octavegan.storage.run_dir import Run
from octavegan.storage.tensor_files import FORMAT_VERSION
from octavegan.utils.files import write_text

GRID_PIXELS = 1024  # along a grid's side, at most, unless that leaves fewer than 2×2 pictures


class Log:
    def __init__(self, run: Run, images: int) -> None:
        self.run = run
        run.samples.mkdir(exist_ok=True)
        self.board = self._open(images)

    def rewind(self, images: int) -> None:
        self.board.close()
        self.board = self._open(images)

    def _open(self, images: int) -> SummaryWriter:
        """Forgets what was recorded after `images`, since that work is about to be done again."""
        kept = (line for line in read_lines(self.run) if line["images"] <= images)
        write_text(self.run.log, "".join(f"{json.dumps(line)}\n" for line in kept))
        for count, path in grids(self.run) + snapshots(self.run):
            if count > images:
                path.unlink()
        return SummaryWriter(str(self.run.path), purge_step=images + 1, flush_secs=10)

    def scalars(
        self, images: int, values: Mapping[str, float], words: Mapping[str, str]
    ) -> dict[str, Any]:
        line = {"images": images, **words, **values, "format_version": FORMAT_VERSION}
        with self.run.log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        for name, value in values.items():
            self.board.add_scalar(name, value, images)
        return line

    def grid(self, images: int, sampler: Sampler) -> np.ndarray:
        """Always the same seeds. With classes, seeds take them in turn, so each has a column."""
        columns = min(max(GRID_PIXELS // max(sampler.size), 2), 10)
        if 0 < len(sampler.classes) <= columns:
            columns -= columns % len(sampler.classes)
        sheet = make_grid(sampler.sample(range(columns**2)), columns)
        write_image(self.run.samples / f"images{images:09}.png", sheet)
        self.board.add_image("samples", sheet, images, dataformats="HWC")
        return sheet

    def close(self) -> None:
        self.board.close()


def read_lines(run: Run) -> list[dict[str, Any]]:
    lines = []
    for line in run.log.read_text("utf-8").splitlines() if run.log.exists() else []:
        with suppress(ValueError):  # the line that a kill cut short
            lines.append(json.loads(line))
    return lines


def grids(run: Run) -> list[tuple[int, Path]]:
    """Each with the images seen by then, in order."""
    return _by_images(run.samples.glob("images*.png"))


def snapshots(run: Run) -> list[tuple[int, Path]]:
    return _by_images(run.snapshots.glob("images*.safetensors"))


def _by_images(paths: Iterable[Path]) -> list[tuple[int, Path]]:
    counts = {path: path.stem.removeprefix("images") for path in paths}
    return sorted((int(count), path) for path, count in counts.items() if count.isdecimal())
