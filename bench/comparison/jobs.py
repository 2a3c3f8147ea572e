"""Starts the jobs that train whole models: groups of server processes that have TorchRec.

They take many seconds to start, so each lasts as long as its worker, and serves every row.
"""

import atexit
import functools
import logging
import os
import sys

import torch.distributed as dist

from comparison.server import Server
from comparison.setup import ROOT, python_path, torchrec_path


def join(store: str, ranks: int) -> None:
    """Runs in each of a job's processes, and connects it to the others."""
    logging.disable(logging.WARNING)  # TorchRec's advice would bury the progress.
    dist.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=ranks)


@functools.cache
def _start(compat: bool, ranks: int, threads: int) -> Server:
    variables = python_path(ROOT / "examples/torchrec", torchrec_path())
    # torchrun would set the first two.
    variables.update(OMP_NUM_THREADS=str(threads), LOCAL_WORLD_SIZE=str(ranks))
    variables.update(GLOO_SOCKET_IFNAME="lo")
    launcher = ["-m", "tote.compat"] if compat else []
    server = Server([sys.executable, "-W", "ignore", *launcher], variables, ranks)
    atexit.register(server.close)
    store = os.memfd_create("store")  # The processes meet in a file that leaves nothing behind.
    server.call("jobs:join", f"file:///proc/{os.getpid()}/fd/{store}", ranks)
    return server


def job(compat: bool, ranks: int, threads: int) -> Server:
    """Returns the job in which TorchRec runs on Tote if `compat` is set, and else on FBGEMM."""
    if not _start(compat, ranks, threads).is_alive():
        _start.cache_clear()
    return _start(compat, ranks, threads)
