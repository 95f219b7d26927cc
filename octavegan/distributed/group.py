"""The processes that train one run, and what passes between them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from octavegan.errors import TrainingError

PEER_FAILED = (
    "Another of the run's processes has stopped or cannot be reached, so this one stops too. "
    "The last checkpoint is intact: `octavegan resume` continues from it."
)


class ProcessGroup:
    """A process on its own. In a larger group, every rank must make the same calls in order."""

    def __init__(self, rank: int = 0, world_size: int = 1) -> None:
        self.rank, self.world_size, self.is_main = rank, world_size, rank == 0

    def all_reduce_sum(self, tensor: Tensor) -> None:
        """Replaces `tensor`, which is on the training device, by its sum over the ranks."""

    def all_reduce_max(self, *numbers: float) -> list[float]:
        return list(numbers)

    def gather[T](self, value: T) -> list[T]:
        """For rank 0, every rank's value. For the others, nothing."""
        return [value]

    def broadcast[T](self, value: T) -> T:
        return value

    def means(self, values: Mapping[str, float]) -> dict[str, float]:
        """A rank that has just had a dry run may lack a lazy phase's values."""
        everyones = self.gather(values)
        names = values if self.is_main else ()
        return self.broadcast({n: fmean(v[n] for v in everyones if n in v) for n in names})


SINGLE_PROCESS = ProcessGroup()


class TorchProcessGroup(ProcessGroup):
    """Gradients go by NCCL between GPUs. All else goes by Gloo, and so never waits for a GPU."""

    def __init__(self, gloo: dist.ProcessGroup, nccl: dist.ProcessGroup | None) -> None:
        super().__init__(dist.get_rank(), dist.get_world_size())
        self.gloo, self.nccl = gloo, nccl

    def all_reduce_sum(self, tensor: Tensor) -> None:
        with peer_failure_as_error():
            dist.all_reduce(tensor, group=self.nccl if tensor.is_cuda else self.gloo)

    def all_reduce_max(self, *numbers: float) -> list[float]:
        tensor = torch.tensor(numbers, dtype=torch.float64)
        with peer_failure_as_error():
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self.gloo)
        return tensor.tolist()

    def gather[T](self, value: T) -> list[T]:
        values: list[Any] = [None] * self.world_size if self.is_main else []
        with peer_failure_as_error():
            dist.gather_object(value, values or None, 0, self.gloo)
        return values

    def broadcast[T](self, value: T) -> T:
        box = [value]
        with peer_failure_as_error():
            dist.broadcast_object_list(box, 0, self.gloo)
        return box[0]


@contextmanager
def peer_failure_as_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo's failures have no type of their own
        raise TrainingError(f"{PEER_FAILED}\nPyTorch says: {error}") from error
