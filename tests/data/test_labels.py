import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from octavegan import InputError
from octavegan.storage.image_files import write_image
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
)

DIGITS = list(map(str, NUMBERS))
ROWS = list(zip(FILES, CLASSES, strict=True))


class Pairs(list):
    classes = ("cat", "dog")


def pairs(labels):
    return Pairs(zip(PIXELS, labels, strict=True))


def npz(labels, **more):
    np.savez("set.npz", images=PIXELS, labels=labels, **more)
    return "set.npz"


def table(header="file_name,label", row="{},{}", rows=ROWS, end="\n"):
    return end.join([header, *(row.format(*cells) for cells in rows)]) + end


@pytest.mark.parametrize(
    "labels",
    [
        np.array(NUMBERS, np.float32),
        np.array(NUMBERS)[:, None],
        np.eye(2)[NUMBERS],
        np.eye(2)[NUMBERS] * 0.9 + 0.05,
        np.eye(2, dtype=bool)[NUMBERS],
    ],
    ids=["floats", "column", "one-hot", "smoothed", "one-hot bool"],
)
@pytest.mark.parametrize("classes", [True, False])
def test_numbers_in_any_form_are_the_same_labels(labels, classes):
    assert_holds(seen(npz(labels), classes), classes=DIGITS)
    assert_holds(seen(npz(labels, class_names=["cat", "dog"]), classes))
    assert_holds(seen((PIXELS, torch.tensor(labels)), classes), classes=DIGITS)
    assert_holds(seen(pairs(torch.tensor(labels)), classes))


def test_bytes_are_text():
    labels = [name.encode() for name in CLASSES]
    for data in (npz(labels), pairs(labels), (list(PIXELS), labels)):
        assert_holds(seen(data))


@pytest.mark.parametrize("form", [pairs, lambda labels: npz(labels, classes=["cat", "dog"])])
def test_unlabelled_images_are_left_out_only_with_classes(form):
    data = form([-1, *NUMBERS[1:]])
    assert_holds(seen(data, classes=False), classes=[None, *CLASSES[1:]])
    assert_holds(found := seen(data), PIXELS[1:], CLASSES[1:])
    assert "no label" in said(found)


@pytest.mark.parametrize("form", [pairs, lambda labels: npz(labels, classes=["cat", "dog"])])
@pytest.mark.parametrize("bad", [0.5, float("nan"), -100, 2])
def test_a_bad_label_is_named_only_with_classes(form, bad):
    data = form([*NUMBERS[:6], bad, *NUMBERS[7:]])
    assert_holds(seen(data, classes=False), classes=[None] * 12)
    with pytest.raises(InputError, match=f"The label {bad} "):
        seen(data)


@pytest.mark.parametrize(
    "target", [(torch.zeros(4), 1), {"boxes": []}, PIXELS[0], ["a cat", "a pet"], [1, 0, 1]]
)
def test_the_targets_of_other_tasks_matter_only_with_classes(target):
    assert_holds(seen(pairs([target] * 12), classes=False), classes=[None] * 12)
    with pytest.raises(InputError, match="label"):
        seen(pairs([target] * 12))


def test_a_datasets_names():
    data = pairs([number + 1 for number in NUMBERS])
    data.classes = ("cat", "dog", "fox")
    assert "off by one" in said(seen(data))
    assert "off by one" not in said(seen(pairs(NUMBERS)))
    data.classes, data.class_to_idx = ("cat", "dog"), {"cat": 1, "dog": 2}
    assert_holds(seen(torch.utils.data.Subset(data, range(12))))
    data = pairs(NUMBERS)
    data.classes = ("crane", "crane")
    assert seen(data).classes == ["crane (0)", "crane (1)"]


