"""Sets Tote beside a peer's quantize operator, and checks that they agree."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from comparison.agreement import require_close
from comparison.library import Library
from comparison.method import Json
from comparison.quantize.task import Task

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


class QuantizeMatch:
    """The input is far larger than any cache, so every call can use the same one."""

    settings = ("its defaults",)

    def __init__(self, task: Task, library: Library, context: object, peer: str, seed: int) -> None:
        self._task, self._library, self._context = task, library, context
        encode, decode = _operators(peer, task.bits)
        values = torch.randn(task.rows, task.width, generator=torch.Generator().manual_seed(seed))
        encoded = encode(values)
        self.operator = decode if task.decode else encode
        self._input, like = (encoded, values) if task.decode else (values, encoded)
        self._output = torch.zeros_like(like)  # From PyTorch's allocator, as the peer's is.

    def calls(self, setting: str) -> tuple[Result, Result]:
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

        return ours, lambda: self.operator(self._input)

    def check(self) -> str:
        ours, theirs = (call() for call in self.calls(self.settings[0]))
        # A decoder may or may not fuse its multiplication and addition.
        allowed = torch.tensor(1e-6 if self._task.decode else 0)
        require_close("the output", ours.float(), theirs.float(), allowed)
        return "outputs" if self._task.decode else "every byte"

    def details(self) -> Json:
        return {}


@contextmanager
def open_match(task: Task, library: Library, peer: str, seed: int) -> Iterator[QuantizeMatch]:
    context = library.create_context()
    try:
        yield QuantizeMatch(task, library, context, peer, seed)
    finally:
        library.lib.tote_context_destroy(context)
