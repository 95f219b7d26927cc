"""One SS-GAN step, ours and torch-mimicry's.

Both sides do the same work: the 32 px ResNets, one update of D and one of G, each with the hinge
loss and the rotation task on a copy of the batch, and Adam. Ours also keeps a moving average.
"""

import importlib
import importlib.util
import sys
from unittest.mock import Mock

import torch

from benchmarks.steps import Contest, Work


def peer(reals: torch.Tensor, batch: int) -> Work:
    # These packages' __init__ files import TensorFlow, so they are entered without being run.
    for package in ("torch_mimicry", "torch_mimicry.nets", "torch_mimicry.nets.ssgan"):
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    nets = importlib.import_module("torch_mimicry.nets.ssgan.ssgan_32")
    device, real_batch, log = (
        reals.device,
        (reals[:batch], None),
        Mock(add_metric=lambda *a, **k: 0),
    )
    g, d = nets.SSGANGenerator32().to(device), nets.SSGANDiscriminator32().to(device)
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), 2e-4, (0.0, 0.9)) for net in (g, d))

    def work() -> None:
        d.train_step(real_batch, g, d_adam, log, device)
        g.train_step(real_batch, d, g_adam, log, device)

    return work


def contests(cuda: bool) -> list[Contest]:
    contest = Contest(
        preset="ssgan",
        side=32,
        batch=120 if cuda else 32,
        changes={"method.critic_steps": 1},
        peer_name="torch-mimicry 0.1.16",
        peer=peer,
    )
    return [contest]
