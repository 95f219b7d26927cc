"""The octave generator from outside: truncation, levels and walks."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from octavegan.nets.mixture import Base
from octavegan.nets.octave import Generator
from octavegan.pyramids import TRAINING
from octavegan.sampler import Level, Pictures, Sampler, along_arc


class OctaveSampler(Sampler):
    """Its noise is z, then any base's, then one plane for each styled convolution."""

    def __init__(self, generator: Generator, pictures: Pictures) -> None:
        super().__init__(pictures, sum(generator.noises))
        self.generator, self.latent_size = generator.requires_grad_(False), generator.noises[0]

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator(noise, labels, self.working_type(noise))

    def varied(self, noise: Tensor, labels: Tensor, truncation: float, fine: Tensor) -> Tensor:
        generator, apart = self.generator, None
        if fine is not noise:
            apart = self._truncated(fine, labels, truncation)[0], fine
        code, base = self._truncated(noise, labels, truncation)
        return list(generator.levels(code, base, noise, self.working_type(noise), apart))[-1][0]

    def levels(self, noise: Tensor, labels: Tensor) -> list[Level]:
        code, base = self._truncated(noise, labels, 1.0)
        found = self.generator.levels(code, base, noise, self.working_type(noise))
        levels = [Level(*level) for level in found]
        return [Level(base.picture, name="base"), *levels] if base else levels

    def between(self, start: Tensor, end: Tensor, share: Tensor, labels: Tensor) -> Tensor:
        if not (mixture := self.generator.mixture):
            return super().between(start, end, share, labels)
        start, end, share, labels = (t.to(self.device) for t in (start, end, share, labels))
        latent, gaussian = self.generator.latent, self.generator.latent + mixture.rank
        moving = along_arc(start[:, :gaussian], end[:, :gaussian], share)
        ends = [mixture.weights(noise[:, latent:], labels[:1]) for noise in (start, end)]
        # The code moves evenly, and the cluster mostly near the middle, to keep blends brief.
        eased = share**3 / (share**3 + (1 - share) ** 3)
        own = mixture.noise_for(torch.lerp(ends[0], ends[1], eased), moving[:, latent:], labels)
        return torch.cat([moving[:, :latent], own], 1).cpu()

    def guesses(self, target: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """One for each cluster, since a gradient cannot lead from one to another."""
        if not (mixture := self.generator.mixture):
            return
        shares, likeliest = mixture.shares[labels].max(0)
        codes, labels = (
            mixture.nearest_codes(TRAINING.down(target, mixture.size)),
            labels[likeliest],
        )
        own = mixture.noise_for(torch.eye(mixture.clusters).to(codes), codes, labels)
        for rows in shares.nonzero()[:, 0].split(self.batch_size()):
            noise = own.new_zeros(len(rows), self.noise_size)
            noise[:, self.generator.base_noise] = own[rows]
            yield noise, labels[rows]

    def quieten(self, fresh: Collection[str]) -> None:
        for name in fresh:
            if name.endswith("picture.conv.weight"):
                self.get_parameter(name).zero_()

    def _truncated(self, noise: Tensor, labels: Tensor, share: float) -> tuple[Tensor, Base | None]:
        generator = self.generator
        if not generator.mixture:
            return self.toward_typical(generator.code, noise, labels, share), None
        # Toward its own cluster's centre: the centre of them all is a blur of every kind.
        gaussian, rest = noise.tensor_split([generator.latent + generator.mixture.rank], 1)
        noise = torch.cat([share * gaussian, rest], 1)
        base = generator.base(noise, labels)
        return generator.code(noise, labels, base), base
