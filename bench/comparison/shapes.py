"""Defines the shapes of tables and batches."""

import random
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    rows: int
    width: int
    bag_size: int


@dataclass(frozen=True)
class Shape:
    tables: Sequence[Table] = (Table(100_000, 128, 20),) * 32
    batch_size: int = 512
    exponent: float = 0  # Ids follow this power law over shuffled rows: 0 is uniform, inf one id.
    ragged: bool = False  # If true, bags range from empty to twice the table's bag size.
    weighted: bool = False

    @property
    def lookups(self) -> int:
        """Counts the ids in a batch, or their mean if bags are ragged."""
        return self.batch_size * sum(table.bag_size for table in self.tables)

    def __str__(self) -> str:
        """Describes a shape whose tables are alike."""
        table, ids = self.tables[0], "skewed" if self.exponent else "uniform"
        size = f"{len(self.tables)} x {table.rows:,} x {table.width}"
        return f"{size}, batch {self.batch_size:,}, {table.bag_size} {ids}"


SKEW = 1.15  # This is the exponent of skewed ids.
MLPERF_ROW_CAP = 1_000_000


def draw_shape(draw: random.Random) -> Shape:
    """Draws a shape of at most 1 GiB in FP32, whose batch reads 4 to 128 MiB."""
    while True:
        rows, width = int(10 ** draw.uniform(1, 4.3)) * 100, 8 * round(2 ** draw.uniform(1, 6))
        table = Table(rows, width, round(2 ** draw.uniform(0, 6)))
        count, batch_size = round(2 ** draw.uniform(0, 8)), 2 ** draw.randint(7, 13)
        shape = Shape((table,) * count, batch_size, draw.choice([0, SKEW]))
        if count * rows * width <= 2**28 and 2**20 <= shape.lookups * width <= 2**25:
            return shape


# These are the tables of MLPerf's DLRM-DCNv2, from mlcommons/training.
_MLPERF_ROWS = (
    *(40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10),
    *(2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36),
)
_MLPERF_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
MLPERF = tuple(
    Table(min(rows, MLPERF_ROW_CAP), 128, bag)
    for rows, bag in zip(_MLPERF_ROWS, _MLPERF_BAGS, strict=True)
)

# These are the tables of the Criteo Kaggle data set, from facebookresearch/dlrm.
_CRITEO_ROWS = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194, 27),
    *(14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
CRITEO = tuple(Table(rows, 16, 1) for rows in _CRITEO_ROWS)

# The widths go from 64 to 188 in steps of 4, which FBGEMM requires, in a scattered order.
MIXED = tuple(Table(100_000, 64 + 4 * (13 * i % 32), 20) for i in range(32))
