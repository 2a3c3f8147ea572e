"""Runs the most common lookup, pooled bags of unweighted ids on the CPU, with the least Python.

A served batch can take less time than the general path's checks. This path leaves them to the
library. If that refuses the call, the general path runs it again and raises the error.
"""

from struct import Struct
from typing import Any

import torch
from torch import Tensor

from tote._native import ffi, lib, struct
from tote.torch._binding import Bound
from tote.torch._plan import Plan
from tote.torch._results import LARGE
from tote.torch._tensors import TYPES

# The layout of tote_view and tote_buffer is fixed, and packing one by hand takes a third of the
# time that cffi does.
_pack_one, _pack_two = Struct("Pqi").pack_into, Struct("PqiPqi").pack_into
_IDS = ffi.offsetof("tote_batch", "ids")
assert ffi.offsetof("tote_batch", "offsets") == _IDS + ffi.sizeof("tote_view")
_MAX_ELEMENTS = LARGE // 4  # elements of a result
_forward = lib.tote_embedding_forward
# Inductor's way to make a tensor spares the dispatcher.
_empty = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None) or (
    lambda shape, _, dtype: torch.empty(shape, dtype=dtype, device="cpu")
)


def _new_arguments() -> tuple[Any, ...]:
    batch, output = struct("batch"), ffi.new("tote_buffer *")
    return batch, output, memoryview(ffi.buffer(batch)), memoryview(ffi.buffer(output))


# A call takes its structs out of this list, so another thread or a signal handler gets others.
_spare_arguments: list[tuple[Any, ...]] = []


class FastLookup:
    """Looks up bags for one plan that pools."""

    def __init__(self, plan: Plan) -> None:
        self._features, self._width = len(plan.widths), plan.total_width

    def look_up(
        self, context: Any, tables: Bound, ids: Tensor, offsets: Tensor, dtype: torch.dtype
    ) -> Any:
        """Returns the pooled output, or None if the general path must take the call."""
        offset_count, width = offsets.numel(), self._width
        samples = (offset_count - 1) // self._features
        count = samples * width
        if not (
            0 < count < _MAX_ELEMENTS
            and offsets.is_cpu
            and offsets.is_contiguous()
            and ids.is_contiguous()
        ):
            return None
        try:
            arguments = _spare_arguments.pop()
        except IndexError:
            arguments = _new_arguments()
        batch, result, batch_bytes, result_bytes = arguments
        try:
            _pack_two(
                batch_bytes, _IDS,
                ids.data_ptr(), ids.numel(), TYPES[ids.dtype],
                offsets.data_ptr(), offset_count, TYPES[offsets.dtype],
            )  # fmt: skip
            output = _empty((samples, width), (width, 1), dtype)
            _pack_one(result_bytes, 0, output.data_ptr(), count, TYPES[dtype])
        except KeyError:
            return None
        status = _forward(context, *tables, batch, result)
        _spare_arguments.append(arguments)
        return None if status else output
