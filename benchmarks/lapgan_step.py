"""One step of LAPGAN's 28 px level, ours and a plain eager fp32 loop over the same layers.

Both update D on 64 reals and 64 fakes, then G on 128 fakes. The plain loop's coarse images are
made beforehand; ours builds its pyramid in the step, and keeps a moving average.
"""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.steps import Contest, Work


def peer(reals: torch.Tensor, batch: int) -> Work:
    g = nn.Sequential(
        *(nn.Conv2d(4, 64, 7, padding=3), nn.ReLU(), nn.Conv2d(64, 64, 7, padding=3), nn.ReLU()),
        nn.Conv2d(64, 3, 5, padding=2),
    ).to(reals.device)
    d = nn.Sequential(
        *(nn.Conv2d(3, 64, 5), nn.ReLU(), nn.Conv2d(64, 64, 5, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(6400, 1)),
    ).to(reals.device)
    g_sgd, d_sgd = (torch.optim.SGD(net.parameters(), 0.02, 0.5, dampening=0.5) for net in (g, d))
    blurred = F.interpolate(F.avg_pool2d(reals, 2), 28, mode="bilinear", align_corners=True)
    targets = (torch.arange(2 * batch, device=reals.device) < batch).float()[:, None]

    def generate(low: torch.Tensor) -> torch.Tensor:
        return low + g(torch.cat([low, 2 * torch.rand_like(low[:, :1]) - 1], 1))

    def work() -> None:
        with torch.no_grad():
            fakes = generate(blurred[batch : 2 * batch])
        d_sgd.zero_grad()
        F.binary_cross_entropy_with_logits(d(torch.cat([reals[:batch], fakes])), targets).backward()
        d_sgd.step()
        g_sgd.zero_grad()
        F.softplus(-d(generate(blurred[2 * batch :]))).mean().backward(inputs=list(g.parameters()))
        g_sgd.step()

    return work


def contests(cuda: bool) -> list[Contest]:
    return [Contest(preset="lapgan", side=28, batch=64, peer_name="plain loop", peer=peer)]
