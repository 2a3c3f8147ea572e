"""Describes what each kind of row computes. The module named beside each kind runs it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from comparison.shapes import Shape, Table
from operator_cases.case import Size


class Task:
    only_fbgemm = ""  # If FBGEMM is the only family of peers that can run it, this says why.
    keeps_memory = False  # If true, the rows that follow in its worker use the same memory.

    def bytes_needed(self, layers: int) -> int:
        """Estimates the memory for one peer, and for Tote through this many layers."""
        return 3 << 30  # That holds a table to quantize, or four processes with PyTorch.

    def unsupported_by(self, peer: str) -> str | None:
        """Returns the reason why a family of peers cannot run this task, if it cannot."""
        return None if peer == "fbgemm" else self.only_fbgemm or None


@dataclass(frozen=True)
class Lookup(Task):
    """Describes a forward pass or a whole step, for lookups.py and gpu/lookups.py."""

    shape: Shape
    step: bool = True  # If false, only the forward pass runs.
    serving: bool = False  # If true, the tables are those of a module that cannot train.
    table_type: Literal["fp32", "fp16", "fp8", "int8", "int4", "int2"] = "fp32"
    optimizer: Literal["sgd", "adagrad", "rowwise_adagrad", "adam"] = "rowwise_adagrad"
    pooling: Literal["sum", "mean", "none"] = "sum"
    remap: Literal["none", "array", "hash"] = "none"  # A remap keeps a random half of the rows.
    placement: Literal["device", "managed", "cached"] = "device"

    @property
    def output_shape(self) -> tuple[int, int]:
        widths = [table.width for table in self.shape.tables]
        if self.pooling == "none":
            return self.shape.lookups, widths[0]
        return self.shape.batch_size, sum(widths)

    def sizes(self, table: Table) -> dict[str, int]:
        """Returns the options of Tote's that give a table its size."""
        if self.remap == "none":
            return {"rows": table.rows, "width": table.width}
        return {"rows": table.rows // 2, "width": table.width, "id_count": table.rows}

    def bytes_needed(self, layers: int) -> int:
        tables = self.shape.tables
        if self.serving:
            sizes = [table.rows * table.width for table in tables]
            return (2 + layers) * 2 * sum(sizes) + 8 * max(sizes)
        full_states = {"adagrad": 1, "adam": 2}.get(self.optimizer, 0)
        element = (4 if self.table_type == "fp32" else 2) + 4 * full_states
        one_side = sum(table.rows * (table.width * element + 4) for table in tables)
        # This covers outputs, gradients and their copies. PyTorch's gradient has a row for each
        # lookup, and its optimizers make many temporaries of that size, which malloc keeps.
        working = 4 * (8 * math.prod(self.output_shape) + 12 * self.shape.lookups * tables[0].width)
        return (1 + layers) * one_side + working

    def unsupported_by(self, peer: str, on_cpu: bool = True) -> str | None:
        odd = not self.serving and any(table.width % 4 for table in self.shape.tables)
        half_state = self.table_type == "fp16" and self.optimizer in ("adagrad", "adam")
        limits = [
            ("fbgemm", on_cpu and self.optimizer == "adam", "it has no Adam on the CPU"),
            ("fbgemm", odd, "its widths are multiples of 4"),
            ("pytorch", self.table_type == "fp8", "it has no FP8 bags"),
            ("pytorch", half_state, "it would keep the state in FP16, which overflows"),
            ("pytorch", self.remap == "hash", "it remaps by an array only"),
            ("pytorch", self.placement != "device", "it has no tables in managed memory"),
        ]
        return next((reason for who, met, reason in limits if who == peer and met), None)


def inference(shape: Shape, table_type: Any = "int4") -> Lookup:
    return Lookup(shape, step=False, serving=True, table_type=table_type)


@dataclass(frozen=True)
class Keyed(Task):
    """Describes steps on full keyed tables of one size, which evict by LRU, for keyed.py."""

    shape: Shape
    new_share: float = 0  # This share of a batch's ids has never been seen.
    ids: Literal["hashed", "strided", "consecutive"] = "hashed"
    mch_admits_at_once: bool = False  # If true, MCH gives rows to new ids in every step.

    def bytes_needed(self, layers: int) -> int:
        return Lookup(self.shape).bytes_needed(1)


@dataclass(frozen=True)
class Quantize(Task):
    """Describes the encoding or decoding of a whole table, for quantize.py."""

    bits: Literal[8, 4]
    decode: bool = False
    rows: int = 1_000_000
    width: int = 128


@dataclass(frozen=True)
class Operator(Task):
    """Describes a call of torch.ops.fbgemm.<name>, for operators.py."""

    name: str
    size: Size
    gradient: bool = False  # If true, autograd then takes the call back.
    only_fbgemm = "these are FBGEMM's operators"


@dataclass(frozen=True)
class TorchrecExample(Task):
    """Describes an epoch of examples/torchrec over `rows` ratings, for torchrec_example.py."""

    rows: int = 10240
    only_fbgemm = "TorchRec needs FBGEMM"


@dataclass(frozen=True)
class Dlrm(Task):
    """Describes the training of a whole DLRM, for dlrm.py. Its ranks share each batch."""

    shape: Shape
    ranks: int = 1
    samples: int = 2048  # The steps on this many samples are timed together.
    keeps_memory = True

    def bytes_needed(self, layers: int) -> int:
        """A worker's jobs hold two copies of the tables for each rank, or else three in all."""
        tables = sum(4 * table.rows * table.width for table in self.shape.tables)
        return max(2 * self.ranks, 3) * tables + self.ranks * (2 << 30)


@dataclass(frozen=True)
class DenseGradient(Task):
    """Describes a forward and a backward pass of FBGEMM's dense module, for dense.py."""

    shape: Shape
    only_fbgemm = "this is FBGEMM's module"
