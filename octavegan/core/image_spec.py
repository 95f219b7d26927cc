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
    reading: dict[str, Any] = {"version": 1}  # noqa: RUF012

    def data_settings(self, **changes: object) -> DataSettings:
        """Those that prepare any image as the model's own were prepared."""
        crop = self.size if self.uncropped else None
        shape = {"size": self.uncropped or self.size, "crop": crop, "channels": self.channels}
        return DataSettings.parse(self.reading | shape | changes)
