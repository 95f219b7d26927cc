"""From a phase's losses to gradients: the one function that every mode of execution runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from octavegan.plan import Inputs, Phase


class Gradients(NamedTuple):
    """What one Update comes to."""

    by_group: dict[str, dict[int, Tensor]]  # by the parameter's place in its group
    stats: dict[str, Tensor]


GradientFunction = Callable[[Inputs], Iterator[Gradients]]


def gradients(
    phase: Phase, parameters: Mapping[str, Sequence[Tensor]], inputs: Inputs
) -> Iterator[Gradients]:
    """Runs `phase`, pausing after each Update for the caller to apply it."""
    for losses, stats in phase.run(inputs):
        last = list(losses)[-1]
        named = {} if phase.partial else losses
        stats = {f"loss/{group}": loss for group, loss in named.items()} | stats
        stats = {name: value.detach() for name, value in stats.items()}
        by_group = {}
        for group, loss in losses.items():
            found = torch.autograd.grad(
                loss, parameters[group], retain_graph=group != last, allow_unused=phase.partial
            )
            by_group[group] = {index: g for index, g in enumerate(found) if g is not None}
        yield Gradients(by_group, stats)
