import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import octavegan
from octavegan.data import loader
from octavegan.data.loader import BatchLoader
from octavegan.data.rows import RowFile
from octavegan.data.subset import Subset
from tests.helpers import noise_images

CPU = torch.device("cpu")


def batches_of(pixels, *rest):
    return BatchLoader(Subset.of(pixels), *rest)


@given(
    count=st.sampled_from([1, 3, 100, 5000]), seen=st.integers(0, 20_000), batch=st.integers(1, 300)
)
def test_order_is_a_chain_of_whole_epochs_whatever_the_batch(count, seen, batch):
    def fresh():
        return batches_of(np.zeros((count, 1, 1, 1), np.uint8), np.zeros(count), [1], 7, CPU)

    chain = fresh().rows(0, ((seen + batch) // count + 1) * count)
    assert (np.sort(chain.reshape(-1, count)) == np.arange(count)).all()
    assert np.array_equal(fresh().rows(seen, batch), chain[seen : seen + batch])


def test_epochs_and_seeds_shuffle_differently():
    first, second = (batches_of(noise_images(50), np.zeros(50), [1], seed, CPU) for seed in (0, 1))
    orders = [first.rows(0, 50), first.rows(50, 50), first.rows(4050, 50), second.rows(0, 50)]
    assert len({tuple(order) for order in orders}) == 4


@pytest.mark.parametrize("room", [0, 2**30])
@pytest.mark.parametrize("downscale", [1, 4])
def test_batches_are_box_averages_whether_kept_or_mapped(downscale, room, monkeypatch):
    monkeypatch.setattr(loader, "HOST_BYTES", room)
    images, side = noise_images(5), 16 // downscale
    expected = images.reshape(5, side, downscale, side, downscale, 3).mean((2, 4)).round()
    source = batches_of(images, np.arange(5), [1, 2, 4], 0, CPU)
    pixels, labels = torch.empty(3, side, side, 3, dtype=torch.uint8), torch.empty(3, dtype=int)
    for seen in range(0, 12, 3):
        source.fill(seen, downscale, pixels, labels)
        assert np.array_equal(labels, source.rows(seen, 3))
        assert np.array_equal(pixels, expected[labels])
    images[:] = 0  # a kept set no longer reads its source
    source.fill(0, downscale, pixels, labels)
    assert bool(pixels.any()) == bool(room)


def test_one_read_serves_every_size_that_fits(monkeypatch):
    images = noise_images(5)
    monkeypatch.setattr(loader, "HOST_BYTES", images.size - 1)
    source = batches_of(images, np.arange(5), [1, 2, 4], 0, CPU)

    def batch(downscale):
        pixels = torch.empty(5, *source.shape(downscale), dtype=torch.uint8)
        source.fill(0, downscale, pixels, torch.empty(5, dtype=int))
        return pixels

    batch(4)
    images[:] = 0
    assert (bool(batch(2).any()), bool(batch(1).any())) == (True, False)


def test_extras_leave_the_reals_as_they_were_and_cover_the_set():
    served, rows = batches_of(noise_images(12), np.arange(12), [1], 0, CPU), []
    pixels, labels = torch.empty(8, 16, 16, 3, dtype=torch.uint8), torch.empty(8, dtype=torch.int64)
    for seen in (0, 2):
        served.fill(seen, 1, pixels, labels, condition_images=6)
        assert np.array_equal(pixels, noise_images(12)[labels])
        assert labels[:2].tolist() == served.rows(seen, 2).tolist()
        rows += labels[2:].tolist()
    assert sorted(rows) == list(range(12))
    assert rows != served.rows(0, 12).tolist()


def test_training_sees_four_corners_and_never_an_image_that_is_held_out():
    images = noise_images(30, 32)
    used, held = octavegan.inspect(images, preset="lapgan").split()
    assert (len(used), len(held)) == (4 * 27, 3)
    assert sorted({*used.rows, *held.rows}) == list(range(30))
    first, ends = images[used.rows[0]], (slice(28), slice(4, 32))
    assert np.array_equal(used[:4], [first[rows, columns] for rows in ends for columns in ends])
    assert np.array_equal(held[:], images[held.rows, 2:30, 2:30])


def test_random_crops_reach_every_place_and_repeat_with_the_images_seen():
    image = np.arange(6 * 7, dtype=np.uint8).reshape(1, 6, 7, 1)
    settings = {"data.crop": 4, "data.random_crop": True}
    used, _ = octavegan.inspect(image, size="7x6", settings=settings).split()

    def batch(seen):
        pixels, labels = torch.zeros(200, 4, 4, 1, dtype=torch.uint8), torch.zeros(200).long()
        BatchLoader(used, np.zeros(1), [1], 0, torch.device("cpu")).fill(seen, 1, pixels, labels)
        return pixels.numpy()

    windows = {image[0, y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(4)}
    assert {crop.tobytes() for crop in batch(0)} == windows
    assert np.array_equal(batch(200), batch(200))
    assert not np.array_equal(batch(0), batch(200))


def test_a_large_set_is_read_ahead_of_the_batches_that_need_it(photos, monkeypatch):
    warmed, dataset = [], octavegan.inspect(photos)
    monkeypatch.setattr(loader, "AHEAD_FROM_BYTES", 0)
    monkeypatch.setattr(loader, "HOST_BYTES", 0)
    monkeypatch.setattr(loader, "READERS", 2)  # one thread, which keeps the order
    monkeypatch.setattr(RowFile, "warm", lambda file, rows: warmed.extend(rows))
    served = loader.BatchLoader(dataset.view(), np.arange(12), [1], 0, torch.device("cpu"))
    pixels, labels = torch.empty(4, 16, 16, 3, dtype=torch.uint8), torch.empty(4, dtype=torch.int64)
    for seen in (0, 4):
        served.fill(seen, 1, pixels, labels)
        served._readers.submit(int).result()
        assert np.array_equal(pixels, dataset.pixels[labels])
    assert warmed == served.rows(4, 4 * (loader.AHEAD_BATCHES + 1)).tolist()
