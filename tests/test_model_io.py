import io
import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import octavegan
from octavegan import InputError
from octavegan.storage.tensor_files import read_tensors
from tests.helpers import COMMAND, train_tiny


@pytest.fixture
def run(photos):
    return train_tiny(photos, {"method.max_width": 32}, classes=True)


def test_a_seed_is_one_picture_at_any_batch_size_and_in_any_process(run, tmp_path):
    model = octavegan.load(run)
    pictures = model.sample(range(12))
    assert (pictures.shape, pictures.dtype) == ((12, 16, 16, 3), np.uint8)
    assert len(np.unique(pictures, axis=0)) == 12
    for batch in (1, 5):
        assert np.abs(model.sample(range(12), batch=batch) - pictures.astype(int)).max() <= 1
    subprocess.run([*COMMAND, "sample", run.latest, "--seeds=7", "--out=out"], check=True)
    with Image.open("out/seed0007.png") as file:
        assert np.abs(np.asarray(file) - pictures[7].astype(int)).max() <= 1


def test_a_seeds_noise_is_numpys_frozen_stream(run):
    expected = [1.76405235, 0.40015721, 0.97873798]  # RandomState(0), in every NumPy
    assert octavegan.load(run).draw([5, 0])[1, :3].tolist() == pytest.approx(expected)


def test_seeds_take_the_classes_in_turn(run):
    model = octavegan.load(run)
    assert np.array_equal(model.sample([3]), model.sample([3], class_name="warm"))
    assert not np.array_equal(model.sample([3]), model.sample([3], class_name="cold"))


def test_a_run_means_its_best_model_if_it_has_one(run, photos):
    other = train_tiny(photos, seed=1)
    run.best.write_bytes(other.latest.read_bytes())
    assert np.array_equal(octavegan.load(run).sample([0]), octavegan.load(other).sample([0]))


def test_a_model_does_not_reveal_where_its_data_was(run, photos):
    assert str(photos.parent).encode() not in run.latest.read_bytes()


def test_training_leaves_the_callers_random_state_alone(photos):
    before = torch.get_rng_state()
    with torch.no_grad():
        octavegan.load(train_tiny(photos)).sample([0])
    assert torch.equal(torch.get_rng_state(), before)


def test_a_file_that_is_no_model_says_what_it_is(run, tmp_path):
    (tmp_path / "cut").write_bytes(run.latest.read_bytes()[:-10])
    save_file({"x": torch.ones(1)}, "foreign")
    save_file({}, "newer", {"octavegan": json.dumps({"kind": "model", "format_version": 2})})
    cases = {"cut": "cut short", "foreign": "another program", "newer": "Upgrade", "no": "no model"}
    for path, message in (cases | {run.checkpoint: "is a checkpoint"}).items():
        with pytest.raises(InputError, match=message):
            octavegan.load(path)


def test_each_kind_of_bad_model_file_is_told_apart(photos):
    run = train_tiny(photos)
    header, tensors = read_tensors(run.latest, "model")

    def rewritten(header, tensors=tensors):
        save_file(tensors, "bad", {"octavegan": json.dumps(header)})
        return Path("bad").read_bytes()

    torch.save({}, pickled := io.BytesIO())
    future = header["blueprint"] | {"method": {"kind": "future"}}
    for message, contents in [
        ("cut short", run.latest.read_bytes()[:100]),
        ("cut short", b""),
        ("another program's file", pickled.getvalue()),
        ("another program's file", rewritten([1])),
        ("beyond the limit", struct.pack("<Q", 2**60) + b"{}"),
        ("version 2", rewritten(header | {"format_version": 2, "kind": "ensemble"})),
        ("upgrade", rewritten(header | {"blueprint": future})),
        ("cannot use", rewritten(header | {"blueprint": 3})),
        ("do not match", rewritten(header, tensors | {"_extra_state": torch.tensor([9.0, 1.0])})),
        ("finite", rewritten(header, tensors | {"generator.rgb.0.bias": torch.ones(3) / 0})),
    ]:
        Path("bad").write_bytes(contents)
        with pytest.raises(InputError, match=message):
            octavegan.load("bad")
