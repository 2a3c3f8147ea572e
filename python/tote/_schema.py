"""Describes tables and the features that read them, in terms that belong to no framework."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from tote import ToteError
from tote._native import choose, lib, words

Schema = TypeVar("Schema", bound="BaseSchema")
QUANTIZED_TYPES = {name: x for name, x in words("type").items() if not lib.tote_type_size(x)}
PLACEMENTS, REMAPS, POOLINGS = words("placement"), words("remap"), words("pooling")
EVICTIONS, WHEN_FULL = words("eviction"), words("when_full")
KEYED = REMAPS.pop("keyed")  # A Table has an option of its own for it.
ALL_TABLES = -1  # TOTE_ALL_TABLES, which is a macro


@dataclass(frozen=True)
class BaseTable:
    """Holds the fields of each framework's Table, which documents them and has its own dtypes."""

    rows: int
    width: int
    dtype: Any
    _: KW_ONLY
    name: str | None = None
    pooling: str | None = None
    padding_idx: int | None = None
    placement: str = "device"
    remap: str = "none"
    id_count: int = 0
    exponent_bits: int = 0
    exponent_bias: int = 0
    keyed: bool = False
    evict: str = "none"
    when_full: str = "fail"
    admit_after: int = 1
    hold: int = 2
    half_life: int = 10_000
    init_range: tuple[float, float] | None = None
    seed: int = 0


def changed(table: BaseTable, **changes: Any) -> BaseTable:
    """Returns a copy of a table with some changes. dataclasses.replace takes ten times as long."""
    made = object.__new__(type(table))
    vars(made).update(vars(table), **changes)
    return made


_KEYED_OPTIONS = ("evict", "when_full", "admit_after", "hold", "half_life", "init_range", "seed")
_NOT_KEYED = {name: getattr(BaseTable, name) for name in ("keyed", *_KEYED_OPTIONS)}
_keyed_options = attrgetter(*_KEYED_OPTIONS)
_DEFAULT_KEYED_OPTIONS = _keyed_options(BaseTable)


@dataclass(frozen=True)
class Feature:
    """Describes one input of a model, which reads a table that other features may share.

    - `table`: that table's name or position.
    - `pooling`, `padding_idx`: as in Table, whose values they override.

    Example:

        >>> features = {"candidate": Feature("movie"), "history": Feature("movie", pooling="mean")}
        >>> tables = EmbeddingTables({"movie": Table(1000, 16)}, features=features)
    """

    table: str | int
    _: KW_ONLY
    pooling: str | None = None
    padding_idx: int | None = None


FeatureSpecs = Mapping[str, Feature | str | int]
_PLAIN = Feature(0)  # It has the options of a feature that is given as just its table.


@dataclass(frozen=True)
class ResolvedFeature:
    """Describes a feature with every default filled in."""

    name: str
    table: int
    width: int
    pooling: str
    padding_idx: int | None


