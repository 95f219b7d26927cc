"""Sliced Wasserstein distance between patches, per pyramid level (Karras et al., 2018)."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
import torch
from torch import Tensor

from octavegan.config import Size
from octavegan.pyramids import GAUSSIAN, halvings
from octavegan.utils.devices import pick_dtype
from octavegan.utils.parallel import in_parallel

IMAGES, PATCHES, PATCH_SIDE, DIRECTIONS = 16_384, 128, 7, 512
MIN_LEVEL_SIDE = 16
SPOOL_BYTES = 2**26  # of one level's patches stay in memory; more go to a scratch file
PROJECTED, CACHED = 2**26, 2**18  # values projected at once, and sorted at once by a thread


def random_patches(images: Tensor, count: int, side: int, random: np.random.Generator) -> Tensor:
    """`count` patches from wholly inside each image [N, C, H, W]: [N·count, C, side²]."""
    windows = images.unfold(2, side, 1).unfold(3, side, 1).permute(0, 2, 3, 1, 4, 5)
    # Drawn image by image, so that the positions do not depend on the batch size.
    corners = random.random((len(images), count, 2)) * windows.shape[1:3]
    top, left = torch.from_numpy(corners.astype(np.int64)).to(images.device).unbind(2)
    owner = torch.arange(len(images), device=images.device)[:, None]
    return windows[owner, top, left].flatten(0, 1).flatten(2)


def random_directions(count: int, dimensions: int, seed: int) -> Tensor:
    normals = np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)
    return torch.nn.functional.normalize(torch.from_numpy(normals), dim=1)


def sliced_distance(a: Tensor, b: Tensor, directions: Tensor) -> float:
    """The mean, over unit `directions`, of the distance between two equally large sets."""
    total = 0.0
    for some in directions.to(a).split(max(PROJECTED // len(a), 1)):
        first, second = (some @ patches.flatten(1).T for patches in (a, b))  # [directions, N]
        if a.is_cpu:  # a few directions at a time, which then stay in the processor's cache
            rows = max(CACHED // len(a), 1)
            total += sum(
                in_parallel(_gaps, zip(first.split(rows), second.split(rows), strict=True))
            )
        else:
            total += (first.sort().values - second.sort().values).abs().mean(1).sum().item()
    return total / len(directions)


def _gaps(projections: tuple[Tensor, Tensor]) -> float:
    """In NumPy, whose sort is many times faster than PyTorch's and which starts no threads."""
    first, second = map(_as_array, projections)
    first.sort()
    second.sort()
    first -= second
    return float(np.abs(first, out=first).mean(1).sum())


def _as_array(values: Tensor) -> np.ndarray:
    if values.dtype != torch.bfloat16:
        return values.numpy()
    # NumPy has no bf16, which is the upper half of an fp32.
    return np.left_shift(values.view(torch.uint16).numpy(), 16, dtype=np.uint32).view(np.float32)


def product_type(device: torch.device) -> torch.dtype:
    """Of the projections. Rounding both sets to bf16's grid moves a distance by about 0.1%."""
    return pick_dtype("auto" if device.type == "cpu" else "fp32", device)


def standardised(patches: Tensor) -> Tensor:
    """In place, per colour channel. A flat set stays near zero, not blown-up rounding error."""
    patches -= patches.sum(2).mean(0)[:, None] / patches.shape[2]
    variance = torch.linalg.vector_norm(patches, dim=2).square().mean(0) / patches.shape[2]
    return patches.div_(variance.sqrt().clamp(min=0.01)[:, None])


class PatchSet:
    """The patches of a stream of images, of which one level at a time is brought into memory."""

    def __init__(self, batches: Iterable[Tensor], size: Size, seed: int, scratch: Path) -> None:
        """`batches` are uint8 [N, H, W, C]."""
        self.sizes = halvings(size, MIN_LEVEL_SIDE)
        self.files = [SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch)) for _ in self.sizes]  # noqa: SIM115
        randoms = [np.random.default_rng([seed, min(size)]) for size in self.sizes]
        for pixels in batches:
            self.channels, self.device = pixels.shape[3], pixels.device
            levels = GAUSSIAN.laplacian(pixels.permute(0, 3, 1, 2).contiguous() - 127.5, self.sizes)
            for level, file, random in zip(levels, self.files, randoms, strict=True):
                patches = random_patches(level.half().contiguous(), PATCHES, PATCH_SIDE, random)
                file.write(patches.contiguous().cpu().numpy().data)

    def levels(self) -> Iterator[Tensor]:
        """Standardised patches [N, C, side²], coarsest first. They can be read once."""
        for file in self.files:
            with file:
                stored = torch.empty(file.tell() // 2, dtype=torch.float16)
                file.seek(0)
                file.readinto(stored.numpy().data.cast("B"))
            patches = stored.to(self.device).float().view(-1, self.channels, PATCH_SIDE**2)
            patches = standardised(patches).to(product_type(self.device))
            del stored
            yield patches


def swd(a: PatchSet, b: PatchSet, seed: int) -> dict[int, float]:
    """×1000, by each level's short side, from the finest."""
    directions = random_directions(DIRECTIONS, a.channels * PATCH_SIDE**2, seed)
    first, second = a.levels(), b.levels()
    found = [
        (min(s), 1000 * sliced_distance(next(first), next(second), directions)) for s in a.sizes
    ]
    return dict(reversed(found))
