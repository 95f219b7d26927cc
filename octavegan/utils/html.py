"""Text and pictures as HTML that stands alone, for reports and notebooks."""

import base64
import html
import io

from PIL import Image


def pre(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def image(picture: Image.Image) -> str:
    return f'<img src="{data_url(picture)}" style="image-rendering: pixelated; max-width: 100%">'


def data_url(picture: Image.Image, lossless: bool = False) -> str:
    picture.save(encoded := io.BytesIO(), "WEBP", quality=92, method=0, lossless=lossless)
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
