"""Eager, traced and compiled steps must be the same step."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from octavegan.run import compile_worker
from octavegan.run.compile_worker import compiler_for
from octavegan.training.compile import modes, trace
from octavegan.training.compile.background import Compiler
from octavegan.training.compile.modes import ExecutionMode
from octavegan.utils.devices import pick_dtype
from tests.helpers import (
    COMMAND,
    TINY_FLAGS,
    relative_error,
    setup_of,
    state_of,
    step_of,
    take_steps,
    tiny_plan,
)
from tests.methods.test_ablation import ROWS
from tests.training.toy import toy_plan

CPU = torch.device("cpu")
BOTH_TASKS = {"method.tasks.rotation": True, "method.tasks.position": True}
AUGMENTED = {"method.augment": ["colour", "shift", "cutout"]}
MODERN = {"method.loss.kind": "relativistic", "method.gamma": 1}
PLANS = {
    "pggan": lambda: tiny_plan(size=8, classes=("a", "b"))[1],
    "lsgan": lambda: tiny_plan("pggan-lsgan", size=8)[1],
    "simultaneous": lambda: tiny_plan("pggan-cifar10", size=8)[1],
    "pggan-tasks": lambda: tiny_plan("pggan-cifar10", size=8, changes=BOTH_TASKS)[1],
    "lapgan": lambda: tiny_plan("lapgan", size=14, classes=("a", "b"))[1],
    "lapgan-lsun": lambda: tiny_plan("lapgan-lsun", size=8)[1],
    "ss-sscgan": lambda: tiny_plan("ss-sscgan", size=8, changes={"method.critic_steps": 2})[1],
    "octave": lambda: tiny_plan("octave", 8, ("a", "b"), changes=BOTH_TASKS | AUGMENTED)[1],
    "row-a": lambda: tiny_plan(size=8, changes=ROWS["a"] | {"method.critic_steps": 2})[1],
    "row-e-star": lambda: tiny_plan(size=8, changes=ROWS["e-star"])[1],
    "r1": lambda: tiny_plan("pggan", size=8, changes=MODERN | AUGMENTED)[1],
    "toy": toy_plan,
    "fp16": lambda: tiny_plan("octave-scratch", size=8, dtype=torch.float16)[1],
}


def outcome(name, mode, device="cpu"):
    step = step_of(PLANS[name](), device=device)
    chosen = ExecutionMode(mode, torch.device(device))(step, lambda one_step: 0)
    take_steps(step, 4)
    return chosen, state_of(step), step.pop_stats()


@pytest.fixture
def uncompiled(monkeypatch):
    """The traced graphs run as they are."""
    monkeypatch.setattr(trace, "inductor", lambda graph, examples: graph)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", PLANS)
def test_the_traced_step_equals_eager(name):
    chosen, *traced = outcome(name, "compiled")
    assert chosen == "compiled"
    torch.testing.assert_close(traced, list(outcome(name, "eager")[1:]), rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_compiled_step_equals_eager():
    chosen, *compiled = outcome("toy", "compiled")
    assert chosen == "compiled"
    torch.testing.assert_close(compiled, list(outcome("toy", "eager")[1:]), rtol=1e-3, atol=1e-4)


def bf16_gradient_error(mode, device):
    """Of the fast step against fp32 eager. With β₁ = 0, Adam's means are the last gradients."""
    gradients = []
    for dtype, how in ((torch.bfloat16, mode), (torch.float32, "eager")):
        step = step_of(tiny_plan(size=8, dtype=dtype)[1], device=device)
        assert mode in ExecutionMode(how, step.device)(step, lambda one_step: 0) or how == "eager"
        take_steps(step, 1)
        gradients.append([t for name, t in step.optimizer_state().items() if ".mean." in name])
    return relative_error(*gradients)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.skipif(pick_dtype("auto", CPU) != torch.bfloat16, reason="this CPU trains in fp32")
def test_the_compiled_bf16_step_stays_close_to_fp32():
    assert bf16_gradient_error("compiled", "cpu") < 0.15


def test_a_lazy_phase_runs_at_its_interval_and_counts_its_reals():
    step = step_of(toy_plan())
    assert [step(0.0, steps, 0) for steps in range(4)] == [8, 4, 4, 8]
    assert step.optimizers["d"].steps[0] == 6
    assert step.optimizers["g"].steps[0] == 4


