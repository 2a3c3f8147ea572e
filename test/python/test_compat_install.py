"""Tests install(), python -m tote.compat, and the modules that they offer."""

import os
import subprocess
import sys

import pytest
from libraries import ON_TOTE, run

from tote.compat._finder import MODULES

WORKERS = """
import multiprocessing, sys
{start}
def variant():
    import fbgemm_gpu
    return fbgemm_gpu.__variant__
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(variant), sys.argv[1:])
"""


@pytest.fixture
def other_fbgemm(tmp_path):
    """Returns a path on which a package of that name is installed."""
    (tmp_path / "site/fbgemm_gpu").mkdir(parents=True)
    (tmp_path / "site/fbgemm_gpu/__init__.py").write_text("__variant__ = 'other'")
    (tmp_path / "site/fbgemm_gpu/sll.py").touch()
    return os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))


def test_install_shadows_fbgemm_and_offers_every_module(other_fbgemm):
    code = f"""
import importlib, pytest, tote.compat
tote.compat.install()
import fbgemm_gpu, torch
tote.compat.install()
assert fbgemm_gpu.__variant__ == "tote"
assert torch.ops.fbgemm.asynchronous_complete_cumsum(torch.tensor([2, 3])).tolist() == [0, 2, 5]
objects = {{}}
for path in filter(None, {list(MODULES)}):
    module = importlib.import_module("fbgemm_gpu." + path)
    for name in module.__all__:
        assert objects.setdefault(name, getattr(module, name)) is getattr(module, name), name
from fbgemm_gpu.split_table_batched_embeddings_ops import *
assert OptimType.EXACT_SGD and IntNBitTableBatchedEmbeddingBagsCodegen
with pytest.raises(ModuleNotFoundError, match="tote.compat lacks it"):
    import fbgemm_gpu.sll
"""
    run(sys.executable, "-c", code, PYTHONPATH=other_fbgemm)


def test_install_after_fbgemm_is_an_error(other_fbgemm):
    command = [sys.executable, "-c", "import fbgemm_gpu, tote.compat; tote.compat.install()"]
    environment = {**os.environ, "PYTHONPATH": other_fbgemm}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "FBGEMM is already imported, from" in done.stderr


def test_install_reaches_spawned_workers(tmp_path, other_fbgemm):
    start = "if __name__ == '__main__': import tote.compat; tote.compat.install()"
    (tmp_path / "main.py").write_text(WORKERS.format(start=start))
    assert run(sys.executable, tmp_path / "main.py", PYTHONPATH=other_fbgemm) == "tote []\n"


def test_the_runner_reaches_any_child(other_fbgemm):
    child = "import fbgemm_gpu, tote.compat; tote.compat.install(); print(fbgemm_gpu.__variant__)"
    parent = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
    assert run(*ON_TOTE, "-c", parent, PYTHONPATH=other_fbgemm) == "tote\n"


def test_the_runner_keeps_arguments_options_and_status(tmp_path):
    (tmp_path / "a b.py").write_text("import sys; print(__debug__, sys.argv[1:]); sys.exit(7)")
    command = [sys.executable, "-O", "-m", "tote.compat", tmp_path / "a b.py", "-m", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "False ['-m', '--help']\n")


@pytest.mark.parametrize(("arguments", "status"), [([], 2), (["--what"], 2), (["--help"], 0)])
def test_usage(arguments, status):
    done = subprocess.run([*ON_TOTE, *arguments], capture_output=True, text=True)
    assert done.returncode == status
    assert (done.stderr if status else done.stdout).startswith("usage:")
