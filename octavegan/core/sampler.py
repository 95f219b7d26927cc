"""What every method's trained generator looks like from outside."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octavegan.core.image_spec import ImageSpec
from octavegan.core.latent import Latent, Seed, listed
from octavegan.errors import InputError, require_choice, require_range
from octavegan.utils.devices import no_tf32, sampling_batch
from octavegan.utils.ops import to_pixels
from octavegan.utils.parallel import in_parallel

MAX_SEED = 2**32 - 1
W_AVG_SAMPLES = 256
MAX_TRUNCATION = 4
THREADED_NOISE = 2**14  # values per seed, from which drawing them in parallel pays


class Level(NamedTuple):
    """Images [N, C, H, W] at one of the sizes that a generator passes through."""

    images: Tensor
    upsampled: Tensor | None = None  # the level before, if this one only adds a residual to it
    name: str | None = None  # if its size does not say what it is


def nlerp(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """Normalised lerp. On a straight line, noise would shrink to lengths that are never drawn."""
    length = torch.lerp(start.norm(dim=1, keepdim=True), end.norm(dim=1, keepdim=True), share)
    return length * nn.functional.normalize(torch.lerp(start, end, share), dim=1)


class Sampler(nn.Module):
    """G_ema, the generator with averaged weights, as users and metrics see it.

    Subclasses give `generate(noise, labels)`: a deterministic map from N(0, 1) noise
    [N, noise_size] and class indices [N] to images [N, C, H, W] in about [−1, 1].
    """

    def __init__(self, spec: ImageSpec, noise_size: int) -> None:
        super().__init__()
        self.size, self.channels, self.classes = (spec.size, spec.channels, spec.classes)
        self.image_spec, self.noise_size = spec, noise_size
        # The first so many values decide what is shown. Any others only add detail.
        self.latent_size = noise_size
        self.precision: torch.dtype | None = None  # of its layers, if not that of the noise
        self.model_config: dict[str, Any] = {}  # the settings that it was loaded with

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        if labels is None and self.classes:
            raise InputError("This model has classes. Give their indices as `labels`.")
        labels = torch.zeros_like(noise[:, 0]).long() if labels is None else labels
        return self.generate(noise, labels)

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_dtype(self, noise: Tensor) -> torch.dtype:
        return self.precision or noise.dtype

    def levels(self, noise: Tensor, labels: Tensor) -> list[Level]:
        """The picture at each size, from the coarsest."""
        return [Level(self(noise, labels))]

    def generate_truncated(
        self, noise: Tensor, labels: Tensor, truncation: float, fine: Tensor
    ) -> Tensor:
        """With the truncation trick, and the fine scales mixed in from the noise `fine`."""
        latents, rest = noise[:, : self.latent_size], fine[:, self.latent_size :]
        return self(torch.cat([truncation * latents, rest], 1), labels)

    def truncate(
        self, mapping: Callable[[Tensor, Tensor], Tensor], noise: Tensor, labels: Tensor, psi: float
    ) -> Tensor:
        """`mapping(latents, labels)`, at `psi` times its distance from its class's mean."""
        if psi == 1:
            return mapping(noise, labels)
        normals = np.random.RandomState(0).standard_normal((W_AVG_SAMPLES, self.latent_size))
        latents = torch.from_numpy(normals).to(noise)
        present, indices = labels.unique(return_inverse=True)
        means = torch.stack(
            [mapping(latents, label.expand(len(latents))).mean(0) for label in present]
        )
        return torch.lerp(means[indices], mapping(noise, labels), psi)

    def projection_starts(self, target: Tensor, labels: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Batches of noise and labels, from among `labels`, that may draw near to `target`."""
        return []

    def zero_new_layers(self, fresh: Collection[str]) -> None:
        """Keeps the named, untrained weights from spoiling what the trained ones draw."""

    def interpolate_latents(
        self, start: Tensor, end: Tensor, share: Tensor, labels: Tensor
    ) -> Tensor:
        """Latents `share` [N, 1] of the way from one to another."""
        return nlerp(start, end, share)

    def draw(self, seeds: Sequence[Seed], variant: int = 0) -> Tensor:
        """The noise of each seed, [N, noise_size], on the CPU. Each variant is independent."""
        noise = np.empty((len(seeds), self.noise_size), np.float32)

        def fill(rows: np.ndarray) -> None:
            # RandomState is the one stream that NumPy promises never to change.
            stream = np.random.RandomState()
            for row in rows:
                noise[row] = self._noise_of(seeds[row], variant, stream)

        if self.noise_size < THREADED_NOISE:
            fill(np.arange(len(seeds)))
        else:
            list(in_parallel(fill, np.arange(len(seeds))[:, None]))
        return torch.from_numpy(noise)

    def labels(self, seeds: Sequence[Seed], class_name: str | None) -> Tensor:
        """The named class for all. With no name, a latent has its own and seeds take turns."""
        return torch.tensor([self._label_of(seed, class_name) for seed in seeds])

    def _label_of(self, seed: Seed, class_name: str | None) -> int:
        if class_name is None:
            if not isinstance(seed, Latent):
                return seed % max(len(self.classes), 1)
            return 0 if seed.class_name is None else self._label_of(seed, seed.class_name)
        if not self.classes:
            raise InputError("This model has no classes. Drop --class, or train with --classes.")
        require_choice("class", class_name, self.classes)
        return self.classes.index(class_name)

    def batch_size(self, requested: int | None = None) -> int:
        if requested is None:
            return sampling_batch(self.device, self.size.width * self.size.height)
        if requested < 1:
            raise InputError(f"A batch of {requested} is impossible. Use 1 or more.")
        return requested

    def sample(
        self,
        seeds: Iterable[Seed],
        *,
        class_name: str | None = None,
        batch: int | None = None,
        truncation: float = 1.0,
    ) -> np.ndarray:
        """One uint8 picture per seed, [N, H, W, C]."""
        seeds, done = listed(seeds), 0
        pictures = np.empty((len(seeds), *reversed(self.size), self.channels), np.uint8)
        for noise, labels in self.batches(seeds, class_name, batch):
            pictures[done : done + len(noise)] = self.render(noise, labels, truncation)
            done += len(noise)
        return pictures

    def batches(
        self, seeds: Sequence[Seed], class_name: str | None = None, batch: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The seeds' noise and labels, on the model's device."""
        for start in range(0, len(seeds), batch := self.batch_size(batch)):
            some = seeds[start : start + batch]
            yield self.draw(some).to(self.device), self.labels(some, class_name).to(self.device)

    @torch.no_grad()
    def render(
        self, noise: Tensor, labels: Tensor, truncation: float = 1.0, fine: Tensor | None = None
    ) -> np.ndarray:
        """One batch of noise and labels, from any device, as uint8 pictures [N, H, W, C]."""
        require_range("--truncation", truncation, 0, MAX_TRUNCATION)
        noise, labels = noise.to(self.device), labels.to(self.device)
        with no_tf32():
            images = self.generate_truncated(
                noise, labels, truncation, noise if fine is None else fine.to(noise)
            )
        return to_pixels(images).cpu().numpy()

    def _noise_of(self, seed: Seed, variant: int, stream: np.random.RandomState) -> np.ndarray:
        if not isinstance(seed, Latent):
            require_range("Seed", seed, 0, MAX_SEED)
            stream.seed([seed, variant] if variant else seed)
        elif seed.noise.shape != (self.noise_size,):
            raise InputError(
                f"That latent has {seed.noise.numel():,} values, and this model takes "
                f"{self.noise_size:,}. Project the picture with this model."
            )
        elif variant:
            stream.seed([0, variant])
        else:
            return seed.noise.numpy(force=True)
        return stream.standard_normal(self.noise_size)
