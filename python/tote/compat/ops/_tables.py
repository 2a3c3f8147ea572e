"""Implements the operators that FBGEMM's table modules run around a lookup.

Tote's lookups check and remap ids as they read them, so its modules need none of this. Choosing
rows to prune is a few of PyTorch's own operators on whole tensors.
"""

from __future__ import annotations

import warnings
from math import prod

import torch
from torch import Tensor

from tote import ToteError
from tote import torch as native
from tote._native import check, lib, struct
from tote.compat.enums import BoundsCheckMode
from tote.compat.ops._define import define, define_opaque
from tote.torch._context import context
from tote.torch._operator import SymInt, unknown_size
from tote.torch._tensors import device_of, view


def _repair(ids: Tensor, offsets: Tensor, faults: Tensor | None, **bounds: object) -> None:
    arrays = [view(ids, "indices")], [view(offsets, "offsets")], [view(faults, "warning")]
    check(lib.tote_repair_batch(context(ids.device), struct("batch_bounds", **bounds), *arrays))


@define_opaque(lambda *_: None, "indices", "offsets", "warning", "weights")
def bounds_check_indices(
    rows_per_table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bounds_check_mode: int,
    warning: Tensor,
    weights: Tensor | None = None,
    B_offsets: Tensor | None = None,
    max_B: SymInt = -1,
    b_t_map: Tensor | None = None,
    info_B_num_bits: int = -1,
    info_B_mask: int = -1,
    bounds_check_version: int = 1,
    prefetch_pipeline: bool = False,
) -> None:
    mode, count = BoundsCheckMode(bounds_check_mode).name.removeprefix("V2_"), indices.numel()
    if mode == "NONE":
        return
    if weights is not None and weights.numel() not in (0, count):
        raise ToteError(f"weights has {weights.numel()} entries; give it the {count} of indices")

    faults = warning if mode == "WARNING" else None
    device = device_of(indices, offsets, rows_per_table, B_offsets, faults)
    ids, ends, rows = indices.contiguous(), offsets.contiguous(), rows_per_table.contiguous()
    first_bags = None if B_offsets is None else B_offsets.contiguous()
    bounds = {"rows": view(rows, "rows_per_table"), "first_bags": view(first_bags, "B_offsets")}
    if mode == "FATAL":
        _repair(ids, ends, None, check_only=1, **bounds)
        check(lib.tote_synchronize(context(device)))
        return
    if mode == "WARNING" and ids.is_cpu:  # A GPU would have to wait for the message.
        try:
            return _repair(ids, ends, faults, check_only=1, **bounds)
        except ToteError as error:
            if error.status == "TOTE_INVALID_DATA":
                warnings.warn(str(error), RuntimeWarning, stacklevel=2)
    _repair(ids, ends, faults, **bounds)
    for given, repaired in (indices, ids), (offsets, ends):
        if repaired is not given:
            given.copy_(repaired)


def _remapped(ids: Tensor, offsets: Tensor, remap: Tensor, first_slots: Tensor) -> Tensor:
    if first_slots.numel() == 0:  # as in a module with no pruned table
        return ids.clone()
    return native.remap_ids(remap, ids, offsets, first_slots)


@define()
def pruned_array_lookup(
    indices: Tensor, offsets: Tensor, index_remappings: Tensor, index_remappings_offsets: Tensor
) -> Tensor:
    return _remapped(indices, offsets, index_remappings.flatten(), index_remappings_offsets)


@define()
def pruned_hashmap_lookup(
    indices: Tensor, offsets: Tensor, hash_table: Tensor, hash_table_offsets: Tensor
) -> Tensor:
    if hash_table.dim() == 1 and hash_table.numel():  # It would pass for an array.
        raise ToteError(f"hash_table is {list(hash_table.shape)}; make it [slots, 2]")
    return _remapped(indices, offsets, hash_table, hash_table_offsets)


@define_opaque(lambda *_: None, "hash_table")
def pruned_hashmap_insert(
    indices: Tensor,
    dense_indices: Tensor,
    offsets: Tensor,
    hash_table: Tensor,
    hash_table_offsets: Tensor,
) -> None:
    filled = native.remap_insert(hash_table, indices, offsets, hash_table_offsets, dense_indices)
    hash_table.copy_(filled)


def _fake_prune(weight: Tensor, _: Tensor, __: float, dtype: torch.dtype, *args: object) -> object:
    kept = weight.new_empty((unknown_size(), *weight.shape[1:]))
    return kept, weight.new_empty(unknown_size(), dtype=dtype)


@define_opaque(_fake_prune)
def embedding_bag_rowwise_prune(
    weight: Tensor,
    indicator: Tensor,
    threshold: float,
    compressed_indices_dtype: torch.dtype,
    abs: bool = True,
    min_num_rows: SymInt = 0,
    min_save_ratio: float | None = 1.0,
) -> tuple[Tensor, Tensor]:
    if threshold < 0:
        raise ToteError(f"threshold is {threshold}; use 0 or more")
    if indicator.shape != weight.shape[:1]:
        raise ToteError(f"indicator is {list(indicator.shape)}; make it [{len(weight)}], the rows")
    row_bytes = prod(weight.shape[1:]) * weight.element_size()
    least = min_num_rows * row_bytes + len(weight) * compressed_indices_dtype.itemsize
    if min_save_ratio is not None and least >= min_save_ratio * len(weight) * row_bytes:
        # Nothing could be saved. FBGEMM says so with a remap of [0].
        return weight.detach().clone(), weight.new_zeros(1, dtype=compressed_indices_dtype)
    keeps = (indicator.abs() if abs else indicator) > threshold
    keeps |= (~keeps).flip(0).cumsum(0).flip(0) <= min_num_rows - keeps.sum()  # the last ones
    return weight.detach()[keeps], (keeps.cumsum(0) * keeps - 1).to(compressed_indices_dtype)
