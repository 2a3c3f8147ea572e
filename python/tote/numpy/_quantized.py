"""Provides QuantizedTables, the tables for serving."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tote import ToteError
from tote._conversion import QuantizationReport
from tote._files import Path
from tote._native import ffi, lib
from tote._schema import FeatureSpecs
from tote.numpy._arrays import ArrayLike, ints
from tote.numpy._schema import Schema, TableSpecs
from tote.numpy._storage import Storage, create_layout
from tote.numpy._tables import Tables


class QuantizedTables(Tables):
    """Holds tables for serving, which may be quantized or pruned and cannot be trained.

    Get them from EmbeddingTables.quantize() or load(), or make them and write() their rows, which
    start at zero. After quantize(), `report` has a QuantizationReport for each table, by name.

    - `tables`: a dict of Table by name, or a list. They may have any dtype and remap.
    - `features`, `feature_tables`, `pooling`, `bad_ids`, `output_dtype`, `file`, `file_mode`: as in
      EmbeddingTables.

    Example:

        >>> served = QuantizedTables({"user": Table(99, 8, "int4")})
        >>> served.write("user", np.ones((99, 8)))
    """

    def __init__(
        self,
        tables: TableSpecs,
        *,
        features: FeatureSpecs | None = None,
        feature_tables: Sequence[int] | None = None,
        pooling: str = "sum",
        bad_ids: str = "fail",
        output_dtype: Any = "float32",
        file: Path | None = None,
        file_mode: str = "create",
    ) -> None:
        super().__init__(output_dtype)
        schema = Schema.resolve(tables, features, feature_tables, pooling, bad_ids, None)
        layout = create_layout(schema, lib.TOTE_SGD)
        self._storage = Storage.allocate(schema, layout, file, file_mode)
        self.report: dict[str, QuantizationReport] = {}
        for index, table in enumerate(schema.tables):
            if table.remap != "none" and (file is None or file_mode == "create"):
                self.set_ids(index, np.arange(layout.tables[index].rows))

    @classmethod
    def _over(cls, storage: Storage, output_dtype: Any) -> "QuantizedTables":
        """Makes an object for tables that are already filled."""
        made = cls.__new__(cls)
        Tables.__init__(made, output_dtype)
        made._storage, made.report = storage, {}
        return made

    def set_ids(self, table: int | str, ids: ArrayLike) -> None:
        """Sets which id each row of a pruned or keyed table belongs to.

        At first row i of a pruned table has id i, and a keyed table is empty.

        - `table`: the table's name or position.
        - `ids`: the id of each row, or -1 for a row that is not used.

        Example:

            >>> served = QuantizedTables([Table(2, 8, "int8", remap="hash", id_count=1000)])
            >>> served.set_ids(0, [17, 940])
        """
        ids = ints("ids", ids).astype(np.int64, copy=False)
        with self._lock:
            storage = self._writable()
            index = storage.schema.position(table)
            if ids.shape != (rows := storage.layout.tables[index].rows,):
                raise ToteError(f"ids has the shape {ids.shape}; pass one for each of {rows} rows")
            storage.run(lib.tote_tables_set_ids, index, ffi.from_buffer("int64_t[]", ids), rows)
            if storage.schema.tables[index].keyed:
                storage.leave_chain()  # A delta takes each id to be in the trainer's row.
