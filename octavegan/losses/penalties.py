"""Penalties on the gradient of D's logits with respect to its images."""

from collections.abc import Callable

import torch
from torch import Tensor

from octavegan.losses.conv2d_gradfix import FastDoubleBackward

Logits = Callable[[Tensor], Tensor]  # D, from images [N, C, H, W] to [N]


def gradient_norms(logits: Logits, images: Tensor) -> Tensor:
    """‖∇D‖₂ at each image, [N], differentiable in D's weights."""
    images = images.detach().requires_grad_()
    with FastDoubleBackward():
        total = logits(images).sum()
    (gradient,) = torch.autograd.grad(total, images, create_graph=True)
    return torch.linalg.vector_norm(gradient, dim=(1, 2, 3))


def r1_penalty(logits: Logits, reals: Tensor) -> Tensor:
    """‖∇D(x)‖² (Mescheder et al., 2018)."""
    return gradient_norms(logits, reals).square().mean()


def gradient_penalty(
    logits: Logits, reals: Tensor, fakes: Tensor, mix: Tensor, target: float
) -> Tensor:
    """(‖∇D(x̂)‖ − γ)²/γ² (Gulrajani et al., 2017), where x̂ lies `mix` [N] from real to fake."""
    interpolates = torch.lerp(reals, fakes, mix[:, None, None, None])
    return (gradient_norms(logits, interpolates) / target - 1).square().mean()
