"""Random weights for torch-fidelity's Inception, and its own scores with them."""

import io
from unittest.mock import patch

import torch
import torch_fidelity
from torch import nn
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3


def write_random_weights(path):
    """They keep a signal alive to the last layer, and give every batch norm work to do."""
    torch.save({}, nothing := io.BytesIO())
    nothing.seek(0)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        with patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
            net = FeatureExtractorInceptionV3("random", ["2048"], nothing)
        for module in net.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
            if isinstance(module, nn.BatchNorm2d):
                module.running_mean.normal_(0, 0.02)
                module.running_var.uniform_(0.8, 1.25)
        net.fc.weight.normal_(0, 0.2)
    torch.save(net.state_dict(), path)


def fidelity_scores(fakes, reals, weights, is_splits, cuda=False):
    """Of uint8 arrays [N, H, W, C]."""

    class Pictures(torch.utils.data.Dataset):
        def __init__(self, pixels):
            self.images = torch.tensor(pixels).permute(0, 3, 1, 2).contiguous()

        def __len__(self):
            return len(self.images)

        def __getitem__(self, index):
            return self.images[index]

    found = torch_fidelity.calculate_metrics(
        input1=Pictures(fakes),
        input2=Pictures(reals),
        **dict.fromkeys(("fid", "isc", "kid", "prc"), True),
        feature_extractor="inception-v3-compat",
        feature_layer_prc="2048",
        feature_extractor_weights_path=str(weights),
        isc_splits=is_splits,
        kid_subset_size=min(len(fakes), len(reals), 1000),
        rng_seed=0,
        cuda=cuda,
        save_cpu_ram=not cuda,  # no loader processes, which only slow a CPU
        cache=False,
        verbose=False,
    )
    names = {
        "fd": "frechet_inception_distance",
        "is": "inception_score_mean",
        "kid": "kernel_inception_distance_mean",
        "precision": "precision",
        "recall": "recall",
    }
    return {f"{ours}_inception_custom": found[theirs] for ours, theirs in names.items()}
