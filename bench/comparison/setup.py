"""The peers, their Python environments, and the build of libtote."""

import functools
import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Each FBGEMM release loads under one PyTorch release only.
_TORCH_FOR_FBGEMM = {"1.8.0": "2.13.*", "1.9.0": "2.14.*"}


@dataclass(frozen=True)
class Peer:
    family: str
    fbgemm_version: str  # names its Python environment
    variants: tuple[Mapping[str, str], ...] = ({},)  # variables to try; the fastest counts


PEERS = {
    # 1.9's row-wise Adagrad is several times slower than 1.8's, so the older release stays a peer.
    "fbgemm-1.8": Peer("fbgemm", "1.8.0"),
    "pytorch": Peer("pytorch", "1.9.0"),
    "fbgemm-1.9": Peer("fbgemm", "1.9.0", ({}, {"FBGEMM_FORCE_AUTOVEC": "1"})),
    "no-prefetch": Peer("tote", "1.9.0"),
}


def _set_up(script: str, *arguments: str) -> Path:
    """Runs a script over scripts/setup.sh, and returns the path that it prints."""
    command = ["bash", "-euc", f'source "$0"; {script}', f"{ROOT}/scripts/setup.sh", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)  # It has said why.
    return Path(result.stdout.removesuffix("\n"))


def build_library(with_plugins: bool = False) -> Path:
    build = 'to=$(tote_build_folder bench); for target; do tote_build "$to" "$target"; done'
    targets = ("tote", "tote_plugins") if with_plugins else ("tote",)
    folder = _set_up(f'tote_need_build_tools; {build}; printf "%s\\n" "$to"', *targets)
    return folder / "lib/libtote.so"


def compile_limits() -> Path:
    """The bare loops as a library for this very CPU, kept under a hash of its source and macros."""
    command = [
        *shlex.split(os.environ.get("CC", "cc")),
        "-O2",
        "-march=native",
        "-fopenmp",
        "-fPIC",
    ]
    folder = ROOT / "bench/comparison/limits"
    source = subprocess.check_output([*command, "-E", "-dD", "-P", "bare.c"], cwd=folder)
    path = _set_up("tote_cache_folder") / f"limits-{hashlib.sha256(source).hexdigest()[:16]}.so"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-shared", "bare.c", "-o", unfinished], cwd=folder, check=True)
        unfinished.rename(path)
    return path


def stage_package(library: Path, folder: str) -> None:
    _set_up('tote_stage_package "$@"', sys.executable, str(library), folder)


def _installed_fbgemm(python: str) -> str:
    probe = "import importlib.metadata as m, cffi; print(m.version('fbgemm-gpu-cpu'))"
    try:
        return subprocess.check_output([python, "-c", probe], text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        sys.exit(
            f"compare: {python}, in TOTE_PEER_PYTHON, is no Python with fbgemm-gpu-cpu and cffi"
        )


@functools.cache
def interpreter(fbgemm_version: str) -> str:
    """A Python with this release: one that TOTE_PEER_PYTHON lists, else a private one."""
    for python in filter(None, os.environ.get("TOTE_PEER_PYTHON", "").split(os.pathsep)):
        if _installed_fbgemm(python) == fbgemm_version:
            return python
    torch = _TORCH_FOR_FBGEMM[fbgemm_version]
    packages = (f"fbgemm-gpu-cpu=={fbgemm_version}", f"torch=={torch}", "numpy", "cffi")
    return str(_set_up('tote_venv "$@"', f"fbgemm-{fbgemm_version}", *packages) / "bin/python")


def torchrec_site() -> Path:
    """The packages of the Python tests, among which are TorchRec and what it needs."""
    lines = (ROOT / "test/python/requirements.txt").read_text().splitlines()
    packages = filter(None, (line.partition("#")[0].strip() for line in lines))
    tools = _set_up('tote_venv "$@"', "python-tests", "--no-deps", *packages)
    return next(tools.glob("lib/python*/site-packages"))
