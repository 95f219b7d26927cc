"""Randomness as a function of names and counts, so that resuming needs no generator state."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

import torch


def derive_seed(*key: int | str) -> int:
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


@contextmanager
def seeded(*key: int | str) -> Iterator[None]:
    """Seeds PyTorch's CPU generator, and gives the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*key))
        yield
