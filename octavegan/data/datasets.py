"""The official downloads of CIFAR-10, STL-10 and LSUN, packed or unpacked."""

import codecs
import pickle
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octavegan.data.containers import Member
from octavegan.data.source import Source, numbered, planes_last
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
PARTS = re.compile(r"data_batch_\d(\.bin)?|(unlabeled_X|train_X|train_y)\.bin|data\.mdb")


def download(name: str, folder: Path) -> Path:
    url, md5 = DOWNLOADS[name]
    remedy = "Try again, or fetch it yourself and give that file."
    return fetch(url, folder / url.rpartition("/")[2], "md5", md5, remedy)


def is_part(name: str) -> bool:
    return bool(PARTS.fullmatch(name.rpartition("/")[2]))


def recognise(
    members: Sequence[Member], labelled: bool, scratch: Path, stack: ExitStack
) -> Source | None:
    """The training split, if `members` are one of the official layouts."""
    parts = [member for member in members if is_part(member.name)]

    def named(prefix: str) -> list[Member]:
        return [member for member in parts if member.name.rpartition("/")[2].startswith(prefix)]

    if batches := named("data_batch"):
        return _cifar10(batches)
    unlabelled, images, labels = map(named, ("unlabeled_X", "train_X", "train_y"))
    if unlabelled and not (labelled and images):
        return replace(_stl10(unlabelled[0], None, stack), split_by_labels=True)
    if images:
        source = _stl10(images[0], labels[0] if labels else None, stack)
        return replace(source, split_by_labels=True)
    if databases := named("data.mdb"):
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


def _cifar10(batches: Sequence[Member]) -> Source:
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
    return numbered(len(images), images.__getitem__, [c for _, names in ordered for c in names])


def _stl10(images: Member, labels: Member | None, stack: ExitStack) -> Source:
    count, rest = divmod(images.size, STL_BYTES)
    if rest:
        raise _damaged(images, "STL-10", "it ends inside an image")
    classes = []
    if labels:
        with labels.open() as file:
            numbers = file.read()
        if len(numbers) != count or not set(numbers) <= set(range(1, 11)):
            raise _damaged(labels, "STL-10", "it does not hold one label from 1 to 10 per image")
        classes = [STL_CLASSES[number - 1] for number in numbers]
    file = stack.enter_context(images.open())

    def read(index: int) -> np.ndarray:
        file.seek(index * STL_BYTES)
        return np.frombuffer(file.read(STL_BYTES), np.uint8).reshape(3, 96, 96).T  # column-major

    return replace(numbered(count, read, classes), side=96)


def _lsun(databases: Sequence[Member], scratch: Path, stack: ExitStack) -> Source:
    if len(databases) > 1:
        names = ", ".join(member.name for member in databases)
        raise InputError(f"There are several LSUN databases ({names}). Give the folder of one.")
    try:
        import lmdb
    except ImportError:
        raise InputError("Reading LSUN needs the lmdb package: pip install lmdb") from None
    (member,) = databases
    path = member.path
    if path is None:  # LMDB reads only real files
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))) / "data.mdb"
        with member.open() as packed, path.open("wb") as file:
            shutil.copyfileobj(packed, file)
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
