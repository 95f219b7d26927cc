"""Gradient accumulation over micro-batches, into the buckets that ranks all-reduce."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import torch
from torch import Tensor

from octavegan.core.plan import Inputs
from octavegan.training.gradients import Gradients

Keys = tuple[tuple[str, int], ...]  # of parameters: the group, and the index in it


def micro_batch_of(inputs: Inputs, index: int, count: int) -> Inputs:
    """Every n-th image, so that batches which were joined end to end are each split alike."""

    def rows(tensor: Tensor) -> Tensor:
        return tensor[index::count].contiguous() if tensor.ndim else tensor

    random = {name: rows(draw) for name, draw in inputs.random.items()}
    return Inputs(rows(inputs.pixels), rows(inputs.labels), random, inputs.hparams)


class GradientBuckets:
    """Each Update's gradients lie in one flat tensor, so they cross the network as one message."""

    def __init__(self, parameters: Mapping[str, Sequence[Tensor]], world_size: int) -> None:
        self.parameters, self.world_size = parameters, world_size
        self._buckets: dict[Keys, tuple[Tensor, list[Tensor]]] = {}

    def accumulate(self, runs: Sequence[Iterator[Gradients]]) -> Iterator[tuple[Gradients, Tensor]]:
        """Takes the micro-batches' `runs` through each Update together.

        The gradients are views of the bucket, and its sum over the ranks makes them the mean.
        """
        for first in runs[0]:
            keys = tuple((g, index) for g, found in first.by_group.items() for index in found)
            bucket, views = self._bucket(keys)
            stats = {name: torch.zeros_like(value) for name, value in first.stats.items()}
            bucket.zero_()
            for micro_batch in chain([first], map(next, runs[1:])):
                torch._foreach_add_(views, [micro_batch.by_group[g][index] for g, index in keys])
                for name, value in micro_batch.stats.items():
                    stats[name] += value / len(runs)
                micro_batch.by_group.clear()  # or they would live on while the next are computed
            by_group: defaultdict[str, dict[int, Tensor]] = defaultdict(dict)
            for (group, index), view in zip(keys, views, strict=True):
                by_group[group][index] = view
            yield Gradients(by_group, stats), bucket.div_(len(runs) * self.world_size)

    def _bucket(self, keys: Keys) -> tuple[Tensor, list[Tensor]]:
        if keys not in self._buckets:
            parameters = [self.parameters[group][index] for group, index in keys]
            bucket = parameters[0].new_empty(sum(lengths := [p.numel() for p in parameters]))
            views = [
                chunk.as_strided(p.shape, p.stride())
                for chunk, p in zip(bucket.split(lengths), parameters, strict=True)
            ]
            self._buckets[keys] = bucket, views
        return self._buckets[keys]
