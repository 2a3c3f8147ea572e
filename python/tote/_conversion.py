"""Quantizes and prunes tables for serving, for every framework."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic

from tote import ToteError
from tote._native import Value, check, choose, ffi, lib, struct
from tote._schema import REMAPS, Schema, changed

DEFAULT_FP8_FORMAT = 4, 7


@dataclass(frozen=True)
class QuantizationReport:
    """Tells what quantizing one table saved and what it cost, as `tote quantize` prints it.

    - `bytes_before`, `bytes_after`: the size of the weights, which afterwards includes any remap.
    - `relative_error`: the norm of the error divided by that of the values, over the rows that
      stay.
    - `largest_error`: the largest error of any one value.
    - `pruned_norm`: the norm of the pruned rows divided by that of all rows.

    Example:

        >>> report = EmbeddingTables({"user": Table(100, 64)}).quantize("int8").report["user"]
        >>> report.bytes_before, report.relative_error < 0.01
        (25600, True)
    """

    _: KW_ONLY
    bytes_before: int
    bytes_after: int
    relative_error: float
    largest_error: float
    pruned_norm: float


def for_each_table(
    argument: str, given: Value | Mapping[str, Value], defaults: Mapping[str, Value]
) -> list[Value]:
    """Returns a value for each table, from one for all or from a dict with some of their names."""
    if not isinstance(given, Mapping):
        return [given] * len(defaults)
    for name in given:
        choose(f"a key of {argument}", name, defaults)
    return [given.get(name, default) for name, default in defaults.items()]


def _converted_schema(source: Schema, dtype: Any, keep: Any, remap: str) -> Schema:
    names = source.names
    own_types = {name: table.dtype for name, table in zip(names, source.tables, strict=True)}
    dtypes = for_each_table("dtype", dtype, own_types)
    shares = for_each_table("keep", keep, dict.fromkeys(names, 1.0))
    choose("remap", remap, dict.fromkeys(["array", "hash"]))
    tables = []
    for name, table, kind, share in zip(names, source.tables, dtypes, shares, strict=True):
        choose(f"the dtype for table {name!r}", kind, source.TYPES)
        if not 0 <= share <= 1:
            raise ToteError(f"keep is {share} for table {name!r}; pass a share from 0 to 1")
        if share < 1 and table.keyed:
            raise ToteError(f"keep is {share} for table {name!r}, but a keyed one cannot be pruned")
        changes = {"dtype": kind, "placement": table.placement.replace("file", "device")}
        if share < 1:
            changes |= {
                "rows": int(table.rows * share + 0.5),
                "id_count": table.rows,
                "remap": remap,
            }
        tables.append(changed(table, **changes))
    return source.with_tables(tables)


def _structs(name: str, count: int) -> Any:
    """Returns an array of tote_<name> that are empty but for their struct_size."""
    return ffi.new(f"tote_{name}[]", [(ffi.sizeof(f"tote_{name}"),)] * count)


class Conversion(Generic[Schema]):
    """Checks the arguments of quantize(), and converts tables that have the schema `source`.

    After run(), `schema` describes the new tables, and `report` has an entry for each.
    """

    def __init__(
        self,
        source: Schema,
        dtype: Any,
        keep: Any,
        remap: str,
        exponent_bias: int | None,
        min_max: bool,
    ) -> None:
        self.schema = schema = _converted_schema(source, dtype, keep, remap)
        self.report: dict[str, QuantizationReport] = {}
        self._min_max = bool(min_max)
        bias = lib.TOTE_BIAS_FROM_DATA
        if exponent_bias is not None:
            if exponent_bias not in range(-32, 101) or all(x.dtype != "fp8" for x in schema.tables):
                found = f"exponent_bias is {exponent_bias!r}"
                raise ToteError(
                    f'{found}; pass a whole number from -32 to 100, and only with "fp8"'
                )
            bias = int(exponent_bias)
        self._wanted = _structs("conversion", len(schema.tables))
        for table, wanted in zip(schema.tables, self._wanted, strict=True):
            wanted.type = schema.TYPES[table.dtype]
            if table.remap != "none":
                wanted.remap, wanted.rows = REMAPS[table.remap], table.rows
            if table.placement != "device":
                wanted.placement = lib.TOTE_PLACE_MANAGED
            if table.dtype == "fp8":
                wanted.exponent_bits, wanted.exponent_bias = DEFAULT_FP8_FORMAT[0], bias

    def run(self, context: Any, embedding: Any, tables: Any) -> tuple[Any, Any]:
        """Returns a new embedding, and the converted tote_tables, which `context` has to free."""
        count = len(self._wanted)
        reports = _structs("conversion_report", count)
        options = struct("convert_options", tables=self._wanted, reports=reports, table_count=count)
        options.min_max = self._min_max
        made, converted = ffi.new("tote_embedding **"), struct("tables")
        check(lib.tote_convert(context, embedding, tables, options, made, converted))
        results = []
        for name, table, x in zip(self.schema.names, self.schema.tables, reports, strict=True):
            found = {"exponent_bits": x.exponent_bits, "exponent_bias": x.exponent_bias}
            results.append(changed(table, **found) if table.dtype == "fp8" else table)
            self.report[name] = QuantizationReport(
                bytes_before=x.bytes_before,
                bytes_after=x.bytes_after,
                relative_error=x.relative_error,
                largest_error=x.largest_error,
                pruned_norm=x.pruned_norm,
            )
        self.schema = self.schema.with_tables(results)
        return ffi.gc(made[0], lib.tote_embedding_destroy), converted