@dataclass(frozen=True)
class BaseSchema:
    """Describes tables and their features with every default filled in.

    Each framework has a subclass, which says how its users describe a table.
    """

    TABLE: ClassVar[type[BaseTable]]
    TYPES: ClassVar[Mapping[Any, int]]  # the tote_type of each dtype that such a table may have

    tables: tuple[BaseTable, ...]
    names: tuple[str, ...]  # of the tables
    features: tuple[ResolvedFeature, ...]
    pooling: str  # of the plan, which is "none" only if the output is one matrix of rows
    has_feature_options: bool
    bad_ids: str
    cache: Mapping[str, Any] | None
    lacks_order: bool = False  # The features are a foreign file's, and can be passed only by name.
    positions: Mapping[str, int] = dataclasses.field(init=False)  # of the tables, by name

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions", {name: x for x, name in enumerate(self.names)})

    @classmethod
    def resolve(
        cls: type[Schema],
        tables: Sequence[BaseTable] | Mapping[str, BaseTable],
        features: FeatureSpecs | None,
        feature_tables: Sequence[int] | None,
        pooling: str,
        bad_ids: str,
        cache: Mapping[str, Any] | None,
    ) -> Schema:
        """Makes a schema from the arguments of a module's constructor."""
        by_name = isinstance(tables, Mapping) or features is not None
        shapes, names = _named_tables(tables, cls.TABLE)
        choose("pooling", pooling, POOLINGS)
        if features is None:
            readers = list(range(len(shapes)) if feature_tables is None else feature_tables)
            features = dict(zip(default_feature_names(names, readers), readers, strict=True))
        elif feature_tables is not None:
            raise ToteError("features and feature_tables are both given; pass one of them")
        if shapes and not features:
            raise ToteError(
                "there are tables but no features; name the table that each feature reads"
            )

        positions: dict[str | int, int] = {name: index for index, name in enumerate(names)}
        resolved = []
        for name, given in features.items():
            feature, source = (
                (given, given.table) if isinstance(given, Feature) else (_PLAIN, given)
            )
            if isinstance(source, str):
                index = choose(f"the table of feature {name!r}", source, positions)
            elif not 0 <= (index := int(source)) < len(shapes):
                found = f"feature {name!r} reads table {index}"
                raise ToteError(f"{found}; it must name one of the {len(shapes)} tables")
            table = shapes[index]
            by_name |= table.pooling is not None
            mode = feature.pooling or table.pooling or pooling
            choose(f"the pooling of feature {name!r}", mode, POOLINGS)
            padding = table.padding_idx if feature.padding_idx is None else feature.padding_idx
            resolved.append(ResolvedFeature(name, index, table.width, mode, padding))

        modes = {feature.pooling for feature in resolved} or {pooling}
        mixed = len(modes) > 1 or ("none" in modes and len({x.width for x in shapes}) > 1)
        padded = any(feature.padding_idx is not None for feature in resolved)
        own_options = mixed or padded or (by_name and "mean" in modes)
        common = "sum" if mixed else modes.pop()
        return cls(shapes, names, tuple(resolved), common, own_options, bad_ids, cache)

    def with_tables(self: Schema, tables: Sequence[BaseTable]) -> Schema:
        """Returns a copy with these tables."""
        return dataclasses.replace(self, tables=tuple(tables))

    def with_feature_options(self: Schema, wanted: bool) -> Schema:
        """Returns a copy whose plan does or does not list pooling and padding by feature."""
        return dataclasses.replace(self, has_feature_options=wanted)

    def on_rows(self: Schema) -> Schema:
        """Returns a copy in which the keyed tables are ordinary ones, whose ids are their rows."""
        features = tuple(
            dataclasses.replace(x, padding_idx=None) if self.tables[x.table].keyed else x
            for x in self.features
        )
        tables = tuple(changed(table, **_NOT_KEYED) for table in self.tables)
        return dataclasses.replace(self, tables=tables, features=features)

    def grown(self: Schema, rows: Mapping[str, int]) -> Schema:
        """Returns a copy in which some tables, by name, have more rows."""
        if not isinstance(rows, Mapping):
            raise ToteError(
                f"rows is {rows!r}; pass a dict with the new rows of some tables, by name"
            )
        tables = list(self.tables)
        for name, count in rows.items():
            index = choose("a key of rows", name, self.positions)
            if not isinstance(count, Integral) or count < tables[index].rows:
                found = f"rows has {count!r} for table {name!r}"
                raise ToteError(
                    f"{found}; pass a whole number, no less than its {tables[index].rows}"
                )
            tables[index] = changed(tables[index], rows=int(count))
        return self.with_tables(tables)

    def position(self, table: int | str) -> int:
        """Returns the position of a table that a user names by its name or position."""
        if isinstance(table, str) or not hasattr(table, "__index__"):
            return choose("table", table, self.positions)
        if not 0 <= int(table) < len(self.tables):
            raise IndexError(f"table is {table}; there are {len(self.tables)} tables")
        return int(table)

    def keyed_position(self, table: int | str) -> int:
        """Returns the position of a table, which must be keyed."""
        if not self.tables[index := self.position(table)].keyed:
            raise ToteError(f"table {table!r} is not keyed; make it with keyed=True")
        return index

    def first_reader(self, table: int | str) -> int:
        """Returns the position of the first feature that reads a keyed table."""
        index, readers = self.keyed_position(table), [x.table for x in self.features]
        if index not in readers:
            raise ToteError(f"no feature reads table {table!r}; give it one")
        return readers.index(index)

    def expiry(self, age: int, table: int | str | None) -> tuple[int, int]:
        """Checks the arguments of expire_ids(), and returns the last two of tote_tables_expire."""
        index = ALL_TABLES if table is None else self.keyed_position(table)
        if not isinstance(age, Integral) or not 0 <= int(age) < 2**63:
            raise ToteError(f"age is {age!r}; pass a number of steps")
        return index, int(age)

    def untrainable(self) -> list[int]:
        """Returns the positions of the tables that are quantized or pruned."""
        return [
            index
            for index, table in enumerate(self.tables)
            if table.dtype in QUANTIZED_TYPES or table.remap != "none"
        ]

    def check_trainable(self) -> None:
        """Refuses tables that are only for serving."""
        if found := self.untrainable():
            raise ToteError(f"tables[{found[0]}] is quantized or pruned; use QuantizedTables")

    def flat_refusal(self) -> str:
        """Returns why a lookup cannot take the ids of all features in one array, or else ""."""
        if self.lacks_order:
            return (
                "these tables come from a file that does not give the order of its features; "
                "pass a dict with each feature's ids, or give load() the order, as in "
                f"tables={list(self.names[:8])}"
            )
        if self.pooling != "none" and any(x.pooling == "none" for x in self.features):
            return "pooled features are mixed with others; pass a dict with each feature's ids"
        return ""

    def options(self, optimizer: int) -> dict[str, Any]:
        """Returns the fields of a tote_embedding_options, with lists for its arrays."""
        known = {name: f"cache_{name}" for name in ("policy", "batches", "load_factor", "bytes")}
        options = {choose("a key of cache", k, known): x for k, x in (self.cache or {}).items()}
        if "cache_policy" in options:
            policies = words("cache_policy")
            options["cache_policy"] = choose("the policy", options["cache_policy"], policies)
        if self.has_feature_options:
            options["features"] = [_feature_fields(x.pooling, x.padding_idx) for x in self.features]
        return {
            "tables": [_table_fields(*each, self.TYPES) for each in enumerate(self.tables)],
            "feature_tables": [feature.table for feature in self.features] or None,
            "pooling": POOLINGS[self.pooling],
            "bad_ids": choose("bad_ids", self.bad_ids, words("bad_ids")),
            "optimizer": optimizer,
            **options,
        }


