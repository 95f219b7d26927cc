"""What a run tells its caller as it goes, and how a notebook shows that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from octavegan.storage.run_dir import Run
from octavegan.utils import console, html


@dataclass(frozen=True)
class Progress:
    """Comes with each line of the log."""

    run: Run
    fraction: float  # of the run that is done
    log: dict[str, Any]  # that line, with `images`, `seconds`, the losses and any scores
    grid: Image.Image | None  # of samples, if one has just been drawn

    def _repr_html_(self) -> str:
        text = f"{self.fraction:.0%}, {self.log['images']:,} images"
        return html.pre(text) + (html.image(self.grid) if self.grid else "")


Callback = Callable[[Progress], object]


def with_notebook_display(callback: Callback | None) -> Callback | None:
    """In a notebook, each grid also replaces the one before, under the cell."""
    if not console.in_notebook():
        return callback
    from IPython.display import DisplayHandle

    handles: list[Any] = []

    def show(progress: Progress) -> None:
        if progress.grid and handles:
            handles[0].update(progress)
        elif progress.grid:
            handles.append(DisplayHandle())
            handles[0].display(progress)
        if callback:
            callback(progress)

    return show
