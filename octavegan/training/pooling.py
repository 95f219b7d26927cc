"""Averages gradients over the pieces of a batch, and over the processes of a team."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import torch
from torch import Tensor

from octavegan.plan import Inputs
from octavegan.training.gradients import Gradients

Places = tuple[tuple[str, int], ...]  # of parameters: the group, and the place in it


def piece_of(inputs: Inputs, index: int, pieces: int) -> Inputs:
    """Every n-th image, so that batches which were joined end to end are each split alike."""

    def rows(tensor: Tensor) -> Tensor:
        return tensor[index::pieces].contiguous() if tensor.ndim else tensor

    draws = {name: rows(draw) for name, draw in inputs.draws.items()}
    return Inputs(rows(inputs.pixels), rows(inputs.labels), draws, inputs.knobs)


class Pool:
    """Each Update's gradients lie in one flat tensor, so they cross the network as one message."""

    def __init__(self, parameters: Mapping[str, Sequence[Tensor]], processes: int) -> None:
        self.parameters, self.processes = parameters, processes
        self._buffers: dict[Places, tuple[Tensor, list[Tensor]]] = {}

    def shares(self, runs: Sequence[Iterator[Gradients]]) -> Iterator[tuple[Gradients, Tensor]]:
        """Takes the pieces' `runs` through each Update together.

        The gradients are views of the flat tensor, and its sum over the team makes them the mean.
        """
        for first in runs[0]:
            places = tuple((g, place) for g, found in first.by_group.items() for place in found)
            flat, views = self._buffer(places)
            stats = {name: torch.zeros_like(value) for name, value in first.stats.items()}
            flat.zero_()
            for piece in chain([first], map(next, runs[1:])):
                torch._foreach_add_(views, [piece.by_group[g][place] for g, place in places])
                for name, value in piece.stats.items():
                    stats[name] += value / len(runs)
                piece.by_group.clear()  # or they would live on while the next are computed
            by_group: defaultdict[str, dict[int, Tensor]] = defaultdict(dict)
            for (group, place), view in zip(places, views, strict=True):
                by_group[group][place] = view
            yield Gradients(by_group, stats), flat.div_(len(runs) * self.processes)

    def _buffer(self, places: Places) -> tuple[Tensor, list[Tensor]]:
        if places not in self._buffers:
            parameters = [self.parameters[group][place] for group, place in places]
            flat = parameters[0].new_empty(sum(lengths := [p.numel() for p in parameters]))
            views = [
                stretch.as_strided(p.shape, p.stride())
                for stretch, p in zip(flat.split(lengths), parameters, strict=True)
            ]
            self._buffers[places] = flat, views
        return self._buffers[places]
