"""Wraps the operators of tote/quantize.h, which encode and decode rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct, words
from tote.torch._context import context
from tote.torch._operator import SymInt, has_data, operator, raw_view
from tote.torch._results import on_reused_memory
from tote.torch._tensors import choose, view

_CODECS, _ROUNDINGS = words("codec"), words("mx_rounding")


@functools.lru_cache(maxsize=256)
def _format(codec: str, parts: tuple[int, ...], **fields: Any) -> tuple[Any, int, Any]:
    """Returns a tote_format, its bytes for each row, and the array that it points to."""
    widths, size = ffi.new("int64_t[]", parts) if parts else ffi.NULL, ffi.new("int64_t *")
    code = choose("codec", codec, _CODECS)
    made = struct("format", codec=code, parts=widths, part_count=len(parts), **fields)
    check(lib.tote_format_row_bytes(made, size))
    return made, size[0], widths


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
    options, size, _keep = _format(
        codec,
        tuple(parts or ()),
        width=int(width),
        bits=bits,
        scale_first=scale_first,
        exponent_bits=exponent_bits,
        exponent_bias=exponent_bias,
        group=group,
        largest=largest,
        rounding=choose("rounding", rounding, _ROUNDINGS),
        seed=seed,
        lenient=lenient,
    )
    encoded = values.new_empty(*outer, size, dtype=torch.uint8)
    if has_data(encoded):
        check(
            lib.tote_quantize(
                context(values.device), options, [view(values)], [view(on_reused_memory(encoded))]
            )
        )
    return encoded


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
    values = encoded.new_empty(*encoded.shape[:-1], width, dtype=dtype or torch.float32)
    if has_data(values):
        options, size, _keep = _format(
            codec,
            tuple(parts or ()),
            width=width,
            bits=bits,
            scale_first=scale_first,
            exponent_bits=exponent_bits,
            exponent_bias=exponent_bias,
            group=group,
        )
        if (held := encoded.shape[-1] * encoded.element_size()) != size:
            raise ToteError(f"encoded has rows of {held} bytes; {width} values take {size}")
        if codec in ("bf16", "msfp") and encoded.data_ptr() % 4:
            encoded = encoded.clone()
        check(
            lib.tote_dequantize(
                context(values.device),
                options,
                [raw_view(encoded)],
                [view(on_reused_memory(values))],
            )
        )
    return values
