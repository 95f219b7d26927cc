"""Scoring, beside torch-fidelity and beside plain NumPy. Each also checks that the two agree.

Both sides start from the same uint8 arrays in memory, with nothing cached.
"""

import math
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.timing import compare
from octavegan.config import Size
from octavegan.data.decoding.decode import decode
from octavegan.data.sources.demo import demo_source
from octavegan.evaluation.evaluate import evaluate
from octavegan.metrics import swd
from octavegan.metrics.distributions import inception_splits
from tests.reference import inception
from tests.reference import swd as plain


def picture_sets(count: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Pictures of the demo set: some with noise added, and as many others without."""
    source, random = demo_source(), np.random.default_rng(0)
    indices = range(min(2 * count, len(source.names)))
    drawn = np.stack([decode(source.read(index), Size(side, side)).pixels for index in indices])
    fakes, reals = np.split(drawn[np.arange(2 * count) % len(drawn)], 2)
    return tuple(
        x // 8 * 7 + random.integers(n, size=x.shape, dtype=np.uint8)
        for x, n in ((fakes, 32), (reals, 8))
    )


def row(name: str, peer_name: str, mode: str, sides: list, tolerance: float) -> dict:
    """`sides` are our work and the peer's. Each returns its scores by name."""
    found: list[dict] = [{}, {}]
    works = (lambda s=side, f=into: f.update(s()) for side, into in zip(sides, found, strict=True))
    ours, peer = compare(*works, slow=True)
    for key, expected in found[1].items():
        if not math.isclose(found[0][key], expected, rel_tol=tolerance):
            raise RuntimeError(f"{name}: {key} is {found[0][key]}, and {expected} for the peer.")
    gap = max(abs(found[0][key] / value - 1) for key, value in found[1].items() if value)
    return {
        "name": name,
        "mode": f"{mode}; within {gap:.1e}",
        "peer_name": peer_name,
        "ours": ours,
        "peer": peer,
    }


def measure_swd(device: torch.device) -> list[dict]:
    count, size = 1024, Size(64, 64)
    sets = picture_sets(count, size.width)

    def ours() -> dict:
        batches = (torch.tensor(pixels, device=device).split(128) for pixels in sets)
        return swd.swd(*(swd.PatchSet(b, size, 0, Path(tempfile.gettempdir())) for b in batches), 0)

    # The two draw other patches and directions, so they agree only within that noise.
    sides = [ours, lambda: plain.swd(*sets)]
    return [row("metrics/swd", "NumPy and SciPy", f"{count} images of {size}", sides, 0.15)]


def measure_inception(device: torch.device) -> list[dict]:
    """FD, IS, KID, precision and recall in one call, on the same random weights."""
    cuda = device.type == "cuda"
    count = 10_000 if cuda else 128
    fakes, reals = picture_sets(count, 32)
    with tempfile.TemporaryDirectory() as folder:
        inception.write_random_weights(weights := Path(folder) / "weights.pth")

        def ours() -> dict:
            with patch.dict(os.environ, OCTAVEGAN_CACHE=tempfile.mkdtemp(dir=folder)):
                metrics = "fid,is,kid,precision,recall"
                options = {"count": count, "weights": weights, "device": device.type}
                options["precision"] = "tf32"  # which the peer gets on CUDA by default
                return evaluate(fakes, reals, metrics=metrics, **options).scores

        def peer() -> dict:
            return inception.fidelity_scores(fakes, reals, weights, inception_splits(count), cuda)

        mode = f"{count:,} images a side"
        return [row("metrics/inception", "torch-fidelity 0.4", mode, [ours, peer], 1e-3)]
