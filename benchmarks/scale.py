"""How preparation and training grow with the number of images: `python -m benchmarks.scale`.

It writes zips of distinct 32 px JPEGs, and reads each command's peak memory. It needs Linux.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import typer
from PIL import Image


def write_zip(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(count):
            image = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
            image.resize((32, 32)).save(file := io.BytesIO(), "JPEG")
            archive.writestr(f"{index % 10}/{index}.jpg", file.getvalue())


def measured(folder: str, *arguments: str) -> str:
    began, environment = time.monotonic(), os.environ | {"OCTAVEGAN_CACHE": folder}
    command = [sys.executable, "-m", "octavegan", *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise RuntimeError(f"{arguments[0]} failed")
    return f"{arguments[0]} {time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main(images: int = 600_000) -> None:
    """Training has tiny nets and sees so many `images`, which should cover the larger set."""
    flags = [
        "--preset",
        "pggan-quick",
        "--batch",
        "512",
        "--set",
        "method.max_width=4",
        "--device",
        "cpu",
    ]
    flags += ["--images", str(images), "--set", "method.total_images=1"]
    for count in (50_000, 500_000):
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child starts out as large as its parent.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_zip, Path(folder) / "data.zip", count).result()
            lines = (
                measured(folder, "inspect", "data.zip"),
                measured(folder, "train", "data.zip", *flags),
            )
        print(f"{count:,} images: {'; '.join(lines)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
