"""Describes tables in NumPy's terms. tote/_schema.py has the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tote._native import lib
from tote._schema import QUANTIZED_TYPES, BaseSchema, BaseTable

_FLOAT_TYPES = {"float32": lib.TOTE_FP32, "float16": lib.TOTE_FP16, "bfloat16": lib.TOTE_BF16}


def type_name(dtype: Any) -> str:
    """Returns the name of a NumPy type, or a name as it is."""
    is_numpy = isinstance(dtype, np.dtype | type)
    return str(np.dtype(dtype).name if is_numpy else dtype)


@dataclass(frozen=True)
class Table(BaseTable):
    """Describes one embedding table.

    - `rows`, `width`: the number of rows, and the number of values in each.
    - `dtype`: "float32", "float16" or "bfloat16". QuantizedTables also takes "fp8", "int8", "int4"
      and "int2". A NumPy type stands for its name.
    - `placement`: "device" for memory, or "file".
    - `name`, `pooling`, `padding_idx`, `remap`, `id_count`, `exponent_bits`, `exponent_bias`,
      `keyed`, `evict`, `when_full`, `admit_after`, `hold`, `half_life`, `init_range`, `seed`: as in
      tote.torch.Table.

    Example:

        >>> tables = EmbeddingTables({"movie": Table(1000, 16, np.float16, pooling="mean")})
        >>> tables = EmbeddingTables({"user": Table(1000, 16, keyed=True, evict="lru")})
    """

    dtype: Any = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", type_name(self.dtype))


TableSpecs = Sequence[Table] | Mapping[str, Table]


class Schema(BaseSchema):
    """Describes some tables and their features with every default filled in."""

    TABLE, TYPES = Table, _FLOAT_TYPES | QUANTIZED_TYPES
