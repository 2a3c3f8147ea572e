"""Runs one program on Tote and on FBGEMM, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

PROGRAMS = Path(__file__).parent / "programs"
ON_TOTE = [sys.executable, "-m", "tote.compat"]


def run(*command, **variables):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **variables}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def on_tote(folder, program, *arguments):
    run(*ON_TOTE, PROGRAMS / program, folder / "tote.pt", *arguments)
    seen = torch.load(folder / "tote.pt")
    assert seen.pop("library") == "tote"
    return seen


def fbgemm_python():
    return os.environ.get("TOTE_FBGEMM_PYTHON") or pytest.skip("TOTE_FBGEMM_PYTHON is not set")


def on_fbgemm(folder, program, *arguments):
    run(fbgemm_python(), PROGRAMS / program, folder / "fbgemm.pt", *arguments)
    seen = torch.load(folder / "fbgemm.pt")
    assert seen.pop("library") == "cpu"
    return seen


def assert_agree(ours, theirs, where, tolerance=2e-5):
    """Asserts that floats agree within rounding, and all else exactly."""
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs), where
        for key in theirs:
            assert_agree(ours[key], theirs[key], f"{where}[{key!r}]", tolerance)
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_agree(*pair, f"{where}[{index}]", tolerance)
    elif isinstance(theirs, torch.Tensor):
        most = max(tolerance, torch.finfo(theirs.dtype).eps) if theirs.is_floating_point() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=most, atol=most, msg=lambda m: f"{where}: {m}"
        )
    else:
        assert ours == theirs, where
