"""Lists the workloads that are timed on a GPU. A Size is that of a transform's input."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from comparison.shapes import CRITEO, MLPERF, SKEW, Shape, Table, draw_shape
from comparison.tasks import Lookup
from operator_cases.case import Size


@dataclass(frozen=True)
class LookupCase:
    task: Lookup
    calls: tuple[str, ...]


def shrunk(case: LookupCase | Size, factor: int) -> LookupCase | Size:
    """Returns the same case with fewer rows and bags."""
    if isinstance(case, Size):
        return replace(case, batch=-(-case.batch // factor))
    shape = case.task.shape
    tables = [replace(table, rows=-(-table.rows // factor)) for table in shape.tables]
    shape = replace(shape, tables=tables, batch_size=-(-shape.batch_size // factor))
    return replace(case, task=replace(case.task, shape=shape))


def _tables(count: int = 32, width: int = 128, bag_size: int = 20) -> list[Table]:
    return [Table(1_000_000, width, bag_size)] * count


def _case(shape: Shape | Sequence[Table], *calls: str, **options: Any) -> LookupCase:
    shape = shape if isinstance(shape, Shape) else Shape(shape, _BATCH)
    task = Lookup(shape, step=calls != ("forward",), **options)
    return LookupCase(task, calls or ("forward", "backward", "step"))


def _drawn(count: int) -> dict[str, LookupCase]:
    """Returns shapes that no kernel was tuned for: the CPU's kind, with 16 times the bags."""
    draw = random.Random(102)
    shapes = [draw_shape(draw) for _ in range(count)]
    return {
        f"drawn-{n}": _case(replace(shape, batch_size=16 * shape.batch_size), "forward", "step")
        for n, shape in enumerate(shapes)
    }


_BATCH = 8192
_FEW_SKEWED = Shape(_tables(4), _BATCH, SKEW)
# In this shape NVIDIA's recsys-examples times FBGEMM on an H100.
_NVIDIA = Shape([Table(1_600_000, 128, 1)] * 10, 104_857, exponent=1.05)

CODECS = [f"{way}-{bits}bit" for bits in (8, 4) for way in ("quantize", "dequantize")]
_POOLED = Size(features=32, batch=_BATCH, bag=0, width=128, ranks=8)

CASES: dict[str, LookupCase | Size] = {
    "fp32": _case(_tables()),
    "fp16": _case(_tables(), table_type="fp16"),
    "one-id-a-bag": _case(_tables(bag_size=1)),
    "no-pooling": _case(_tables(bag_size=4), pooling="none"),
    "narrow": _case(_tables(width=16)),
    "narrow-among-wide": _case(_tables(28, width=16) + _tables(4)),
    "int8": _case(_tables(), "forward", table_type="int8", serving=True),
    "int4": _case(_tables(), "forward", table_type="int4", serving=True),
    "skewed": _case(Shape(_tables(), _BATCH, SKEW)),
    "same-id": _case(Shape(_tables(), _BATCH, exponent=float("inf"))),
    "nvidia-sgd": _case(_NVIDIA, "forward", "step", pooling="none", optimizer="sgd"),
    "nvidia-adam": _case(_NVIDIA, "step", pooling="none", optimizer="adam"),
    "mlperf": _case(MLPERF),
    "criteo": _case(CRITEO),
    "small-batch": _case(Shape(_tables(), 128)),
    "ragged-weighted": _case(Shape(_tables(width=96), _BATCH, ragged=True, weighted=True)),
    "odd-among-even": _case(_tables(1, width=50) + _tables(15)),
    "wide": _case(_tables(4, width=1024, bag_size=10)),
    **_drawn(8),
    **dict.fromkeys([*CODECS, "permute-columns", "stack-columns"], _POOLED),
    # These come last, since a fault in managed memory can take a card with it.
    "managed": _case(_FEW_SKEWED, "step", placement="managed"),
    "managed-cached": _case(_FEW_SKEWED, "step", placement="cached"),
}
