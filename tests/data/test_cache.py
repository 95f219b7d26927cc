"""The cache never changes a result, and stays within its limit."""

import errno
import gc
import hashlib
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import octavegan
from octavegan import InputError
from octavegan.data import build, cache, cache_entry, cache_size
from octavegan.data.imageset import DataSettings
from octavegan.storage.image_files import write_image

ROOT = Path("cache")


def pixels(data, **flags):
    """A copy, so that nothing is left in use."""
    copy = np.array(octavegan.inspect(data, **flags).pixels)
    gc.collect(0)
    return copy


def cached_sizes():
    return sorted(path.name.split("-")[1] for path in ROOT.rglob("*.rgb"))


@contextmanager
def failing(monkeypatch, folder, number):
    real = Path.open

    def unsteady(path, *arguments, **keywords):
        if path.parent.name == folder:
            raise OSError(number, os.strerror(number))
        return real(path, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", unsteady)
        yield


@pytest.mark.parametrize("number", [errno.EIO, errno.EACCES, errno.ESTALE])
def test_a_passing_error_is_not_remembered(photos, monkeypatch, number):
    for index in range(7):  # the most, so that they decide the size
        Image.new("RGB", (32, 32), index).save(photos / "warm" / f"{index}.png")
    with failing(monkeypatch, "warm", number):
        assert pixels(photos).shape == (6, 16, 16, 3)
    assert pixels(photos).shape == (13, 32, 32, 3)
    assert len(pixels(photos, size=16)) == 13


def test_own_output_does_not_stand_in_for_images_that_cannot_be_read(photos, monkeypatch):
    write_image(photos / "sample.png", np.zeros((16, 16, 3), np.uint8))
    shutil.rmtree(photos / "cold")
    with failing(monkeypatch, "warm", errno.EIO), pytest.raises(InputError, match="by octavegan"):
        octavegan.inspect(photos)


def test_a_lasting_error_does_not_cost_a_decoding_each_time(photos, monkeypatch):
    (photos / "gone.png").symlink_to("nowhere")
    first = pixels(photos)
    monkeypatch.delattr(build, "decode")
    assert np.array_equal(pixels(photos), first)


DAMAGE = {
    "zeros": lambda data: bytes(len(data)),
    "empty": lambda data: b"",
    "one bit": lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:],
    "other JSON": lambda data: b"{}",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("always_hashed", [0, 2**20])
def test_damage_to_any_file_is_noticed(photos, damage, always_hashed, monkeypatch):
    monkeypatch.setattr(cache_entry, "ALWAYS_HASHED_BYTES", always_hashed)
    first = octavegan.inspect(photos)
    expected, files = np.array(first.pixels), sorted(ROOT.glob("data/*/*"))
    assert len(files) == 4
    for path in files:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
        again = octavegan.inspect(photos)
        assert np.array_equal(again.pixels, expected)
        assert again.manifest == first.manifest


def test_the_order_of_requests_does_not_matter(monkeypatch):
    Path("cut").mkdir()
    for index, each in enumerate(np.random.default_rng(0).integers(256, size=(3, 12, 20, 2))):
        Image.fromarray(each.astype(np.uint8)).save(f"cut/{index}.png")
    changes = [{"channels": 3}, {}, {"channels": 1}, {"fit": "pad"}, {"resample": "nearest"}]
    changes += [{"version": 1}, {"bits": 4}]
    requests = [DataSettings(size=8, **change) for change in changes]
    shared = [np.array(cache.prepare_any("cut", request).pixels) for request in requests]
    for index, request in enumerate(requests):
        monkeypatch.setenv("OCTAVEGAN_CACHE", f"apart{index}")
        assert np.array_equal(cache.prepare_any("cut", request).pixels, shared[index])


@pytest.mark.parametrize("bits", [None, 12])
def test_a_stored_run_whose_data_has_gone_finds_its_first_entry(tmp_path, bits):
    location, rows = str(tmp_path / "gone"), np.arange(96, dtype=np.uint8).reshape(2, 4, 4, 3)
    folder = ROOT / "data" / hashlib.sha256(ascii(location).encode()).hexdigest()[:24]
    folder.mkdir(parents=True)
    digest = hashlib.sha256(b"".join(hashlib.sha256(row).digest() for row in rows)).hexdigest()
    manifest = {"names": ["a", "b"], "classes": [None, None], "grey": False, "digest": digest}
    manifest |= {"skipped": [], "notes": {}, "ignored": {}, "bits": 12}
    (folder / "v1.abc-4x4.json").write_text(json.dumps(manifest))
    (folder / "v1.abc-4x4.rgb").write_bytes(rows.tobytes())
    found = cache.prepare(DataSettings(version=1, source=location, size=4, bits=bits), "abc")
    assert np.array_equal(found.pixels, rows)
    assert found.reading()["bits"] == 12


def test_the_least_recently_used_goes_first(photos, monkeypatch):
    for size in (30, 31, 32):  # about 35 kB each
        pixels(photos, size=size)
    for age, path in enumerate(sorted(ROOT.glob("data/*/*"), reverse=True), 1):
        os.utime(path, (1000 - age, 1000 - age))
    pixels(photos, size=30)
    monkeypatch.setenv("OCTAVEGAN_CACHE_GB", "0.00012")
    pixels(shutil.move(photos, "renamed"), size=33)
    assert cached_sizes() == ["30x30", "32x32", "33x33"]


def test_clearing_spares_what_is_in_use_and_what_is_not_the_caches(photos, command):
    name = "0123456789abcdef" + "0" * 8
    own = [f"features/{name}.safetensors", f"compiled/{name}/4x4/phase0.json"]
    own += ["downloads/stl10_binary.tar.gz", "downloads/.cifar-10-python.tar.gz.partial"]
    others = ["data/holiday/1.rgb", "features/mine.safetensors", "downloads/a.tar.gz", "a.txt"]
    for path in (ROOT / name for name in own + others):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(1000))
    pixels(photos, size=8)
    in_use = octavegan.inspect(photos)
    said = command("cache")[1]
    assert "downloaded data sets: 2.0 kB in 2 items" in said
    assert "decoded images: 1" in said

    with FileLock(ROOT / f"{own[0]}.lock"):
        assert "in use" in command("cache --clear")[1]
    assert [(ROOT / path).exists() for path in own] == [True, False, False, False]
    assert [path.stat().st_size for path in ROOT.rglob("v2*.rgb")] == [9216]
    del in_use
    assert "holds 0.0 kB" in command("cache --clear")[1]
    assert all((ROOT / path).exists() for path in others)


def test_a_process_holds_its_files_until_it_is_killed():
    (folder := ROOT.resolve() / "compiled" / ("a" * 24)).mkdir(parents=True)
    code = "import sys, pathlib; from octavegan.data import cache_size as c\n"
    code += "c.hold(pathlib.Path(sys.argv[1]), c); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder], **pipes) as holder:
        holder.stdout.readline()
        cache_size.clear()
        assert folder.exists()
        holder.kill()
    cache_size.clear()
    assert not folder.exists()


def test_a_limit_that_is_no_number(photos, monkeypatch):
    monkeypatch.setenv("OCTAVEGAN_CACHE_GB", "lots")
    with pytest.raises(InputError, match="number of gigabytes"):
        octavegan.inspect(photos)
