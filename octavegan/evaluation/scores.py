"""Each metric's protocol: how many images it takes, and what it reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from octavegan import likelihood, ui
from octavegan.data.locate import cache_root
from octavegan.evaluation.embedding import embed, extracted, in_source_order
from octavegan.evaluation.subjects import Pair, Samples, Subject
from octavegan.hardware import exact_kernels
from octavegan.metrics import distributions, msssim, swd
from octavegan.metrics.features import Network
from octavegan.metrics.parzen import Window
from octavegan.ops import from_pixels
from octavegan.sampler import PyramidSampler

STANDARD_COUNT = 50_000
PARZEN_BASE_FACTOR = 10  # times as many samples for a whole-image window as for a refiner's
PARZEN_IMAGES = {"cuda": 1200, "other": 36}


@dataclass(kw_only=True)
class Scorer:
    pair: Pair
    count: int  # of the first side, at most what it has
    real_count: int
    seed: int
    device: torch.device
    scores: dict[str, float] = field(default_factory=dict)
    protocol: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def swd(self) -> None:
        first, reals = self.pair.first, self.pair.reals
        count = min(self.count, self.real_count, swd.IMAGES)
        half = min(count, int(reals.available) // 2)
        cache_root().mkdir(parents=True, exist_ok=True)

        def patches(subject: Subject, count: int, start: int = 0) -> swd.PatchSet:
            batches = subject.batches(count, self.device, "SWD", start)
            return swd.PatchSet(batches, subject.size, self.seed, cache_root())

        with exact_kernels():
            levels = swd.swd(patches(first, count), patches(reals, count), self.seed)
            floors = swd.swd(patches(reals, half), patches(reals, half, half), self.seed)
        for name, values in (("swd", levels), ("swd_floor", floors)):
            self.scores[name] = float(np.mean(list(values.values())))
            self.scores |= {f"{name}_{side}": value for side, value in values.items()}
        self.protocol["swd"] = {
            "images": count,
            "floor_images": half,
            "patches_per_image": swd.PATCHES,
            "directions": swd.DIRECTIONS,
            "products": str(swd.product_type(self.device)).removeprefix("torch."),
        }
        if count < swd.IMAGES:
            self.notes.append(f"SWD is biased upward by {count:,} images, of the usual 16,384.")
        if half < count:
            self.notes.append(f"SWD's floor has only {half:,} images a side, so it is too high.")

    def msssim(self) -> None:
        sides = (
            ("msssim", self.pair.first, self.count),
            ("msssim_real", self.pair.reals, self.real_count),
        )
        pairs = {}
        for name, subject, count in sides:
            pairs[name], values = min(count // 2, msssim.PAIRS), []
            for pixels in subject.batches(2 * pairs[name], self.device, "MS-SSIM"):
                images = pixels.permute(0, 3, 1, 2).float()
                with exact_kernels():
                    values += msssim.msssim(images[::2], images[1::2]).tolist()
            self.scores[name] = float(np.mean(values))
        self.protocol["msssim"] = {"pairs": pairs["msssim"], "real_pairs": pairs["msssim_real"]}

    def through(self, network: Network, metrics: set[str]) -> None:
        first, reals, named = self.pair.first, self.pair.reals, network.score_name
        device = self.device if self.device.type == "cuda" else "cpu"  # a Mac's GPU has no float64
        fakes, logits = (
            in_source_order(first, x) for x in extracted(first, 0, self.count, network)
        )
        self.protocol["features"] = details = dict[str, Any](network.protocol(), samples=self.count)
        if "is" in metrics:
            self._with_std(named("is"), *distributions.inception_score(logits, self.seed))
            details["is_splits"] = distributions.inception_splits(self.count)
        fewest = self.count
        if metrics - {"is"}:
            real = in_source_order(reals, embed(reals, self.real_count, network)[0]).to(device)
            fakes, fewest = fakes.to(device), min(self.count, self.real_count)
            details["reals"] = self.real_count
        if "fd" in metrics:
            self.scores[named("fd")] = distributions.frechet_distance(fakes, real)
        if "kid" in metrics:
            self._with_std(named("kid"), *distributions.kernel_distance(fakes, real, self.seed))
            size = min(fewest, distributions.KID_SUBSET_SIZE)
            details |= {"kid_subsets": distributions.KID_SUBSETS, "kid_subset_size": size}
        if metrics & {"precision", "recall"}:
            shares = distributions.precision_recall(fakes, real)
            self.scores |= dict(zip(map(named, ("precision", "recall")), shares, strict=True))
            details["neighbour"] = distributions.neighbour_rank(fewest)
        if fewest < STANDARD_COUNT:
            self.notes.append(
                f"With {fewest:,} images, of the usual 50,000, a Fréchet distance is biased "
                "upward and IS downward; precision and recall shift too, and KID is only noisier. "
                "Compare scores at equal counts."
            )

    def _with_std(self, name: str, mean: float, std: float) -> None:
        self.scores |= {name: mean, f"{name}_std": std}

    def parzen(self, draws: int) -> None:
        first = self.pair.first
        most = PARZEN_IMAGES.get(self.device.type, PARZEN_IMAGES["other"])
        count, side = min(self.real_count, most), self.pair.reals
        held_out = len(side.unseen) > 1 and side.size == side.own_size
        reals = torch.tensor(
            side.view[side.unseen[:count]] if held_out else side.pictures(0, count)
        )
        images, tuning = from_pixels(reals).to(self.device), max(len(reals) // 4, 1)
        wide = int(min(PARZEN_BASE_FACTOR * draws, first.available))
        self.protocol["parzen"] = {
            "split": "held out" if held_out else "all",
            "test_images": len(images) - tuning,
            "validation_images": tuning,
            "samples": wide,
            "unit": "nats, for pixels in [-1, 1]",
        }
        model = first.model if isinstance(first, Samples) and first.size == first.own_size else None
        samples = (batch.to(self.device) for batch in first.unrounded(wide))
        self._parzen("parzen", [likelihood.whole_window(images, samples)], tuning)
        if isinstance(model, PyramidSampler) and len(model.sizes) > 1 and model.channels < 4:
            windows = []
            for level, size in enumerate(model.sizes):
                ui.say(f"Parzen windows at {size}")
                count = draws if level else wide
                windows.append(likelihood.level_window(model, level, images, count, self.seed))
            self._parzen("parzen_multiscale", windows, tuning)
            self.protocol["parzen"]["refinements"] = draws
        self.notes.append(
            "Parzen needs reals that the model has not seen, and tracks quality poorly."
        )

    def _parzen(self, name: str, windows: list[Window], tuning: int) -> None:
        """The first images tune each window's σ, and the rest are scored."""
        sigmas = [window.of(slice(tuning)).best_sigma() for window in windows]
        terms = map(Window.log_density, (w.of(slice(tuning, None)) for w in windows), sigmas)
        std, mean = torch.std_mean(torch.stack(list(terms)).sum(0), correction=0)
        self._with_std(name, mean.item(), std.item())
        self.protocol["parzen"][f"{name}_sigmas"] = sigmas
