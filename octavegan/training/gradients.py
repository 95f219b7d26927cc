"""From a phase's losses to gradients: the one function that every mode of execution runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from octavegan.plan import Inputs, Phase, Update


class Gradients(NamedTuple):
    """What one Update comes to."""

    by_group: dict[str, dict[int, Tensor]]  # by the parameter's place in its group
    stats: dict[str, Tensor]


GradientFunction = Callable[[Inputs], Iterator[Gradients]]


def gradients(
    phase: Phase, parameters: Mapping[str, Sequence[Tensor]], inputs: Inputs
) -> Iterator[Gradients]:
    """Runs `phase`, pausing after each Update for the caller to apply it."""
    # Unlike a generator, a map keeps no loss and no gradient alive while it pauses.
    return map(partial(_differentiated, phase, parameters), phase.run(inputs))


def _differentiated(
    phase: Phase, parameters: Mapping[str, Sequence[Tensor]], update: Update
) -> Gradients:
    losses, by_group = update.losses, {}
    named = {} if phase.partial else {f"loss/{group}": loss for group, loss in losses.items()}
    stats = {name: value.detach() for name, value in (named | update.stats).items()}
    for group, loss in losses.items():
        more = group != list(losses)[-1]
        found = torch.autograd.grad(
            loss, parameters[group], retain_graph=more, allow_unused=phase.partial
        )
        by_group[group] = {index: g for index, g in enumerate(found) if g is not None}
    return Gradients(by_group, stats)
