import hashlib
import io
import pickle
import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.data.sources import datasets
from tests.helpers import noise_images

CIFAR, CIFAR_LABELS = noise_images(10, 32), [3, 0, 9, 3, 0, 0, 9, 9, 3, 3]


def planes(image):
    return b"".join(image[..., channel].tobytes() for channel in range(3))


def write_cifar(version):
    folder = Path(f"cifar-10-batches-{version}")
    folder.mkdir()
    names = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
    for index, name in enumerate(names):
        rows = [2 * index % 10, (2 * index + 1) % 10]
        if version == "bin":
            records = (bytes([CIFAR_LABELS[row]]) + planes(CIFAR[row]) for row in rows)
            (folder / f"{name}.bin").write_bytes(b"".join(records))
        else:
            data = np.array([list(planes(CIFAR[row])) for row in rows], np.uint8)
            table = {b"data": data, b"labels": [CIFAR_LABELS[row] for row in rows]}
            (folder / name).write_bytes(pickle.dumps(table, protocol=2))
    return folder


def as_given(folder, format):
    return shutil.make_archive(folder.name, format, ".", folder.name) if format else folder


@pytest.mark.parametrize("format", [None, "gztar"])
@pytest.mark.parametrize("version", ["py", "bin"])
def test_cifar10(version, format):
    found = octavegan.inspect(as_given(write_cifar(version), format))
    assert np.array_equal(found.pixels, CIFAR)
    assert found.manifest.classes[:3] == ["cat", "airplane", "truck"]
    test = octavegan.inspect(found.settings.source, settings={"data.split": "test"})
    assert np.array_equal(test.pixels, CIFAR[:2])
    assert test.manifest.classes == ["cat", "airplane"]


def test_a_cifar_pickle_cannot_run_code():
    class Touch:
        def __reduce__(self):
            return open, ("touched", "w")

    folder = write_cifar("py")
    (folder / "data_batch_2").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match="data_batch_2 is not valid"):
        octavegan.inspect(folder)
    assert not Path("touched").exists()


@pytest.mark.parametrize("format", [None, "gztar"])
def test_stl10_is_unlabelled_unless_classes_are_asked_for(format):
    (folder := Path("stl10_binary")).mkdir()
    splits = {name: noise_images(3, 96, seed=len(name)) for name in ("unlabeled", "train", "test")}
    for name, images in splits.items():
        columns_first = (planes(image.swapaxes(0, 1)) for image in images)
        (folder / f"{name}_X.bin").write_bytes(b"".join(columns_first))
    (folder / "train_y.bin").write_bytes(bytes([1, 10, 8]))
    (folder / "test_y.bin").write_bytes(bytes([2, 3, 2]))
    data = as_given(folder, format)
    assert np.array_equal(octavegan.inspect(data, size=96).pixels, splits["unlabeled"])
    labelled = octavegan.inspect(data, size=96, classes=True)
    assert np.array_equal(labelled.pixels, splits["train"])
    assert labelled.manifest.classes == ["airplane", "truck", "monkey"]
    both = octavegan.inspect(data, size=96, classes=True, settings={"data.split": "train+test"})
    assert np.array_equal(both.pixels, [*splits["train"], *splits["test"]])
    assert both.manifest.classes[3:] == ["bird", "car", "bird"]


def write_lsun(images):
    with lmdb.open("tower_train_lmdb") as database, database.begin(write=True) as transaction:
        for index, image in enumerate(images):
            Image.fromarray(image).save(file := io.BytesIO(), "WEBP", lossless=True)
            transaction.put(f"{index:040x}".encode(), file.getvalue())
    return Path("tower_train_lmdb")


@pytest.mark.parametrize("format", [None, "zip"])
def test_lsun(format):
    assert np.array_equal(octavegan.inspect(as_given(write_lsun(CIFAR), format)).pixels, CIFAR)


def test_a_truncated_lsun_database_is_refused():
    database = write_lsun(CIFAR) / "data.mdb"
    database.write_bytes(database.read_bytes()[:20_000])
    with pytest.raises(InputError, match="not valid LSUN"):
        octavegan.inspect(database.parent)


def test_a_named_set_is_checked_and_downloaded_once(monkeypatch, capsys, site):
    archive = Path(as_given(write_cifar("py"), "gztar"))
    monkeypatch.setitem(datasets.DOWNLOADS, "cifar10", (url := f"{site}/{archive.name}", "0" * 32))
    with pytest.raises(InputError, match="checksum"):
        octavegan.inspect("cifar10")
    md5 = hashlib.md5(archive.read_bytes()).hexdigest()
    monkeypatch.setitem(datasets.DOWNLOADS, "cifar10", (url, md5))
    assert np.array_equal(octavegan.inspect("cifar10").pixels, CIFAR)
    assert len(octavegan.inspect("cifar10", size=16).pixels) == 10
    assert capsys.readouterr().err.count("GET") == 2
