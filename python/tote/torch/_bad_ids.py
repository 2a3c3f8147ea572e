"""A lookup that counts the bad ids which its plan lets through, and warns of them.

It is an operator, so it does that in compiled and scripted code too.
"""

import functools
import json
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import lib
from tote.torch._ops import BATCH, Sizes, define, fake_lookup, lookup, operators
from tote.torch._plan import make_plan


class _LateCount:
    """The bad ids on one GPU so far. The host reads it without waiting, so it lags a little."""

    def __init__(self, device: torch.device) -> None:
        with torch.inference_mode(False):
            self._total = torch.zeros(1, dtype=torch.int64, device=device)
            self._on_host = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=True)
        self._reported = 0

    def add(self, count: Tensor) -> int:
        """Returns the bad ids that the host has learned of since the last call."""
        self._on_host.copy_(self._total.add_(count), non_blocking=True)
        before, self._reported = self._reported, int(self._on_host)
        return self._reported - before


_late_count = functools.cache(_LateCount)


@functools.lru_cache(maxsize=1024)
def _strict(plan: str) -> str:
    return make_plan(**json.loads(plan) | {"bad_ids": lib.TOTE_BAD_IDS_FAIL})


def counted_lookup(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    dtype: torch.dtype,
    bad_id_count: Tensor,
) -> Tensor:
    arguments = tables, ids, offsets, weights, batch_sizes, divisors, dtype
    if ids.is_cpu:
        try:
            output = lookup(_strict(plan), *arguments)  # It is as fast, and names a bad id.
        except ToteError as error:
            output = lookup(plan, *arguments, bad_id_count)
            warnings.warn(str(error), RuntimeWarning, stacklevel=2)
        else:
            clear(bad_id_count)
        return output
    output = lookup(plan, *arguments, bad_id_count)
    if (count := _late_count(ids.device).add(bad_id_count)) > 0:
        warnings.warn(
            f"recent batches on {ids.device} had {count} ids outside their tables, which read "
            "row 0; use BoundsCheckMode.FATAL to find them",
            RuntimeWarning,
            stacklevel=2,
        )
    return output


def clear(bad_id_count: Tensor) -> None:
    """Zeroes the count after a good batch on the CPU, where reading it costs less than writing."""
    if bad_id_count.is_cpu and bad_id_count.item():
        bad_id_count.data.zero_()


def look_up(plan: str, tables: Sequence[Tensor], ids: Tensor, *rest: Any) -> Tensor:
    """Takes the arguments of counted_lookup, whose count may be None, and may be traced."""
    *arguments, bad_id_count = rest
    ops = operators(ids)
    if bad_id_count is None:
        return ops.lookup(plan, tables, ids, *arguments)
    counted = ops.counted_lookup if ops is torch.ops.tote else counted_lookup
    return counted(plan, tables, ids, *rest)


define(
    counted_lookup,
    f"Tensor[] tables, {BATCH}, ScalarType dtype, Tensor(a!) bad_id_count",
    lambda *arguments: fake_lookup(*arguments[:-1]),
)
