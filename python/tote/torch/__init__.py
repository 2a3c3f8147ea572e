"""Provides Tote's modules and operators for PyTorch.

docs/pytorch.md is the manual, and `tote.torch.optim` has the optimizers.

A segment is a run of consecutive rows of a tensor, and a bag is a segment of ids. A function's
`form` says how its segments are given. Two segments of 2 and 3 rows are `[0, 2, 5]` as "offsets"
(CSR), `[2, 3]` as "lengths", `[0, 2]` as "starts" and `[2, 5]` as "ends".

The examples assume these imports:

    >>> import torch
    >>> import tote.torch
    >>> from torch import nn, tensor
    >>> from tote.torch import EmbeddingTables, Feature, QuantizedTables, Table, read_metadata
"""

from tote._conversion import QuantizationReport
from tote._files import read_metadata
from tote._schema import Feature

# Importing the first two registers operators that scripted files name, and the hook for DDP.
from tote.torch import _autograd, _ddp, optim  # noqa: F401
from tote.torch._codecs import dequantize, quantize
from tote.torch._context import synchronize
from tote.torch._features import (
    bucketize,
    calibrate,
    combine_inputs,
    remap_ids,
    remap_insert,
    reorder_requests,
    unary_lookup,
    unique_ids,
)
from tote.torch._filters import first_distinct, mask_segments, slice_segments
from tote.torch._jagged import dense_to_jagged, jagged_to_dense, multiply_jagged
from tote.torch._layout import merge, permute_columns, regroup, stack_columns
from tote.torch._load import load
from tote.torch._modules import Embedding, EmbeddingBag, convert, quantize_model
from tote.torch._optimizer import Optimizer
from tote.torch._quantized import QuantizedTables
from tote.torch._routing import bucket_places, remap_pairs
from tote.torch._schema import Table
from tote.torch._segments import (
    cumsum,
    invert_permutation,
    ranges,
    segment_rows,
    segment_sums,
    select_group,
    select_rows,
    select_segments,
)
from tote.torch._softmax import softmax_jagged
from tote.torch._training import EmbeddingTables, join_bags

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingTables",
    "Feature",
    "Optimizer",
    "QuantizationReport",
    "QuantizedTables",
    "Table",
    "bucket_places",
    "bucketize",
    "calibrate",
    "combine_inputs",
    "convert",
    "cumsum",
    "dense_to_jagged",
    "dequantize",
    "first_distinct",
    "invert_permutation",
    "jagged_to_dense",
    "join_bags",
    "load",
    "mask_segments",
    "merge",
    "multiply_jagged",
    "permute_columns",
    "quantize",
    "quantize_model",
    "ranges",
    "read_metadata",
    "regroup",
    "remap_ids",
    "remap_insert",
    "remap_pairs",
    "reorder_requests",
    "segment_rows",
    "segment_sums",
    "select_group",
    "select_rows",
    "select_segments",
    "slice_segments",
    "softmax_jagged",
    "stack_columns",
    "synchronize",
    "unary_lookup",
    "unique_ids",
]
