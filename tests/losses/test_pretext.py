from functools import partial

import pytest
import torch

import octavegan
from octavegan import InputError
from octavegan.config import parse_assignment
from octavegan.losses.pretext import PatchPosition, Rotation, targets_for
from octavegan.presets import compose
from tests.helpers import noise_images, read_log, step_of, tiny_plan, train_tiny, watched
from tests.reference import tasks as reference

BOTH = {"method.tasks.rotation": True, "method.tasks.position": True}


@pytest.mark.parametrize(
    ("side", "parts", "overlap", "starts", "length"),
    [
        (32, 2, 0, [0, 16], 16),
        (32, 2, 1 / 8, [0, 12], 20),
        (32, 3, 1 / 8, [0, 8, 17], 15),
        (32, 4, 1 / 8, [0, 6, 13, 20], 12),
        (48, 3, 0, [0, 16, 32], 16),
    ],
)
def test_patch_coordinates_in_row_major_order(side, parts, overlap, starts, length):
    task = PatchPosition((1, 1), (parts, parts), overlap)
    coordinates = torch.stack(torch.meshgrid(*[torch.arange(float(side))] * 2, indexing="ij"))
    patches = task.transform(
        coordinates.expand(task.classes, -1, -1, -1), torch.arange(task.classes)
    )
    assert torch.equal(patches[0], coordinates)
    assert patches[1:, :, 0, 0].tolist() == [[top, left] for top in starts for left in starts]
    assert (patches[1:, :, -1, -1] - patches[1:, :, 0, 0] == length - 1).all()


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("grid", [(1, 2), (2, 2), (3, 3), (4, 4)])
def test_patches_are_bilinear_enlargements(grid, overlap):
    task, images = PatchPosition((1, 1), grid, overlap / 8), torch.rand(40, 2, 24, 34).double()
    patch = partial(reference.patch, grid=grid, overlap=overlap)
    expected, labels = reference.posed(images, patch, task.classes)
    assert torch.equal(targets_for(task.classes, 40, torch.tensor(0.7)), labels)
    torch.testing.assert_close(task.transform(images, labels), expected)


def test_rotations():
    images = torch.rand(10, 2, 5, 5)
    expected, labels = reference.posed(images, reference.rotated, 4)
    assert torch.equal(Rotation((1, 1)).transform(images, labels), expected)


def test_a_small_batch_still_meets_every_answer_equally():
    targets = torch.cat([targets_for(5, 3, coin) for coin in torch.arange(0.1, 1, 0.2)])
    assert targets.bincount().tolist() == [3] * 5


def first_gradients(preset, changes=None, disturb=None):
    _, plan = tiny_plan(preset, changes=BOTH | {"method.lr": 1e-30} | (changes or {}))
    step = step_of(plan)
    gradients, _ = watched(step, plan.nets)
    with torch.no_grad():
        for parameter in step.parameters[disturb] if disturb else []:
            parameter.mul_(1.5)
    step(0.5, 1, 0)  # not one with a lazy penalty
    names = {parameter: name for name, parameter in plan.nets.named_parameters()}
    parts = {net: [names[p] for p in group] for net, group in step.parameters.items()}
    parts["heads"] = [name for name in parts["d"] if "tasks." in name]
    return {k: torch.cat([gradients[n].flatten() for n in part]) for k, part in parts.items()}


@pytest.mark.parametrize(
    "preset", ["gan-resnet", "pggan", "pggan-cifar10", "lapgan", "octave-scratch"]
)
def test_the_critic_learns_tasks_from_reals_only_and_the_generator_gets_their_gradient(preset):
    usual, with_other_fakes = first_gradients(preset), first_gradients(preset, disturb="g")
    assert usual["heads"].any()
    assert torch.equal(usual["heads"], with_other_fakes["heads"])
    assert not torch.allclose(usual["d"], with_other_fakes["d"])
    for task, d_weight in (("rotation", 1.0), ("position", 0.5)):
        unweighted = first_gradients(preset, {f"method.tasks.{task}_weights": (d_weight, 0)})
        assert torch.equal(usual["d"], unweighted["d"])
        assert not torch.allclose(usual["g"], unweighted["g"])


@pytest.mark.parametrize("preset", ["pggan-lsgan", "lapgan-lsun"])
def test_a_task_is_logged_from_the_first_stage_that_is_large_enough(preset):
    log = read_log(train_tiny(noise_images(6), BOTH, preset=preset, size=16, batch=3))
    assert all("accuracy/rotation" in line for line in log)
    assert {line["stage"] for line in log if "accuracy/position" in line} == {"8x8", "16x16"}


@pytest.mark.parametrize(
    ("preset", "size", "changes", "reason"),
    [
        ("ssgan", "48x32", {}, "square --size"),
        ("pggan", "48x32", {"method.tasks.rotation": True}, "square --size"),
        ("sscgan", 8, {"method.tasks.grid": "4x4"}, "under 4 pixels"),
        ("sscgan", 8, {"method.tasks.grid": "8x1", "method.tasks.overlap": 0.4}, "the same"),
        ("sscgan", 32, {"method.tasks.grid": "1x1"}, "whole image"),
        ("pggan", None, {"method.tasks.position": True}, "under 4 pixels"),
    ],
)
def test_a_task_that_cannot_work_is_refused(preset, size, changes, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        octavegan.train(noise_images(2, 4), preset=preset, size=size, settings=changes)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "grid"), [("1x2", (1, 2)), ("3 × 3", (3, 3)), ("4", (4, 4)), ("1,2", (1, 2))]
)
def test_grids_as_people_type_them(text, grid):
    changes = dict([parse_assignment(f"method.tasks.grid={text}")])
    assert compose("sscgan", changes=changes).method.tasks.grid == grid
