"""Preparing each form of data, beside its library's bare decoding of the same files.

Ours also resizes, hashes and writes the cache, from an empty one. Both are timed in CPU seconds,
so that neither gains by its threads. `python -m benchmarks.sources --scale 10` adds peak memory.
"""

import gzip
import io
import os
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import typer
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_voi_lut

import octavegan
from octavegan.data.sources.demo import demo_source

SIDE = 256
DISTINCT = 60  # pictures, which then repeat


def pictures(count: int, width: int = SIDE, height: int = SIDE) -> Iterator[np.ndarray]:
    """The demo set's drawings, with grain, so that they are as hard to decode as photographs."""
    source, random = demo_source(), np.random.default_rng(0)
    drawn = [np.asarray(source.read(index).resize((width, height))) for index in range(DISTINCT)]
    grainy = [x // 8 * 7 + random.integers(24, size=x.shape, dtype=np.uint8) for x in drawn]
    return (grainy[index % DISTINCT] for index in range(count))


def jpegs(count: int) -> list[bytes]:
    files = [io.BytesIO() for _ in range(DISTINCT)]
    for file, pixels in zip(files, pictures(DISTINCT), strict=True):
        Image.fromarray(pixels).save(file, "JPEG", quality=90)
    # Bytes after the end keep Parquet from storing each picture only once.
    return [files[index % DISTINCT].getvalue() + b"%d" % index for index in range(count)]


def write_labelled(folder: Path, count: int) -> None:
    for index, file in enumerate(jpegs(count)):
        (folder / f"{index}.jpg").write_bytes(file)
    rows = (f"{index}.jpg,{index % 3}\n" for index in range(count))
    (folder / "metadata.csv").write_text("file_name,label\n" + "".join(rows))


def decode_labelled(folder: Path) -> None:
    for path in folder.glob("*.jpg"):
        np.asarray(Image.open(path))


def write_parquet(folder: Path, count: int) -> None:
    images = [{"bytes": file, "path": ""} for file in jpegs(count)]
    table = pa.table({"image": images, "label": np.arange(count) % 3})
    pq.write_table(table, folder / "train.parquet", row_group_size=100)


def decode_parquet(folder: Path) -> None:
    for batch in pq.ParquetFile(folder / "train.parquet").iter_batches(100):
        for row in batch.to_pylist():
            np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])))


def as_dataset(folder: Path) -> object:
    import datasets

    kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(3)}
    info = datasets.DatasetInfo(features=datasets.Features(kinds))
    return datasets.Dataset.from_file(str(folder / "train.arrow"), info)


def write_dataset(folder: Path, count: int) -> None:
    write_parquet(folder, count)
    table = pq.read_table(folder / "train.parquet")
    with pa.ipc.new_stream(folder / "train.arrow", table.schema) as file:
        file.write_table(table)


def decode_dataset(dataset: object) -> None:
    for row in dataset:
        np.asarray(row["image"])


def write_idx(folder: Path, count: int) -> None:
    images = np.stack([pixels[..., 0] for pixels in pictures(count, 28, 28)])
    labels = np.arange(count, dtype=np.uint8) % 3
    for name, array in {"images-idx3": images, "labels-idx1": labels}.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))


def decode_idx(folder: Path) -> None:
    for path in folder.glob("*.gz"):
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)


def write_dicom(folder: Path, count: int) -> None:
    for index, pixels in enumerate(pictures(count, 512, 512)):
        scan = pydicom.Dataset()
        scan.set_pixel_data(pixels[..., 0].astype(np.uint16) * 8, "MONOCHROME2", 16)
        scan.SOPClassUID = pydicom.uid.CTImageStorage
        scan.RescaleSlope, scan.RescaleIntercept = 1, -1024
        scan.WindowCenter, scan.WindowWidth = 0, 2000
        scan.save_as(folder / f"{index}.dcm", enforce_file_format=True)


def decode_dicom(folder: Path) -> None:
    for scan in map(pydicom.dcmread, folder.glob("*.dcm")):
        apply_voi_lut(apply_modality_lut(scan.pixel_array, scan), scan)


