"""Tote's Python package, taken from the source tree and run on the library that is being timed."""

import functools
import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from comparison.library import Library
from comparison.setup import stage_package


@functools.cache
def _stage(library: Path) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    stage_package(library, folder.name)
    sys.path.insert(0, folder.name)
    return folder  # The cache keeps it until the process ends.


def load(library: Library, module: str) -> Any:
    """Imports tote.<module>. Tote's copies of FBGEMM's classes can live beside the real ones."""
    _stage(library.path.resolve())
    return importlib.import_module(f"tote.{module}")