def test_joined_datasets_each_number_their_own_classes():
    other = pairs(NUMBERS)
    other.classes = ("dog", "fox")
    both = torch.utils.data.ConcatDataset([pairs(NUMBERS), other])
    found = seen(torch.utils.data.Subset(both, [0, 11, 12, 23]))
    assert found.manifest.classes == ["cat", "dog", "dog", "fox"]


def test_labels_from_pandas():
    assert_holds(seen((PIXELS, pd.Series(CLASSES, range(5, 17), "category"))))
    assert_holds(seen((PIXELS, pd.get_dummies(CLASSES))))


@pytest.mark.parametrize("form", [pairs, npz])
def test_labels_of_plus_and_minus_one_are_refused(form):
    with pytest.raises(InputError, match="-1 means no label"):
        seen(form([2 * number - 1 for number in NUMBERS]))


def test_the_first_rules_keep_their_labels():
    assert seen(npz([-1.0] + [2.0] * 11), version=1).classes == ["-1.0", "2.0"]
    folder = write_files("d", ["test/cat/0.png", "train/dog/1.png"])
    (folder / "metadata.csv").write_text("file_name,label\ntest/cat/0.png,a\n")
    assert_holds(seen(folder, version=1), PIXELS[:2], ["test", "train"])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (table(), "utf-8"),
        (table("File Name;Label", "{};{}", end="\r\n"), "utf-8-sig"),
        (table("FILE_NAME\tLABEL", "{}\t{}"), "utf-16"),
        (table("sep=|\nMy pets|\n\nfile|class", "{}|{}\n|\n"), "utf-8"),
        (table(",label,filename,notes", '7, "{1} ", ./{0},"a, b\nc"', end="\r"), "utf-8"),
        (table(rows=[(name.upper(), label) for name, label in ROWS[::-1]]), "utf-8"),
        (table("id,label", rows=[(name[:2], label) for name, label in ROWS]), "utf-8"),
        (table("id,label", rows=enumerate(CLASSES)), "utf-8"),
        (table(row="C:\\Users\\me\\d\\{},{}"), "utf-8"),
        (table().replace("dog", "Dog", 1) + table(), "utf-8"),
    ],
)
def test_a_label_file_as_spreadsheets_save_it(text, encoding):
    folder = write_files("d", FILES)
    Path("labels.csv").write_bytes(text.encode(encoding))
    assert_holds(seen(folder, labels="labels.csv"))
    shutil.move("labels.csv", folder / "Metadata.csv")
    assert_holds(seen(shutil.make_archive("d", "zip", ".", "d")))


def test_a_label_file_outranks_folders_and_its_changes_are_noticed():
    folder = write_files("d", [f"{'ab'[i // 6]}/{name}" for i, name in enumerate(FILES)])
    for path, given in ((folder / "metadata.csv", None), (Path("mine.csv"), "mine.csv")):
        path.write_text(table())
        assert_holds(before := seen(folder, labels=given))
        path.write_text(table().replace("dog", "fox"))
        after = seen(folder, labels=given)
        assert after.classes == ["cat", "fox"]
        assert after.fingerprint != before.fingerprint


def test_rows_with_no_file_and_files_with_no_row_are_named():
    folder = write_files("d", FILES)
    (folder / "metadata.csv").write_text(
        table(rows=[("gone.png", "fox"), (FILES[1], ""), *ROWS[2:]])
    )
    assert len(seen(folder, classes=False).pixels) == 12
    assert_holds(found := seen(folder), PIXELS[2:], CLASSES[2:])
    assert [skip["path"] for skip in found.manifest.skipped] == FILES[:2]
    assert "1 row with no image: gone.png" in said(found)
    assert "2 images with no label" in said(found)
    write_image(folder / "grid.png", PIXELS[0])
    assert seen(folder).manifest.skipped == found.manifest.skipped


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(row="{},é{}").encode("cp1252"), "not UTF-8"),
        (table("00.png,cat").encode(), "header"),
        (table("file,age,weight").encode(), "label_column"),
        (table(row="{},{},tabby").encode(), "line 2"),
        (table(row='{},"{}').encode(), "line"),
        (table(row="x{},{}").encode(), "No row"),
        (table(rows=[*ROWS, (FILES[0], "dog")]).encode(), "00.png has several labels"),
    ],
)
def test_an_unusable_label_file_matters_only_with_classes(content, message):
    (write_files("d", FILES) / "metadata.csv").write_bytes(content)
    assert len(seen("d", classes=False).pixels) == 12
    with pytest.raises(InputError, match=message):
        seen("d", labels="d/metadata.csv")


