"""report.html: one page that stands alone, rebuilt from the run's own files."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from octavegan.config import flatten
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.storage.image_files import make_grid, to_image
from octavegan.storage.run_dir import Run
from octavegan.training.reporting.charts import Chart, chart, evenly
from octavegan.training.reporting.log import grids, read_lines
from octavegan.utils import console, html
from octavegan.utils.files import printable, write_text

FRAMES, FRAME_SIDE = 16, 1040
MOST_SKIPPED = 500
STALE_SECONDS = 180  # with no update, beyond three usual gaps; saving or compiling may take so long
LEAST_SECONDS, TIME_SHARE = 15.0, 0.005  # between updates, and spent on them

SCORE_CHARTS = [
    ("Quick score", "Distance from your pictures. Lower is better.", ("quick_score",)),
    ("Variety", "1 is as varied as your pictures, and near 0 is a collapse.", ("variety",)),
    ("Task accuracy", "The critic's answers to the self-supervised tasks.", ("accuracy/",)),
]
TRAINING_CHARTS = [
    ("Losses", "They show a fight, and do not measure quality.", ("loss/",)),
    ("The critic's scores", "Of reals and of fakes.", ("score/",)),
    ("Speed", "Images per second.", ("images_per_second",)),
]

_TEMPLATES = Environment(
    loader=PackageLoader("octavegan.training.reporting", "."),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if isinstance(value, str) else value,
    trim_blocks=True,
)


@dataclass(kw_only=True)
class Report:
    run: Run
    settings: Mapping[str, Any]
    draw_best: Callable[[int], np.ndarray]  # so many samples of the best model
    data: Sequence[str]  # lines that describe the images
    skipped: Sequence[Mapping[str, str]]
    reals: Subset
    stages: Sequence[str]
    device: str  # in words
    verdict: Sequence[str] = ()
    state: str = "Training"  # as the page last said
    _frames: dict[Path, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    _last: float = 0.0
    _next: float = 0.0

    def update(self, share: float, notices: Sequence[str], seconds_left: float | None) -> None:
        """Rewrites the page if it is time to."""
        if time.monotonic() >= self._next:
            self.write("Training", share, notices, seconds_left)

    def write(
        self, state: str, share: float, notices: Sequence[str], seconds_left: float | None = None
    ) -> None:
        began, lines, self.state = time.monotonic(), read_lines(self.run), state
        self.notices, best = notices, self.run.best_record().get("images")
        shown = evenly(grids(self.run), FRAMES)
        self._frames = {path: self._frames.get(path) or _inlined(path) for _, path in shown}
        last = {name: value for line in lines for name, value in line.items()}
        page = _TEMPLATES.get_template("report.html").render(
            name=self.run.path.resolve().name,
            state=state,
            share=share,
            notices=notices,
            last=last,
            duration=console.duration(last.get("seconds", 0)),
            left=seconds_left and console.duration(seconds_left),
            updated=datetime.now().astimezone(),
            stale_seconds=STALE_SECONDS + 3 * max(self._next - self._last, 0),
            device=self.device,
            stages={name: _span([x for x in lines if x["stage"] == name]) for name in self.stages},
            verdict=self.verdict,
            reals=self._reals,
            best=best,
            best_file=self.run.model.name,
            best_grid=self._best_grid(best),
            folder=console.quoted(str(self.run.path.resolve())),
            frames=[(images, self._frames[path]) for images, path in shown if self._frames[path]],
            sections={
                "Scores": _charts(lines, SCORE_CHARTS) + _parzen_charts(lines),
                "Training": _charts(lines, TRAINING_CHARTS),
            },
            settings={k: v for k, v in flatten(self.settings).items() if v is not None},
            data=self.data,
            skipped=self.skipped[:MOST_SKIPPED],
            unlisted=max(len(self.skipped) - MOST_SKIPPED, 0),
        )
        write_text(self.run.report, page)
        self._last = began
        self._next = began + max(LEAST_SECONDS, (time.monotonic() - began) / TIME_SHARE)

    @property
    def _row(self) -> int:
        return min(max(FRAME_SIDE // self.reals.size.width, 2), 10)

    @cached_property
    def _reals(self) -> str:
        return self._strip(self.reals[self.reals.fixed_permutation(self._row)])

    def _best_grid(self, best: int | None) -> str:
        """Once training is over, so that a second model takes none of its time or memory."""
        with suppress(InputError):
            if best and self.state != "Training":
                return self._strip(self.draw_best(self._row))
        return ""

    def _strip(self, pictures: np.ndarray) -> str:
        return _encoded(to_image(make_grid(pictures, self._row)))


def _span(lines: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Where a stage has got to."""
    return {**lines[-1], "duration": console.duration(lines[-1]["seconds"])} if lines else None


def _encoded(image: Image.Image) -> str:
    image.thumbnail((FRAME_SIDE, FRAME_SIDE))
    return html.data_url(image, lossless=max(image.size) < FRAME_SIDE / 2)  # small pixels show


def _inlined(path: Path) -> str:
    """Empty for a grid that the user has since removed or damaged."""
    with suppress(OSError), Image.open(path) as image:
        return _encoded(image)
    return ""


def _charts(
    lines: Sequence[dict[str, Any]], wanted: Sequence[tuple[str, str, tuple[str, ...]]]
) -> list[Chart]:
    charts = []
    for title, hint, prefixes in wanted:
        series: dict[str, list[tuple[float, float]]] = {}
        for line in lines:
            for name in line:
                if name.startswith(prefixes):
                    series.setdefault(name, []).append((line["seconds"], line[name]))
        charts += [chart(title, hint, series)] if series else []
    return charts


def _parzen_charts(lines: Sequence[dict[str, Any]]) -> list[Chart]:
    """One per level, since their scales differ."""
    charts, hint = [], "Of held-out images, in nats. Higher is better."
    for stage in dict.fromkeys(line["stage"] for line in lines):
        own = [line for line in lines if line["stage"] == stage]
        charts += _charts(own, [(f"Parzen likelihood at {stage}", hint, ("parzen",))])
    return charts
