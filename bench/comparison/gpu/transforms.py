"""Runs a quantizer or a layout transform on each side. Each call takes the same input."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from comparison.gpu.cases import Transform
from comparison.gpu.side import Call, UnsupportedError

_RANKS = 8  # So many blocks of columns are stacked.
_CODECS: dict[str, dict[str, Any]] = {
    "8bit": {"codec": "8bit"},
    "4bit": {"codec": "nbit", "bits": 4},
}


@dataclass
class _Side:
    call: Callable[[], Tensor]
    decode: Callable[[Tensor], Tensor]

    def prepare(self, call: str, number: int) -> Call:
        return self.call

    def results(self) -> Sequence[Tensor]:
        return [self.decode(self.call()).flatten().clone()]


class Inputs:
    """Holds a case's input, and a method for each side that returns its call."""

    def __init__(self, case: Transform, device: torch.device) -> None:
        self._case, self._tote = case, importlib.import_module("tote.torch")
        self._way, _, self._codec = case.name.partition("-")
        random = torch.Generator(device).manual_seed(0)
        columns = case.features * case.width
        self._input = torch.rand(case.batch_size, columns, generator=random, device=device)
        self._order = torch.randperm(case.features, generator=random, device=device)
        block = columns // _RANKS if self._way == "stack" else case.width
        self._blocks = torch.arange(0, columns + 1, block, device=device)
        if self._codec in _CODECS:
            self._input = self._input.view(-1, case.width)
        if self._way == "dequantize":
            self._input = self._tote.quantize(self._input, **_CODECS[self._codec])

    def _decode(self, encoded: Tensor) -> Tensor:
        return self._tote.dequantize(encoded, self._case.width, **_CODECS[self._codec])

    def side(self, name: str) -> _Side:
        call = {
            "c": self._c,
            "torch": self._torch,
            "pytorch": self._pytorch,
            "fbgemm": self._fbgemm,
        }
        return _Side(call[name](), self._decode if self._way == "quantize" else lambda x: x)

    def least_bytes(self, call: str) -> int:
        return int(self._input.nbytes + self._torch()().nbytes)

    def _torch(self) -> Callable[[], Tensor]:
        x, tote = self._input, self._tote
        return {
            "quantize": lambda: tote.quantize(x, **_CODECS[self._codec]),
            "dequantize": lambda: self._decode(x),
            "permute": lambda: tote.permute_columns(x, self._blocks, self._order, total=x.shape[1]),
            "stack": lambda: tote.stack_columns(x, self._blocks),
        }[self._way]

    def _c(self) -> Callable[[], Tensor]:
        names = "tote._native", "tote.torch._context", "tote.torch._tensors"
        native, contexts, tensors = map(importlib.import_module, names)
        output = torch.empty_like(self._torch()())
        if self._codec in _CODECS:
            function, fields = getattr(native.lib, f"tote_{self._way}"), _CODECS[self._codec]
            fields = fields | {"codec": native.words("codec")[fields["codec"]]}
            options = native.struct("format", width=self._case.width, **fields)
        else:
            function = native.lib.tote_permute_columns
            blocks = tensors.view(self._blocks), native.lib.TOTE_OFFSETS
            fields = (
                {"stacked": 1} if self._way == "stack" else {"order": tensors.view(self._order)}
            )
            options = native.struct("column_order", rows=len(self._input), blocks=blocks, **fields)
        arrays = [tensors.view(self._input)], [tensors.view(output)]
        call = functools.partial(function, contexts.context(output.device), options, *arrays)

        def run() -> Tensor:
            native.check(call())
            return output

        return run

    def _pytorch(self) -> Callable[[], Tensor]:
        x = self._input
        if self._codec in _CODECS:
            raise UnsupportedError("it has no row-wise quantizer on a GPU")
        if self._way == "stack":
            return lambda: x.view(len(x), _RANKS, -1).transpose(0, 1).contiguous()
        return lambda: x.view(len(x), self._case.features, -1).index_select(1, self._order)

    def _fbgemm(self) -> Callable[[], Tensor]:
        importlib.import_module("fbgemm_gpu")
        x, ops, blocks, order = self._input, torch.ops.fbgemm, self._blocks, self._order
        inverse, features = order.argsort(), [self._case.features // _RANKS] * _RANKS
        return {
            "quantize-8bit": lambda: ops.FloatToFused8BitRowwiseQuantized(x),
            "dequantize-8bit": lambda: ops.Fused8BitRowwiseQuantizedToFloat(x),
            "quantize-4bit": lambda: ops.FloatToFusedNBitRowwiseQuantizedSBHalf(x, 4),
            "dequantize-4bit": lambda: ops.FusedNBitRowwiseQuantizedSBHalfToFloat(x, 4),
            "permute-columns": lambda: ops.permute_pooled_embs(x, blocks, order, blocks, inverse),
            "stack-columns": lambda: ops.recat_embedding_grad_output(
                x.view(len(x), self._case.features, -1), features
            ),
        }[self._case.name]
