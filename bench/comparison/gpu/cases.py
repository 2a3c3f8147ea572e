"""Lists the workloads that are timed on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from comparison.shapes import CRITEO, MLPERF, Table


@dataclass(frozen=True)
class Lookup:
    """Describes tables, the law of their ids, and the calls to time on them."""

    name: str
    tables: Sequence[Table]
    calls: tuple[str, ...] = ("forward", "backward")
    batch_size: int = 8192
    precision: str = "fp32"
    pooling: str = "sum"
    optimizer: str = "rowwise_adagrad"
    exponent: float = 0.0  # Ids follow this power law over shuffled rows: 0 is uniform, inf one id.
    ragged: bool = False  # If true, bags range from empty to twice the table's bag size.
    weighted: bool = False
    placement: str = "device"

    @property
    def quantized(self) -> bool:
        return self.precision.startswith("int")

    def shrunk(self, factor: int) -> "Lookup":
        """Returns the same tables with fewer rows and bags."""
        tables = [replace(table, rows=-(-table.rows // factor)) for table in self.tables]
        return replace(self, tables=tables, batch_size=-(-self.batch_size // factor))


@dataclass(frozen=True)
class Transform:
    """Describes a quantizer or a layout transform of a pooled FP32 output."""

    name: str
    batch_size: int = 8192
    features: int = 32
    width: int = 128
    calls: tuple[str, ...] = ("call",)

    def shrunk(self, factor: int) -> "Transform":
        return replace(self, batch_size=-(-self.batch_size // factor))


Case = Lookup | Transform


def _tables(count: int = 32, width: int = 128, bag_size: int = 20) -> list[Table]:
    return [Table(1_000_000, width, bag_size)] * count


def _nvidia(optimizer: str, *calls: str) -> Lookup:
    """Returns the case in which NVIDIA's recsys-examples times FBGEMM on an H100."""
    tables = [Table(1_600_000, 128, 1)] * 10
    return Lookup(
        f"nvidia-{optimizer}",
        tables,
        calls,
        batch_size=104_857,
        pooling="none",
        optimizer=optimizer,
        exponent=1.05,
    )


_FORWARD, _STEP = ("forward",), ("step",)
_SKEW = 1.15

CASES: tuple[Case, ...] = (
    Lookup("fp32", _tables(), ("forward", "backward", "step")),
    Lookup("fp16", _tables(), precision="fp16"),
    Lookup("one-id-a-bag", _tables(bag_size=1)),
    Lookup("no-pooling", _tables(bag_size=4), pooling="none"),
    Lookup("narrow", _tables(width=16)),
    Lookup("narrow-among-wide", _tables(28, width=16) + _tables(4)),
    Lookup("int8", _tables(), _FORWARD, precision="int8"),
    Lookup("int4", _tables(), _FORWARD, precision="int4"),
    Lookup("skewed", _tables(), exponent=_SKEW),
    Lookup("same-id", _tables(), exponent=float("inf")),
    _nvidia("sgd", "forward", "step"),
    _nvidia("adam", "step"),
    Lookup("mlperf", MLPERF),
    Lookup("criteo", CRITEO),
    Lookup("small-batch", _tables(), batch_size=128),
    Lookup("ragged-weighted", _tables(width=96), ragged=True, weighted=True),
    Lookup("odd-among-even", _tables(1, width=50) + _tables(15)),
    Lookup("wide", _tables(4, width=1024, bag_size=10)),
    *(Transform(f"{way}-{bits}bit") for bits in (8, 4) for way in ("quantize", "dequantize")),
    Transform("permute-columns"),
    Transform("stack-columns"),
    # These come last, since a fault in managed memory can take a card with it.
    Lookup("managed", _tables(4), _STEP, exponent=_SKEW, placement="managed"),
    Lookup("managed-cached", _tables(4), _STEP, exponent=_SKEW, placement="cached"),
)
