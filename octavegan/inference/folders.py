"""Outputs that are a folder of pictures: the names of their files, and writing them."""

import json
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from octavegan.core.latent import Latent, Seed
from octavegan.data.sources import splits
from octavegan.data.sources.containers import LITTER_FOLDERS
from octavegan.data.sources.file_classes import SHARD
from octavegan.storage.image_files import write_pngs
from octavegan.storage.marks import mark_for
from octavegan.utils import console
from octavegan.utils.files import MAX_NAME_BYTES, write_text

File = tuple[str, str]  # its name within the folder, and its mark
LABEL_FILE = "dataset.json"
FRAME = re.compile(r"frame\d{4,}\.png")
# What some file system refuses or changes, and hidden names.
UNPORTABLE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.I)


def sample_files(seeds: Sequence[Seed], request: object, folder: str = "") -> Iterator[File]:
    """A seed is in its name, so more seeds may join the folder."""
    latents, mark = 0, mark_for(request)
    for seed in seeds:
        if isinstance(seed, Latent):
            yield f"{folder}latent{latents}.png", mark_for(request, seed.identity)
            latents += 1
        else:
            yield f"{folder}seed{seed:04}.png", mark


def class_folders(classes: Sequence[str]) -> dict[str, str]:
    """A class's own name, if a folder can have it and training would read it back as a class."""
    places = splits.of_folders([(name,) for name in classes])
    uses = Counter(name.casefold() for name in classes)
    folders = {}
    for index, name in enumerate(classes):
        is_split = places[name,][0] and splits.split_in(name)[0]
        is_special = is_split or SHARD.fullmatch(name) or name in LITTER_FOLDERS
        folder = name
        if is_special or uses[name.casefold()] > 1 or not _is_portable(name):
            folder = f"class{index}"
            while folder in uses:
                folder += "_"
        folders[name] = folder
    return folders


def _is_portable(name: str) -> bool:
    is_plain = name.isprintable() and unicodedata.is_normalized("NFC", name)
    return is_plain and 0 < len(name.encode()) <= MAX_NAME_BYTES and not UNPORTABLE.search(name)


def write_labels(out: Path, folders: dict[str, str], mark: str) -> None:
    """StyleGAN's label file, for all that the classes' folders hold."""
    labels = [
        [f"{folder}/{path.name}", name]
        for name, folder in folders.items()
        for path in sorted((out / folder).glob("seed*.png"))
    ]
    write_text(out / LABEL_FILE, json.dumps({"software": mark, "labels": labels}))


def frame_names(count: int) -> list[str]:
    digits = max(len(str(count - 1)), 4)
    return [f"frame{index:0{digits}}.png" for index in range(count)]


def other_frames(out: Path, names: Sequence[str]) -> list[str]:
    """Those of a longer, earlier walk, which would be played as part of this one."""
    found = {path.name for path in out.glob("frame*.png") if FRAME.fullmatch(path.name)}
    return sorted(found - set(names))


def write(out: Path, files: Iterable[File], pictures: Iterable[np.ndarray], length: int) -> None:
    pairs = zip(files, pictures, strict=True)
    written = write_pngs((out / name, picture, mark) for (name, mark), picture in pairs)
    deque(console.tracked("Writing", written, length), maxlen=0)
