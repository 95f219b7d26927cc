"""Each form gives the pixels and labels that the same pictures give in class folders."""

import shutil
import sys
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import octavegan
from octavegan import InputError
from tests.data.forms import (
    CLASSES,
    FILES,
    NUMBERS,
    PIXELS,
    assert_holds,
    png,
    said,
    seen,
    write_files,
    write_idx,
    write_video,
)
from tests.helpers import train_tiny

DIGITS = list(map(str, NUMBERS))
GREY = PIXELS[..., :1]


def hub_set(files=None, labels=NUMBERS, names=("img", "species")):
    files = [{"bytes": file, "path": None} for file in files or map(png, PIXELS)]
    kinds = datasets.Image(), datasets.ClassLabel(names=["cat", "dog"])
    features = datasets.Features(zip(names, kinds, strict=True))
    return datasets.Dataset.from_dict(dict(zip(names, (files, labels), strict=True)), features)


def hub_repository():
    whole = hub_set()
    Path("hub/data").mkdir(parents=True)
    for shard in range(2):
        part = whole.shard(2, shard, contiguous=True)
        part.to_parquet(f"hub/data/train-0000{shard}-of-00002.parquet", batch_size=4)
    hub_set([png(PIXELS[0])], [-1]).to_parquet("hub/data/test-00000-of-00001.parquet")
    write_files("hub", ["preview.png"])
    return Path("hub")


def mnist(suffix=".gz", images=PIXELS):
    for split, rows in {"train": slice(12), "t10k": slice(4, 6)}.items():
        write_idx(f"mnist/{split}-images-idx3-ubyte{suffix}", images[rows])
        write_idx(f"mnist/{split}-labels-idx1-ubyte{suffix}", np.uint8(NUMBERS[rows]))
    return Path("mnist")


def films():
    write_video("films/cat/a.mkv", PIXELS[:5]), write_video("films/dog/a.avi", PIXELS[5:])
    return Path("films")


def flat_folder():
    rows = map(",".join, zip(FILES, CLASSES, strict=True))
    (write_files("flat", FILES) / "metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    return Path("flat")


def dicts():
    return [{"photo": Image.fromarray(p), "label": c} for p, c in zip(PIXELS, CLASSES, strict=True)]


ON_DISK = [flat_folder, films, hub_repository, mnist]
IN_MEMORY = {
    "dataset": hub_set,
    "as tensors": lambda: hub_set().with_format("torch"),
    "transformed": lambda: hub_set().with_transform(lambda rows: rows),
    "splits": lambda: datasets.DatasetDict(test=hub_set().select([0]), train=hub_set()),
    "dicts": dicts,
    "columns": lambda: {"images": PIXELS, "labels": CLASSES},
    "pair": lambda: (PIXELS, CLASSES),
    "lists": lambda: [list(map(Image.fromarray, PIXELS)), np.array(CLASSES)],
}


@pytest.mark.parametrize("format", [None, "zip", "gztar"])
@pytest.mark.parametrize("form", ON_DISK)
def test_files(form, format):
    data = shutil.make_archive("packed", format, ".", form()) if format else form()
    for classes in (False, True):
        assert_holds(seen(data, classes), classes=DIGITS if form is mnist else CLASSES)


@pytest.mark.parametrize("form", IN_MEMORY)
@pytest.mark.parametrize("classes", [True, False])
def test_objects(form, classes):
    assert_holds(seen(IN_MEMORY[form](), classes))


@pytest.mark.parametrize("form", [*ON_DISK, hub_set])
def test_train_resume_and_sample(form):
    run = train_tiny(form(), classes=True, images=8, size=4)
    model = octavegan.load(octavegan.resume(run, images=4))
    assert model.classes == (("0", "1") if form is mnist else ("cat", "dog"))
    assert model.sample([0]).shape == (1, 4, 4, 3)


def test_two_items_are_not_images_and_labels():
    assert_holds(seen(tuple(PIXELS[:2]), classes=False), PIXELS[:2], [None, None])
    assert_holds(seen(((PIXELS[0], "a"), (PIXELS[1], "b"))), PIXELS[:2], "ab")
    with pytest.raises(InputError, match="12 images and 2 labels"):
        seen((PIXELS, [0, 1]))


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_masks(dtype):
    masks = GREY > 128
    assert np.array_equal(seen(masks[..., 0].astype(dtype), classes=False).pixels, masks * 255)


def test_16_bit_arrays():
    assert np.array_equal(seen(GREY.astype(np.uint16) * 257, classes=False).pixels, GREY)


def test_a_damaged_image_in_a_row_is_a_named_skip():
    rows = hub_set([b"<html>", *map(png, PIXELS[1:])])
    rows.to_parquet("one.parquet")
    for data in (rows, "one.parquet"):
        assert_holds(found := seen(data), PIXELS[1:], CLASSES[1:])
        assert found.manifest.skipped[0]["path"].endswith("00")


def test_a_dataset_of_paths():
    paths = [str(write_files("d", FILES) / name) for name in FILES]
    rows = datasets.Dataset.from_dict({"image": paths, "label": CLASSES})
    with pytest.raises(InputError, match="paths, not images"):
        seen(rows)
    assert_holds(seen(rows.cast_column("image", datasets.Image())))
    archive = shutil.make_archive("packed", "zip", "d")
    paths = [f"zip://{name}::{archive}" for name in FILES]
    rows = datasets.Dataset.from_dict({"image": paths, "label": CLASSES})
    assert_holds(seen(rows.cast_column("image", datasets.Image())))


def test_parquet_splits_and_columns():
    hub = hub_repository()
    assert "left out: test" in said(seen(hub))
    assert_holds(seen(hub, classes=False, split="test"), PIXELS[:1], [None])
    assert_holds(seen(hub, split="all"))
    files = list(map(png, PIXELS))
    pq.write_table(pa.table({"a": files[::-1], "b": files, "kind": CLASSES}), "two.parquet")
    with pytest.raises(InputError, match="several columns of images: a, b"):
        seen("two.parquet")
    assert_holds(seen("two.parquet", image_column="b", label_column="kind"))


def test_parquet_that_only_describes_the_pictures_beside_it(photos):
    pq.write_table(pa.table({"url": ["a"] * 20}), photos / "index.parquet")
    assert len(seen(photos).pixels) == 12
    with pytest.raises(InputError, match="no column of image files"):
        seen(photos / "index.parquet")


def test_parquet_shards_in_a_folder_for_each_split():
    for split, pixels in (("train", PIXELS), ("test", PIXELS[:2])):
        Path("d", split).mkdir(parents=True)
        table = pa.table({"image": list(map(png, pixels))})
        pq.write_table(table, f"d/{split}/data-00000-of-00001.parquet")
    assert np.array_equal(seen("d", classes=False).pixels, PIXELS)


def test_previews_stand_for_parquet_only_until_its_extra_is_installed(monkeypatch):
    folder = write_files("d", [f"figure{number}.png" for number in range(4)])
    pq.write_table(pa.table({"image": list(map(png, PIXELS))}), folder / "train.parquet")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pyarrow", None)
        assert "[parquet]" in said(seen(folder, classes=False))
    assert np.array_equal(seen(folder, classes=False).pixels, PIXELS)


def test_parquet_names_its_extra(monkeypatch):
    hub = hub_repository()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"\[parquet\]"):
        seen(hub)


