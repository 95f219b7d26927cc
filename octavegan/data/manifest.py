"""What is known of a decoded set, besides its pixels."""

from collections import Counter
from dataclasses import dataclass, field

from octavegan.data.decoding.reading import Reading
from octavegan.utils.console import counted

SKIPS_NAMED = 20
NOT_PICTURES = {
    *(".txt", ".md", ".rtf", ".doc", ".docx", ".htm", ".html", ".log", ".caption"),
    *(".csv", ".tsv", ".xls", ".xlsx", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml"),
    *(".xmp", ".aae", ".tfw", ".db", ".ini", ".cfg", ".lnk", ".url", ".py", ".ipynb", ".sh"),
    *(".safetensors", ".onnx", ".rgb", ".lock"),  # octavegan's own
}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Describes a file of uint8 pixels [N, H, W, planes]. The first manifests lack the defaults."""

    names: list[str]
    classes: list[str | None]  # of each image
    grey: bool  # all three channels are equal throughout
    digest: str  # of the pixels
    skipped: list[dict[str, str]]  # {path, reason}
    notes: dict[str, int]  # how many images each applies to
    ignored: dict[str, int]
    remarks: list[str] = field(default_factory=list)
    no_labels: str = ""  # why, if the source can tell
    transient: list[str] = field(default_factory=list)  # skipped for a cause that may pass
    own_output: list[str] = field(default_factory=list)  # among `names`
    passed_over: int = 0  # own output that is not among them
    # The settings that it was read with, and what decides them where they are automatic.
    channels: int = 3
    bits: int | None
    range: tuple[float, ...] | None = None
    levels: dict[str, list[float]] = field(default_factory=dict)
    cut_out: bool = False
    # Of the files.
    sizes: list[list[int]] = field(default_factory=list)  # [width, height, count]
    tiny: list[str] = field(default_factory=list)
    enlargement: int = 1  # as pixel art

    @property
    def planes(self) -> int:
        return planes(self.channels)

    @property
    def is_grey(self) -> bool:
        return self.grey and self.channels != 4

    def skips(self) -> list[str]:
        """A line for each skipped file, up to a few of each reason."""
        lines, seen = [], Counter[str]()
        for skip in self.skipped:
            seen[skip["reason"]] += 1
            if seen[skip["reason"]] <= SKIPS_NAMED:
                lines.append(f"skipped {skip['path']}: {skip['reason']}")
        more = {reason: n - SKIPS_NAMED for reason, n in seen.items() if n > SKIPS_NAMED}
        rest = "which `octavegan inspect --json` names"
        return lines + [f"skipped {n:,} more, {rest}: {reason}" for reason, n in more.items()]

    def left_out(self) -> list[str]:
        """Lines on what was not even tried."""
        lines = list(self.remarks)
        kinds = [f"{kind} ({n:,})" for kind, n in self.ignored.items() if kind not in NOT_PICTURES]
        if kinds:
            lines.append(f"left out, as not in a format that is read: {', '.join(kinds)}")
        if self.passed_over:
            lines.append(
                f"{counted(self.passed_over, 'picture')} made by octavegan passed over; "
                "--set data.own_output=true would take them"
            )
        return lines

    def was_read_as(self, reading: Reading) -> bool:
        """Whether decoding the same files with those settings would give the same pixels."""
        wanted = reading.settled(self.levels, self.cut_out)
        same_channels = wanted.channels == self.channels or (wanted.channels == 1 and self.is_grey)
        own_range = self.range and tuple(self.range)
        return same_channels and (wanted.bits, wanted.range) == (self.bits, own_range)


def planes(channels: int | None) -> int:
    """Grey is stored as colour, since a set is only known to be grey once it is all decoded."""
    return 4 if channels == 4 else 3
