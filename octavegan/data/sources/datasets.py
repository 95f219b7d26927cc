"""The official downloads of CIFAR-10, STL-10 and LSUN, packed or unpacked."""

import codecs
import pickle
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octavegan.data.sources import splits
from octavegan.data.sources.containers import Member, on_disk
from octavegan.data.sources.labels import with_labels
from octavegan.data.sources.source import Source, SourceSettings, joined, numbered, planes_last
from octavegan.errors import InputError
from octavegan.storage.downloads import fetch

DOWNLOADS = {  # address and MD5
    "cifar10": (
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "c58f30108f718f92721af3b95e74349a",
    ),
    "stl10": (
        "https://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
        "91f7769df0f17e558f3565bffb0c7dfb",
    ),
}
CIFAR_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
STL_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")
STL_BYTES = 3 * 96 * 96
PARTS = re.compile(r"(data_batch_\d|test_batch)(\.bin)?|(unlabeled|train|test)_[Xy]\.bin|data\.mdb")


def download(name: str, folder: Path) -> Path:
    url, md5 = DOWNLOADS[name]
    remedy = "Try again, or fetch it yourself and give that file."
    return fetch(url, folder / url.rpartition("/")[2], "md5", md5, remedy)


def is_part(name: str) -> bool:
    return bool(PARTS.fullmatch(name.rpartition("/")[2]))


def recognise(
    members: Sequence[Member], settings: SourceSettings, scratch: Path, stack: ExitStack
) -> Source | None:
    """If `members` are one of the official layouts."""
    parts = [member for member in members if is_part(member.name)]

    def named(prefix: str) -> list[Member]:
        if settings.first_rules and prefix.startswith("test"):
            return []
        return [member for member in parts if member.name.rpartition("/")[2].startswith(prefix)]

    batches = {"train": named("data_batch"), "test": named("test_batch")}
    if found := [split for split in batches if batches[split]]:
        chosen, remarks = splits.choose(found, settings.split)
        sources = [_cifar10(batches[split], split * (len(chosen) > 1)) for split in chosen]
        return replace(joined(sources), remarks=remarks)
    if found := [split for split in ("train", "test", "unlabeled") if named(f"{split}_X")]:
        usual = "train" if settings.classes and "train" in found else "unlabeled"
        chosen, remarks = splits.choose(found, settings.split, usual)
        sources = [
            _stl10(named(f"{split}_X")[0], named(f"{split}_y"), split * (len(chosen) > 1), stack)
            for split in chosen
        ]
        source = replace(joined(sources), side=96, remarks=remarks, split_by_labels=True)
        if settings.first_rules:
            return source
        return with_labels(source, lambda: source.classes, settings.classes)
    if databases := named("data.mdb"):
        splits.choose([], settings.split)
        return _lsun(databases, scratch, stack)
    return None


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR-10's Python version is pickled. This reads its arrays and can run nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "_reconstruct": np.empty(0).__reduce__()[0],
            "_frombuffer": np.empty(0).__reduce_ex__(5)[0],
            "encode": codecs.encode,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[name]


def _cifar10(batches: Sequence[Member], folder: str) -> Source:
    parts = {}  # by number, so that a folder with both versions counts each image once
    for member in batches:
        try:
            with member.open() as file:
                if member.name.endswith(".bin"):
                    records = np.frombuffer(file.read(), np.uint8).reshape(-1, 1 + 3072)
                    data, labels = records[:, 1:], records[:, 0]
                else:
                    table = _ArrayUnpickler(file, encoding="latin1").load()
                    table = {k.decode() if isinstance(k, bytes) else k: v for k, v in table.items()}
                    data, labels = table["data"], table["labels"]
            number = member.name.removesuffix(".bin")[-1]
            parts[number] = data.reshape(len(labels), 3, 32, 32), [CIFAR_CLASSES[i] for i in labels]
        except (pickle.UnpicklingError, EOFError, ValueError, LookupError, AttributeError) as error:
            raise _damaged(member, "CIFAR-10", str(error)) from None
    ordered = [parts[number] for number in sorted(parts)]
    images = planes_last(np.concatenate([data for data, _ in ordered]))
    classes = [name for _, names in ordered for name in names]
    return numbered(len(images), images.__getitem__, classes, folder)


def _stl10(images: Member, labels: Sequence[Member], folder: str, stack: ExitStack) -> Source:
    count, rest = divmod(images.size, STL_BYTES)
    if rest:
        raise _damaged(images, "STL-10", "it ends inside an image")
    classes = []
    if labels:
        with labels[0].open() as file:
            numbers = file.read()
        if len(numbers) != count or not set(numbers) <= set(range(1, 11)):
            raise _damaged(labels[0], "STL-10", "it does not hold one label from 1 to 10 per image")
        classes = [STL_CLASSES[number - 1] for number in numbers]
    file = stack.enter_context(images.open())

    def read(index: int) -> np.ndarray:
        file.seek(index * STL_BYTES)
        return np.frombuffer(file.read(STL_BYTES), np.uint8).reshape(3, 96, 96).T  # column-major

    return numbered(count, read, classes, folder)


def _lsun(databases: Sequence[Member], scratch: Path, stack: ExitStack) -> Source:
    if len(databases) > 1:
        names = ", ".join(member.name for member in databases)
        raise InputError(f"There are several LSUN databases ({names}). Give the folder of one.")
    try:
        import lmdb
    except ImportError:
        raise InputError("Reading LSUN needs the lmdb package: pip install lmdb") from None
    (member,) = databases
    path = on_disk(member, scratch, stack)
    try:
        database = stack.enter_context(
            lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        )
        # Reading past the end of a mapped file would kill the process.
        if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > member.size:
            raise _damaged(member, "LSUN", "it is cut short")
        transaction = stack.enter_context(database.begin())
        keys = [bytes(key) for key in transaction.cursor().iternext(values=False)]
    except lmdb.Error as error:
        raise _damaged(member, "LSUN", str(error)) from None
    return numbered(len(keys), lambda index: bytes(transaction.get(keys[index]) or b""))


def _damaged(member: Member, dataset: str, cause: str) -> InputError:
    return InputError(f"{member.name} is not valid {dataset} data: {cause}. Download it again.")
