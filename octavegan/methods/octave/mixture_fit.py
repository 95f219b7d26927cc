"""Fits the octave generator's base to a sample of the images, in closed form."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from octavegan.config import Size
from octavegan.core.plan import Setup
from octavegan.data.duplicates import first_duplicates, in_batches, thumbnails_of
from octavegan.data.subset import Subset
from octavegan.methods.octave.clustering import k_means, principal_factors
from octavegan.methods.octave.mixture import (
    THUMBNAIL,
    TOKEN_CHANNELS,
    Base,
    Mixture,
    TokenProjection,
)
from octavegan.pyramids import TRAINING
from octavegan.utils import console
from octavegan.utils.ops import from_pixels

# These two keep a cluster from spelling out its pictures. Both count distinct ones.
MIN_CLUSTER, PICTURES_PER_FACTOR = 12, 3
MAX_CLUSTER = 256  # of its pictures are enough to fit it
COUNTED = 512
PROBES = 192
# The tokens' spread over the pixels': in a sample, and in what samples are clustered by.
TOKEN_WEIGHT, SUMMARY_TOKEN_WEIGHT = 1.0, 2.0
CLASS_WEIGHT, CLASS_VALUES = 2.0, 32
EPSILON = 1e-6

Taps = Callable[[Tensor], Sequence[Tensor]]


def count_distinct(images: Subset) -> int:
    """Exact for a small set. A large one counts whole, unless a sample of it is mostly repeats."""
    rows = images.distinct()
    found = len(first_duplicates(thumbnails_of(images, rows[:COUNTED])).unique())
    return len(rows) if len(rows) > COUNTED and found > COUNTED / 2 else found


@torch.no_grad()
def fit(mixture: Mixture, setup: Setup, count: int, size: Size, taps_of: Taps) -> None:
    """From `count` images at that `size`. With too few distinct ones, the base stays grey."""
    began = time.monotonic()
    rows, unseen = np.split(setup.images.distinct(), [count])
    device = mixture.origin.device

    def images(some: np.ndarray) -> Tensor:
        return TRAINING.down(from_pixels(torch.tensor(setup.images[some], device=device)), size)

    batches, thumbnails = partial(in_batches, setup.images), thumbnails_of(setup.images, rows)
    distinct, originals = first_duplicates(thumbnails).unique(return_inverse=True)
    for name, parameter in mixture.named_parameters(recurse=False):  # of a model it started from
        parameter.fill_(name == "token_scale")
    if len(distinct) < MIN_CLUSTER:
        mixture.shares.fill_(1 / mixture.clusters)
        console.say(
            f"Base: plain grey, since averages need at least {MIN_CLUSTER} distinct pictures"
        )
        return

    # A picture and its mirror image in one cluster would make its samples symmetric. So all are
    # turned to face one way, and each cluster gets a mirrored twin.
    mirror = setup.mirror and mixture.clusters > 1
    turned = _faces_left(thumbnails[distinct]) & mirror
    kept = rows[distinct.numpy()]
    if projection := mixture.projection:
        some = map(images, batches(kept[:PROBES]))
        views = (view for batch in some for view in ([batch, batch.flip(3)] if mirror else [batch]))
        _fit_projection(projection, torch.cat([projection.joined(taps_of(v)).cpu() for v in views]))
    vectors = torch.empty(len(kept), len(mixture.origin))
    for batch in batches(np.arange(len(kept))):
        plain = images(kept[batch])
        facing = torch.where(turned[batch, None, None, None].to(device), plain.flip(3), plain)
        vectors[batch] = mixture.flatten(mixture.describe(facing, taps_of(facing))).cpu()

    fitted = deepcopy(mixture).cpu()  # not every device has the linear algebra
    labels = torch.from_numpy(setup.labels[rows])
    _fit_clusters(fitted, vectors, labels[distinct], mirror, originals, labels)
    mixture.load_state_dict(fitted.state_dict())

    def code_variance(some: np.ndarray) -> Tensor:
        codes = []
        for batch in batches(some[:PROBES]):
            reals, own = images(batch), torch.tensor(setup.labels[batch], device=device)
            codes.append(mixture.encode(mixture.describe(reals, taps_of(reals)), own)[1])
        return torch.cat(codes).square().mean() + EPSILON

    if len(unseen) >= MIN_CLUSTER:
        # Components fit their own pictures best, and the rest get smaller codes. The generator
        # would learn to amplify those, and then overshoot on a seed's.
        ratio = (code_variance(unseen) / code_variance(rows)).clamp(max=1)
        mixture.factors.mul_(((len(rows) + ratio * len(unseen)) / (len(rows) + len(unseen))).sqrt())
    clusters = console.counted(int(fitted.shares.any(0).sum()), "cluster")
    seconds = console.duration(time.monotonic() - began)
    console.say(f"Base: {clusters} from {len(distinct):,} distinct pictures, in {seconds}")


def _faces_left(thumbnails: Tensor) -> Tensor:
    """By the sign of the main way in which pictures differ from their mirror images."""
    differences = (thumbnails - thumbnails.flip(3)).flatten(1)
    return torch.svd_lowrank(differences, min(6, len(differences)))[0][:, 0] < 0


def _fit_projection(projection: TokenProjection, tokens: Tensor) -> None:
    mean = tokens.mean(0)  # by position, since the network marks each token with its own
    rows = (tokens - mean).movedim(1, 3).flatten(0, 2)
    spread = rows.std(0) + EPSILON
    _, lengths, vectors = torch.svd_lowrank(rows / spread, TOKEN_CHANNELS + 8, niter=3)
    deviations = lengths[:TOKEN_CHANNELS] / len(rows) ** 0.5 + EPSILON
    # Half whitened, so that the first few components do not drown the rest.
    weight = (vectors[:, :TOKEN_CHANNELS] / (deviations * deviations.mean()).sqrt()).T / spread
    if (before := projection.weight.cpu()).any():
        # A fine-tuned generator knows the old channels: turn the new ones to match (Procrustes).
        left, _, right = torch.linalg.svd((rows @ before.T).T @ (rows @ weight.T))
        weight = left @ right @ weight
    projection.weight.copy_(weight)
    projection.mean.copy_(torch.einsum("dc,chw->dhw", weight, mean))


def _fit_clusters(
    mixture: Mixture,
    vectors: Tensor,
    labels: Tensor,
    mirror: bool,
    originals: Tensor,
    all_labels: Tensor,
) -> None:
    """`vectors` are distinct. For the shares, each image counts as the one of its `originals`."""
    summaries = _balance(mixture, vectors)
    if len(mixture.shares) > 1:
        # Classes get clusters of their own, but one that is too small goes by its looks.
        directions = torch.randn(len(mixture.shares), CLASS_VALUES) / CLASS_VALUES**0.5
        directions[labels.bincount(minlength=len(directions)) < MIN_CLUSTER] = 0
        summaries = torch.cat([summaries, CLASS_WEIGHT * directions[labels]], 1)
    most = mixture.clusters // 2 if mirror else mixture.clusters
    members = k_means(summaries, max(min(most, len(vectors) // MIN_CLUSTER), 1), MIN_CLUSTER)

    used = int(members.max()) + 1
    parts = vectors.new_zeros(used, 1 + mixture.rank, vectors.shape[1])  # means, then factors
    for cluster, part in enumerate(parts):
        own = vectors[(members == cluster).nonzero()[:MAX_CLUSTER, 0]]
        found = principal_factors(own, min(mixture.rank, len(own) // PICTURES_PER_FACTOR))
        part[: len(found)] = found
    counts = torch.zeros(len(mixture.shares), used)
    counts.index_put_((all_labels, members[originals]), torch.ones(()), accumulate=True)
    if mirror:
        twins = mixture.flatten(mixture.unflatten(parts.flatten(0, 1)).mirrored())
        parts, counts = torch.cat([parts, twins.view_as(parts)]), counts.repeat(1, 2)

    overall = counts.sum(0) / counts.sum()
    counts[counts.sum(1) == 0] = overall  # a class that the sample missed
    mixture.shares.zero_()[:, : len(parts)] = counts / counts.sum(1, keepdim=True)
    mixture.centres[: len(parts)] = mixture.summary(mixture.unflatten(parts[:, 0]))
    _compress(mixture, parts, overall)


def _balance(mixture: Mixture, vectors: Tensor) -> Tensor:
    """Weighs the tokens against the pixels, in place. Gives the summaries."""

    def spread(values: Tensor) -> Tensor:
        return values.var(0).sum().sqrt() + EPSILON

    mixture.token_scale.fill_(1)
    picture, tokens = mixture.unflatten(vectors)
    pooled = Base(picture, tokens).pooled(THUMBNAIL)
    weights = (1.0, SUMMARY_TOKEN_WEIGHT)
    scales = [(w / spread(p)).expand(p.shape[1]) for p, w in zip(pooled, weights, strict=False)]
    mixture.summary_scale.copy_(torch.cat(scales))
    if tokens is not None:
        mixture.token_scale.copy_(TOKEN_WEIGHT * spread(picture) / spread(tokens))
        vectors[:, picture[0].numel() :] *= mixture.token_scale
    return torch.cat(pooled, 1) * mixture.summary_scale


def _compress(mixture: Mixture, parts: Tensor, shares: Tensor) -> None:
    """Stores the clusters' means and factors in their own leading basis, which adds nothing."""
    mixture.origin.copy_(shares @ parts[:, 0])
    parts[:, 0] -= mixture.origin
    weighed = (parts * shares.sqrt()[:, None, None])[parts.any(2)]
    if not len(weighed):
        return
    _, lengths, basis = torch.svd_lowrank(weighed, min(len(mixture.basis), len(weighed)), niter=1)
    basis = basis[:, lengths > 1e-4 * lengths[0]]
    mixture.basis[: basis.shape[1]] = basis.T
    coordinates = parts @ mixture.basis.T
    mixture.means[: len(parts)] = coordinates[:, 0]
    # Orthogonal again after the cut, so that a code is a plain projection.
    _, lengths, directions = torch.linalg.svd(coordinates[:, 1:], full_matrices=False)
    lengths *= lengths > 1e-4 * lengths[:, :1]
    mixture.factors[: len(parts), : lengths.shape[1]] = lengths[:, :, None] * directions