def test_a_file_in_the_hubs_cache_is_a_link_to_one_with_no_suffix():
    hub_set().to_parquet("0a1b2c")
    Path("train.parquet").symlink_to("0a1b2c")
    assert_holds(seen("train.parquet"))


def test_idx_files():
    mnist("", GREY[..., 0])
    folder = mnist(".gz", GREY[..., 0])  # both, as torchvision leaves them
    assert_holds(seen(folder), GREY, DIGITS)
    assert_holds(seen(folder, split="test"), GREY[4:6], "01")
    assert len(seen(folder, split="all").pixels) == 14
    assert_holds(seen(one := folder / "t10k-images-idx3-ubyte.gz"), GREY[4:6], "01")
    write_idx(folder / "t10k-labels-idx1-ubyte.gz", np.uint8([7, 3]))
    (folder / "t10k-images-idx3-ubyte").replace(one)  # as a browser may save it
    assert_holds(seen(one), GREY[4:6], "73")

    write_idx(
        emnist := folder / "emnist-digits-train-images-idx3-ubyte", GREY[..., 0].swapaxes(1, 2)
    )
    assert np.array_equal(seen(emnist, classes=False).pixels, GREY)
    with pytest.raises(InputError, match="several sets"):
        seen(folder)


@pytest.mark.parametrize(
    ("form", "pattern"),
    [(mnist, "train-images*"), (lambda: mnist(""), "train-images*"), (hub_repository, "train*")],
)
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_a_file_that_is_cut_short_is_refused_by_name(form, pattern, kept):
    path = min((folder := form()).rglob(pattern))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{path.name} is cut short or damaged"):
        seen(folder)


@pytest.mark.parametrize(
    "keys", ["x_train y_train x_test y_test", "train_images train_labels test_images test_labels"]
)
def test_splits_in_an_npz(keys):
    arrays = PIXELS, NUMBERS, PIXELS[4:6], NUMBERS[4:6]
    np.savez("set.npz", **dict(zip(keys.split(), arrays, strict=True)))
    assert_holds(seen("set.npz"), classes=DIGITS)
    assert_holds(seen("set.npz", split="test"), PIXELS[4:6], "01")
    assert len(seen("set.npz", split="all").pixels) == 14


def test_what_other_scoring_tools_write():
    mu, sigma, features = np.zeros(16), np.eye(16), np.full((12, 16), 0.5)
    np.savez("stats.npz", mu=mu, sigma=sigma)
    np.savez("unnamed.npz", mu, sigma)
    np.savez("features.npz", features=features.reshape(12, 4, 4))
    np.savez("layers.npz", pool=features, logits=features)
    np.save("tokens.npy", -np.ones((12, 17, 64)))
    np.save("features.npy", features)
    np.save("pooled.npy", features[..., None, None])
    Path("cached.pkl").touch()
    for path in sorted(Path().glob("*.*")):
        with pytest.raises(InputError, match=f"{path}.*another scoring tool"):
            seen(path, classes=False)
    np.savez("batch.npz", PIXELS, NUMBERS, mu=mu, sigma=sigma)
    np.savez("named.npz", samples=PIXELS, label=NUMBERS)
    for batch in ("batch.npz", "named.npz"):
        assert_holds(seen(batch, classes=False), classes=DIGITS)
