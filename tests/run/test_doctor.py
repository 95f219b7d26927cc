import sys

import pytest

from octavegan.run import doctor
from octavegan.training.compile.background import Compiler
from octavegan.training.step import Step

NO_COMPILER = "raise RuntimeError('No working C++ compiler found')"


@pytest.fixture(autouse=True)
def without_a_compiler(monkeypatch, tmp_path):
    compiler = Compiler([sys.executable, "-c", NO_COMPILER], tmp_path / "compiled")
    monkeypatch.setattr(doctor, "compiler_for", lambda method, setup: compiler)


def test_doctor_reports_each_route_and_what_to_change(command):
    status, out, _ = command("doctor --device cpu")
    lines = {line.split()[0]: line for line in out.splitlines()}
    assert status == 0
    assert "torch 2." in lines["Versions:"]
    assert "float" in lines["Precision:"]
    assert " ms" in lines["eager"]
    assert "No working C++ compiler" in lines["compiled"]
    assert out.endswith("quicker with a C++ compiler.\n")


def test_doctor_fails_with_the_traceback_if_training_does(command, monkeypatch):
    def fail(*_):
        raise RuntimeError("a broken kernel")

    monkeypatch.setattr(Step, "run_phase", fail)
    status, out, _ = command("doctor --device cpu")
    assert status == 1
    assert "Versions:" in out
    assert "RuntimeError: a broken kernel" in out
