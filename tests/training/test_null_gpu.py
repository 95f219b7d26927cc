"""Runs null_gpu_cases.py on a stub CUDA driver, as docs/speed.md describes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCHER = os.environ.get("OCTAVEGAN_NULL_GPU", "")
CASES = Path(__file__).with_name("null_gpu_cases.py")


@pytest.mark.skipif(not LAUNCHER, reason="OCTAVEGAN_NULL_GPU names no stub CUDA driver")
@pytest.mark.parametrize(
    ("sm", "mib", "chosen"), [(75, 3500, "not on_8_gb"), (86, 7400, "on_8_gb")], ids=["4GB", "8GB"]
)
def test_the_cuda_path_fits_and_makes_no_illegal_call(sm, mib, chosen, pytestconfig):
    card = [LAUNCHER, f"--sm={sm}", f"--mib={mib}"]
    done = subprocess.run(
        [*card, sys.executable, "-m", "pytest", "-q", CASES, "-k", chosen, "--durations=0"],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
