"""Draws fakes from the bases of the batch's own reals, and pulls each toward its real.

D only says that a fake looks wrong. A paired real says what it should have looked like, so
every kind of picture in the data is taught, whether or not the generator ever draws it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from octavegan.methods.octave.mixture import Mixture
from octavegan.utils.ops import at_least_fp32

PAIRED_SHARE = 0.75
CODE_NOISE = 0.3  # so that a code does not name one picture
# These pairs have up to half of another cluster mixed in, as a walk has, and learn to shed it.
BLENDED_SHARE = 0.125
PIXEL_WEIGHT, PIXEL_FLOOR = 0.5, 0.01


@dataclass(frozen=True)
class Pairing:
    """Each image has a U(0, 1) number. A low one pairs its fake, and a very low one blends it."""

    mixture: Mixture
    place: slice  # of the mixture's noise in the generator's
    weight: float

    def noise(
        self, noise: Tensor, reals: Tensor, taps: Sequence[Tensor], labels: Tensor, uniforms: Tensor
    ) -> Tensor:
        """`noise`, changed so that each fake comes from its real's cluster."""
        mixture, drawn, uniforms = self.mixture, noise[:, self.place], uniforms[:, None]
        weights, code = mixture.encode(mixture.describe(reals, taps), labels)
        random_code = drawn[:, : mixture.rank]
        near_code = (1 - CODE_NOISE**2) ** 0.5 * code + CODE_NOISE * random_code
        code = torch.where(uniforms < PAIRED_SHARE, near_code, random_code)
        blend = (1 - uniforms / BLENDED_SHARE).clamp(min=0) / 2
        weights = torch.lerp(weights, mixture.weights(drawn, labels), blend)
        own = mixture.noise_for(weights, code, labels)
        return torch.cat([noise[:, : self.place.start], own, noise[:, self.place.stop :]], 1)

    def loss(
        self,
        reals: Tensor,
        fakes: Tensor,
        tokens: Sequence[tuple[Tensor, Tensor]],
        uniforms: Tensor,
    ) -> Tensor:
        """The pairs' mean gap, in pixels and in each tap's `tokens` [N, positions, C]."""
        # A logarithm pulls hard only where the base nearly is the picture, as in drawings.
        gaps = PIXEL_WEIGHT * ((fakes - reals).abs().mean((1, 2, 3)) / PIXEL_FLOOR).log1p()
        for real, fake in tokens:
            gaps = gaps + at_least_fp32((fake - real).square()).mean((1, 2)) / len(tokens)
        # A grey base says nothing of its real, so pairs would only teach the average picture.
        paired = (uniforms < PAIRED_SHARE) & self.mixture.is_fitted
        return (gaps * paired).mean() / PAIRED_SHARE
