"""Describes a module's tables in PyTorch's terms. tote/_schema.py has the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from tote._native import lib
from tote._schema import QUANTIZED_TYPES, BaseSchema, BaseTable
from tote._schema import ResolvedFeature as ResolvedFeature
from tote.torch._plan import FLOATS, make_plan

FLOAT_TYPES = {dtype: kind for kind, dtype in FLOATS.items()}
TABLE_TYPES = FLOAT_TYPES | QUANTIZED_TYPES


@dataclass(frozen=True)
class Table(BaseTable):
    """Describes one embedding table.

    - `rows`, `width`: the number of rows, and the number of values in each.
    - `dtype`: torch.float32, float16 or bfloat16. QuantizedTables also takes "fp8", "int8", "int4"
      and "int2".
    - `name`: for a state dict and a checkpoint; by default its key in a dict, or its position.
    - `pooling`: "sum", "mean" or "none", for the features that read it; by default the module's.
    - `padding_idx`: an id that is left out of bags and gets no gradient, as in nn.EmbeddingBag.
    - `placement`: "device"; "managed" for host memory that a GPU reads; "cached" for the same with
      a cache on the GPU; or "file".
    - `remap`, `id_count`: for a pruned table in QuantizedTables, how an id finds its row ("array"
      or "hash"), and the number of rows before pruning.
    - `exponent_bits`, `exponent_bias`: the format of an "fp8" table; both 0 means 4 and 7.
    - `keyed`: whether any int64 but -1 is an id, such as a hash. `rows` is then how many ids the
      table can hold, and training gives a row to each new one.

    The other options are for a keyed table, and count time in optimizer steps.

    - `evict`: which ids make room for new ones: "none", "lru" or "lfu".
    - `when_full`: if there is no room, "fail" raises an error, and "skip" leaves ids without a row.
    - `admit_after`: how often an id must occur before it gets a row.
    - `hold`: for how long after its last use an id cannot be evicted.
    - `half_life`: under "lfu", how often the counts of use are halved.
    - `init_range`, `seed`: a new row is uniform between two bounds, by default within
      `1 / sqrt(width)` of zero. It depends only on the seed, the table's position and the id.

    Example:

        >>> tables = EmbeddingTables({"movie": Table(1000, 16, torch.float16, pooling="mean")})
        >>> tables = EmbeddingTables({"user": Table(1000, 16, keyed=True, evict="lru")})
    """

    dtype: torch.dtype | str = torch.float32


TableSpecs = Sequence[Table] | Mapping[str, Table]


class Schema(BaseSchema):
    """Describes a module's tables and features with every default filled in."""

    TABLE, TYPES = Table, TABLE_TYPES

    def plan(self, optimizer: int = lib.TOTE_SGD) -> str:
        """Checks the schema, and returns the plan that its operators take."""
        return make_plan(**self.options(optimizer), separate=True)


resolve = Schema.resolve
