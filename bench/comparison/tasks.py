"""Describes what each kind of row computes. The module named beside each kind runs it."""

import math
from dataclasses import dataclass
from typing import Literal

from comparison.shapes import Shape
from operator_cases.case import Size


class Task:
    def bytes_needed(self, layers: int) -> int:
        """Estimates the memory for one peer, and for Tote through this many layers."""
        raise NotImplementedError

    def unsupported_by(self, peer: str) -> str | None:
        """Returns the reason why a family of peers cannot run this task, if it cannot."""
        return None


@dataclass(frozen=True)
class Training(Task):
    """Describes a forward pass or a whole step, for training/benchmark.py."""

    shape: Shape
    step: bool = True  # If false, only the forward pass runs.
    optimizer: Literal["sgd", "adagrad", "rowwise_adagrad", "adam"] = "rowwise_adagrad"
    pooling: Literal["sum", "mean", "none"] = "sum"
    table_type: Literal["float32", "float16"] = "float32"  # FP16 is rounded stochastically.

    @property
    def output_shape(self) -> tuple[int, int]:
        widths = [table.width for table in self.shape.tables]
        if self.pooling == "none":
            return self.shape.lookups, widths[0]
        return self.shape.batch_size, sum(widths)

    @property
    def table_axis(self) -> int:
        """Returns the axis of the output along which the tables' parts follow each other."""
        return 0 if self.pooling == "none" else 1

    def bytes_needed(self, layers: int) -> int:
        tables = self.shape.tables
        full_states = {"adagrad": 1, "adam": 2}.get(self.optimizer, 0)
        element = (4 if self.table_type == "float32" else 2) + 4 * full_states
        one_side = sum(table.rows * (table.width * element + 4) for table in tables)
        # This covers outputs, gradients and their copies. PyTorch's gradient has a row for each
        # lookup, and its optimizers make many temporaries of that size, which malloc keeps.
        working = 4 * (8 * math.prod(self.output_shape) + 12 * self.shape.lookups * tables[0].width)
        return (1 + layers) * one_side + working

    def unsupported_by(self, peer: str) -> str | None:
        if peer == "fbgemm" and self.optimizer == "adam":
            return "it has no Adam on the CPU"
        if peer == "fbgemm" and any(table.width % 4 for table in self.shape.tables):
            return "its widths are multiples of 4"
        return None


@dataclass(frozen=True)
class Inference(Task):
    """Describes a lookup in quantized tables, for inference/benchmark.py."""

    shape: Shape
    table_type: Literal["FP16", "FP8", "INT8", "INT4", "INT2"] = "INT4"
    remap: Literal["NONE", "ARRAY", "HASH"] = "NONE"  # A remap keeps a random half of the rows.

    def bytes_needed(self, layers: int) -> int:
        sizes = [table.rows * table.width for table in self.shape.tables]
        return (2 + layers) * 2 * sum(sizes) + 8 * max(sizes)

    def unsupported_by(self, peer: str) -> str | None:
        if peer == "pytorch" and self.table_type == "FP8":
            return "it has no FP8 bags"
        if peer == "pytorch" and self.remap == "HASH":
            return "it remaps by an array only"
        return None


@dataclass(frozen=True)
class Quantize(Task):
    """Describes the encoding or decoding of a whole table, for quantize.py."""

    bits: Literal[8, 4]
    decode: bool = False
    rows: int = 1_000_000
    width: int = 128

    def bytes_needed(self, layers: int) -> int:
        return 6 * 4 * self.rows * self.width


@dataclass(frozen=True)
class Operator(Task):
    """Describes a call of torch.ops.fbgemm.<name>, for operators.py."""

    name: str
    size: Size

    def bytes_needed(self, layers: int) -> int:
        return 2 << 30

    def unsupported_by(self, peer: str) -> str | None:
        return None if peer == "fbgemm" else "these are FBGEMM's operators"


@dataclass(frozen=True)
class TorchrecExample(Task):
    """Describes an epoch of examples/torchrec over `rows` ratings, for torchrec_example.py."""

    rows: int = 10240

    def bytes_needed(self, layers: int) -> int:
        return 3 << 30  # Four processes load PyTorch.

    def unsupported_by(self, peer: str) -> str | None:
        return None if peer == "fbgemm" else "TorchRec needs FBGEMM"
