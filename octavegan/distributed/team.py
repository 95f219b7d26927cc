"""The processes that train one run, and what passes between them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from octavegan.errors import TrainingError

LOST = (
    "Another of the run's processes has stopped or cannot be reached, so this one stops too. "
    "The last checkpoint is intact: `octavegan resume` continues from it."
)

T = TypeVar("T")


class Team:
    """A process on its own. In a larger team, every member must make the same calls in order."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size, self.leads = rank, size, rank == 0

    def add_up(self, tensor: Tensor) -> None:
        """Replaces `tensor`, which is on the training device, by its sum over the team."""

    def largest(self, *numbers: float) -> list[float]:
        return list(numbers)

    def gathered(self, value: T) -> list[T]:
        """For the leader, everyone's value. For the others, nothing."""
        return [value]

    def from_leader(self, value: T) -> T:
        return value

    def means(self, values: Mapping[str, float]) -> dict[str, float]:
        """A process that has just rehearsed may lack a lazy phase's values."""
        everyones = self.gathered(values)
        names = values if self.leads else ()
        return self.from_leader({n: fmean(v[n] for v in everyones if n in v) for n in names})


ALONE = Team()


class Connected(Team):
    """Gradients go by NCCL between GPUs. All else goes by Gloo, and so never waits for a GPU."""

    def __init__(self, gloo: dist.ProcessGroup, nccl: dist.ProcessGroup | None) -> None:
        super().__init__(dist.get_rank(), dist.get_world_size())
        self.gloo, self.nccl = gloo, nccl

    def add_up(self, tensor: Tensor) -> None:
        with reporting_loss():
            dist.all_reduce(tensor, group=self.nccl if tensor.is_cuda else self.gloo)

    def largest(self, *numbers: float) -> list[float]:
        tensor = torch.tensor(numbers, dtype=torch.float64)
        with reporting_loss():
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self.gloo)
        return tensor.tolist()

    def gathered(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size * self.leads
        with reporting_loss():
            dist.gather_object(value, values or None, 0, self.gloo)
        return values

    def from_leader(self, value: T) -> T:
        box = [value]
        with reporting_loss():
            dist.broadcast_object_list(box, 0, self.gloo)
        return box[0]


@contextmanager
def reporting_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo's failures have no type of their own
        raise TrainingError(f"{LOST}\nPyTorch says: {error}") from error
