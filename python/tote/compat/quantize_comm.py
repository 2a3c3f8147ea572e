"""Provides FBGEMM's codec for the tensors that collectives send. No value makes it raise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tote import ToteError
from tote.compat import quantize_utils as convert
from tote.compat.enums import RoundingMode, SparseType

__all__ = ["MX_GROUP_SIZE_DEFAULT", "ROW_DIM_DEFAULT", "QuantizationContext", "QuantizedCommCodec"]

ROW_DIM_DEFAULT = MX_GROUP_SIZE_DEFAULT = 32
_SCALING = 8  # the bytes after each row's codes


@dataclass
class QuantizationContext:
    """Holds the row width and MX4 settings that encoding and decoding one tensor share."""

    row_dim: int = ROW_DIM_DEFAULT
    row_dim_quant: int = -1  # the bytes of a row, which encode leaves for decode
    mx_group_size: int = MX_GROUP_SIZE_DEFAULT
    rounding_mode: RoundingMode | None = RoundingMode.even
    padded_dim_sum_per_rank: list[int] | None = None


def _rows(count: int, width: int) -> int:
    if width <= 0 or count % width:
        raise ToteError(f"the input has {count} elements; that must be a multiple of {width}")
    return count // width


class QuantizedCommCodec:
    """Encodes tensors in a narrower type before a collective, and decodes them after it."""

    def __init__(
        self,
        comm_precision: SparseType,
        loss_scale: float | None = None,
        row_dim: int | None = None,
        is_fwd: bool = True,
        rounding_mode: RoundingMode | None = None,
        output_dtype: SparseType | None = None,
    ) -> None:
        if comm_precision.value not in ("fp32", "fp16", "bf16", "int8", "fp8", "mx4"):
            raise ValueError(
                f"comm_precision is {comm_precision}; use FP32, FP16, BF16, INT8, FP8 or MX4"
            )
        self._comm_precision, self._name = comm_precision, comm_precision.value
        self._loss_scale = loss_scale if self._name in ("fp16", "bf16") else None
        usual = MX_GROUP_SIZE_DEFAULT if self._name == "mx4" else -1
        self._row_dim = usual if row_dim is None else row_dim
        self._is_fwd, self._output_dtype = is_fwd, output_dtype or SparseType.FP32
        self._rounding_mode = RoundingMode.even if rounding_mode is None else rounding_mode

    @property
    def quantized_dtype(self) -> torch.dtype:
        """Returns the dtype of an encoded tensor."""
        return self._comm_precision.as_dtype()

    def create_context(self) -> QuantizationContext:
        """Returns a new context to pass to encode() and decode()."""
        if self._name == "mx4":
            return QuantizationContext(self._row_dim, -1, self._row_dim, self._rounding_mode)
        return QuantizationContext(self._row_dim if self._name == "fp8" else ROW_DIM_DEFAULT)

    def _rowwise(self, ctx: QuantizationContext | None) -> QuantizationContext | None:
        """Returns the context if each row gets a scale, and otherwise None."""
        if self._name == "int8" and ctx is None:
            raise ToteError("ctx is None, but INT8 needs one; pass that of create_context()")
        rowwise = self._name == "int8" or (self._name == "fp8" and ctx and ctx.row_dim > 0)
        return ctx if rowwise else None

    def encode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        """Returns a tensor in the codec's type, after any loss scaling."""
        values = input_tensor if self._loss_scale is None else input_tensor * self._loss_scale
        if rowwise := self._rowwise(ctx):
            rows = values.reshape(_rows(values.numel(), rowwise.row_dim), rowwise.row_dim)
            if self._name == "int8":
                encoded = torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(rows)
            else:
                encoded = torch.ops.fbgemm.FloatToFP8RowwiseQuantized(rows, self._is_fwd)
            rowwise.row_dim_quant = encoded.shape[1]
            return encoded.flatten()
        if self._name == "mx4":
            ctx = ctx or QuantizationContext()
            group, rounding = ctx.mx_group_size, ctx.rounding_mode
            return convert.fp32_to_mx4(values, group, rounding_mode=rounding).flatten()
        if self._name == "fp8":
            return convert.fp32_to_hfp8_with_clamp(values)
        if self._name == "fp16":
            return convert.fp32_to_fp16_with_clamp(values)
        return convert.fp32_to_bf16_with_clamp(values) if self._name == "bf16" else values

    def decode(self, input_tensor: Tensor, ctx: QuantizationContext | None = None) -> Tensor:
        """Returns the floats that encode() was given, within the codec's precision."""
        encoded = input_tensor if self._loss_scale is None else input_tensor / self._loss_scale
        if rowwise := self._rowwise(ctx):
            size = self._row_bytes(rowwise)
            rows = encoded.reshape(_rows(encoded.numel(), size), size)
            if self._name == "int8":
                return torch.ops.fbgemm.Fused8BitRowwiseQuantizedToFloat(rows).flatten()
            args = self._is_fwd, self._output_dtype.as_int()
            padded = torch.ops.fbgemm.FP8RowwiseQuantizedToFloat(rows, *args)
            return padded[:, : rowwise.row_dim].flatten()
        if self._name == "mx4":
            group = (ctx or QuantizationContext()).mx_group_size
            return convert.mx4_to_float(encoded, group, output_dtype=self._output_dtype)
        if self._name == "fp8":
            return convert.hfp8_to_fp32(encoded)
        return encoded if self._name == "fp32" else encoded.float()

    def _row_bytes(self, ctx: QuantizationContext) -> int:
        return ctx.row_dim + (-ctx.row_dim % 4 if self._name == "fp8" else 0) + _SCALING

    def calc_quantized_size(self, input_len: int, ctx: QuantizationContext | None = None) -> int:
        """Returns the number of elements that encode() makes of `input_len` values."""
        if rowwise := self._rowwise(ctx):
            return _rows(input_len, rowwise.row_dim) * self._row_bytes(rowwise)
        if self._name == "mx4":
            group = (ctx or QuantizationContext()).mx_group_size
            return _rows(input_len, group) * (group // 2 + 1)
        return input_len

    def padded_size(
        self,
        input_tensor: Tensor,
        dim_per_rank: list[int],
        my_rank: int,
        qcomm_ctx: QuantizationContext,
    ) -> tuple[int, int]:
        """Returns the width that this rank sends, and how much of it is padding."""
        if input_tensor.dim() == 1:
            return input_tensor.shape[0], 0
        if self._name != "mx4":
            return input_tensor.shape[1], 0
        padded = [width + -width % qcomm_ctx.mx_group_size for width in dim_per_rank]
        qcomm_ctx.padded_dim_sum_per_rank = padded
        return padded[my_rank], padded[my_rank] - input_tensor.shape[1]
