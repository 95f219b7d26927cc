"""The octave generator from outside: truncation, levels and walks."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Level, Sampler, eased, nlerp
from octavegan.methods.octave.mixture import Base
from octavegan.methods.octave.networks import Generator
from octavegan.pyramids import TRAINING


class OctaveSampler(Sampler):
    """Its noise is z, then any base's, then one map for each modulated convolution."""

    def __init__(self, generator: Generator, spec: ImageSpec) -> None:
        super().__init__(spec, sum(generator.noise_sizes))
        self.generator, self.latent_size = generator.requires_grad_(False), generator.noise_sizes[0]

    @property
    def continuous_size(self) -> int:
        mixture = self.generator.mixture
        return self.generator.z_dim + (mixture.rank if mixture else 0)

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator(noise, labels, self.compute_dtype(noise))

    def generate_truncated(self, noise: Tensor, labels: Tensor, truncation: float) -> Tensor:
        zw, base = self._truncated(noise, labels, truncation)
        return self.generator.synthesis(zw, base, noise, self.compute_dtype(noise))[-1].images

    def generate_mixed(
        self, noise: Tensor, labels: Tensor, truncation: float, fine: Tensor, fine_labels: Tensor
    ) -> Tensor:
        mixing = self._truncated(fine, fine_labels, truncation)[0], fine
        zw, base = self._truncated(noise, labels, truncation)
        dtype = self.compute_dtype(noise)
        return self.generator.synthesis(zw, base, noise, dtype, mixing)[-1].images

    def levels(self, noise: Tensor, labels: Tensor) -> list[Level]:
        zw, base = self._truncated(noise, labels, 1.0)
        levels = self.generator.synthesis(zw, base, noise, self.compute_dtype(noise))
        return [Level(base.picture, name="base"), *levels] if base else levels

    def interpolate_latents(
        self, start: Tensor, end: Tensor, share: Tensor, end_labels: Tensor, labels: Tensor
    ) -> Tensor:
        if not (mixture := self.generator.mixture):
            return super().interpolate_latents(start, end, share, end_labels, labels)
        start, end, share, labels = (t.to(self.device) for t in (start, end, share, labels))
        latent, gaussian = self.generator.z_dim, self.continuous_size
        moving = nlerp(start[:, :gaussian], end[:, :gaussian], share)
        ends = mixture.weights(torch.cat([start, end])[:, latent:], end_labels.to(self.device))
        # The code moves evenly, and the cluster mostly near the middle.
        weights = torch.lerp(ends[:1], ends[1:], eased(share))
        own = mixture.noise_for(weights, moving[:, latent:], labels)
        return torch.cat([moving[:, :latent], own], 1).cpu()

    def projection_starts(self, target: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """One for each cluster, since a gradient cannot lead from one to another."""
        if not (mixture := self.generator.mixture):
            return
        shares, likeliest = mixture.shares[labels].max(0)
        codes = mixture.nearest_codes(TRAINING.down(target, mixture.size))
        labels = labels[likeliest]
        own = mixture.noise_for(torch.eye(mixture.clusters).to(codes), codes, labels)
        for rows in shares.nonzero()[:, 0].split(self.batch_size()):
            noise = own.new_zeros(len(rows), self.noise_size)
            noise[:, self.generator.base_slice] = own[rows]
            yield noise, labels[rows]

    def zero_new_layers(self, fresh: Collection[str]) -> None:
        for name in fresh:
            if name.endswith("picture.conv.weight"):
                self.get_parameter(name).zero_()

    def _truncated(self, noise: Tensor, labels: Tensor, psi: float) -> tuple[Tensor, Base | None]:
        generator = self.generator
        if not generator.mixture:
            return self.truncate(generator.map_latents, noise, labels, psi), None
        # Toward its own cluster's centre: the centre of them all is a blur of every kind.
        gaussian, rest = noise.tensor_split([self.continuous_size], 1)
        noise = torch.cat([psi * gaussian, rest], 1)
        base = generator.base(noise, labels)
        return generator.map_latents(noise, labels, base), base
