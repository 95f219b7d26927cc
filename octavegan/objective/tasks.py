"""Self-supervised tasks: the critic tells how an image was turned, or where a patch came from."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, NonNegativeFloat, field_validator
from torch import Tensor, nn

from octavegan import extensions
from octavegan.config import OneOrMore, Settings, Size, between
from octavegan.errors import InputError
from octavegan.plan import Draw, Inputs

MIN_PATCH_SIDE = 4
CRITIC, GENERATOR = 0, 1  # places in a task's weights


class Task(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def classes(self) -> int: ...

    @property
    def weights(self) -> tuple[float, float]:
        """Of its cross-entropy, in the critic's loss and in the generator's."""

    def obstacle(self, size: Size) -> str | None:
        """Why it cannot work on images of this size, with a remedy."""

    def transform(self, images: Tensor, answers: Tensor) -> Tensor:
        """Poses each image [N, C, H, W] as the question with that answer, differentiably."""


def answers_for(classes: int, count: int, coin: Tensor) -> Tensor:
    """Sample i gets ⌊i·classes/count⌋. A batch too small for every answer takes them by turns."""
    answers = torch.arange(count, device=coin.device) * classes // count
    return answers if count >= classes else (answers + (coin * classes).long()) % classes


@dataclass(frozen=True)
class Rotation:
    """Answer k is k quarter turns, anticlockwise."""

    weights: tuple[float, float]
    name = "rotation"
    classes = 4

    def obstacle(self, size: Size) -> str | None:
        if size.width == size.height:
            return None
        return f"a quarter turn changes the shape of a {size} image. Use a square --size"

    def transform(self, images: Tensor, answers: Tensor) -> Tensor:
        answers = answers[:, None, None, None]
        images = torch.where(answers % 2 == 1, images.rot90(1, (2, 3)), images)
        return torch.where(answers >= 2, images.flip(2, 3), images)


@dataclass(frozen=True)
class Position:
    """Answer 0 is the whole image. The rest are the grid's cells, row by row, at full size."""

    weights: tuple[float, float]
    grid: tuple[int, int]  # rows, columns
    overlap: float
    name = "position"

    @property
    def classes(self) -> int:
        return 1 + math.prod(self.grid)

    def patch_length(self, side: int, parts: int) -> int:
        return side if parts == 1 else -(-side // parts) + int(self.overlap * side)

    def obstacle(self, size: Size) -> str | None:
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

    def transform(self, images: Tensor, answers: Tensor) -> Tensor:
        rows, columns = self.grid
        down = self._zoom(images, images.shape[2], rows, (answers - 1) // columns, answers == 0)
        across = self._zoom(images, images.shape[3], columns, (answers - 1) % columns, answers == 0)
        # Two products, whose gradient needs no scatter and whose shapes do not hang on `answers`.
        return down[:, None] @ images @ across[:, None].mT

    def _zoom(self, like: Tensor, side: int, parts: int, part: Tensor, whole: Tensor) -> Tensor:
        """Matrices [N, side, side] that cut one axis and stretch the cut back, bilinearly."""
        patch = self.patch_length(side, parts)
        start = torch.where(whole, 0, part * (side - patch) // max(parts - 1, 1))[:, None]
        length = torch.where(whole, side, patch).to(like.dtype)[:, None]
        pixels = torch.arange(side, device=like.device, dtype=like.dtype)
        sources = start + ((pixels + 0.5) * length / side - 0.5).clamp(min=0).minimum(length - 1)
        return (1 - (sources[:, :, None] - pixels).abs()).clamp(min=0)


class OwnTask:
    """A registered task, with defaults for what it leaves out."""

    def __init__(self, name: str) -> None:
        if name in (Rotation.name, Position.name):
            raise InputError(f"The {name} task is built in. Use --set method.tasks.{name}=true.")
        self.name, self.own = name, extensions.find("task", name)()
        self.classes, self.weights = self.own.classes, getattr(self.own, "weights", (1.0, 0.5))

    def obstacle(self, size: Size) -> str | None:
        return None

    def transform(self, images: Tensor, answers: Tensor) -> Tensor:
        return self.own.transform(images, answers)


@dataclass(frozen=True)
class Quiz:
    """A stage's tasks, with the heads that read their answers from a critic's features."""

    tasks: Sequence[Task]
    heads: nn.ModuleDict

    def parameters(self) -> list[Tensor]:
        """These belong in the critic's group."""
        return [p for task in self.tasks for p in self.heads[task.name].parameters()]

    def draws(self) -> dict[str, Draw]:
        return {"answers": Draw("uniform", ())} if self.tasks else {}

    def posed(self, images: Tensor, inputs: Inputs) -> list[Tensor]:
        """One transformed copy of the batch per task."""
        return [task.transform(images, _answers(task, images, inputs)) for task in self.tasks]

    def marked(
        self, features: Sequence[Tensor], inputs: Inputs, net: int
    ) -> tuple[Tensor | float, dict[str, Tensor]]:
        """The loss of the CRITIC or the GENERATOR on those copies, and the accuracies."""
        loss: Tensor | float = 0.0
        stats = {}
        for task, seen in zip(self.tasks, features, strict=True):
            logits, answers = self.heads[task.name](seen), _answers(task, seen, inputs)
            loss = loss + task.weights[net] * F.cross_entropy(logits, answers)
            name = f"accuracy/{task.name}{'_of_fakes' if net == GENERATOR else ''}"
            stats[name] = (logits.argmax(1) == answers).float().mean()
        return loss, stats


def _answers(task: Task, batch: Tensor, inputs: Inputs) -> Tensor:
    return answers_for(task.classes, len(batch), inputs.draws["answers"])


def _parse_grid(value: object) -> object:
    if not isinstance(value, str | int):
        return value
    parts = re.split(r"\s*[x×]\s*", str(value).lower())
    return parts * 2 if len(parts) == 1 else parts


Parts = Annotated[int, between(1, 8)]
Weights = tuple[NonNegativeFloat, NonNegativeFloat]  # the critic's, the generator's


class TaskSettings(Settings):
    rotation: bool = False
    position: bool = False
    grid: Annotated[tuple[Parts, Parts], BeforeValidator(_parse_grid)] = (2, 2)  # rows, columns
    overlap: Annotated[float, between(0, 0.5, without=0.5)] = (
        0.0  # added to a patch, as a share of a side
    )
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
        rotation = Rotation(self.rotation_weights)
        position = Position(self.position_weights, self.grid, self.overlap)
        own = map(OwnTask, dict.fromkeys(self.own or ()))
        return [*[rotation] * self.rotation, *[position] * self.position, *own]

    def quiz(self, size: Size, heads: nn.ModuleDict) -> Quiz:
        """The tasks for one stage. The first stages of a ladder may be too small for some."""
        return Quiz([task for task in self.chosen() if not task.obstacle(size)], heads)

    def check(self, size: Size | None) -> None:
        for task in self.chosen():
            if size and (obstacle := task.obstacle(size)):
                raise InputError(
                    f"The {task.name} task cannot work: {obstacle}, "
                    f"or --set method.tasks.{task.name}=false."
                )
