"""The pretrained networks that pictures are compared through."""

import io
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from octavegan.errors import require_choice
from octavegan.layers import dinov2
from octavegan.storage import pretrained
from octavegan.storage.downloads import digest_of
from octavegan.utils.devices import no_tf32, pick_dtype, to_device
from octavegan.utils.files import AnyPath

STANDARD = "inception"
PRECISIONS = ("fp32", "tf32", "bf16")  # PyTorch's own default on CUDA is tf32

Extractor = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From uint8 [N, 3, H, W] to features [N, D] and class logits [N, K], where K may be 0."""


def _folded(net: nn.Module, device: torch.device) -> nn.Module:
    """Merges each batch norm into its convolution, which saves a pass over every activation."""
    for unit in list(net.eval().modules()):
        conv, norm = getattr(unit, "conv", None), getattr(unit, "bn", None)
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            unit.conv, unit.bn = fuse_conv_bn_eval(conv, norm), nn.Identity()
    to_device(net, device)
    return net


def _standard_inception(device: torch.device, weights: dict[str, Tensor]) -> Extractor:
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    # torch-fidelity would run any code in the file, so it gets a copy that holds only tensors.
    tensors = io.BytesIO()
    torch.save(weights, tensors)
    tensors.seek(0)
    with torch.random.fork_rng(devices=[]):
        net = FeatureExtractorInceptionV3(STANDARD, ["2048", "logits_unbiased"], tensors)
    return _folded(net, device)


def _torchvision_inception(device: torch.device, weights: dict[str, Tensor]) -> Extractor:
    from torchvision.models import Inception3

    with torch.device("meta"):
        net = Inception3(aux_logits=False, init_weights=False)
    net.load_state_dict(weights, assign=True)
    _folded(net, device)
    classify, net.fc = net.fc, nn.Identity()

    def extract(pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = net(F.interpolate(pixels / 127.5 - 1, (299, 299), mode="bilinear"))
        return features, classify(features)

    return extract


def _dinov2(device: torch.device, weights: dict[str, Tensor], patches: int = 16) -> Extractor:
    net = dinov2.dinov2(weights, patches, patches).to(device)
    mean, std = (torch.tensor(v, device=device)[:, None, None] for v in (dinov2.MEAN, dinov2.STD))

    def extract(pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = F.interpolate(pixels / 255, dinov2.PATCH * patches, mode="bicubic", antialias=True)
        features = net((images - mean) / std)
        return features, features[:, :0]

    return extract


def small_dinov2(path: Path, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Features of uint8 [N, H, W, C] seen at 98 px, in a fifth of the time."""
    extract = pretrained.built(partial(_dinov2, device, patches=7), path, dinov2.REPOSITORY)
    in_bf16 = pick_dtype("auto", device) == torch.bfloat16

    @torch.no_grad()
    def features(pixels: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, in_bf16):
            return extract(pixels.permute(0, 3, 1, 2).expand(-1, 3, -1, -1))[0].float().cpu()

    return features


class ExtractorSpec(NamedTuple):
    build: Callable[[torch.device, dict[str, Tensor]], Extractor]
    repository: str | None  # on the Hugging Face hub
    sha256: str
    resize: str
    classifies: bool = True


KINDS = {
    STANDARD: ExtractorSpec(
        _standard_inception,
        None,
        pretrained.STANDARD_INCEPTION_SHA256,
        "TensorFlow 1 bilinear to 299",
    ),
    "inception-tv": ExtractorSpec(
        _torchvision_inception,
        "timm/inception_v3.tv_in1k",
        "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
        "half-pixel bilinear to 299",
    ),
    "dinov2": ExtractorSpec(
        _dinov2,
        dinov2.REPOSITORY,
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        "antialiased bicubic to 224",
        classifies=False,
    ),
}


def kind_of(name: str) -> ExtractorSpec:
    require_choice("--features network", name, KINDS)
    return KINDS[name]


@dataclass
class FeatureExtractor:
    """Finds its weights at once, so that a job fails early, but loads them only if it must."""

    name: str
    given: AnyPath | None
    device: torch.device
    precision: str = "fp32"

    def __post_init__(self) -> None:
        self.kind = kind_of(self.name)
        require_choice("precision", self.precision, PRECISIONS)
        others = " or ".join(name for name in KINDS if name != self.name)
        remedy = (
            "Give a copy with --weights PATH, or choose another network with "
            f"--features {others}. --metrics swd,msssim needs none."
        )
        if self.kind.repository:
            self.path = pretrained.from_hub(self.kind.repository, self.given, remedy)
        else:
            self.path = pretrained.standard_inception(self.given, remedy)
        self.sha256 = digest_of(self.path)

    @property
    def batch(self) -> int:
        return 8 if self.device.type == "cpu" else 64

    def score_name(self, metric: str) -> str:
        """`fid`, `is` and `kid` mean the standard weights. All others are named in the score."""
        known = self.sha256 == self.kind.sha256
        if known and self.name == STANDARD and metric in ("fd", "is", "kid"):
            return "fid" if metric == "fd" else metric
        return f"{metric}_{self.name.replace('-', '_')}{'' if known else '_custom'}"

    def protocol(self) -> dict[str, str]:
        return {
            "network": self.name,
            "weights_sha256": self.sha256,
            "resize": self.kind.resize,
            "precision": self.precision,
        }

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits of uint8 [N, H, W, C], in fp32 on the CPU."""
        images = pixels.to(self.device).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
        extract = self._extract
        with (
            no_tf32() if self.precision == "fp32" else nullcontext(),
            torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"),
        ):
            features, logits = extract(images)
        return features.float().cpu(), logits.float().cpu()

    @cached_property
    def _extract(self) -> Extractor:
        build = partial(self.kind.build, self.device)
        return pretrained.built(build, self.path, self.name, pickled=self.name == STANDARD)
