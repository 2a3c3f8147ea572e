"""Implements FBGEMM's operators that rearrange and merge pooled embeddings."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote import torch as native
from tote.compat.ops._define import constant, define
from tote.torch._layout import attach_regrouped, permute_columns_invertibly
from tote.torch._operator import SymInt, attach

_SPELLINGS = "", "_auto_grad", "_split", "_auto_grad_split"


def _attach_permuted(call: Any, output: Tensor) -> Any:
    matrix, offsets, order, new_offsets, inverse = call
    return attach(output, [matrix], permute_pooled_embs, [new_offsets, inverse, offsets, order])


@define(*(f"permute_pooled_embs{each}" for each in _SPELLINGS), rule=_attach_permuted)
def permute_pooled_embs(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    if pooled_embs.numel() == 0:
        return pooled_embs.clone()
    lists = offset_dim_list, permute_list, inv_offset_dim_list, inv_permute_list
    return permute_columns_invertibly(pooled_embs, *lists)


@define(*(f"permute_duplicate_pooled_embs{each}" for each in _SPELLINGS), differentiable=True)
def permute_duplicate_pooled_embs(
    pooled_embs: Tensor,
    offset_dim_list: Tensor,
    permute_list: Tensor,
    inv_offset_dim_list: Tensor,
    inv_permute_list: Tensor,
) -> Tensor:
    if pooled_embs.numel() == 0:
        return pooled_embs.clone()
    return native.permute_columns(pooled_embs, offset_dim_list, permute_list)


def _regroup_blocks(
    keys: list[list[str]], lengths: list[list[int]], groups: list[list[str]]
) -> tuple[list[list[int]], list[int]]:
    """Returns the `blocks` argument of tote.torch.regroup, and the widths of the outputs."""
    sources = {}
    for source, (names, widths) in enumerate(zip(keys, lengths, strict=True)):
        column = 0
        for name, width in zip(names, widths, strict=True):
            sources[name] = source, column, width
            column += width

    blocks: list[list[int]] = []
    totals, latest, count = [0] * len(groups), dict[str, int](), sum(map(len, groups))
    for output, names in enumerate(groups):
        for name in names:
            if name not in sources:
                raise ToteError(f"groups[{output}] has {name!r}; use only names that keys has")
            source, column, width = sources[name]
            # The last field links the uses of a key, and is negative in all but the first.
            if name in latest:
                before = blocks[latest[name]]
                before[5] = -len(blocks) if before[5] else len(blocks)
            link, latest[name] = -count if name in latest else 0, len(blocks)
            blocks.append([source, output, column, totals[output], width, link])
            totals[output] += width
    return blocks, totals


@define()
def kt_regroup_arguments(
    embs: Tensor, keys: list[list[str]], lengths: list[list[int]], groups: list[list[str]]
) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    blocks, totals = _regroup_blocks(keys, lengths, groups)
    plan, before, after = (
        constant(each, embs, torch.int32) for each in (blocks, [*map(sum, lengths)], totals)
    )
    return plan.view(len(blocks), 6), before, after, totals


@define(rule=lambda call, outputs: attach_regrouped(outputs, call.pooled_embs, call.permutes))
def permute_multi_embedding(
    pooled_embs: list[Tensor],
    permutes: Tensor,
    in_shapes: Tensor,
    out_shapes: Tensor,
    out_lengths: list[SymInt],
) -> list[Tensor]:
    return native.regroup(pooled_embs, permutes, out_lengths)


@define(differentiable=True)
def regroup_keyed_tensor(
    pooled_embs: list[Tensor],
    keys: list[list[str]],
    lengths: list[list[int]],
    groups: list[list[str]],
) -> list[Tensor]:
    blocks, totals = _regroup_blocks(keys, lengths, groups)
    return native.regroup(pooled_embs, constant(blocks, pooled_embs[0], torch.int32), totals)


@define()
def recat_embedding_grad_output_mixed_D(grad_output: Tensor, dim_sum_per_rank: list[int]) -> Tensor:
    widths = constant(dim_sum_per_rank, grad_output, torch.int64)
    return native.stack_columns(grad_output, widths, form="lengths")


@define()
def recat_embedding_grad_output_mixed_D_batch(
    grad_output: Tensor, dim_sum_per_rank: Tensor, cumsum_dim_sum_per_rank: Tensor
) -> Tensor:
    return native.stack_columns(grad_output, dim_sum_per_rank, form="lengths")


@define()
def recat_embedding_grad_output(grad_output: Tensor, num_features_per_rank: list[int]) -> Tensor:
    widths = constant(num_features_per_rank, grad_output, torch.int64) * grad_output.shape[-1]
    return native.stack_columns(grad_output.flatten(1), widths, form="lengths")


@define(differentiable=True)
def all_to_one_device(input_tensors: list[Tensor], target_device: torch.device) -> list[Tensor]:
    return [
        each if each.is_cpu else each.to(target_device, non_blocking=target_device.type != "cpu")
        for each in input_tensors
    ]


@define(differentiable=True)
def sum_reduce_to_one(input_tensors: list[Tensor], target_device: torch.device) -> Tensor:
    parts = all_to_one_device(input_tensors, target_device)
    if any(each.shape != parts[0].shape for each in parts):
        raise ToteError(f"the shapes are {[list(each.shape) for each in parts]}; make them equal")
    return native.merge([each.reshape(1, each.numel()) for each in parts], add=True).view_as(
        parts[0]
    )


@define(differentiable=True)
def merge_pooled_embeddings(
    pooled_embeddings: list[Tensor],
    uncat_dim_size: SymInt,
    target_device: torch.device,
    cat_dim: SymInt = 1,
) -> Tensor:
    parts = [each.to(target_device) for each in pooled_embeddings]
    if not parts:
        return torch.empty(0, device=target_device)
    return native.merge(parts) if cat_dim == 1 else torch.cat(parts, cat_dim)
