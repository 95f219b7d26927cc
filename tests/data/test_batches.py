import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from octavegan.data import batches
from octavegan.data.batches import Batches
from tests.helpers import noise_images

CPU = torch.device("cpu")


@given(
    count=st.sampled_from([1, 3, 100, 5000]), seen=st.integers(0, 20_000), batch=st.integers(1, 300)
)
def test_order_is_a_chain_of_whole_epochs_whatever_the_batch(count, seen, batch):
    def fresh():
        return Batches(np.zeros((count, 1, 1, 1), np.uint8), np.zeros(count), [1], 7, CPU)

    chain = fresh().rows(0, ((seen + batch) // count + 1) * count)
    assert (np.sort(chain.reshape(-1, count)) == np.arange(count)).all()
    assert np.array_equal(fresh().rows(seen, batch), chain[seen : seen + batch])


def test_epochs_and_seeds_shuffle_differently():
    first, second = (Batches(noise_images(50), np.zeros(50), [1], seed, CPU) for seed in (0, 1))
    orders = [first.rows(0, 50), first.rows(50, 50), first.rows(4050, 50), second.rows(0, 50)]
    assert len({tuple(order) for order in orders}) == 4


@pytest.mark.parametrize("room", [0, 2**30])
@pytest.mark.parametrize("shrink", [1, 4])
def test_batches_are_box_averages_whether_kept_or_mapped(shrink, room, monkeypatch):
    monkeypatch.setattr(batches, "HOST_BYTES", room)
    images, side = noise_images(5), 16 // shrink
    expected = images.reshape(5, side, shrink, side, shrink, 3).mean((2, 4)).round()
    source = Batches(images, np.arange(5), [1, 2, 4], 0, CPU)
    pixels, labels = torch.empty(3, side, side, 3, dtype=torch.uint8), torch.empty(3, dtype=int)
    for seen in range(0, 12, 3):
        source.fill(seen, shrink, pixels, labels)
        assert np.array_equal(labels, source.rows(seen, 3))
        assert np.array_equal(pixels, expected[labels])
    images[:] = 0  # a kept set no longer reads its source
    source.fill(0, shrink, pixels, labels)
    assert bool(pixels.any()) == bool(room)


def test_one_read_serves_every_size_that_fits(monkeypatch):
    images = noise_images(5)
    monkeypatch.setattr(batches, "HOST_BYTES", images.size - 1)
    source = Batches(images, np.arange(5), [1, 2, 4], 0, CPU)

    def batch(shrink):
        pixels = torch.empty(5, *source.shape(shrink), dtype=torch.uint8)
        source.fill(0, shrink, pixels, torch.empty(5, dtype=int))
        return pixels

    batch(4)
    images[:] = 0
    assert (bool(batch(2).any()), bool(batch(1).any())) == (True, False)
