"""The pictures of a study, made beforehand and treated alike whatever their source."""

import hashlib
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from octavegan.core.sampler import Sampler
from octavegan.errors import InputError
from octavegan.evaluation.sources import ModelSource, open_model, reals_for
from octavegan.storage.image_files import to_image
from octavegan.study.store import REAL
from octavegan.utils.files import printable

EXAMPLES, FEWEST_REALS = 24, 8
POOL, POOL_PIXELS = 1000, 2**26  # per source
SURVEYED = 4 * POOL  # reals, among which distinct ones are sought


@dataclass(frozen=True)
class Stimuli:
    examples: np.ndarray  # reals that no trial shows
    pools: dict[str, np.ndarray]
    design: dict[str, Any]  # tells this study from any other

    @classmethod
    def of(
        cls, models: Sequence[object], data: object, device: torch.device, distinct: bool = True
    ) -> Self:
        """`distinct` leaves out reals that repeat another, which a participant would recognise."""
        named = _named_models(models, device)
        first = next(iter(named.values()))
        reals = reals_for(first, data)
        if distinct and reals.available >= FEWEST_REALS:
            reals = reals.distinct(SURVEYED)
        if reals.available < FEWEST_REALS:
            raise InputError(f"A study needs {FEWEST_REALS} real images that differ. Give more.")
        examples = min(EXAMPLES, int(reals.available) // 4)
        # Pools are equally large, or a picture seen twice would give its source away.
        count = min(POOL, POOL_PIXELS // math.prod(first.size), int(reals.available) - examples)
        pools = {REAL: reals.pictures(examples, examples + count)}
        for name, model in named.items():
            batches = ModelSource(model, name).batches(count, torch.device("cpu"), name)
            pools[name] = torch.cat(list(batches)).numpy()
        digests = {REAL: reals.dataset.manifest.digest} | {n: _digest(m) for n, m in named.items()}
        sources = [{"name": name, "pictures": count, "digest": digests[name]} for name in pools]
        design: dict[str, Any] = {"size": str(first.size), "sources": sources}
        if distinct:
            design["distinct_reals"] = True
        return cls(reals.pictures(0, examples), pools, design)


def encoded(pixels: np.ndarray) -> bytes:
    """An uncompressed PNG, since real pictures would compress to other lengths."""
    to_image(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def _named_models(models: Sequence[object], device: torch.device) -> dict[str, Sampler]:
    named: dict[str, Sampler] = {}
    for given in models:
        if not (opened := open_model(given, device)):
            raise InputError(f"{given} is not a model. Give a run folder or a .safetensors file.")
        model, path = opened[0], Path(opened[1]).resolve()
        name = printable(path.parent.name if path.stem in ("best", "latest") else path.name)
        name = name.removesuffix(".safetensors")
        named[f"{name} ({len(named) + 1})" if name in (REAL, *named) else name] = model
    looks = {f"{m.size} {'grey' if m.channels == 1 else 'colour'}" for m in named.values()}
    if len(looks) != 1:
        raise InputError(
            f"A study needs models of one size and colour, or those would give a picture away. "
            f"These draw: {', '.join(sorted(looks)) or 'nothing'}."
        )
    return named


def _digest(model: Sampler) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
