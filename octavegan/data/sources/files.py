"""The pictures and videos among the files of a folder or an archive."""

import posixpath
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from octavegan.data.decoding import decode
from octavegan.data.decoding.decode import Payload, Unusable, pillow_limits, short_side
from octavegan.data.sources import file_classes, label_files, splits, video
from octavegan.data.sources.containers import DAMAGE, Member, is_drive_error, on_disk
from octavegan.data.sources.source import Source, SourceSettings, joined
from octavegan.errors import InputError
from octavegan.utils import console
from octavegan.utils.files import cache_root

# Pictures that cannot be read are named, where other files are passed over.
UNREADABLE = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2", ".exr", ".jxl", ".psd", ".svg"}
)
# Browsers often save pictures with no suffix, and scanners name DICOM files 1.2.840.7.
NO_SUFFIX = re.compile(r"(\.\d+)?")
MAX_MEMBER_BYTES = 2 * 2**30
SPOOLED_FROM_BYTES = 64 * 2**20  # a larger member is unpacked to disk
LIVE_PHOTO_SECONDS = 4


def may_count(name: str) -> bool:
    """Whether a file of that name could be read, or give labels."""
    suffix = posixpath.splitext(name)[1].lower()
    is_known = suffix in decode.SUFFIXES or suffix in UNREADABLE or suffix in video.SUFFIXES
    return is_known or bool(NO_SUFFIX.fullmatch(suffix)) or label_files.is_label_file(name)


def count(members: Sequence[Member]) -> int:
    """Of the pictures and videos."""
    return sum(member.suffix in video.SUFFIXES or _counts_as_picture(member) for member in members)


def by_first_rules(members: Sequence[Member]) -> Source:
    """Every picture, in the class of its folder, whatever that is called."""
    suffixes = decode.V1_SUFFIXES | UNREADABLE
    pictures = [
        member
        for member in members
        if member.suffix in suffixes or (not member.suffix and _is_picture(member, dicom=False))
    ]
    classes = file_classes.first_folders([file_classes.folder_of(m.name) for m in pictures])
    return replace(_pictures(pictures), classes=classes, ignored=_others(members, pictures))


def read(
    members: Sequence[Member], settings: SourceSettings, scratch: Path, stack: ExitStack
) -> Source:
    pictures = [member for member in members if _counts_as_picture(member)]
    films = [member for member in members if member.suffix in video.SUFFIXES and settings.fps != 0]
    if settings.source and settings.source.lower().endswith(".gif") and len(members) == 1:
        pictures, films = [], pictures
    videos, broken, remarks = _probed(films, pictures, scratch, stack)
    tables = [member for member in members if label_files.is_label_file(member.name)]
    ignored = _others(members, [*pictures, *films, *tables])

    names = [*(member.name for member in pictures), *broken, *(each.name for each in videos)]
    in_folders = [file_classes.folder_of(name) for name in names]
    places = dict(
        zip(names, map(splits.of_folders(in_folders).__getitem__, in_folders), strict=True)
    )
    listed = file_classes.listed_splits(names, members, settings)
    split_of = {name: split or listed.get(name) for name, (split, _) in places.items()}
    chosen, on_splits = splits.choose(split_of.values(), settings.split)
    # Of the files that are used, as they would be with no splits.
    folders = {name: places[name][1] for name in names if split_of[name] in (None, *chosen)}

    def refuse(name: str) -> Payload:
        raise broken[name]

    skipped = [name for name in broken if name in folders]
    parts = [
        _pictures([member for member in pictures if member.name in folders]),
        Source(names=skipped, read=lambda i: refuse(skipped[i]), classes=[None] * len(skipped)),
    ]
    owners = [name for part in parts for name in part.names]  # the file that each image is from
    if videos := [each for each in videos if each.name in folders]:
        # Taken densely, a short clip would outweigh the photos that it lies among.
        among_photos = len(parts[0].names) > len(videos)
        fps = settings.fps or (video.USUAL_FPS if among_photos else None)
        frames, counts = video.frames(videos, fps, stack)
        parts.append(frames)
        owners += [v.name for v, count in zip(videos, counts, strict=True) for _ in range(count)]
    source = joined(parts)
    remarks = [*on_splits, *source.remarks, *remarks]
    source = replace(source, sort=True, ignored=ignored, remarks=remarks)
    return file_classes.labelled(source, owners, folders, members, settings) if owners else source


