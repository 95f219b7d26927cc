"""One Progressive GAN step, ours and pro-gan-pth's.

Both sides do the same work: full-width nets halfway through a fade, one WGAN-GP update of D,
one of G, Adam and the moving average.
"""

import contextlib
import io

import torch
from pro_gan_pytorch import custom_layers, gan, losses, networks

from benchmarks.steps import Contest, Work


def mend_peer() -> None:
    """Its call of this private method dates from PyTorch 1.10."""
    custom_layers.EqualizedConvTranspose2d._output_padding = lambda *_: [0, 0]


def peer(reals: torch.Tensor, batch: int) -> Work:
    mend_peer()
    reals, device, depth = reals[:batch], reals.device, reals.shape[2].bit_length() - 1
    with contextlib.redirect_stdout(io.StringIO()):
        # With an index, "cuda" does not get wrapped in DataParallel, which would only slow it.
        pair = networks.Generator(depth), networks.Discriminator(depth)
        model = gan.ProGAN(*pair, device=torch.device(device.type, 0))
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), 0.001, (0.0, 0.99)) for net in pair)
    loss = losses.WganGP()

    def work() -> None:
        noise = torch.randn(batch, 512, device=device)
        model.optimize_discriminator(loss, d_adam, noise, reals, depth, 0.5)
        custom_layers.update_average(model.gen_shadow, model.gen, 0.999)
        model.optimize_generator(loss, g_adam, noise, reals, depth, 0.5)

    return work


def contests(cuda: bool) -> list[Contest]:
    steps = [(8, 16), (32, 16)] + [(256, 16), (1024, 4)] * cuda
    return [
        Contest(preset="pggan", side=side, batch=batch, peer_name="pro-gan-pth 3.4", peer=peer)
        for side, batch in steps
    ]
