"""The sliced Wasserstein distance in plain NumPy and SciPy, with its own random numbers."""

import numpy as np
from scipy import ndimage

TAPS = np.float32([1, 4, 6, 4, 1]) / 16
KERNEL = np.outer(TAPS, TAPS)[None, None]


def pyramid(pixels):
    """From the finest level of uint8 [N, H, W, C]."""
    levels = [pixels.transpose(0, 3, 1, 2).astype(np.float32)]
    while min(levels[-1].shape[2:]) >= 32:
        coarse = ndimage.convolve(levels[-1], KERNEL, mode="mirror")[..., ::2, ::2]
        spread = np.zeros_like(levels[-1])
        spread[..., ::2, ::2] = coarse
        levels[-1] -= ndimage.convolve(spread, 4 * KERNEL, mode="mirror")
        levels.append(coarse)
    return levels


def descriptors(level, random):
    count, channels, height, width = level.shape
    image = np.arange(count).repeat(128)[:, None, None, None]
    top, left = (random.integers(side - 6, size=image.shape) for side in (height, width))
    channel, down, across = np.ogrid[:channels, :7, :7]
    patches = level[image, channel, top + down, left + across]
    patches -= patches.mean((0, 2, 3), keepdims=True)
    patches /= patches.std((0, 2, 3), keepdims=True)
    return patches.reshape(len(patches), -1)


def swd(first, second, seed=0):
    random, scores = np.random.default_rng(seed), {}
    for levels in zip(pyramid(first), pyramid(second), strict=True):
        a, b = (descriptors(level, random) for level in levels)
        means = []
        for _ in range(4):
            directions = random.standard_normal((a.shape[1], 128), np.float32)
            directions /= np.linalg.norm(directions, axis=0)
            means.append(np.abs(np.sort(a @ directions, 0) - np.sort(b @ directions, 0)).mean())
        scores[min(levels[0].shape[2:])] = 1000 * float(np.mean(means))
    return scores
