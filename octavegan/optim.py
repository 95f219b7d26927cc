"""Optimisers whose whole state is a fixed set of tensors, so a CUDA graph can replay them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Optimizer(ABC):
    state: dict[str, Tensor]
    """Everything that the optimiser remembers. All zeros is a fresh start."""

    @abstractmethod
    def apply(self, gradients: Mapping[int, Tensor], knobs: Mapping[str, Tensor]) -> None:
        """Steps the parameters at those places, and leaves the others as they are."""

    def refresh(self, steps: int) -> None:  # noqa: B027
        """Before each step, and outside any graph: occasional work that reads values."""


class Adam(Optimizer):
    """PyTorch's fused Adam. Its learning rate is the knob `lr`, times each parameter's rate."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        betas: tuple[float, float],
        rates: float | Sequence[float] = 1.0,
    ) -> None:
        self.parameters, self.betas = list(parameters), betas
        self.rates = rates if isinstance(rates, Sequence) else [rates] * len(parameters)
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.steps = [p.new_zeros((), dtype=torch.float32) for p in parameters]
        kinds = {"mean": self.means, "square": self.squares, "step": self.steps}
        self.state = {
            f"{kind}.{index}": tensor
            for kind, tensors in kinds.items()
            for index, tensor in enumerate(tensors)
        }

    def apply(self, gradients: Mapping[int, Tensor], knobs: Mapping[str, Tensor]) -> None:
        for rate in dict.fromkeys(self.rates):
            places = [place for place in gradients if self.rates[place] == rate]
            parameters, means, squares, steps = (
                [tensors[place] for place in places]
                for tensors in (self.parameters, self.means, self.squares, self.steps)
            )
            adam(
                parameters,
                [_laid_out_as(self.parameters[place], gradients[place]) for place in places],
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=self.betas[0],
                beta2=self.betas[1],
                lr=rate * knobs["lr"],
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )


def _laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel walks raw memory, and would otherwise update the wrong elements."""
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


class DampenedSGD(Optimizer):
    """v ← m·v + (1 − m)·gradient, then θ ← θ − lr·v, by the knobs `momentum` and `lr`."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = list(parameters)
        self.state = {f"mean.{index}": torch.zeros_like(p) for index, p in enumerate(parameters)}

    def apply(self, gradients: Mapping[int, Tensor], knobs: Mapping[str, Tensor]) -> None:
        weight = 1 - knobs["momentum"]
        for place, gradient in gradients.items():
            velocity = self.state[f"mean.{place}"].lerp_(gradient, weight)
            self.parameters[place].addcmul_(velocity, knobs["lr"], value=-1)