def test_the_column_of_labels():
    folder = write_files("d", [f"{label}/{name}" for name, label in ROWS])
    (folder / "metadata.csv").write_text(table("file_name,text,age", "{},a {},3.0"))
    assert_holds(seen(folder))  # captions are not labels
    assert seen(folder, label_column="text").classes == ["a cat", "a dog"]
    assert seen(folder, classes=False, label_column="age").classes == ["3"]
    Path("two.csv").write_text(table("image,breed"))
    assert_holds(seen(folder, labels="two.csv"))


def test_a_name_that_fits_several_files_is_refused():
    write_files("d", ["a/0.png", "b/0.png"])
    Path("labels.csv").write_text("file,label\n0.png,cat\n")
    with pytest.raises(InputError, match="Several images are called"):
        seen("d", labels="labels.csv")


def test_each_split_may_have_its_own_label_file_or_share_one():
    write_files("d/train", FILES), write_files("d/test", FILES[:2])
    lines = [json.dumps({"file_name": name, "label": label}) for name, label in ROWS]
    Path("d/train/metadata.jsonl").write_text("\n".join(lines))
    Path("d/test/metadata.csv").write_text(table(rows=zip(FILES, "xy", strict=False)))
    assert_holds(seen("d"))
    assert_holds(seen("d", split="test"), PIXELS[:2], "xy")
    Path("all.csv").write_text(table(row="train/{},{}") + "test/00.png,fox\n")
    assert_holds(seen("d/train", labels="all.csv"))
    assert "no image" not in said(seen("d", labels="all.csv"))


def test_a_column_of_splits():
    rows = [(*row, "Test" if index == 0 else "train") for index, row in enumerate(ROWS)]
    text = table("file_name,label,split", "{},{},{}", rows)
    (write_files("d", FILES) / "metadata.csv").write_text(text)
    assert_holds(found := seen("d"), PIXELS[1:], CLASSES[1:])
    assert "no image" not in said(found)
    assert_holds(seen("d", classes=False, split="test"), PIXELS[:1], CLASSES[:1])


@pytest.mark.parametrize("labelled", [True, False])
def test_a_stylegan_zips_folders_are_shards(labelled):
    names = [f"{index // 4:05}/img{index:08}.png" for index in range(12)]
    labels = list(zip(names, NUMBERS, strict=True)) if labelled else None
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name, pixels in zip(names, PIXELS, strict=True):
            archive.writestr(name, png(pixels))
        archive.writestr("dataset.json", json.dumps({"labels": labels}))
    assert_holds(seen("set.zip", classes=False), classes=DIGITS if labelled else [None] * 12)
    if not labelled:
        with pytest.raises(InputError, match=r"dataset\.json has no labels"):
            seen("set.zip")


def test_a_label_file_that_cannot_be_read_matters_only_with_classes():
    (write_files("d", FILES) / "metadata.csv").symlink_to("gone")
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.writestr("metadata.csv", table())
        for name in FILES:
            archive.write(f"d/{name}", name)
    Path("d.zip").write_bytes(Path("d.zip").read_bytes().replace(b"file_name", b"file_nome"))
    for data in ("d", "d.zip"):
        assert len(seen(data, classes=False).pixels) == 12
        with pytest.raises(InputError, match=r"metadata\.csv"):
            seen(data)
