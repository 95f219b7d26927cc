"""The octave settings that follow from the data and the hardware."""

import math
from collections.abc import Sequence

import torch

from octavegan.core.plan import ModelSize, Setup, usual_model_size
from octavegan.methods.octave import mixture_fit
from octavegan.pyramids import halvings

LOW_LR = {"lr": 0.005, "critic_rate": 0.8}
# PyTorch's own layers lack the equalised rate, so the same step would move them far more.
PLUGIN_GENERATOR = {"lr": 0.0005, "critic_rate": 8.0, "base": False}
# On slower hardware, narrow nets, less of DINOv2 and a high learning rate get further in the time.
NETS: dict[ModelSize, dict[str, object]] = {
    "small": {"base_width": 1024, "max_width": 64, "head_width": 128, "taps": (0, 3, 6, 9)},
    "medium": {"base_width": 2048, "max_width": 128, "head_width": 128, "taps": (0, 3, 6, 9, 12)},
    "large": {"base_width": 4096, "max_width": 256, "head_width": 256, "taps": (0, 3, 6, 9, 12)},
}
RATES = {
    "small": {"lr": 0.012, "critic_rate": 0.5},
    "medium": {"lr": 0.008, "critic_rate": 0.6},
    "large": LOW_LR,
}
# For thumbnails, and for larger pictures.
FROZEN_SIDES = {"small": (70, 84), "medium": (84, 112), "large": (112, 224)}
BATCHES = {"small": (16, 16), "medium": (64, 32), "large": (128, 32)}
SOAP_D_LR = 0.003
THUMBNAIL_PIXELS = 32 * 32
# From so many images on, a default run sees each too seldom for D to memorise them.
MANY_IMAGES = {"small": 500, "medium": 10_000, "large": 10_000}
MEMORY_SHARE = 0.7  # of a GPU's. The estimate runs high, and a batch that does not fit is split
CPU_STEP_BYTES = 3 * 2**30
# Images that the base is fitted to. One costs about a fifth as much as a training image.
FITTED_PER_MINUTE, IMAGES_PER_FITTED, MIN_FITTED, MAX_FITTED = 1000, 4, 256, 8192
SLOW_PIXELS = 300 * 300
CLUSTER_IMAGES, MAX_CLUSTERS, RANK = 24, 128, 16
FEW_IMAGES = 160  # at which clusters are twice as large, and below which pairs count less
PAIR_WEIGHT, FULL_RATE_PASSES, FEWEST_PASSES = 6.0, 140, 50


def _model_size(setup: Setup) -> ModelSize:
    return setup.model_size or usual_model_size(setup.device)


def defaults(setup: Setup) -> dict[str, object]:
    relative = math.prod(setup.image_spec.size) / THUMBNAIL_PIXELS
    model_size = _model_size(setup)
    # A run as short as a CPU's does not see through colour changes, and comes out washed.
    strong = ("shift", "cutout") if model_size == "small" else ("colour", "shift", "cutout")
    plenty = relative <= 1 or len(setup.images) >= MANY_IMAGES[model_size]
    return {
        **NETS[model_size],
        **RATES[model_size],
        "base": True,
        "pair_weight": PAIR_WEIGHT,
        "pixel_critic": True,
        "optimizer": "adam",
        "frozen_side": FROZEN_SIDES[model_size][relative > 1],
        "augment": ("shift",) if plenty else strong,
        "gamma": round(0.02 * relative**0.887, 3),  # 0.02 at 32 px and 0.8 at 256 px
    }


def with_base(setup: Setup) -> dict[str, object]:
    """Settings for a generator with a base, whose fit must be a small part of the run."""
    # 1 for two cores in bf16. Large pictures take longer to read than to pass through DINOv2.
    speed = min(torch.get_num_threads(), 4) / setup.dtype.itemsize
    speed = 4 if setup.device.type == "cuda" else speed
    speed /= max(math.prod(setup.image_spec.size) / SLOW_PIXELS, 1)
    affordable = speed * FITTED_PER_MINUTE * (setup.minutes or minutes(setup))
    if setup.total_images:
        affordable = setup.total_images / IMAGES_PER_FITTED
    fitted = min(max(round(affordable), MIN_FITTED), MAX_FITTED)
    distinct = mixture_fit.count_distinct(setup.images)
    count = min(fitted, distinct)
    # A small set is seen so often that small clusters would teach the generator to copy.
    per_cluster = CLUSTER_IMAGES * (1 + FEW_IMAGES / count)
    clusters = min(max(round(count / per_cluster), 1), MAX_CLUSTERS)
    return {
        "base_images": fitted,
        "clusters": 2 * clusters if setup.mirror else clusters,
        "rank": RANK,
        "augment": ("jitter",),
        "optimizer": "soap",
    } | against_copying(distinct)


def against_copying(distinct: int) -> dict[str, object]:
    """Pairs teach a small set by heart at once, and the discriminators do so in time."""
    if distinct < mixture_fit.MIN_CLUSTER:  # so few leave nothing else to learn
        return {}
    passes = max(FULL_RATE_PASSES * distinct / FEW_IMAGES, FEWEST_PASSES)
    return {
        "pair_weight": PAIR_WEIGHT * min(max(2 * distinct / FEW_IMAGES - 1, 0), 1),
        "full_rate_images": round(passes * distinct),
    }


def minutes(setup: Setup) -> int:
    for_size = max(math.sqrt(math.prod(setup.image_spec.size)) / 256, 1)
    for_data = max(math.sqrt(len(setup.images) / 50_000), 1)
    return round((5 if setup.device.type == "cuda" else 15) * for_size * for_data)


def batch(setup: Setup, widths: Sequence[int], token_layers: int) -> int:
    """The preferred one for each rank, halved until what its backward passes keep would fit."""
    size, room = setup.image_spec.size, float(CPU_STEP_BYTES)
    preferred = BATCHES[_model_size(setup)][math.prod(size) > THUMBNAIL_PIXELS]
    if setup.device.type == "cuda":
        room = MEMORY_SHARE * torch.cuda.get_device_properties(setup.device).total_memory
    maps = sum(w * math.prod(s) for w, s in zip(widths, halvings(size, 4), strict=True))
    per_image = setup.dtype.itemsize * (16 * maps + 10_000 * token_layers) + 240 * math.prod(size)
    return setup.world_size * min(preferred, 2 ** max(math.floor(math.log2(room / per_image)), 1))
