"""Lists the peers, and gets their Python environments and Tote's build from scripts/setup.sh."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Peer:
    family: str
    fbgemm_version: str  # It names the peer's Python environment.
    variants: tuple[Mapping[str, str], ...] = ({},)  # The fastest of these environments counts.


PEERS = {
    # 1.9's row-wise Adagrad is several times slower than 1.8's, so the older release stays a peer.
    "fbgemm-1.8": Peer("fbgemm", "1.8.0"),
    "pytorch": Peer("pytorch", "1.9.0"),
    "fbgemm-1.9": Peer("fbgemm", "1.9.0", ({}, {"FBGEMM_FORCE_AUTOVEC": "1"})),
}


def run_setup(script: str, *arguments: str) -> Path:
    """Runs a script over scripts/setup.sh, and returns the path that it prints."""
    command = ["bash", "-euc", f'source "$0"; {script}', f"{ROOT}/scripts/setup.sh", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)  # The script has said why.
    return Path(result.stdout.removesuffix("\n"))


def build_library(with_plugins: bool = False) -> Path:
    build = 'to=$(tote_build_folder bench); for target; do tote_build "$to" "$target"; done'
    targets = ("tote", "tote_plugins") if with_plugins else ("tote",)
    folder = run_setup(f'tote_need_build_tools; {build}; printf "%s\\n" "$to"', *targets)
    return folder / "lib/libtote.so"


def stage_package(library: Path, folder: str, python: str = sys.executable) -> None:
    """Makes the source tree's Python package importable from a folder, on this libtote."""
    run_setup('tote_stage_package "$@"', python, str(library), folder)


@functools.cache
def interpreter(fbgemm_version: str) -> str:
    return str(run_setup('tote_peer_python "$1"', fbgemm_version))


def python_path(*folders: Path | str) -> dict[str, str]:
    """Returns the variable that puts these folders first on a child process's module path."""
    paths = [*map(str, folders), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
