"""What a run's discriminator has learnt about classes that it was never told."""

import torch

from octavegan.data.imageset import ImageSet
from octavegan.metrics.probe import probe_accuracy
from octavegan.run import build, restore
from octavegan.storage.run_dir import Run
from octavegan.training.checkpoint import Checkpoint
from octavegan.utils.devices import sampling_batch
from octavegan.utils.ops import from_pixels

IMAGES = 10_000  # half to fit the probe, and half to test it


@torch.no_grad()
def of_discriminator(run: Run, dataset: ImageSet, device: str) -> float:
    """The probe's accuracy on the features that an SNGAN's heads read."""
    config = restore.config_of(run, None).with_overrides({"train.device": device})
    setup = build.make_setup(config, dataset)
    plan = build.make_plan(config, setup, fresh=False)
    Checkpoint.read(run.checkpoint).restore(plan)
    D, images = plan.nets.get_submodule("d").eval(), setup.images
    chosen, features = images.distinct()[:IMAGES], []
    batch = sampling_batch(setup.device, images.size.width * images.size.height)
    for start in range(0, len(chosen), batch):
        pixels = torch.from_numpy(images[chosen[start : start + batch]]).to(setup.device)
        features.append(D(from_pixels(pixels), setup.dtype)[1].cpu())
    labels = dataset.labels(True)[images.rows[chosen]]
    return probe_accuracy(torch.cat(features), torch.from_numpy(labels))
