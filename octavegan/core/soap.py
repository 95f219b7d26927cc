"""SOAP (Vyas et al., 2024): Adam, in the eigenbasis of Shampoo's preconditioner.

Neighbouring pixels and channels are so correlated that Adam spends a short run on a few strong
directions of each weight. Decorrelated, the weak ones learn as fast.
"""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from octavegan.core.optim import Adam, Optimizer, zeroed_on_overflow

DECAY = 0.97  # of the squares and the covariances
LR_MULTIPLIER = 6.0  # with momentum and no shared direction, its steps are gentler than Adam's
MAX_AXIS = 384  # a longer one is left as it is


class Soap(Optimizer):
    """For the weights that are `rotated`. The others take plain Adam steps, with `betas`."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        betas: tuple[float, float],
        lr_multipliers: Sequence[float],
        rotated: Sequence[bool],
        momentum: float,
    ) -> None:
        self.parameters = list(parameters)
        self.rotated = [place for place, chosen in enumerate(rotated) if chosen]
        self.others = [place for place, chosen in enumerate(rotated) if not chosen]
        self.plain = Adam(
            [parameters[i] for i in self.others], betas, [lr_multipliers[i] for i in self.others]
        )
        # Adam moves these from zero, in the eigenbasis. A kernel's rows and columns are one axis.
        self.steps = [parameters[i].new_zeros(_axes(parameters[i])) for i in self.rotated]
        self.inner = Adam(
            self.steps, (momentum, DECAY), [LR_MULTIPLIER * lr_multipliers[i] for i in self.rotated]
        )
        self.state = {
            f"{name}.{key}": tensor
            for name, adam in (("plain", self.plain), ("rotated", self.inner))
            for key, tensor in adam.state.items()
        }
        self.covariances: list[dict[int, Tensor]] = []  # of each weight's gradient, by axis
        self.bases: list[dict[int, Tensor]] = []  # their eigenvectors
        for index, step in enumerate(self.steps):
            sides = {axis: side for axis, side in enumerate(step.shape) if 1 < side <= MAX_AXIS}
            self.covariances.append({a: step.new_zeros(n, n) for a, n in sides.items()})
            self.bases.append({a: torch.eye(n).to(step) for a, n in sides.items()})
            for axis in sides:
                self.state[f"covariance.{index}.{axis}"] = self.covariances[-1][axis]
                self.state[f"basis.{index}.{axis}"] = self.bases[-1][axis]

    def step(self, gradients: Mapping[int, Tensor], hparams: Mapping[str, Tensor]) -> None:
        if "found_inf" in hparams:  # the covariances then only shrink, and keep their eigenvectors
            gradients = zeroed_on_overflow(gradients, hparams["found_inf"])
        self.plain.step(dict(_present(self.others, gradients)), hparams)
        turned = {}
        for index, gradient in _present(self.rotated, gradients):
            gradient = gradient.reshape(self.steps[index].shape).contiguous()
            turned[index] = _along_axes(gradient, self.bases[index])
            for axis, covariance in self.covariances[index].items():
                rows = gradient.movedim(axis, 0).flatten(1)
                covariance.addmm_(rows, rows.T, beta=DECAY, alpha=1 - DECAY)
        self.inner.step(turned, hparams)
        for index in turned:
            parameter, back = self.parameters[self.rotated[index]], _transposed(self.bases[index])
            parameter += _along_axes(self.steps[index], back).view(parameter.shape)
            self.steps[index].zero_()

    def update_preconditioner(self, steps: int) -> None:
        """Finds the eigenvectors anew, ever more rarely, and carries Adam's moments over."""
        interval = min(max(2 ** steps.bit_length() // 16, 16), 128)
        if steps != 4 and (not steps or steps % interval):
            return
        for index, bases in enumerate(self.bases):
            found = {a: _eigenvectors(c) for a, c in self.covariances[index].items()}
            changes = {axis: bases[axis].T @ new for axis, new in found.items()}
            mean, square = self.inner.exp_avgs[index], self.inner.exp_avg_sqs[index]
            mean.copy_(_along_axes(mean, changes))
            square.copy_(_along_axes(square, {a: c.square() for a, c in changes.items()}))
            for axis, new in found.items():
                bases[axis].copy_(new)


def _axes(weight: Tensor) -> torch.Size:
    return weight.flatten(2).shape if weight.ndim > 2 else weight.shape


def _present(
    places: Sequence[int], gradients: Mapping[int, Tensor]
) -> Iterable[tuple[int, Tensor]]:
    return ((index, gradients[place]) for index, place in enumerate(places) if place in gradients)


def _transposed(matrices: Mapping[int, Tensor]) -> dict[int, Tensor]:
    return {axis: matrix.T for axis, matrix in matrices.items()}


def _along_axes(x: Tensor, matrices: Mapping[int, Tensor]) -> Tensor:
    """Multiplies each axis by its matrix. Each turn moves the first axis to the end."""
    for axis in range(x.ndim):
        x = torch.tensordot(x, matrices[axis], ([0], [0])) if axis in matrices else x.movedim(0, -1)
    return x.contiguous()


def _eigenvectors(covariance: Tensor) -> Tensor:
    """On the CPU, which every device has. Diverged values are for the trainer to notice."""
    matrix = covariance.cpu()
    matrix = (matrix / matrix.trace()).nan_to_num(0, 0, 0) + 1e-8 * torch.eye(len(matrix))
    return torch.linalg.eigh(matrix)[1].to(covariance)
