"""Optimisers whose whole state is a fixed set of tensors, so a CUDA graph can replay them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Optimizer(ABC):
    state: dict[str, Tensor]
    """Everything that the optimiser remembers, by the names that checkpoints use."""

    @abstractmethod
    def step(self, gradients: Mapping[int, Tensor], hparams: Mapping[str, Tensor]) -> None:
        """Steps the parameters at those indices, and leaves the others as they are.

        In fp16, `hparams` has a `found_inf`. If that is 1, the step is skipped.
        """

    def update_preconditioner(self, steps: int) -> None:  # noqa: B027
        """Before each step, and outside any graph: occasional work that reads values."""


class Adam(Optimizer):
    """PyTorch's fused Adam. Its learning rate is `lr`, times each parameter's multiplier."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        betas: tuple[float, float],
        lr_multipliers: float | Sequence[float] = 1.0,
    ) -> None:
        self.parameters, self.betas = list(parameters), betas
        self.lr_multipliers = (
            lr_multipliers
            if isinstance(lr_multipliers, Sequence)
            else [lr_multipliers] * len(parameters)
        )
        self.exp_avgs = [torch.zeros_like(p) for p in parameters]
        self.exp_avg_sqs = [torch.zeros_like(p) for p in parameters]
        self.steps = [p.new_zeros((), dtype=torch.float32) for p in parameters]
        kinds = {"mean": self.exp_avgs, "square": self.exp_avg_sqs, "step": self.steps}
        self.state = {
            f"{kind}.{index}": tensor
            for kind, tensors in kinds.items()
            for index, tensor in enumerate(tensors)
        }

    def step(self, gradients: Mapping[int, Tensor], hparams: Mapping[str, Tensor]) -> None:
        for multiplier in dict.fromkeys(self.lr_multipliers):
            indices = [index for index in gradients if self.lr_multipliers[index] == multiplier]
            parameters, exp_avgs, exp_avg_sqs, steps = (
                [tensors[index] for index in indices]
                for tensors in (self.parameters, self.exp_avgs, self.exp_avg_sqs, self.steps)
            )
            adam(
                parameters,
                [_laid_out_as(self.parameters[index], gradients[index]) for index in indices],
                exp_avgs,
                exp_avg_sqs,
                [],
                steps,
                fused=True,
                found_inf=hparams.get("found_inf"),
                amsgrad=False,
                beta1=self.betas[0],
                beta2=self.betas[1],
                lr=multiplier * hparams["lr"],
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )


def _laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel walks raw memory, and would otherwise update the wrong elements."""
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


def zeroed_on_overflow(gradients: Mapping[int, Tensor], found_inf: Tensor) -> dict[int, Tensor]:
    overflowed = found_inf.bool()
    return {index: gradient.masked_fill(overflowed, 0) for index, gradient in gradients.items()}


class DampenedSGD(Optimizer):
    """v ← m·v + (1 − m)·gradient, then θ ← θ − lr·v, by the hyperparameters `momentum` and `lr`."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = list(parameters)
        self.state = {f"mean.{index}": torch.zeros_like(p) for index, p in enumerate(parameters)}

    def step(self, gradients: Mapping[int, Tensor], hparams: Mapping[str, Tensor]) -> None:
        weight, lr = 1 - hparams["momentum"], hparams["lr"]
        if "found_inf" in hparams:
            weight, lr = (value * (1 - hparams["found_inf"]) for value in (weight, lr))
            gradients = zeroed_on_overflow(gradients, hparams["found_inf"])
        for index, gradient in gradients.items():
            velocity = self.state[f"mean.{index}"].lerp_(gradient, weight)
            self.parameters[index].addcmul_(velocity, lr, value=-1)
