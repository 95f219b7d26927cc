"""What every method's trained generator looks like from outside."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from html import escape
from itertools import groupby
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octavegan.core.colour_transfer import recoloured
from octavegan.core.image_spec import ImageSpec
from octavegan.core.latent import MAX_TRUNCATION, Latent, Seed, listed, rendering_of
from octavegan.core.latent_space import LatentSpace
from octavegan.core.samples import Samples
from octavegan.errors import InputError, require_range
from octavegan.storage.image_files import png_url
from octavegan.utils.arguments import checked, described
from octavegan.utils.console import counted
from octavegan.utils.devices import no_tf32, sampling_batch
from octavegan.utils.ops import to_pixels

W_AVG_SAMPLES, W_AVG_CLASSES = 256, 4  # latents for each class, and classes at a time


class Level(NamedTuple):
    """Images [N, C, H, W] at one of the sizes that a generator passes through."""

    images: Tensor
    upsampled: Tensor | None = None  # the level before, if this one only adds a residual to it
    name: str | None = None  # if its size does not say what it is


def nlerp(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """Normalised lerp. On a straight line, noise would shrink to lengths that are never drawn."""
    length = torch.lerp(start.norm(dim=1, keepdim=True), end.norm(dim=1, keepdim=True), share)
    return length * nn.functional.normalize(torch.lerp(start, end, share), dim=1)


def eased(share: Tensor) -> Tensor:
    """From 0 to 1, mostly near the middle, to keep a blend of two pictures brief."""
    return share**3 / (share**3 + (1 - share) ** 3)


class Sampler(LatentSpace):
    """G_ema, the generator with averaged weights, as users and metrics see it.

    Subclasses give `generate(noise, labels)`: a deterministic map from N(0, 1) noise
    [N, noise_size] and class indices [N] to images [N, C, H, W] in about [−1, 1].
    """

    def __init__(self, spec: ImageSpec, noise_size: int) -> None:
        super().__init__(noise_size, spec.classes)
        self.size, self.channels, self.image_spec = spec.size, spec.channels, spec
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

    def generate_truncated(self, noise: Tensor, labels: Tensor, truncation: float) -> Tensor:
        """With the truncation trick."""
        latents, rest = noise.tensor_split([self.latent_size], 1)
        return self(torch.cat([truncation * latents, rest], 1), labels)

    def generate_mixed(
        self, noise: Tensor, labels: Tensor, truncation: float, fine: Tensor, fine_labels: Tensor
    ) -> Tensor:
        """With the fine scales of the noise `fine`."""
        mixed = torch.cat([noise[:, : self.latent_size], fine[:, self.latent_size :]], 1)
        return self.generate_truncated(mixed, labels, truncation)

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
        self, start: Tensor, end: Tensor, share: Tensor, end_labels: Tensor, labels: Tensor
    ) -> Tensor:
        """Latents `share` [N, 1] of the way from one to another, to be drawn with `labels` [N].

        `end_labels` [2] are the classes of the two ends.
        """
        return nlerp(start, end, share)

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
        seeds: Iterable[Seed] | None = None,
        *,
        class_name: str | None = None,
        batch: int | None = None,
        truncation: float = 1.0,
        near: Seed | None = None,
        spread: float | None = None,
        mix: Iterable[Seed] | None = None,
        per_class: int | None = None,
    ) -> Samples:
        """One uint8 picture per seed, [N, H, W, C]. With `near`, each is a variation of that one.

        In place of seeds, `mix=(a, b)` gives a's layout with b's colour and texture, and
        `per_class=n` the first n seeds of each class.
        """
        require_range("--truncation", truncation, 0, MAX_TRUNCATION)
        groups = self.groups(seeds, class_name, near, spread, mix, per_class)
        numbers = [s if isinstance(s, int) else None for _, group in groups for s in group]
        pictures = np.empty((len(numbers), *reversed(self.size), self.channels), np.uint8)
        batch, done = self.batch_size(batch), 0
        with self.keeping_means():
            for name, group in groups:
                for some in (group[at : at + batch] for at in range(0, len(group), batch)):
                    varied = some if near is None else self.variations(near, some, spread, name)
                    pictures[done : done + len(some)] = self._pictures(varied, name, truncation)
                    done += len(some)
        return Samples.of(pictures, numbers)

    def _pictures(
        self, seeds: Iterable[Seed], class_name: str | None, truncation: float
    ) -> np.ndarray:
        images = []
        for (own, style), group in groupby(seeds, rendering_of):
            alike = list(group)
            noise, labels = self.draw(alike), self.labels(alike, class_name)
            images.append(self.render_float(noise, labels, truncation, own=own, style=style))
        return to_pixels(torch.cat(images)).cpu().numpy()

    @checked
    def batches(
        self, seeds: Iterable[Seed], class_name: str | None = None, batch: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The seeds' noise and labels, on the model's device."""
        seeds = listed(seeds)
        for start in range(0, len(seeds), batch := self.batch_size(batch)):
            some = seeds[start : start + batch]
            yield self.draw(some).to(self.device), self.labels(some, class_name).to(self.device)

    @checked
    def render(
        self, noise: Tensor, labels: Tensor, truncation: float = 1.0, fine: Tensor | None = None
    ) -> np.ndarray:
        """One batch of noise and labels, from any device, as uint8 pictures [N, H, W, C]."""
        return to_pixels(self.render_float(noise, labels, truncation, fine)).cpu().numpy()

    @torch.no_grad()
    def render_float(
        self,
        noise: Tensor,
        labels: Tensor,
        truncation: float,
        fine: Tensor | None = None,
        own: float = 1.0,
        style: Latent | None = None,
    ) -> Tensor:
        """Images [N, C, H, W]. `own` and `style` are a `Latent`'s truncation and style."""
        require_range("--truncation", truncation, 0, MAX_TRUNCATION)
        self._check_inputs(noise, labels)
        noise, labels, psi = noise.to(self.device), labels.to(self.device), truncation * own
        with no_tf32():
            if style is not None:
                self._require_mixing()
                fine, its_label = next(self.batches([style]))
                like = self.generate_truncated(fine, its_label, truncation * style.truncation)
                fine, fine_labels = fine.expand_as(noise), its_label.expand_as(labels)
                return recoloured(self.generate_mixed(noise, labels, psi, fine, fine_labels), like)
            if fine is not None:
                return self.generate_mixed(noise, labels, psi, fine.to(noise), labels)
            return self.generate_truncated(noise, labels, psi)

    def _repr_html_(self) -> str:
        """For a notebook: what it is, and its first few pictures."""
        facts = [self.model_config.get("preset", type(self).__name__), f"{self.size} px"]
        facts.append(counted(sum(p.numel() for p in self.parameters()), "weight"))
        if self.classes:
            facts.append("classes: " + shorten(", ".join(self.classes), 200))
        count = min(max(1024 // self.size.width, 1), 16)
        sheet = png_url(self.sample(range(count))._repr_png_() or b"")
        return f'<p>{escape(" · ".join(facts))}</p><img src="{sheet}" alt="Its first seeds">'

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
