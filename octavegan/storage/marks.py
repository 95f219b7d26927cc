"""The mark on each result: the word octavegan, and a digest of the request that made it.

It tells results from the user's own files, and one result from another.
"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from safetensors import safe_open
from torch import Tensor

from octavegan.storage.run_dir import Run, is_run_folder
from octavegan.utils.files import expanded

SOFTWARE = "octavegan"
DIGEST_BYTES = 4  # enough to tell requests apart, and too few to hold one
# Not through `Image.open`, which takes a large sheet for a decompression bomb.
READERS: dict[str, Callable[[Path], Image.Image]] = {
    ".png": PngImagePlugin.PngImageFile,
    ".jpg": JpegImagePlugin.JpegImageFile,
    ".jpeg": JpegImagePlugin.JpegImageFile,
    ".webp": WebPImagePlugin.WebPImageFile,
    ".gif": GifImagePlugin.GifImageFile,
}


def mark_for(*request: object) -> str:
    """Of plain values, lists of them, and `identity`s."""
    digest = hashlib.blake2b(ascii(request).encode(), digest_size=DIGEST_BYTES)
    return f"{SOFTWARE} {digest.hexdigest()}"


def identity(source: object) -> str:
    """What stands for a model's file, an image or any data in a request.

    A path stands for itself and not its contents, so that a model may train further.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.realpath(expanded(source)))
        if not path.exists():  # a name, such as demo or OWNER/NAME
            return os.fspath(source)
        run = Run(path.parent)
        return str(run.path if path in (run.best, run.latest) and is_run_folder(run.path) else path)
    if isinstance(source, Tensor):
        source = source.float().numpy(force=True)
    if isinstance(source, np.ndarray | Image.Image):
        return hashlib.blake2b(np.ascontiguousarray(source).data).hexdigest()
    return type(source).__name__


def save_options(format: str, mark: str) -> dict[str, Any]:
    """For `Image.save`."""
    if format == "GIF":
        return {"comment": mark}
    if format == "PNG":
        (text := PngImagePlugin.PngInfo()).add_text("Software", mark)
        return {"pnginfo": text}
    (exif := Image.Exif())[ExifTags.Base.Software] = mark
    return {"exif": exif}


def is_mark(text: object) -> bool:
    return isinstance(text, str) and text.partition(" ")[0] == SOFTWARE


def image_mark(image: Image.Image) -> str | None:
    """Of an opened file. No pixel is decoded."""
    text: object = None
    if image.format == "PNG":
        text = image.info.get("Software")
    elif image.format == "GIF":
        text = image.info.get("comment", b"").decode("latin-1")
    elif image.format in ("JPEG", "WEBP"):
        text = image.getexif().get(ExifTags.Base.Software)
    return str(text) if is_mark(text) else None


def file_mark(path: Path) -> str | None:
    """None for any file that cannot be shown to be a result."""
    with suppress(Exception):  # each format's reader fails in its own ways
        if is_mark(text := _software(path)):
            return text
    return None


def _software(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix in READERS:
        with READERS[suffix](path) as image:
            return image_mark(image)
    if suffix == ".mp4":
        import av

        with av.open(f"file:{path}", format="mp4") as movie:
            return movie.metadata.get("comment")
    if suffix == ".json":
        return json.loads(path.read_bytes())["software"]
    if suffix == ".onnx":
        import onnx_ir

        return onnx_ir.load(path).producer_name
    with safe_open(path, "np") as file:  # a latent may have any name
        return json.loads(file.metadata()[SOFTWARE])["software"]
