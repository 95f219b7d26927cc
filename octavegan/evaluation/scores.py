"""Each metric's protocol: how many images it takes, and what it reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from octavegan.evaluation import explain
from octavegan.evaluation.feature_cache import embed, extracted, in_source_order
from octavegan.evaluation.sources import ImageSource, ModelSource, Pair
from octavegan.methods.lapgan import likelihood
from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.metrics import distributions, msssim, swd
from octavegan.metrics.features import FeatureExtractor
from octavegan.metrics.parzen import Window, whole_window
from octavegan.utils import console
from octavegan.utils.devices import no_tf32
from octavegan.utils.files import cache_root
from octavegan.utils.ops import from_pixels

STANDARD_COUNT = 50_000
EXPLAINED = 2000  # images, at most, behind the plain words on precision and recall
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
    verdict: list[str] = field(default_factory=list)

    def add_class(self, name: str, own: "Scorer") -> None:
        self.scores |= {f"{score}/{name}": value for score, value in own.scores.items()}
        self.verdict += [f"{name}: {line}" for line in own.verdict]
        counts = f"{own.count} samples against {own.real_count} reals"
        if swd_counts := own.protocol.get("swd"):
            counts += (
                f" (SWD {swd_counts['images']} a side, its floor {swd_counts['floor_images']})"
            )
        self.protocol.setdefault("classes", {})[name] = counts
        if min(own.count, own.real_count // 2) < explain.FEWEST:
            self.notes.append(f"The class {name} has too few images for its scores to say much.")

    def swd(self) -> None:
        fakes, reals = self.pair.fakes, self.pair.reals
        count = min(self.count, self.real_count, swd.IMAGES)
        half = min(count, int(reals.available) // 2)
        cache_root().mkdir(parents=True, exist_ok=True)

        def patches(source: ImageSource, count: int, start: int = 0) -> swd.PatchSet:
            batches = source.batches(count, self.device, "SWD", start)
            return swd.PatchSet(batches, source.size, self.seed, cache_root())

        with no_tf32():
            levels = swd.swd(patches(fakes, count), patches(reals, count), self.seed)
            floors = swd.swd(patches(reals, half), patches(reals, half, half), self.seed)
        for name, values in (("swd", levels), ("swd_floor", floors)):
            self.scores[name] = float(np.mean(list(values.values())))
            self.scores |= {f"{name}_{side}": value for side, value in values.items()}
        if half == count >= explain.FEWEST:
            self.verdict.append(
                explain.texture(self.scores["swd"], self.scores["swd_floor"], "SWD")
            )
        elif half >= explain.FEWEST:  # the floor rises as its count falls, so the two must be equal
            with no_tf32():
                fewer = swd.swd(patches(fakes, half), patches(reals, half), self.seed)
            name, distance = f"SWD of {half:,} images:", float(np.mean(list(fewer.values())))
            self.verdict.append(explain.texture(distance, self.scores["swd_floor"], name))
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
            ("msssim", self.pair.fakes, self.count),
            ("msssim_real", self.pair.reals, self.real_count),
        )
        pairs, each_pair = {}, []
        for name, source, count in sides:
            pairs[name], values = min(count // 2, msssim.PAIRS), []
            for pixels in source.batches(2 * pairs[name], self.device, "MS-SSIM"):
                images = pixels.permute(0, 3, 1, 2).float()
                with no_tf32():
                    values += msssim.msssim(images[::2], images[1::2]).tolist()
            self.scores[name] = float(np.mean(values))
            each_pair.append(values)
        if min(pairs.values()) >= explain.FEWEST:
            self.verdict.append(explain.similarity(*each_pair))
        self.protocol["msssim"] = {"pairs": pairs["msssim"], "real_pairs": pairs["msssim_real"]}

    def feature_metrics(self, network: FeatureExtractor, metrics: set[str]) -> None:
        fakes, reals, named = self.pair.fakes, self.pair.reals, network.score_name
        device = self.device if self.device.type == "cuda" else "cpu"  # a Mac's GPU has no float64
        fake_features, logits = (
            in_source_order(fakes, x) for x in extracted(fakes, 0, self.count, network)
        )
        self.protocol["features"] = details = dict[str, Any](network.protocol(), samples=self.count)
        if "is" in metrics:
            self._with_std(named("is"), *distributions.inception_score(logits, self.seed))
            details["is_splits"] = distributions.inception_splits(self.count)
        fewest = self.count
        if metrics - {"is"}:
            real = in_source_order(reals, embed(reals, self.real_count, network)[0]).to(device)
            fake_features, fewest = fake_features.to(device), min(self.count, self.real_count)
            details["reals"] = self.real_count
        if "fd" in metrics:
            self.scores[named("fd")] = distributions.frechet_distance(fake_features, real)
        if "kid" in metrics:
            self._with_std(named("kid"), *distributions.kid(fake_features, real, self.seed))
            size = min(fewest, distributions.KID_SUBSET_SIZE)
            details |= {"kid_subsets": distributions.KID_SUBSETS, "kid_subset_size": size}
        if metrics & {"precision", "recall"}:
            shares = distributions.precision_recall(fake_features, real)
            self.scores |= dict(zip(map(named, ("precision", "recall")), shares, strict=True))
            random = torch.Generator().manual_seed(self.seed)
            shuffled = (x[torch.randperm(len(x), generator=random)] for x in (fake_features, real))
            if beside := explain.BesideReals.of(*(x[:EXPLAINED] for x in shuffled)):
                self.verdict += beside.lines(network.name)
            details["neighbour"] = distributions.neighbour_rank(fewest)
        if fewest < STANDARD_COUNT:
            self.notes.append(
                f"With {fewest:,} images, of the usual 50,000, a Fréchet distance is biased "
                "upward and IS downward; precision and recall shift too, and KID is only noisier. "
                "Compare scores at equal counts."
            )

    def _with_std(self, name: str, mean: float, std: float | None) -> None:
        self.scores |= {name: mean} if std is None else {name: mean, f"{name}_std": std}

    def parzen(self, draws: int) -> None:
        fakes = self.pair.fakes
        most = PARZEN_IMAGES.get(self.device.type, PARZEN_IMAGES["other"])
        count, side = min(self.real_count, most), self.pair.reals
        split, pixels = "held out", side.held_out_pictures(count)
        if len(pixels) < 2:
            split, pixels = "all", side.pictures(0, count)
        elif isinstance(fakes, ModelSource) and not fakes.model.image_spec.held_out_is_unseen:
            split = "held out of its last training only"
        reals = torch.tensor(pixels)
        images, tuning = from_pixels(reals).to(self.device), max(len(reals) // 4, 1)
        wide = int(min(PARZEN_BASE_FACTOR * draws, fakes.available))
        self.protocol["parzen"] = {
            "split": split,
            "test_images": len(images) - tuning,
            "validation_images": tuning,
            "samples": wide,
            "unit": "nats, for pixels in [-1, 1]",
        }
        model = (
            fakes.model if isinstance(fakes, ModelSource) and fakes.size == fakes.own_size else None
        )
        samples = (batch.to(self.device) for batch in fakes.unrounded(wide))
        self._parzen("parzen", [whole_window(images, samples)], tuning)
        if isinstance(model, LAPGANSampler) and len(model.sizes) > 1 and model.channels < 4:
            windows = []
            for level, size in enumerate(model.sizes):
                console.say(f"Parzen windows at {size}")
                count = draws if level else wide
                windows.append(likelihood.level_window(model, level, images, count, self.seed))
            self._parzen("parzen_multiscale", windows, tuning)
            self.protocol["parzen"]["refinements"] = draws
        if split != "held out":
            self.notes.append(
                "Parzen needs reals that the model has not seen. It may have seen these."
            )
        self.notes.append("Parzen tracks quality poorly.")

    def _parzen(self, name: str, windows: list[Window], tuning: int) -> None:
        """The first images tune each window's σ, and the rest are scored."""
        sigmas = [window.of(slice(tuning)).best_sigma() for window in windows]
        terms = map(Window.log_density, (w.of(slice(tuning, None)) for w in windows), sigmas)
        std, mean = torch.std_mean(each := torch.stack(list(terms)).sum(0), correction=0)
        self._with_std(name, mean.item(), std.item() if len(each) > 1 else None)
        self.protocol["parzen"][f"{name}_sigmas"] = sigmas
