import torch

from octavegan.storage.tensor_files import read_tensors

# Five equal phases: 4 px, fade, 8 px, fade, 16 px.
EVEN = {"method.total_images": 1}


def assert_same_weights(a, b):
    for file, kind in (("checkpoint", "checkpoint"), ("latest", "model"), ("best", "model")):
        tensors = [read_tensors(getattr(run, file), kind)[1] for run in (a, b)]
        torch.testing.assert_close(*tensors, rtol=0, atol=0)
