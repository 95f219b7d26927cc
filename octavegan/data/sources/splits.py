"""The splits of a data set: finding them by name, and choosing among them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from octavegan.errors import InputError, unknown

SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
LOOSE = "loose"  # stands for the files that lie beside the splits' folders

Folder = tuple[str, ...]


def canonical(split: str) -> str:
    return SPELLINGS.get(split.lower(), split)


def split_in(name: str) -> tuple[str | None, str]:
    """The split that a name such as "x_test", "trainA" or "val2017" holds, and its other words."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    for index, word in enumerate(words):
        if split := SPELLINGS.get(word.lower()):
            return split, "_".join(words[:index] + words[index + 1 :])
    return None, name


def choose(
    splits: Iterable[str | None], wanted: str | None, usual: str = "train"
) -> tuple[list[str], list[str]]:
    """Those to read, and a remark on them. Images that are in no split are always read."""
    order = list(dict.fromkeys(SPELLINGS.values()))
    present = set(splits)
    found = [split for split in order if split in present]
    found += sorted(filter(None, present - set(order)))
    if wanted in (None, "all") or (wanted == "train" and not found):
        first = [split for split in (usual, "train") if split in found][:1]
        chosen = first if first and not wanted else found
    elif not found:
        raise InputError(f"The data has no splits, so none called {wanted!r}. Drop data.split.")
    else:
        asked = [canonical(part.strip()) for part in re.split("[+,]", str(wanted))]
        if missing := [split for split in asked if split not in found]:
            raise unknown("split", missing[0], [*found, "all"])
        chosen = [split for split in found if split in asked]
    remark = f"split used: {'+'.join(chosen)}"
    if others := [split for split in found if split not in chosen]:
        remark += f"; left out: {', '.join(others)} (--set data.split=NAME or all chooses)"
    return chosen, [remark] if len(found) > 1 else []


def of_folders(folders: Sequence[Folder]) -> dict[Folder, tuple[str | None, Folder]]:
    """For the folder of each file: its split, and what its path would be with no splits."""
    counts = Counter(folders)
    below: defaultdict[Folder, Counter[str]] = defaultdict(Counter)  # files, by subfolder
    for folder, count in counts.items():
        for depth, name in enumerate([*folder, ""]):
            below[folder[:depth]][name] += count
    parents = {folder for folder, files in below.items() if _are_splits(files)}

    def place(folder: Folder) -> tuple[str | None, Folder]:
        depth = next((n for n in range(len(folder) + 1) if folder[:n] in parents), None)
        if depth is None:
            return None, folder
        name, *inner = folder[depth:] or [LOOSE]
        if list(below[folder[: depth + 1]]) == [name]:  # train/train/, as unpacking leaves it
            inner = inner[1:]
        split, rest = split_in(name)
        return split or name, (*folder[:depth], *filter(None, [rest if split else ""]), *inner)

    return {folder: place(folder) for folder in counts}


def _are_splits(files: Counter[str]) -> bool:
    """A class may be called "train", so it takes two alike, with most of the files between them."""
    alike, inside = defaultdict(set), 0
    for name, count in files.items():
        split, rest = split_in(name)
        if split:
            alike[rest.lower()].add(split)
            inside += count
    return any(len(splits) > 1 for splits in alike.values()) and 2 * inside >= files.total()
