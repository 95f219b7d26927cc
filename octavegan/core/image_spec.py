"""What a model draws, and what it remembers of how its images were prepared."""

from typing import Annotated, Any

from octavegan.config import Settings, SizeSetting, between
from octavegan.data.holdout import HeldOut
from octavegan.data.imageset import DataSettings


class ImageSpec(Settings):
    size: SizeSetting
    channels: Annotated[int, between(1, 4)]
    classes: tuple[str, ...] = ()
    uncropped: SizeSetting | None = None  # the size of the images, if it was trained on crops
    # The first models kept only a count of the images that they held out, and their set's digest.
    held_out: HeldOut | tuple[int, str] | None = None
    fine_tuned: bool = False  # of such a model, as its run's folder tells
    reading: dict[str, Any] = {"version": 1}  # noqa: RUF012
    automatic_scale: bool = False  # the bits or range of `reading` were found, and not given

    @property
    def held_out_count(self) -> int:
        if isinstance(self.held_out, HeldOut):
            return len(self.held_out.digests)
        return self.held_out[0] if self.held_out else 0

    @property
    def held_out_is_unseen(self) -> bool:
        return self.held_out.unseen if isinstance(self.held_out, HeldOut) else not self.fine_tuned

    def preparation(self) -> dict[str, Any]:
        """The data settings that prepare any image as the model's own were prepared."""
        crop = self.size if self.uncropped else None
        shape = {"size": self.uncropped or self.size, "crop": crop, "channels": self.channels}
        return self.reading | shape

    def data_settings(self, **changes: object) -> DataSettings:
        return DataSettings.parse(self.preparation() | changes)
