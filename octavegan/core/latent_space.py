"""From seeds to noise and classes, and the latents that derive from them."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from octavegan.core.latent import MAX_SEED, MAX_SEEDS, Latent, Seed, listed
from octavegan.errors import InputError, require_choice, require_range
from octavegan.utils.arguments import checked
from octavegan.utils.parallel import in_parallel

THREADED_NOISE = 2**14  # values per seed, from which drawing them in parallel pays
SPREAD, MAX_SPREAD = 0.7, 10

Group = tuple[str | None, list[Seed]]  # seeds, and the class that is named for them


class LatentSpace(nn.Module):
    """The part of a `Sampler` that needs no generator."""

    def __init__(self, noise_size: int, classes: tuple[str, ...]) -> None:
        super().__init__()
        self.noise_size, self.classes = noise_size, classes
        # The first so many values decide what is shown. Any others only add detail.
        self.latent_size = noise_size

    @property
    def continuous_size(self) -> int:
        """The first so many values move the picture smoothly. The latent's others pick its kind."""
        return self.latent_size

    @property
    def can_mix(self) -> bool:
        return self.latent_size < self.noise_size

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

    @checked
    def latent(self, seed: Seed, class_name: str | None = None) -> Latent:
        """A latent that draws the same picture, with its class spelt out."""
        noise, label = self.draw([seed])[0], self.labels([seed], class_name)[0]
        name = self.classes[label] if self.classes else None
        if isinstance(seed, Latent):
            return replace(seed, class_name=name, mark=None)
        return Latent(noise, name)

    @checked
    def variations(
        self,
        near: Seed,
        seeds: Iterable[Seed],
        spread: float | None = None,
        class_name: str | None = None,
    ) -> list[Latent]:
        """`near`, plus `spread` times each seed's noise, scaled back to unit variance."""
        spread = SPREAD if spread is None else spread
        require_range("--spread", spread, 0, MAX_SPREAD)
        centre, kind = self.latent(near, class_name), slice(self.continuous_size, self.latent_size)
        # A variant, or the seed `near` itself would only stretch its own noise.
        noise = (centre.noise + spread * self.draw(seeds, variant=1)) / math.hypot(1, spread)
        noise[:, kind] = centre.noise[kind]
        return [replace(centre, noise=row) for row in noise]

    @checked
    def mixed(self, layout: Seed, style: Seed, class_name: str | None = None) -> Latent:
        """The first one's layout, with the second's colour and texture."""
        self._require_mixing()
        first, second = self.latent(layout, class_name), self.latent(style, class_name)
        return replace(first, style=second.style or second, files=first.files + second.files)

    def groups(
        self,
        seeds: Iterable[Seed] | None,
        class_name: str | None,
        near: Seed | None,
        spread: float | None,
        mix: Iterable[Seed] | None,
        per_class: int | None,
    ) -> list[Group]:
        """Checks what `sample` is asked for, and lists it. `near` is still to be applied."""
        self.labels([], class_name)
        ways = {"--seeds": seeds, "--mix": mix, "--per-class": per_class}
        if len(given := [flag for flag, value in ways.items() if value is not None]) > 1:
            raise InputError(f"{given[0]} and {given[1]} each say what to draw. Drop one.")
        if near is None and spread is not None:
            raise InputError("--spread says how far variations go. Add --near SEED, or drop it.")
        if near is not None and given != ["--seeds"]:
            raise InputError("--near draws a variation per seed. Give it --seeds, such as 0-15.")
        if mix is not None:
            if len(pair := listed(mix)) != 2:
                raise InputError("--mix takes two seeds, such as 3,8: the layout, then the colour.")
            return [(None, [self.mixed(pair[0], pair[1], class_name)])]
        if per_class is not None:
            if not self.classes:
                raise InputError("This model has no classes. Give --seeds in place of --per-class.")
            names = self.classes if class_name is None else (class_name,)
            require_range("--per-class", per_class, 1, MAX_SEEDS // len(names))
            return [(name, list(range(per_class))) for name in names]
        if seeds is None:
            raise InputError("`seeds` is missing. Give some, such as [0, 1] or range(8).")
        some = listed(seeds)
        if near is not None:
            if any(isinstance(seed, Latent) for seed in some):
                raise InputError("--near takes the latent to vary, and --seeds only numbers.")
            self.variations(near, [], spread, class_name)
        return [(class_name, some)]

    def _require_mixing(self) -> None:
        if not self.can_mix:
            raise InputError(
                "This model cannot mix, since it draws layout, colour and texture from one latent. "
                "Models of the presets octave and lapgan can; `interpolate` blends in any."
            )

    def _label_of(self, seed: Seed) -> int:
        if not isinstance(seed, Latent):
            return seed % max(len(self.classes), 1)
        return 0 if seed.class_name is None else self._index_of(seed.class_name)

    def _index_of(self, class_name: str) -> int:
        if not self.classes:
            raise InputError("This model has no classes. Drop --class, or train with --classes.")
        require_choice("class", class_name, self.classes)
        return self.classes.index(class_name)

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
