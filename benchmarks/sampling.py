"""Drawing pictures with Progressive GAN's full-width generator, ours and pro-gan-pth's.

Ours goes all the way from seeds to uint8 pixels on the host. The peer is handed its noise on the
device, and leaves its float images there.
"""

import torch
from pro_gan_pytorch import networks

from benchmarks.pggan_step import mend_peer
from benchmarks.timing import compare
from octavegan.core.image_spec import ImageSpec
from octavegan.methods.pggan.method import PGGAN
from octavegan.model_io import PRECISIONS
from octavegan.utils.devices import to_device


def measure(side: int, device: torch.device) -> list[dict]:
    mend_peer()
    depth = side.bit_length() - 1
    model = PGGAN().sampler(ImageSpec(size=side, channels=3))
    model.grow_to(depth - 2, 1.0)
    to_device(model, device)
    batch = model.batch_size()
    peer, noise = networks.Generator(depth).to(device), torch.randn(batch, 512, device=device)

    def ours(precision: str) -> None:
        model.precision = PRECISIONS[precision]
        model.sample(range(batch))

    precisions = ["fp32", "fp16" if device.type == "cuda" else "bf16"]
    works = [lambda precision=precision: ours(precision) for precision in precisions]
    *times, peer_time = compare(*works, torch.no_grad()(lambda: peer(noise)))
    shared = {"batch": batch, "peer_name": "pro-gan-pth 3.4", "peer": peer_time}
    return [
        shared | {"name": f"sample/pggan-{side}{suffix}", "mode": precision, "ours": seconds}
        for precision, suffix, seconds in zip(precisions, ("", "/half"), times, strict=True)
    ]
