"""Self-supervised pretext tasks: D tells how an image was turned, or where a patch came from."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, NonNegativeFloat, field_validator
from torch import Tensor, nn

from octavegan import extensions
from octavegan.config import OneOrMore, Settings, Size, between
from octavegan.core.plan import Inputs, RandomSpec
from octavegan.errors import InputError

MIN_PATCH_SIDE = 4


@dataclass
class Task:
    name: str
    classes: int
    weights: tuple[float, float]  # of its cross-entropy, in D's loss and in G's

    def transform(self, images: Tensor, targets: Tensor) -> Tensor:
        """Each image [N, C, H, W], changed differentiably to show its target."""
        raise NotImplementedError

    def unsupported_reason(self, size: Size) -> str | None:
        """Why it cannot work on images of this size, with a remedy."""
        return None


def targets_for(classes: int, count: int, uniform: Tensor) -> Tensor:
    """Sample i gets ⌊i·classes/count⌋. A batch too small for every target takes them by turns."""
    targets = torch.arange(count, device=uniform.device) * classes // count
    return targets if count >= classes else (targets + (uniform * classes).long()) % classes


class Rotation(Task):
    """Target k is k quarter turns, anticlockwise (Chen et al., 2019)."""

    def __init__(self, weights: tuple[float, float]) -> None:
        super().__init__("rotation", 4, weights)

    def unsupported_reason(self, size: Size) -> str | None:
        if size.width == size.height:
            return None
        return f"a quarter turn changes the shape of a {size} image. Use a square --size"

    def transform(self, images: Tensor, targets: Tensor) -> Tensor:
        targets = targets[:, None, None, None]
        images = torch.where(targets % 2 == 1, images.rot90(1, (2, 3)), images)
        return torch.where(targets >= 2, images.flip(2, 3), images)


class PatchPosition(Task):
    """Target 0 is the whole image. The rest are the grid's cells, row by row, at full size."""

    def __init__(self, weights: tuple[float, float], grid: tuple[int, int], overlap: float) -> None:
        super().__init__("position", 1 + math.prod(grid), weights)
        self.grid, self.overlap = grid, overlap  # rows, columns

    def patch_length(self, side: int, parts: int) -> int:
        return side if parts == 1 else -(-side // parts) + int(self.overlap * side)

    def unsupported_reason(self, size: Size) -> str | None:
        for side, parts in zip((size.height, size.width), self.grid, strict=True):
            length, grid = self.patch_length(side, parts), "x".join(map(str, self.grid))
            if length < MIN_PATCH_SIDE:
                return (
                    f"a {grid} grid cuts {size} into patches of under {MIN_PATCH_SIDE} pixels. "
                    "Use a larger --size or a coarser method.tasks.grid"
                )
            if side - length < parts - 1:
                return (
                    f"the patches of a {grid} grid overlap so far at {size} that some are the "
                    "same. Lower method.tasks.overlap"
                )
        return None

    def transform(self, images: Tensor, targets: Tensor) -> Tensor:
        rows, columns = self.grid
        down = self._zoom(images, images.shape[2], rows, (targets - 1) // columns, targets == 0)
        across = self._zoom(images, images.shape[3], columns, (targets - 1) % columns, targets == 0)
        # Two products, whose gradient needs no scatter and whose shapes do not hang on `targets`.
        return down[:, None] @ images @ across[:, None].mT

    def _zoom(self, like: Tensor, side: int, parts: int, part: Tensor, whole: Tensor) -> Tensor:
        """Matrices [N, side, side] that cut one axis and stretch the cut back, bilinearly."""
        patch = self.patch_length(side, parts)
        start = torch.where(whole, 0, part * (side - patch) // max(parts - 1, 1))[:, None]
        length = torch.where(whole, side, patch).to(like.dtype)[:, None]
        pixels = torch.arange(side, device=like.device, dtype=like.dtype)
        sources = start + ((pixels + 0.5) * length / side - 0.5).clamp(min=0).minimum(length - 1)
        return (1 - (sources[:, :, None] - pixels).abs()).clamp(min=0)


class PluginTask(Task):
    def __init__(self, name: str) -> None:
        if name in ("rotation", "position"):
            raise InputError(f"The {name} task is built in. Use --set method.tasks.{name}=true.")
        self.plugin = extensions.find("task", name)()
        super().__init__(name, self.plugin.classes, getattr(self.plugin, "weights", (1.0, 0.5)))

    def transform(self, images: Tensor, targets: Tensor) -> Tensor:
        return self.plugin.transform(images, targets)


@dataclass(frozen=True)
class PretextLoss:
    """A stage's tasks, with the heads that classify D's features. They train in D's group."""

    tasks: Sequence[Task]
    heads: nn.ModuleDict

    def parameters(self) -> list[Tensor]:
        return [p for task in self.tasks for p in self.heads[task.name].parameters()]

    def random(self) -> dict[str, RandomSpec]:
        return {"answers": RandomSpec("uniform", ())} if self.tasks else {}

    def transform(self, images: Tensor, inputs: Inputs) -> list[Tensor]:
        """One copy of the batch per task."""
        return [task.transform(images, _targets(task, images, inputs)) for task in self.tasks]

    def loss(
        self, features: Sequence[Tensor], inputs: Inputs, net: Literal["d", "g"]
    ) -> tuple[Tensor | float, dict[str, Tensor]]:
        """From D's features of those copies: `net`'s weighted cross-entropy, and accuracies."""
        loss: Tensor | float = 0.0
        stats = {}
        for task, of_task in zip(self.tasks, features, strict=True):
            logits, targets = self.heads[task.name](of_task), _targets(task, of_task, inputs)
            loss = loss + task.weights["dg".index(net)] * F.cross_entropy(logits, targets)
            name = f"accuracy/{task.name}{'_of_fakes' if net == 'g' else ''}"
            stats[name] = (logits.argmax(1) == targets).float().mean()
        return loss, stats


def _targets(task: Task, batch: Tensor, inputs: Inputs) -> Tensor:
    return targets_for(task.classes, len(batch), inputs.random["answers"])


def _parse_grid(value: object) -> object:
    if not isinstance(value, str | int):
        return value
    parts = re.split(r"\s*[x×]\s*", str(value).lower())
    return parts * 2 if len(parts) == 1 else parts


GridSide = Annotated[int, between(1, 8)]
Weights = tuple[NonNegativeFloat, NonNegativeFloat]  # in D's loss, and in G's


class TaskSettings(Settings):
    rotation: bool = False
    position: bool = False
    grid: Annotated[tuple[GridSide, GridSide], BeforeValidator(_parse_grid)] = (
        2,
        2,
    )  # rows, columns
    overlap: Annotated[float, between(0, 0.5, without=0.5)] = 0.0  # as a share of a side
    rotation_weights: Weights = (1.0, 0.5)
    position_weights: Weights = (0.5, 0.5)
    own: OneOrMore[str] | None = None  # registered ones

    @field_validator("grid")
    @classmethod
    def _several_cells(cls, grid: tuple[int, int]) -> tuple[int, int]:
        if grid == (1, 1):
            raise InputError("one cell is the whole image; use a grid such as 1x2 or 2x2")
        return grid

    def chosen(self) -> list[Task]:
        tasks: list[Task] = [Rotation(self.rotation_weights)] if self.rotation else []
        if self.position:
            tasks.append(PatchPosition(self.position_weights, self.grid, self.overlap))
        return [*tasks, *map(PluginTask, dict.fromkeys(self.own or ()))]

    def heads(self, layer: Callable[[int], nn.Module]) -> nn.ModuleDict:
        """One `layer(classes)` per task."""
        return nn.ModuleDict({task.name: layer(task.classes) for task in self.chosen()})

    def loss_at(self, size: Size, heads: nn.ModuleDict) -> PretextLoss:
        """The first stages of a pyramid may be too small for some tasks."""
        return PretextLoss([t for t in self.chosen() if not t.unsupported_reason(size)], heads)

    def check(self, size: Size | None) -> None:
        for task in self.chosen():
            if size and (reason := task.unsupported_reason(size)):
                raise InputError(
                    f"The {task.name} task cannot work: {reason}, "
                    f"or --set method.tasks.{task.name}=false."
                )
