"""Implements the commands that pip installs, each of which runs the C program of its name."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _exec(name: str) -> NoReturn:
    """Replaces this process by a program in the package's bin folder."""
    # Python ignores these signals, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])


def tote() -> NoReturn:
    """Runs the `tote` command."""
    _exec("tote")


def benchmark() -> NoReturn:
    """Runs the benchmark that has the name of FBGEMM's."""
    _exec("split_table_batched_embeddings")
