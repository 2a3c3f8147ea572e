"""Declares the operators of tote/quantize.h, which encode and decode rows.

The functions' bodies are fake kernels, as _operator.py explains. The real ones are in csrc/torch.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tote._native import check, choose, ffi, lib, struct, words
from tote.torch._operator import (
    SymInt,
    operator,
)


@operator
def quantize(
    values: Tensor,
    codec: str,
    *,
    bits: int = 0,
    scale_first: bool = False,
    exponent_bits: int = 0,
    exponent_bias: int = 0,
    group: int = 0,
    parts: Sequence[int] | None = None,
    largest: float = 0.0,
    rounding: str = "even",
    seed: int = 0,
    lenient: bool = False,
) -> Tensor:
    """Quantizes each row of a tensor, and returns the rows as bytes.

    - `values`: floats, whose last dimension is a row.
    - `codec`: "8bit", "nbit", "hfp8", "fp8_rowwise", "bf16", "msfp" or "mx4".
    - `lenient`: whether to accept a row that holds an infinity or a NaN, which is otherwise an
      error.

    The other options are the fields of tote_format. One that the codec lacks is refused.

    - `bits`: for "nbit", 8, 4 or 2; for "msfp", the bits of the fraction.
    - `scale_first`: for "nbit", puts the scale and bias before the codes, as tables have them.
    - `exponent_bits`, `exponent_bias`, `largest`: the exponent's format and the largest magnitude,
      for "hfp8" and "fp8_rowwise". "msfp" takes the last two.
    - `group`: for "msfp" and "mx4", the number of values that share an exponent; 0 means 32.
    - `parts`: for "8bit", the widths of parts of a row that each get their own scale and bias.
    - `rounding`, `seed`: for "mx4", one of "even", "floor", "ceil", "nearest" and "stochastic", and
      the seed of the last.

    Example:

        >>> tote.torch.quantize(torch.rand(3, 16), "8bit").shape  # 16 codes, a scale and a bias
        torch.Size([3, 24])
    """
    *outer, width = values.shape or (1,)
    widths, size = ffi.new("int64_t[]", parts) if parts else ffi.NULL, ffi.new("int64_t *")
    options = struct(
        "format",
        width=int(width),
        codec=choose("codec", codec, words("codec")),
        bits=bits,
        exponent_bits=exponent_bits,
        exponent_bias=exponent_bias,
        group=group,
        parts=widths,
        part_count=len(parts or ()),
    )
    check(lib.tote_format_row_bytes(options, size))
    return values.new_empty(*outer, size[0], dtype=torch.uint8)


@operator
def dequantize(
    encoded: Tensor,
    width: SymInt,
    codec: str,
    *,
    bits: int = 0,
    scale_first: bool = False,
    exponent_bits: int = 0,
    exponent_bias: int = 0,
    group: int = 0,
    parts: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Decodes the bytes that quantize() made, and returns rows of floats.

    - `encoded`: the result of quantize().
    - `width`: the number of values that each row had.
    - `codec`, `bits`, `scale_first`, `exponent_bits`, `exponent_bias`, `group`, `parts`: the same
      as were passed to quantize().
    - `dtype`: the type of the result; by default torch.float32.

    Example:

        >>> encoded = tote.torch.quantize(tensor([[0.0, 1.0, 7.0, 15.0]]), "nbit", bits=4)
        >>> tote.torch.dequantize(encoded, 4, "nbit", bits=4).tolist()
        [[0.0, 1.0, 7.0, 15.0]]
    """
    return encoded.new_empty(*encoded.shape[:-1], width, dtype=dtype or torch.float32)
