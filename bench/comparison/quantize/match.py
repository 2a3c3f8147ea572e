"""Sets Tote beside a peer's quantize operator, and checks that they agree."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch

from comparison.agreement import require_close
from comparison.limits import loops
from comparison.method import PEER, Call, Match, Tuning
from comparison.quantize.task import Task
from comparison.row import Sides
from comparison.values import fill

Operator = Callable[[torch.Tensor], torch.Tensor]
Result = Callable[[], torch.Tensor]


def _operators(peer: str, bits: int) -> tuple[Operator, Operator]:
    """The peer's encoder and decoder."""
    if peer == "pytorch":
        ops, name = torch.ops.quantized, "byte" if bits == 8 else f"{bits}bit"
        return getattr(ops, f"embedding_bag_{name}_prepack"), getattr(
            ops, f"embedding_bag_{name}_unpack"
        )
    importlib.import_module("fbgemm_gpu")  # It registers the operators.
    ops = torch.ops.fbgemm
    if bits == 8:
        return ops.FloatToFused8BitRowwiseQuantized, ops.Fused8BitRowwiseQuantizedToFloat
    return (
        lambda values: ops.FloatToFusedNBitRowwiseQuantizedSBHalf(values, bits),
        lambda encoded: ops.FusedNBitRowwiseQuantizedSBHalfToFloat(encoded, bits),
    )


class QuantizeMatch(Match):
    """The input is far larger than any cache, so every call can use the same one."""

    settings = ("its defaults",)
    limit_choices = loops.MOVE

    def __init__(self, task: Task, sides: Sides, cleanup: ExitStack) -> None:
        self._task, self._library = task, sides.library
        self._context = sides.library.open_context(cleanup)
        encode, decode = _operators(sides.peer, task.bits)
        values = torch.empty(task.rows, task.width)
        fill([values], sides.seed, 2)
        # So that no two rows are alike, and they differ in their ranges.
        values *= torch.randn(task.rows, 1, generator=torch.Generator().manual_seed(sides.seed)) / 4
        encoded = encode(values)
        self.operator = decode if task.decode else encode
        self._input, like = (encoded, values) if task.decode else (values, encoded)
        self._output = torch.zeros_like(like)  # From PyTorch's allocator, as the peer's is.

    def _tote(self) -> Result:
        task, library, lib = self._task, self._library, self._library.lib
        codec = {"codec": lib.TOTE_CODEC_NBIT, "bits": task.bits} if task.bits < 8 else {}
        arguments = (
            self._context,
            library.struct("format", width=task.width, **codec),
            library.ffi.new("tote_view *", library.array(self._input)),
            library.ffi.new("tote_buffer *", library.array(self._output)),
        )

        def ours() -> torch.Tensor:
            library.call("dequantize" if task.decode else "quantize", *arguments)
            return self._output

        return ours

    def draw(self, setting: str) -> Callable[[str], Result]:
        return lambda side: partial(self.operator, self._input) if side == PEER else self._tote()

    def check(self) -> str:
        # A decoder may or may not fuse its multiplication and addition.
        allowed = torch.tensor(1e-6 if self._task.decode else 0)
        require_close("the output", self._tote()(), self.operator(self._input), allowed)
        return "outputs" if self._task.decode else "every byte"

    def limit(self, setting: str, tuning: Tuning) -> Call:
        return loops.fenced(tuning, self._library.threads, loops.move([self._input], self._output))
