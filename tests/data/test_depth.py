"""Files with more than 8 bits a channel."""

from pathlib import Path

import av
import numpy as np
import pytest

import octavegan

RAMP = np.linspace(0, 1, 16 * 16 * 3).reshape(16, 16, 3)


def save_deep(path, values):
    """Pillow cannot write 16-bit colour."""
    Path(path).parent.mkdir(exist_ok=True)
    values, codec = values.round().astype(np.uint16), Path(path).suffix[1:]
    layout = ("rgb48" if values.ndim == 3 else "gray16") + ("be" if codec == "png" else "le")
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *values.shape[:2], layout
    packets = encoder.encode(av.VideoFrame.from_ndarray(values, layout)) + encoder.encode()
    Path(path).write_bytes(bytes(packets[0]))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("ramp", [RAMP, RAMP[..., :1]], ids=["colour", "grey"])
def test_sensor_data_in_16_bit_files_is_scaled_as_one_set(ramp, suffix, bits):
    for name, brightness in (("bright", 1), ("dark", 0.05)):
        save_deep(f"set/{name}.{suffix}", (brightness * (2**bits - 1) * ramp).squeeze())
    expected = 255 * np.stack([ramp, 0.05 * ramp])
    assert np.abs(octavegan.inspect("set").pixels - expected).max() <= 1
    as_stored = octavegan.inspect("set", settings={"data.bits": 16}).pixels
    assert np.abs(as_stored - expected / 2 ** (16 - bits)).max() <= 1
