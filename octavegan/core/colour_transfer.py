"""Gives pictures the colours of another, by the linear Monge-Kantorovich map."""

import torch
from torch import Tensor

RIDGE = 2e-3  # a variance, so that the noise in a nearly flat picture is not blown up


def recoloured(images: Tensor, like: Tensor) -> Tensor:
    """`images` [N, C, H, W], with the colour mean and covariance of `like` [1, C, H, W].

    It is the affine map that moves the colours least. What is transparent does not count.
    """
    (colours, opacity), wanted = _straight(images), _straight(like)
    (mean, covariance), (new_mean, new_covariance) = _moments(colours, opacity), _moments(*wanted)
    root, inverse_root = _power(covariance, 0.5), _power(covariance, -0.5)
    matrix = inverse_root @ _power(root @ new_covariance @ root, 0.5) @ inverse_root
    moved = (matrix.to(colours) @ (colours - mean) + new_mean).clamp(-1, 1)
    on_white = (1 + (moved - 1) * opacity).unflatten(2, images.shape[2:])
    return torch.cat([on_white, images[:, 3:]], 1)


def _straight(images: Tensor) -> tuple[Tensor, Tensor]:
    """Colours [N, C, pixels] as a file holds them, and their opacity [N, 1, pixels]."""
    flat = images.float().flatten(2)
    alpha = flat[:, 3:] if flat.shape[1] == 4 else torch.ones_like(flat[:, :1])
    opacity = ((alpha + 1) / 2).clamp(1 / 255, 1)
    return (1 + (flat[:, :3] - 1) / opacity).clamp(-1, 1), opacity


def _moments(colours: Tensor, opacity: Tensor) -> tuple[Tensor, Tensor]:
    """The covariance is in float64, on the CPU."""
    weights = opacity / opacity.sum(2, keepdim=True)
    mean = (weights * colours).sum(2, keepdim=True)
    covariance = ((weights * (colours - mean)) @ (colours - mean).mT).cpu().double()
    return mean, covariance + RIDGE * torch.eye(colours.shape[1])


def _power(matrices: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    return (vectors * values[:, None] ** exponent) @ vectors.mT
