"""Provides Tote's tables for NumPy, on the CPU and without PyTorch.

docs/numpy.md is the manual. Names that `tote.torch` also has mean the same here, and files pass
between the two. Wherever an array is wanted, a list or any other array of a fitting kind will do.

The examples assume these imports:

    >>> import numpy as np
    >>> import tote.numpy
    >>> from tote.numpy import EmbeddingTables, Feature, QuantizedTables, Table, read_metadata
"""

from tote._conversion import QuantizationReport
from tote._files import read_metadata
from tote._schema import Feature
from tote.numpy._load import load
from tote.numpy._quantized import QuantizedTables
from tote.numpy._schema import Table
from tote.numpy._training import EmbeddingTables

__all__ = [
    "EmbeddingTables",
    "Feature",
    "QuantizationReport",
    "QuantizedTables",
    "Table",
    "load",
    "read_metadata",
]
