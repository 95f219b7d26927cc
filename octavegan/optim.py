"""Optimisers whose whole state is a fixed set of tensors, so a CUDA graph can replay them."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam


class Optimizer(Protocol):
    state: dict[str, Tensor]
    """Everything that the optimiser remembers. All zeros is a fresh start."""

    def apply(self, gradients: Sequence[Tensor], knobs: Mapping[str, Tensor]) -> None: ...


class Adam:
    """PyTorch's fused Adam, with its learning rate read from the knob `lr`."""

    def __init__(self, parameters: Sequence[Tensor], betas: tuple[float, float]) -> None:
        self.parameters, self.betas = list(parameters), betas
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.steps = [p.new_zeros((), dtype=torch.float32) for p in parameters]
        kinds = {"mean": self.means, "square": self.squares, "step": self.steps}
        self.state = {
            f"{kind}.{index}": tensor
            for kind, tensors in kinds.items()
            for index, tensor in enumerate(tensors)
        }

    def apply(self, gradients: Sequence[Tensor], knobs: Mapping[str, Tensor]) -> None:
        # The fused kernel walks raw memory: a gradient laid out differently from its
        # parameter would update the wrong elements.
        gradients = [
            g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
            for p, g in zip(self.parameters, gradients, strict=True)
        ]
        adam(
            self.parameters,
            gradients,
            self.means,
            self.squares,
            [],
            self.steps,
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=knobs["lr"],
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


class DampenedSGD:
    """v ← m·v + (1 − m)·gradient, then θ ← θ − lr·v, by the knobs `momentum` and `lr`."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = list(parameters)
        self.state = {f"mean.{index}": torch.zeros_like(p) for index, p in enumerate(parameters)}

    def apply(self, gradients: Sequence[Tensor], knobs: Mapping[str, Tensor]) -> None:
        weight = 1 - knobs["momentum"]
        for p, gradient, velocity in zip(
            self.parameters, gradients, self.state.values(), strict=True
        ):
            p.addcmul_(velocity.lerp_(gradient, weight), knobs["lr"], value=-1)
