"""Splits, shards, links, names and the product's own folders."""

import errno
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from octavegan import InputError
from tests.data.forms import PIXELS, assert_holds, png, said, seen, write_files

PETS = ["cat", "dog"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/{}", "test/{}"),
        ("pets/Training/{}", "pets/Testing/{}"),
        ("{}/train", "{}/test"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train2017/{}", "test2017/{}"),
        ("train_{}", "test_{}"),
        ("train/shard-0/{}", "test/shard-1/{}"),
    ],
)
def test_splits_are_not_classes(train, test):
    write_files("d", [f"{folder.format(pet)}/0.png" for folder in (train, test) for pet in PETS])
    assert_holds(found := seen("d"), PIXELS[:2], PETS)
    assert "split used: train; left out: test" in said(found)
    assert_holds(seen("d", classes=False), PIXELS[:2], PETS)
    assert_holds(seen("d", split="test"), PIXELS[2:4], PETS)
    for split in ("all", "test+train"):
        assert sorted(seen("d", split=split).manifest.classes) == ["cat", "cat", "dog", "dog"]
    with pytest.raises(InputError, match="no split 'val'"):
        seen("d", split="validation")


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "train"],
        ["test_tube", "train_station"],
        ["bus", "car", "ship", "test", "train"],
        ["0", "1", "2"],
        ["part_1_gear", "part_2_bolt"],
        ["00000", "00001"],
    ],
)
def test_classes_that_look_like_splits_or_shards(folders):
    write_files("d", [f"{folder}/00000.png" for folder in folders])
    assert seen("d").classes == folders
    with pytest.raises(InputError, match="no splits"):
        seen("d", split="test")


def test_a_class_called_train_within_a_split():
    write_files("d", ["train/bus/0.png", "train/train/0.png", "val/bus/0.png", "logo.png"])
    assert_holds(found := seen("d"), PIXELS[:2], ["bus", "train"])
    assert "left out: val, loose" in said(found)


@pytest.mark.parametrize(
    "names",
    [
        ["00000/00999.png", "01000/01000.png"],
        ["00000/000000001.png", "00001/000010001.png"],
        ["part-0/a.png", "part-1/a.png"],
        ["shard-0-of-2/a.png", "shard-1-of-2/a.png"],
        ["DCIM/100CANON/a.png", "DCIM/101CANON/a.png"],
    ],
)
def test_shards_are_not_classes(names):
    assert_holds(seen(write_files("d", names), classes=False), PIXELS[:2], [None, None])
    with pytest.raises(InputError, match="shards"):
        seen("d")


@pytest.mark.parametrize(
    ("page", "folders"),
    [("cp850", ["Bäume", "Vögel"]), ("gbk", ["山", "河"]), ("cp932", ["ソファ", "ソース"])],
)
def test_names_in_a_zip_made_on_windows(page, folders):
    class Unmarked(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(page), 0

    with zipfile.ZipFile("d.zip", "w") as archive:
        for folder, pixels in zip(folders, PIXELS, strict=False):
            archive.writestr(Unmarked(f"{folder}/{folder[0]}.png"), png(pixels))
    assert len(seen("d.zip", classes=False).pixels) == 2
    with pytest.raises(InputError, match="zip_encoding"):
        seen("d.zip")
    assert_holds(seen("d.zip", zip_encoding=page), PIXELS[:2], folders)
    with pytest.raises(InputError, match="not in nonsense"):
        seen("d.zip", zip_encoding="nonsense")


def test_links():
    write_files(".", ["d/cat/0.png", "d/dog/0.png", "far/fox/0.png", "far/other/0.png"])
    links = {"d/a": "dog", "d/up": "..", "d/cat/x.png": "x.png", "d/loop": "loop"}
    links |= {"d/fox": "../far/fox", "d/vixen": "../far/fox", "far/fox/up": ".."}
    for name, target in links.items():
        Path(name).symlink_to(target)
    assert_holds(found := seen("d"), PIXELS[:3], ["cat", "dog", "fox"])
    assert [skip["path"] for skip in found.manifest.skipped] == ["cat/x.png"]
    for name in ("a", "up", "vixen", "fox/up"):
        assert f"left out {name}/" in said(found)
    assert "left out loop: a broken link" in said(found)


def test_doubled_links_take_no_longer_and_count_once_but_by_the_first_rules():
    write_files("d", ["/".join("a" * 60) + "/0.png"])
    for depth in range(60):
        Path("d", *"a" * depth, "b").symlink_to("a")
    assert len(seen("d", classes=False).pixels) == 1
    assert len(seen(Path("d", *"a" * 57), classes=False, version=1).pixels) == 8


def test_a_folder_that_may_not_be_read_is_named(photos, monkeypatch):
    def scandir(path, plain=os.scandir):
        if Path(path).name == "warm":
            raise PermissionError(errno.EACCES, "Permission denied")
        return plain(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert "left out warm/: Permission denied" in said(seen(photos, classes=False))
    assert len(seen(photos).pixels) == 12


@pytest.mark.parametrize("format", [None, "zip", "gztar"])
def test_the_products_own_folders_are_passed_over(format):
    mine = ["lab/0.png", "mine/0.png"]
    write_files("d", [*mine, "run/samples/0.png", "x/y/scores.png", "mine/results.png"])
    notes = ["run/config.toml", "run/log.jsonl", "mine/study.sqlite", "lab/experiment.json"]
    for name in [*notes, "x/y/experiment.json", "x/y/results.json", "x/y/table.md"]:
        Path("d", name).write_text("{}")
    data = shutil.make_archive("d", format, "d") if format else "d"
    assert seen(data).manifest.names == mine
    assert len(seen(data, version=1).pixels) == (5 if format else 4)


@pytest.mark.parametrize("name", ["1.png", "no suffix"])
def test_a_drives_error_within_an_archive_is_not_remembered(name, monkeypatch):
    archive = shutil.make_archive("d", "zip", write_files("d", ["0.png", name]))

    def unsteady(self, info, plain=zipfile.ZipFile.open):
        if info.filename == name:
            raise OSError(errno.EIO, "Input/output error")
        return plain(self, info)

    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "open", unsteady)
        assert "Input/output error" in said(seen(archive, classes=False))
    assert np.array_equal(seen(archive, classes=False).pixels, PIXELS[:2])


def test_files_that_are_no_data_are_named():
    Path("d").mkdir()
    for name in ("a.arrow", "b.txt", "c.txt"):
        Path("d", name).touch()
    with pytest.raises(InputError, match=r"\.arrow \(1\), \.txt \(2\).*load_from_disk"):
        seen("d")
