"""Several processes on the CPU, on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

import octavegan
from octavegan import InputError, Run
from octavegan.distributed import launch
from octavegan.distributed.group import ProcessGroup
from tests.helpers import (
    TINY_FLAGS,
    dino_folder,
    drawings,
    read_log,
    state_of,
    take_steps,
    tiny_settings,
    train_tiny,
)
from tests.training.test_accumulation import CASES, exact_step, without_batch_statistics

ROOT = Path(__file__).parents[2]
ENDLESS = [
    "--set=train.mode=eager",
    "--device=cpu",
    "--size=4",
    "--images=100000000",
    "--set=checkpoint.seconds=0.5",
]


def member(rank, arguments, **options):
    place = {launch.RENDEZVOUS: str(Path("the store").resolve()), "GLOO_SOCKET_IFNAME": "lo"}
    place |= {"RANK": str(rank), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, *arguments], env=os.environ | place, **options)


def record_steps():
    """Run by each process: keeps every batch that it was given, and where that took it."""
    without_batch_statistics(pytest.MonkeyPatch())
    dino_folder()  # now, since transformers saves on rank 0 alone
    with launch.init_distributed(None, "cpu") as ranks:
        for case in CASES:
            splits = ranks.rank and case in ("lapgan", "octave", "projected")
            step, batches = exact_step(case, ranks=ranks, micro_batch=2 if splits else None), []
            for phase, run in step.eager.items():

                def keeping(inputs=step.inputs[phase], run=run, batches=batches):
                    batches.append(tree_map(torch.clone, inputs._asdict()))
                    run()

                step.runners[phase] = keeping
            take_steps(step, 3)
            torch.save([batches, state_of(step)], f"{case}.{ranks.rank}")


def test_two_ranks_take_the_step_of_one_process_on_the_joined_batch(monkeypatch):
    """The second rank also accumulates, as it would after running out of memory."""
    code = "from tests.training.test_distributed import record_steps; record_steps()"
    assert [process.wait() for process in [member(r, ["-c", code]) for r in (0, 1)]] == [0, 0]
    without_batch_statistics(monkeypatch)
    for case in CASES:
        (first, state), (second, other) = (torch.load(f"{case}.{rank}") for rank in (0, 1))
        torch.testing.assert_close(state, other, rtol=0, atol=0)
        step, pairs = exact_step(case), zip(first, second, strict=True)
        for phase, run in step.eager.items():

            def joined(inputs=step.inputs[phase], run=run, pairs=pairs):
                a, b = next(pairs)
                assert torch.equal(inputs.pixels[0::2], a["pixels"])
                assert torch.equal(inputs.pixels[1::2], b["pixels"])
                for name, draw in inputs.random.items():
                    assert not torch.equal(a["random"][name], b["random"][name])
                    if draw.ndim:
                        draw[0::2], draw[1::2] = a["random"][name], b["random"][name]
                run()

            step.runners[phase] = joined
        take_steps(step, 3)
        # With β₁ = 0 the optimisers' means are the last gradients.
        torch.testing.assert_close(state, state_of(step), rtol=1e-5, atol=1e-7)


def test_a_run_moves_between_numbers_of_processes(photos, capsys):
    run = train_tiny(np.array(octavegan.inspect(photos).pixels), gpus=2, batch=None, images=64)
    assert "on 2 × cpu" in capsys.readouterr().err
    octavegan.resume(run, images=32)
    octavegan.resume(run, images=36, gpus=3, device="cpu")
    assert "batch 18" in capsys.readouterr().err
    scored = [line["images"] for line in read_log(run) if "quick_score" in line]
    assert scored == [16, 32, 64, 96, 132]
    assert "RANK" not in os.environ


def test_torchrun_trains_the_default_recipe_in_micro_batches_and_one_rank_speaks():
    np.save("data.npy", drawings()[:60])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    flags = [
        "--out=run",
        "--images=48",
        "--batch=8",
        "--micro-batch=2",
        "--device=cpu",
        "--size=16",
    ]
    flags += [f"--set={name}={value}" for name, value in tiny_settings("octave").items()]
    command = [*torchrun, "--local-addr=127.0.0.1", "-m", "octavegan", "train", "data.npy", *flags]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=loopback, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "run\n"), done.stderr
    assert done.stderr.count("on 2 × cpu") == done.stderr.count("batch 8 (2 at a time)") == 1
    last = read_log(Run(Path("run")))[-1]
    assert (last["images"], {"moment_gap", "pair_gap"} <= last.keys()) == (48, True)


def test_impossible_groups_are_refused(photos, monkeypatch):
    with pytest.raises(InputError, match="--batch 6"):
        train_tiny(photos, gpus=2, batch=5)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=r"2 CUDA GPUs .* finds 1"):
        train_tiny(photos, gpus=2, device="auto")
    assert not Path("runs").exists()


def started(rank):
    arguments = ["train", "photos", "--out=run", *ENDLESS, *TINY_FLAGS]
    quick = "launch.HEARTBEAT_TIMEOUT /= 5; launch.GRACE_SECONDS = 5"
    code = (
        f"from octavegan import cli; from octavegan.distributed import launch; {quick}; cli.main()"
    )
    return member(rank, ["-c", code, *arguments], stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("victim", "number", "status", "message"),
    [
        (0, signal.SIGKILL, 1, "has stopped or cannot be reached"),
        (1, signal.SIGSTOP, 1, "has stopped or cannot be reached"),  # as a machine that hangs
        (1, signal.SIGTERM, 143, "Stopped and saved"),
    ],
)
def test_when_one_rank_ends_so_does_the_other_and_the_run_resumes(
    photos, victim, number, status, message
):
    processes, run = [started(0), started(1)], Run(Path("run"))
    try:
        while len(read_log(run) if run.log.exists() else []) < 2:
            assert processes[0].poll() is None
            time.sleep(0.1)
        processes[victim].send_signal(number)
        said = processes[1 - victim].communicate(timeout=60)[1]
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert (processes[1 - victim].returncode, message in said) == (status, True), said
    assert "Traceback" not in said
    assert read_log(octavegan.resume(run, images=16))[-1]["images"] > 16


def test_a_helper_that_cannot_start_ends_the_run(photos, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(octavegan.TrainingError, match="failed to start"):
        train_tiny(photos, gpus=2)


def test_a_value_that_one_process_lacks_is_the_mean_of_the_rest(monkeypatch):
    monkeypatch.setattr(ProcessGroup, "gather", lambda ranks, own: [own, {"loss": 3.0}])
    assert ProcessGroup(world_size=2).means({"loss": 1.0, "penalty": 5.0}) == {
        "loss": 2,
        "penalty": 5,
    }