def test_draws_differ_by_step_and_by_name_but_not_by_history():
    step = step_of(PLANS["pggan"]())
    (inputs,) = step.inputs.values()

    def latents(steps):
        step(0.0, steps, 0)
        return inputs.random["d.z"].clone()

    first = latents(5)
    assert not torch.equal(first, inputs.random["g.z"])
    assert not torch.equal(first, latents(6))
    assert torch.equal(first, latents(5))


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("seconds", "expected"), [(60, "eager"), (3600, "compiled")])
def test_only_a_long_stage_is_compiled(seconds, expected):
    assert ExecutionMode("auto", CPU)(step_of(toy_plan()), lambda one_step: seconds) == expected


def test_a_failed_capture_is_announced_once_and_leaves_no_mark(monkeypatch, capsys):
    def fail(step, runner, pool):
        runner()
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr(modes, "CudaGraphRunner", fail)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    accelerator, step = ExecutionMode("graph", torch.device("cuda")), step_of(toy_plan())
    assert [accelerator(step, lambda one_step: 0) for _ in range(2)] == ["eager", "eager"]
    assert capsys.readouterr().err.count("the driver is too old") == 1
    take_steps(step, 4)
    torch.testing.assert_close(state_of(step), outcome("toy", "eager")[1], rtol=0, atol=0)


def test_a_machine_without_a_compiler_still_trains(photos, tmp_path):
    bare = {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    flags = ["--size=8", "--images=64", "--device=cpu", "--set=train.mode=compiled", *TINY_FLAGS]
    done = subprocess.run(
        [*COMMAND, "train", photos, *flags], env=os.environ | bare, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Compiling is not possible here") == 1
    assert "8x8: batch 16, eager" in done.stderr


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_training_goes_on_while_another_process_compiles_and_the_result_is_cached():
    def begin():
        config, plan = tiny_plan("lapgan", size=8)
        compiler = compiler_for(config.method, setup_of(8, batch=8))
        accelerator, step = ExecutionMode("auto", CPU, compiler), step_of(plan)
        assert accelerator(step, lambda one_step: 3600) == "eager"
        return accelerator, step

    (accelerator, step), (_, plain) = begin(), tiny_plan("lapgan", size=8)
    take_steps(step, 2)
    assert accelerator.compile_job.process.wait() == 0
    accelerator.poll(step)
    assert accelerator.name == "compiled"
    take_steps(step, 2)
    take_steps(plain := step_of(plain), 2)
    take_steps(plain, 2)
    torch.testing.assert_close(state_of(step), state_of(plain), rtol=1e-3, atol=1e-5)

    accelerator, step = begin()
    assert accelerator.compile_job.process is None
    accelerator.poll(step)
    assert accelerator.name == "compiled"


def test_compiled_code_is_shared_between_runs_but_not_across_an_edit(tmp_path, monkeypatch):
    package = shutil.copytree(compile_worker.PACKAGE, tmp_path / "package")
    monkeypatch.setattr(compile_worker, "PACKAGE", package)
    method, setup = tiny_plan()[0].method, setup_of(8, ("a", "b"))
    first = compiler_for(method, setup).cache
    assert compiler_for(method, replace(setup_of(8, ("c", "d")), minutes=3)).cache == first
    assert compiler_for(method, replace(setup, batch=2)).cache != first
    with (package / "methods" / "pggan" / "networks.py").open("a") as source:
        source.write("\n")
    assert compiler_for(method, setup).cache != first


def test_a_compiler_that_fails_in_the_background_is_announced(tmp_path, capsys):
    failing = Compiler([sys.executable, "-c", "raise SystemExit('no Triton')"], tmp_path)
    accelerator, step = ExecutionMode("auto", CPU, failing), step_of(toy_plan())
    accelerator(step, lambda one_step: 3600)
    accelerator.compile_job.process.wait()
    accelerator.poll(step)
    assert accelerator.name == "eager"
    log = capsys.readouterr().err.partition("goes on without it: see ")[2].strip()
    assert Path(log).read_text() == "no Triton\n"
