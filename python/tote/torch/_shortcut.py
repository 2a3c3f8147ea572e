"""The commonest lookup, with the least Python: pooled bags of plain ids on the CPU.

A served batch can take less time than the general path's checks. This one leaves them to the
library, and hands back whatever that refuses.
"""

from struct import Struct
from typing import Any

import torch
from torch import Tensor

from tote._native import ffi, lib, struct
from tote.torch._binding import Bound
from tote.torch._call import TYPES
from tote.torch._plan import Plan
from tote.torch._results import LARGE

# A tote_view or tote_buffer never changes. Packing them takes a third of the time that cffi does.
_pack_one, _pack_two = Struct("Pqi").pack_into, Struct("PqiPqi").pack_into
_IDS = ffi.offsetof("tote_batch", "ids")
assert ffi.offsetof("tote_batch", "offsets") == _IDS + ffi.sizeof("tote_view")
_MOST = LARGE // 4  # elements of a result
_forward = lib.tote_embedding_forward
# Inductor's way to make a tensor spares the dispatcher.
_empty = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None) or (
    lambda shape, _, dtype: torch.empty(shape, dtype=dtype, device="cpu")
)


class Shortcut:
    """For one thread, and a plan that pools."""

    def __init__(self, context: Any, plan: Plan) -> None:
        self._features, self._width = len(plan.widths), plan.total_width
        batch, output = struct("batch"), ffi.new("tote_buffer *")
        self._context, self._arguments = context, (batch, output)
        self._batch, self._output = memoryview(ffi.buffer(batch)), memoryview(ffi.buffer(output))

    def look_up(self, tables: Bound, ids: Tensor, offsets: Tensor, dtype: torch.dtype) -> Any:
        """The result, or None."""
        bounds, width = offsets.numel(), self._width
        samples = (bounds - 1) // self._features
        count = samples * width
        if not (
            0 < count < _MOST and offsets.is_cpu and offsets.is_contiguous() and ids.is_contiguous()
        ):
            return None
        try:
            _pack_two(
                self._batch, _IDS,
                ids.data_ptr(), ids.numel(), TYPES[ids.dtype],
                offsets.data_ptr(), bounds, TYPES[offsets.dtype],
            )  # fmt: skip
            output = _empty((samples, width), (width, 1), dtype)
            _pack_one(self._output, 0, output.data_ptr(), count, TYPES[dtype])
        except KeyError:
            return None
        return None if _forward(self._context, *tables, *self._arguments) else output
