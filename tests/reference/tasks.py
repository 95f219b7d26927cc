"""The two self-supervised tasks, one image at a time."""

import math

import torch
import torch.nn.functional as F


def rotated(image, label):
    return torch.rot90(image, label, (1, 2))


def spans(side, parts, overlap):
    if parts == 1:
        return [slice(0, side)]
    length = math.ceil(side / parts) + (side // 8 if overlap else 0)
    starts = [math.floor(j * (side - length) / (parts - 1)) for j in range(parts)]
    return [slice(start, start + length) for start in starts]


def patch(image, label, grid=(2, 2), overlap=False):
    if label == 0:
        return image
    rows, columns = (spans(side, n, overlap) for side, n in zip(image.shape[1:], grid, strict=True))
    cells = [image[:, row, column] for row in rows for column in columns]
    return F.interpolate(cells[label - 1][None], image.shape[1:], mode="bilinear")[0]


def posed(images, transform, classes):
    """A transformed copy of the batch, and its labels."""
    labels = [math.floor(i * classes / len(images)) for i in range(len(images))]
    return torch.stack(list(map(transform, images, labels))), torch.tensor(labels)
