"""Provides FBGEMM's conversions to and from narrow floats. No value makes them raise."""

import torch
from torch import Tensor

from tote import ToteError
from tote import torch as native
from tote.compat.enums import RoundingMode, SparseType

__all__ = [
    "TORCH_BFLOAT16_MAX",
    "TORCH_BFLOAT16_MIN",
    "TORCH_HALF_MAX",
    "TORCH_HALF_MIN",
    "bf16_to_fp32",
    "fp16_to_fp32",
    "fp32_to_bf16_with_clamp",
    "fp32_to_fp16_with_clamp",
    "fp32_to_hfp8_with_clamp",
    "fp32_to_mx4",
    "hfp8_to_fp32",
    "mx4_to_float",
    "mx4_to_fp32",
]

TORCH_HALF_MAX: float = torch.finfo(torch.float16).max
TORCH_BFLOAT16_MAX: float = torch.finfo(torch.bfloat16).max
TORCH_HALF_MIN, TORCH_BFLOAT16_MIN = -TORCH_HALF_MAX, -TORCH_BFLOAT16_MAX


def fp32_to_fp16_with_clamp(tensor: Tensor) -> Tensor:
    """Converts to FP16, clamping to its finite range."""
    return tensor.clamp(TORCH_HALF_MIN, TORCH_HALF_MAX).half()


def fp32_to_bf16_with_clamp(tensor: Tensor) -> Tensor:
    """Converts to BF16, clamping to its finite range."""
    return tensor.clamp(TORCH_BFLOAT16_MIN, TORCH_BFLOAT16_MAX).bfloat16()


def fp16_to_fp32(tensor: Tensor) -> Tensor:
    """Converts FP16 to FP32."""
    return tensor.float()


def bf16_to_fp32(tensor: Tensor) -> Tensor:
    """Reads 16-bit elements as BF16, and converts them to FP32."""
    return tensor.view(torch.bfloat16).float()


def fp32_to_hfp8_with_clamp(
    tensor: Tensor, ebits: int = 4, mbits: int = 3, bias: int = 15
) -> Tensor:
    """Encodes each value as an 8-bit float, clamping to its finite range."""
    largest = 2.0 ** (2**ebits - 2 - bias) * (2 - 2.0**-mbits)
    return torch.ops.fbgemm.FloatToHFP8Quantized(tensor, ebits, bias, largest)


def hfp8_to_fp32(tensor: Tensor, ebits: int = 4, bias: int = 15) -> Tensor:
    """Decodes 8-bit floats to FP32."""
    return torch.ops.fbgemm.HFP8QuantizedToFloat(tensor.view(torch.uint8), ebits, bias)


def _check_mx4(group_size: int, ebits: int, mbits: int) -> None:
    if (ebits, mbits) != (2, 1):
        raise ToteError(f"ebits and mbits are {ebits} and {mbits}; Tote's MX4 has only 2 and 1")
    if group_size <= 0:
        raise ToteError(f"group_size is {group_size}; use a positive, even number")


def fp32_to_mx4(
    tensor: Tensor,
    group_size: int = 32,
    ebits: int = 2,
    mbits: int = 1,
    rounding_mode: RoundingMode | int | None = RoundingMode.even,
    stochastic_casting: bool = False,
    use_triton: bool = True,
) -> Tensor:
    """Pads the last dimension to whole groups, and encodes it. `use_triton` changes nothing."""
    _check_mx4(group_size, ebits, mbits)
    if stochastic_casting:
        raise ToteError("stochastic_casting is set, but Tote rounds elements to the nearest only")
    rounding = "even" if rounding_mode is None else RoundingMode(rounding_mode).name
    seed = int(torch.randint(2**62, (), device="cpu")) if rounding == "stochastic" else 0
    if missing := -tensor.shape[-1] % group_size:
        tensor = torch.nn.functional.pad(tensor, (0, missing))
    # With a row for each group, a compiled graph serves every length.
    groups = tensor.unflatten(-1, (tensor.shape[-1] // group_size, group_size))
    encoded = native.quantize(
        groups, "mx4", group=group_size, rounding=rounding, seed=seed, lenient=True
    )
    return encoded.flatten(-2)


def mx4_to_float(
    tensor: Tensor,
    group_size: int = 32,
    use_triton: bool = True,
    ebits: int = 2,
    mbits: int = 1,
    output_dtype: SparseType | None = None,
) -> Tensor:
    """Decodes MX4 to `output_dtype`, which is FP32 by default."""
    _check_mx4(group_size, ebits, mbits)
    size, dtype = group_size // 2 + 1, (output_dtype or SparseType.FP32).as_dtype()
    if tensor.shape[-1] % size:
        raise ToteError(f"tensor has rows of {tensor.shape[-1]} bytes; use a multiple of {size}")
    groups = tensor.unflatten(-1, (tensor.shape[-1] // size, size))
    return native.dequantize(groups, group_size, "mx4", group=group_size, dtype=dtype).flatten(-2)


def mx4_to_fp32(
    tensor: Tensor, group_size: int = 32, use_triton: bool = True, ebits: int = 2, mbits: int = 1
) -> Tensor:
    """Decodes MX4 to FP32."""
    return mx4_to_float(tensor, group_size, use_triton, ebits, mbits)
