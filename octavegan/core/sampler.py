"""What every method's trained generator looks like from outside."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octavegan.core.image_spec import ImageSpec
from octavegan.core.latent import MAX_SEED, Latent, Seed, listed
from octavegan.errors import InputError, require_choice, require_range
from octavegan.utils.arguments import checked, described
from octavegan.utils.devices import no_tf32, sampling_batch
from octavegan.utils.ops import to_pixels
from octavegan.utils.parallel import in_parallel

W_AVG_SAMPLES, W_AVG_CLASSES = 256, 4  # latents for each class, and classes at a time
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
        self.path: Path | None = None  # the file that it was loaded from
        self._means: dict[int, Tensor] | None = None  # by class; see `keeping_means`

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def is_pixel_art(self) -> bool:
        return self.image_spec.reading.get("resample") == "nearest"

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        self._check_inputs(noise, labels)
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
        means, classes = {} if self._means is None else self._means, labels.tolist()
        if missing := sorted(set(classes) - means.keys()):
            normals = np.random.RandomState(0).standard_normal((W_AVG_SAMPLES, self.latent_size))
            latents = torch.from_numpy(normals).to(noise)
            for some in labels.new_tensor(missing).split(W_AVG_CLASSES):
                mapped = mapping(latents.repeat(len(some), 1), some.repeat_interleave(len(latents)))
                found = mapped.unflatten(0, (len(some), -1)).mean(1)
                means.update(zip(some.tolist(), found, strict=True))
        return torch.lerp(torch.stack([means[c] for c in classes]), mapping(noise, labels), psi)

    @contextmanager
    def keeping_means(self) -> Iterator[None]:
        """Within it, truncation finds each class's mean once. Later, the weights may change."""
        outer, self._means = self._means, {} if self._means is None else self._means
        try:
            yield
        finally:
            self._means = outer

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

    @checked
    def draw(self, seeds: Iterable[Seed], variant: int = 0) -> Tensor:
        """The noise of each seed, [N, noise_size], on the CPU. Each variant is independent."""
        require_range("variant", variant, 0, MAX_SEED)
        some = listed(seeds)
        noise = np.empty((len(some), self.noise_size), np.float32)

        def fill(rows: np.ndarray) -> None:
            # RandomState is the one stream that NumPy promises never to change.
            stream = np.random.RandomState()
            for row in rows:
                noise[row] = self._noise_of(some[row], variant, stream)

        if self.noise_size < THREADED_NOISE:
            fill(np.arange(len(some)))
        else:
            list(in_parallel(fill, np.arange(len(some))[:, None]))
        return torch.from_numpy(noise)

    @checked
    def labels(self, seeds: Iterable[Seed], class_name: str | None = None) -> Tensor:
        """The named class for all. With no name, a latent has its own and seeds take turns."""
        seeds = listed(seeds)
        if class_name is not None:
            return torch.full((len(seeds),), self._index_of(class_name))
        return torch.tensor([self._label_of(seed) for seed in seeds], dtype=torch.int64)

    def _label_of(self, seed: Seed) -> int:
        if not isinstance(seed, Latent):
            return seed % max(len(self.classes), 1)
        return 0 if seed.class_name is None else self._index_of(seed.class_name)

    def _index_of(self, class_name: str) -> int:
        if not self.classes:
            raise InputError("This model has no classes. Drop --class, or train with --classes.")
        require_choice("class", class_name, self.classes)
        return self.classes.index(class_name)

    @checked
    def batch_size(self, requested: int | None = None) -> int:
        if requested is None:
            return sampling_batch(self.device, self.size.width * self.size.height)
        if requested < 1:
            raise InputError(f"A batch of {requested} is impossible. Use 1 or more.")
        return requested

    @checked
    def sample(
        self,
        seeds: Iterable[Seed],
        *,
        class_name: str | None = None,
        batch: int | None = None,
        truncation: float = 1.0,
    ) -> np.ndarray:
        """One uint8 picture per seed, [N, H, W, C]."""
        require_range("--truncation", truncation, 0, MAX_TRUNCATION)
        self.labels([], class_name)
        seeds, done = listed(seeds), 0
        pictures = np.empty((len(seeds), *reversed(self.size), self.channels), np.uint8)
        with self.keeping_means():
            for noise, labels in self.batches(seeds, class_name, batch):
                pictures[done : done + len(noise)] = self.render(noise, labels, truncation)
                done += len(noise)
        return pictures

    @checked
    def batches(
        self, seeds: Iterable[Seed], class_name: str | None = None, batch: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The seeds' noise and labels, on the model's device."""
        seeds = listed(seeds)
        for start in range(0, len(seeds), batch := self.batch_size(batch)):
            some = seeds[start : start + batch]
            yield self.draw(some).to(self.device), self.labels(some, class_name).to(self.device)

    @torch.no_grad()
    @checked
    def render(
        self, noise: Tensor, labels: Tensor, truncation: float = 1.0, fine: Tensor | None = None
    ) -> np.ndarray:
        """One batch of noise and labels, from any device, as uint8 pictures [N, H, W, C]."""
        require_range("--truncation", truncation, 0, MAX_TRUNCATION)
        self._check_inputs(noise, labels)
        noise, labels = noise.to(self.device), labels.to(self.device)
        with no_tf32():
            images = self.generate_truncated(
                noise, labels, truncation, noise if fine is None else fine.to(noise)
            )
        return to_pixels(images).cpu().numpy()

    def _check_inputs(self, noise: object, labels: object) -> None:
        is_real = isinstance(noise, Tensor) and noise.is_floating_point()
        if not (isinstance(noise, Tensor) and is_real and noise.shape[1:] == (self.noise_size,)):
            raise InputError(
                f"`noise` must be a float tensor [N, {self.noise_size}], as `draw` gives, "
                f"and is {described(noise)}."
            )
        if not self.classes:
            return
        is_index = isinstance(labels, Tensor) and labels.dtype in (torch.int64, torch.int32)
        if not (isinstance(labels, Tensor) and is_index and labels.shape == noise.shape[:1]):
            raise InputError(
                "This model has classes. Give their indices as `labels`, an int64 tensor [N]; "
                f"it is {described(labels)}."
            )
        # An export cannot read values, and on a GPU reading them would wait for all earlier work.
        if labels.is_cpu and not torch.compiler.is_compiling() and len(labels):
            for label in labels.aminmax():
                require_range("Label", int(label), 0, len(self.classes) - 1)

    def _noise_of(self, seed: Seed, variant: int, stream: np.random.RandomState) -> np.ndarray:
        if not isinstance(seed, Latent):
            stream.seed([seed, variant] if variant else seed)
        elif seed.noise.shape != (self.noise_size,):
            raise InputError(
                f"That latent has {seed.noise.numel():,} values, and this model takes "
                f"{self.noise_size:,}. Project the picture with this model."
            )
        elif variant:
            stream.seed([0, variant])
        else:
            return seed.noise.float().numpy(force=True)
        return stream.standard_normal(self.noise_size)