def write_video(folder: Path, count: int) -> None:
    """Two seconds of a pan, over and over."""
    scene = next(pictures(1, 1000, 360))
    with av.open(str(clip := folder / "clip"), "w", "mp4") as file:
        stream = file.add_stream("h264", 30, {"preset": "veryfast"}, width=640, height=360)
        for left in range(0, 360, 6):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, left : left + 640].copy())))
        file.mux(stream.encode())
    with av.open(str(folder / "film.mp4"), "w") as film:
        for loop in range(count // 60):
            with av.open(str(clip)) as file:
                if not loop:
                    stream = film.add_stream_from_template(file.streams.video[0])
                for packet in file.demux():
                    if packet.size:
                        shift = round(2 * loop / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        film.mux(packet)
    clip.unlink()


def decode_video(folder: Path) -> None:
    with av.open(str(folder / "film.mp4")) as file:
        for _ in file.decode(video=0):
            pass


class Form(NamedTuple):
    peer_name: str
    count: int
    what: str
    size: int
    write: Callable[[Path, int], None]
    decode: Callable[..., None]
    open: Callable[[Path], object] = Path


JPEGS = f"JPEGs of {SIDE} px"
FORMS = {
    "labels": Form("Pillow", 1000, JPEGS, SIDE, write_labelled, decode_labelled),
    "parquet": Form("PyArrow and Pillow", 1000, JPEGS, SIDE, write_parquet, decode_parquet),
    "dataset": Form("datasets", 1000, JPEGS, SIDE, write_dataset, decode_dataset, as_dataset),
    "idx": Form("gzip and NumPy", 10_000, "images of 28 px", 28, write_idx, decode_idx),
    "dicom": Form("pydicom", 200, "slices of 512 px", 512, write_dicom, decode_dicom),
    "video": Form("PyAV", 1800, "H.264 frames of 640x360", SIDE, write_video, decode_video),
}


def prepare(name: str, data: object) -> None:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, OCTAVEGAN_CACHE=cache):
        octavegan.inspect(data, size=FORMS[name].size, classes=name not in ("dicom", "video"))


def cpu_seconds(work: Callable[[], None]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def peak_megabytes() -> float | None:
    """Of the whole process so far. Only Linux tells it this way."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024 if status.exists() else None


def row(name: str, folder: Path, count: int, rounds: int) -> dict:
    form = FORMS[name]
    data = form.open(folder)
    octavegan.inspect(np.zeros((1, 8, 8), np.uint8))  # the imports are no part of it
    ours = min(cpu_seconds(lambda: prepare(name, data)) for _ in range(rounds))
    peak = peak_megabytes()  # before the peer adds its own
    peer = min(cpu_seconds(lambda: form.decode(data)) for _ in range(rounds))
    mode = f"{count:,} {form.what}; CPU time"
    names = {"name": f"sources/{name}", "mode": mode, "peer_name": form.peer_name}
    return names | {"ours": ours, "peer": peer, "peak_mb": peak}


def measure() -> list[dict]:
    rows = []
    for name, form in FORMS.items():
        with tempfile.TemporaryDirectory() as folder:
            form.write(Path(folder), form.count)
            rows.append(row(name, Path(folder), form.count, rounds=3))
    return rows


def main(scale: int = 1, only: str = "") -> None:
    """Each form is written in one process and measured in another, for the sake of the peak."""
    for name, form in FORMS.items():
        if only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            arguments = Path(folder), scale * form.count
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
                pool.submit(form.write, *arguments).result()
                found = pool.submit(row, name, *arguments, rounds=3 if scale == 1 else 1).result()
        ours, peer = found["ours"], found["peer"]
        times = f"{ours:.2f} s, {form.peer_name} {peer:.2f} s: {ours / peer:.2f}x"
        print(f"{name}: {times}, {found['peak_mb'] or 0:.0f} MB ({found['mode']})")


if __name__ == "__main__":
    typer.run(main)