def _feature_fields(pooling: str, padding_idx: int | None) -> dict[str, int]:
    """Returns the fields of a tote_feature_options."""
    padding = {} if padding_idx is None else {"has_padding": 1, "padding_id": padding_idx}
    return {"pooling": POOLINGS[pooling], **padding}


def _keyed_fields(name: str, table: BaseTable) -> dict[str, Any]:
    """Returns the fields of a tote_table_options that only a keyed table has."""
    if not table.keyed:
        for option in _KEYED_OPTIONS if _keyed_options(table) != _DEFAULT_KEYED_OPTIONS else ():
            if (value := getattr(table, option)) != _NOT_KEYED[option]:
                raise ToteError(f"{name}.{option} is {value!r}, which needs keyed=True")
        return {}
    if table.remap != "none":
        raise ToteError(f"{name} is keyed, so it cannot be pruned; leave out its remap")
    fields = {option: getattr(table, option) for option in ("admit_after", "hold", "half_life")}
    for option, value in fields.items():
        if value == 0:  # The library would take it for the default.
            raise ToteError(f"{name}.{option} is 0; use 1 or more")
    if table.evict != "lfu" and fields.pop("half_life") != BaseTable.half_life:
        raise ToteError(f'{name}.half_life is {table.half_life!r}, which needs evict="lfu"')
    if table.init_range is not None:
        if not isinstance(table.init_range, Sequence) or len(table.init_range) != 2:
            raise ToteError(f"{name}.init_range is {table.init_range!r}; pass two bounds")
        low, high = table.init_range
        fields |= {"initializer": lib.TOTE_INIT_UNIFORM, "init_low": low, "init_high": high}
    return fields | {
        "remap": KEYED,
        "eviction": choose(f"{name}.evict", table.evict, EVICTIONS),
        "when_full": choose(f"{name}.when_full", table.when_full, WHEN_FULL),
        "seed": table.seed,
    }


def _table_fields(index: int, table: BaseTable, types: Mapping[Any, int]) -> dict[str, Any]:
    name = f"tables[{index}]"
    fields = {
        "type": choose(f"{name}.dtype", table.dtype, types),
        "placement": choose(f"{name}.placement", table.placement, PLACEMENTS),
        "remap": choose(f"{name}.remap", table.remap, REMAPS),
        **_keyed_fields(name, table),
        "rows": table.rows,
        "width": table.width,
        "id_count": table.id_count,
        "exponent_bits": table.exponent_bits,
        "exponent_bias": table.exponent_bias,
    }
    return {key: value for key, value in fields.items() if value}


def random_range(table: BaseTable) -> tuple[float, float]:
    """Returns the bounds of the first weights of a table that is not keyed."""
    limit = max(table.rows, 1) ** -0.5
    return -limit, limit


def default_feature_names(names: Sequence[str], readers: Sequence[int]) -> list[str]:
    """Returns the names of features that were given none.

    They take their tables' names if each table has one feature, and otherwise their own positions.
    """
    one_each = list(readers) == list(range(len(names)))
    return list(names) if one_each else [str(index) for index in range(len(readers))]


def _named_tables(
    tables: Any, kind: type[BaseTable]
) -> tuple[tuple[BaseTable, ...], tuple[str, ...]]:
    given = tuple(tables.values() if isinstance(tables, Mapping) else tables)
    for index, table in enumerate(given):
        if not isinstance(table, kind):
            package = kind.__module__.rpartition(".")[0]
            raise TypeError(f"tables[{index}] is {table!r}; pass a {package}.Table")
    if isinstance(tables, Mapping):
        for key, table in tables.items():
            if not (isinstance(key, str) and key and table.name in (None, key)):
                found = f"the key {key!r} for a table whose name is {table.name!r}"
                raise ToteError(f"tables has {found}; use a text as the key, and no other name")
        given = tuple(changed(table, name=key) for key, table in tables.items())
    names = tuple(table.name or str(index) for index, table in enumerate(given))
    if with_nul := [name for name in names if "\0" in name]:
        raise ToteError(f"a table is named {with_nul[0]!r}; use a name with no NUL in it")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ToteError(f"two tables are named {twice[0]!r}; give each its own name")
    return given, names
