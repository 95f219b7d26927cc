"""DINOv2-small (Oquab et al., 2023): timm's vision transformer, with the authors' own weights."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

REPOSITORY = "facebook/dinov2-small"
PATCH = 14
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, of pixels in [0, 1]

RENAMED = {  # from the repository's names to timm's
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.cls_token": "cls_token",
    "encoder.layer.": "blocks.",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm.": "norm.",
}


def dinov2(weights: Mapping[str, Tensor], rows: int, columns: int) -> Any:
    """timm's VisionTransformer, frozen, for pictures of so many patches."""
    from timm.models.vision_transformer import vit_small_patch14_dinov2

    state = {}
    for name, tensor in weights.items():
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        state[name] = tensor
    del state["embeddings.mask_token"]
    for query in [name for name in state if ".query." in name]:
        parts = [state.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        state[query.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    first, grid = state["pos_embed"][:, :1], state["pos_embed"][:, 1:].mT.unflatten(2, (37, 37))
    grid = F.interpolate(grid, (rows, columns), mode="bicubic")
    state["pos_embed"] = torch.cat([first, grid.flatten(2).mT], 1)
    with torch.device("meta"):
        net = vit_small_patch14_dinov2(img_size=(rows * PATCH, columns * PATCH))
    net.load_state_dict(state, assign=True)
    return net.requires_grad_(False).eval()