def _probed(
    films: Sequence[Member], pictures: Sequence[Member], scratch: Path, stack: ExitStack
) -> tuple[list[video.Video], dict[str, Unusable], list[str]]:
    """The videos to use, why others cannot be, and remarks."""
    videos, broken, remarks = [], {}, []
    for member in films:
        try:
            videos.append(video.probe(member.name, on_disk(member, scratch, stack)))
        except (Unusable, InputError) as reason:
            broken[member.name] = reason if isinstance(reason, Unusable) else Unusable(str(reason))
    stems = {posixpath.splitext(member.name)[0] for member in pictures} if videos else ()
    own = {each.name for each in videos if each.is_own_output}
    live = {
        each.name
        for each in videos
        if each.seconds < LIVE_PHOTO_SECONDS and posixpath.splitext(each.name)[0] in stems
    }
    if not pictures and len(own) == len(videos):  # the user points at them
        own = set()
    for names, why in ((own, "written by octavegan"), (live - own, "part of a Live Photo")):
        if names:
            remarks.append(f"{console.counted(len(names), 'video')} left out: {why}")
    return [each for each in videos if each.name not in own | live], broken, remarks


def _pictures(members: Sequence[Member]) -> Source:
    return Source(
        names=[member.name for member in members],
        read=lambda index: _read(members[index]),
        classes=[None] * len(members),
        sort=True,
    )


def _others(members: Sequence[Member], used: Sequence[Member]) -> dict[str, int]:
    names = {member.name for member in used}
    return dict(Counter(m.suffix or "no suffix" for m in members if m.name not in names))


def _counts_as_picture(member: Member) -> bool:
    if NO_SUFFIX.fullmatch(suffix := member.suffix):
        return posixpath.basename(member.name).upper() != "DICOMDIR" and _is_picture(member)
    return suffix in decode.SUFFIXES or suffix in UNREADABLE


def _is_picture(member: Member, dicom: bool = True) -> bool:
    """By its contents. One that cannot be looked at just now counts, so as to be tried again."""
    try:
        with pillow_limits():
            payload = _read(member)  # once, as going back in a compressed archive is slow
            return dicom if _is_dicom(payload) else short_side(payload) > 0
    except Unusable as reason:
        return reason.transient
    except OSError:
        return not (member.path and member.path.is_symlink())  # which is then broken


def _is_dicom(payload: Payload) -> bool:
    """Told here, so that such a file is named even if its reader is not installed."""
    if isinstance(payload, Path):
        with payload.open("rb") as file:
            payload = file.read(132)
    return isinstance(payload, bytes) and payload[128:132] == b"DICM"


def _read(member: Member) -> Payload:
    if member.suffix in UNREADABLE:
        raise Unusable("this format is not read: export it as JPEG, PNG or TIFF")
    if member.path:
        return member.path
    if member.size > MAX_MEMBER_BYTES:
        raise Unusable(f"larger than the limit of {MAX_MEMBER_BYTES >> 30} GiB in an archive")
    try:
        with member.open() as file:
            if member.size <= SPOOLED_FROM_BYTES:
                return file.read()
            short_side(file)  # what is no image is not worth unpacking
            file.seek(0)
            shutil.copyfileobj(file, spool := tempfile.TemporaryFile(dir=cache_root()))  # noqa: SIM115
            return spool
    except (*DAMAGE, NotImplementedError) as error:
        raise Unusable(f"cannot be unpacked: {error}", is_drive_error(error)) from None
