"""The backward pass: the one function that eager, graph and compiled steps all run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from octavegan.core.plan import Inputs, Update


class Gradients(NamedTuple):
    """What one Update comes to."""

    by_group: dict[str, dict[int, Tensor]]  # by the parameter's index in its group
    stats: dict[str, Tensor]


GradientFunction = Callable[[Inputs], Iterator[Gradients]]


def backward(
    parameters: Mapping[str, Sequence[Tensor]],
    allow_unused: bool,
    hparams: Mapping[str, Tensor],
    update: Update,
) -> Gradients:
    """In fp16, `hparams` has each group's loss scale. The gradients come back unscaled."""
    losses, by_group = update.losses, {}
    logged = {} if allow_unused else {f"loss/{group}": loss for group, loss in losses.items()}
    stats = {name: value.detach() for name, value in (logged | update.stats).items()}
    for group, loss in losses.items():
        is_last = group == list(losses)[-1]
        scale = hparams.get(f"loss_scale/{group}")
        grads = torch.autograd.grad(
            loss if scale is None else loss * scale,
            parameters[group],
            retain_graph=not is_last,
            allow_unused=allow_unused,
        )
        by_group[group] = {index: grad for index, grad in enumerate(grads) if grad is not None}
        if scale is not None:
            by_group[group] = {index: grad / scale for index, grad in by_group[group].items()}
    return Gradients(by_group, stats)
