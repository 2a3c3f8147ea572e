"""Opens and saves checkpoints and deltas, and checks table files, for every framework."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tote import ToteError
from tote._native import c_path, check, choose, ffi, keeping, lib, struct, text, word_for, words
from tote._schema import (
    EVICTIONS,
    KEYED,
    POOLINGS,
    REMAPS,
    WHEN_FULL,
    BaseSchema,
    BaseTable,
    Feature,
    Schema,
    changed,
    default_feature_names,
)
from tote._settings import settings_in

Path: TypeAlias = str | os.PathLike[str]

# These entries of a file's metadata hold what load() needs, but the format has no field for.
_FEATURE_NAMES = "feature_names"  # a JSON list
_UNORDERED = "feature_order", "not given"  # the entry that keeps BaseSchema.lacks_order
FROZEN_KEY, LR_FACTORS_KEY = "tote_frozen", "tote_lr_factors"  # JSON lists, by table
_USUAL_EXTRAS = {FROZEN_KEY: False, LR_FACTORS_KEY: 1.0}  # A list of only these is left out.
_OWN_METADATA = _FEATURE_NAMES, _UNORDERED[0], *_USUAL_EXTRAS


def _remap_options(t: Any) -> dict[str, Any]:
    """Returns the options of a Table that say how a tote_table_options finds an id's row."""
    if t.remap != KEYED:
        return {"remap": word_for(t.remap, REMAPS), "id_count": t.id_count}
    return {
        "keyed": True,
        "evict": word_for(t.eviction, EVICTIONS),
        "when_full": word_for(t.when_full, WHEN_FULL),
        "init_range": (t.init_low, t.init_high) if t.initializer else None,
        **{
            name: x
            for name in ("admit_after", "hold", "half_life", "seed")
            if (x := getattr(t, name))
        },
    }


def _c_names(tables: Sequence[str]) -> list[Any]:
    is_list = isinstance(tables, Sequence) and not isinstance(tables, str) and tables
    if not is_list or not all(isinstance(name, str) and "\0" not in name for name in tables):
        raise ToteError(f"tables is {tables!r}; pass a list of tensors' names, with no NUL in them")
    return [ffi.new("char[]", name.encode()) for name in tables]


def _open(path: Path, tables: Sequence[str] | None) -> Any:
    """Returns an open tote_checkpoint, which is closed when the last reference to it goes."""
    opened, encoded = ffi.new("tote_checkpoint **"), c_path("path", path)
    if tables is None:
        check(lib.tote_checkpoint_open(encoded, opened))
    else:
        names = _c_names(tables)
        check(lib.tote_checkpoint_open_tables(encoded, names, len(names), opened))
    return ffi.gc(opened[0], lib.tote_checkpoint_close)


class Checkpoint:
    """Holds an open tote_checkpoint, and tells what its header says."""

    def __init__(self, path: Path, tables: Sequence[str] | None) -> None:
        self.handle = _open(path, tables)
        self.info, self.options = struct("checkpoint_info"), struct("embedding_options")
        check(lib.tote_checkpoint_describe(self.handle, self.info))
        check(lib.tote_checkpoint_options(self.handle, self.options))
        if not self.info.table_count and not self.info.format:
            raise ToteError(
                f"{os.fspath(path)!r} has no tables; those are 2-D tensors of FP32, FP16 or BF16",
                "TOTE_BAD_FILE",
            )
        entries = (self.info.metadata[index] for index in range(self.info.metadata_count))
        self.metadata = {text(x.key): text(x.value) for x in entries if self.info.format}
        gives_order = self.info.format and _UNORDERED not in self.metadata.items()
        self.lacks_order = not gives_order and tables is None and self.info.table_count > 1

    def _tables(self, kind: type[BaseSchema]) -> list[BaseTable]:
        plain = {x: kind.TABLE(0, 0, word_for(x, kind.TYPES)) for x in kind.TYPES.values()}
        return [
            changed(
                plain[t.type],
                rows=t.rows,
                width=t.width,
                name=text(self.info.names[index]),
                exponent_bits=t.exponent_bits,
                exponent_bias=t.exponent_bias,
                **(_remap_options(t) if t.remap else {}),
            )
            for index, t in enumerate(self.options.tables[0 : self.info.table_count])
        ]

    def _feature_names(self, defaults: list[str]) -> list[str]:
        try:
            names = [str(name) for name in json.loads(self.metadata[_FEATURE_NAMES])]
        except (KeyError, ValueError, TypeError):  # Another program may have its own use for it.
            return defaults
        return names if len(set(names)) == len(names) == len(defaults) else defaults

    def schema(self, kind: type[Schema], bad_ids: str | None) -> Schema:
        """Returns the file's tables and features. `bad_ids` overrides the saved policy."""
        o, tables = self.options, self._tables(kind) if self.info.table_count else []
        listed = o.feature_tables != ffi.NULL
        readers = list(o.feature_tables[0 : o.feature_count] if listed else range(len(tables)))
        names = [table.name or str(index) for index, table in enumerate(tables)]
        features: dict[str, Feature | int] = {}
        for index, name in enumerate(self._feature_names(default_feature_names(names, readers))):
            features[name] = readers[index]
            if o.features:
                own = o.features[index]
                padding = own.padding_id if own.has_padding else None
                mode = word_for(own.pooling, POOLINGS)
                features[name] = Feature(readers[index], pooling=mode, padding_idx=padding)
        policy = bad_ids or word_for(o.bad_ids, words("bad_ids"))
        schema = kind.resolve(tables, features, None, word_for(o.pooling, POOLINGS), policy, None)
        schema = dataclasses.replace(schema, lacks_order=self.lacks_order)
        return schema.with_feature_options(bool(o.features))

    def resumed(
        self, optimizer: str | None, settings: Mapping[str, Any], wants_optimizer: bool
    ) -> tuple[str | None, Mapping[str, Any]]:
        """Returns the optimizer and settings that the file's become under those given to load()."""
        saved = text(lib.tote_optimizer_name(self.options.optimizer))
        if not (wants_optimizer or self.info.has_step) or optimizer not in (None, saved):
            return optimizer, settings
        if not self.info.has_step:
            return saved, settings
        step = struct("step")
        check(lib.tote_checkpoint_step(self.handle, step))
        return saved, settings_in(step) | dict(settings)

    def extras(self) -> dict[str, list[float]]:
        """Returns which tables were frozen, and the factors of their rates, if save() wrote any."""
        extras = {}
        for key in self.metadata.keys() & _USUAL_EXTRAS:
            try:
                extras[key] = [float(x) for x in json.loads(self.metadata[key])]
                fits = self.metadata[key][0] == "[" and len(extras[key]) == self.info.table_count
            except (ValueError, TypeError, OverflowError):
                fits = False
            if not fits:
                found = f"the file's metadata has {self.metadata[key][:100]!r} for {key!r}"
                fix = "it must be a JSON list with a value for each table"
                raise ToteError(f"{found}; {fix}", "TOTE_BAD_FILE")
        return extras

    def map(self, like: Any) -> tuple[Any, Any]:
        """Returns an embedding and tables over a private mapping of the file, which they keep open.

        The optimizer and the policy for bad ids are those of the tote_embedding_info `like`.
        """
        options = ffi.new("tote_embedding_options *", self.options[0])
        options.optimizer, options.bad_ids = like.optimizer, like.bad_ids
        made, tables = ffi.new("tote_embedding **"), struct("tables")
        check(lib.tote_checkpoint_map(self.handle, options, made, tables))
        return keeping(made[0], self.handle), keeping(tables, self.handle)

    def read_new(self, context: Any, embedding: Any, changes: Any) -> Any:
        """Returns a new tote_tables with the file's contents, which `context` has to free.

        `changes` is a tote_buffer for their marks, and may be empty.
        """
        tables = struct("tables")
        check(lib.tote_checkpoint_load_new(context, self.handle, embedding, [changes], tables))
        return tables

    def read_into(self, context: Any, embedding: Any, tables: Any, grows: bool) -> None:
        """Loads the file into existing tables, which may be larger if it `grows`."""
        read = lib.tote_checkpoint_load_and_grow if grows else lib.tote_checkpoint_load
        check(read(context, self.handle, embedding, tables))


def with_rows(schema: Schema, rows: Mapping[str, int] | None, mmap: bool) -> Schema:
    """Returns a file's schema under the arguments of load() that have these names."""
    if rows and mmap:
        raise ToteError("rows is given, but a mapped table cannot grow; pass mmap=False")
    return schema.grown(rows) if rows else schema


def read_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """Returns the metadata that was given to save() or save_delta(). It reads only the header.

    - `path`: the checkpoint or the delta.

    Example:

        >>> EmbeddingTables([Table(99, 8)]).save("tables.safetensors", metadata={"day": "7"})
        >>> read_metadata("tables.safetensors")
        {'day': '7'}
    """
    entries = Checkpoint(path, None).metadata.items()
    return {key: value for key, value in entries if key not in _OWN_METADATA}


def _own_metadata(schema: BaseSchema, extras: Mapping[str, Any]) -> dict[str, str]:
    features = [feature.name for feature in schema.features]
    defaults = default_feature_names(schema.names, [x.table for x in schema.features])
    entries = {_FEATURE_NAMES: json.dumps(features)} if features != defaults else {}
    for key, usual in _USUAL_EXTRAS.items():
        if key in extras and any(value != usual for value in extras[key].tolist()):
            entries[key] = json.dumps(extras[key].tolist())
    return entries | dict([_UNORDERED] if schema.lacks_order else [])


def save_options(
    schema: BaseSchema, step: Any, extras: Mapping[str, Any], metadata: Mapping[str, str] | None
) -> Any:
    """Returns the tote_save_options for a checkpoint or a delta, with the user's `metadata`.

    `step` may be NULL. `extras` may have a tensor or an array for FROZEN_KEY and LR_FACTORS_KEY.
    """
    if not isinstance(metadata, Mapping | None):
        raise ToteError(f"metadata is {metadata!r}; pass a dict of texts")
    for key, value in (metadata or {}).items():
        is_text = all(isinstance(x, str) and "\0" not in x for x in (key, value))
        if not is_text or key in _OWN_METADATA:
            raise ToteError(
                f"metadata has {value!r} for {key!r}; use texts with no NUL in them, and none "
                f"of the keys {', '.join(_OWN_METADATA)}"
            )
    names = [ffi.new("char[]", name.encode()) for name in schema.names]
    every = {**_own_metadata(schema, extras), **(metadata or {})}
    texts = [[ffi.new("char[]", x.encode()) for x in entry] for entry in every.items()]
    array, entries = ffi.new("char *[]", names), ffi.new("tote_metadata[]", texts)
    options = struct("save_options", names=array, name_count=len(names), step=step)
    options.metadata, options.metadata_count = entries, len(entries)
    return keeping(options, names, texts, array, entries, step)


def apply_delta(context: Any, embedding: Any, tables: Any, path: Path) -> None:
    """Applies the delta in a file to some tables."""
    with _open(path, None) as delta:
        check(lib.tote_delta_apply(context, delta, embedding, tables))


def check_table_file(schema: BaseSchema, file: Path | None, file_mode: str) -> int:
    """Checks that a file is given exactly if a table is placed in one. Returns a tote_file_mode."""
    in_file = any(table.placement == "file" for table in schema.tables)
    if in_file != (file is not None):
        found = f"file is {file!r}, with {'a' if in_file else 'no'} table placed in a file"
        raise ToteError(f'{found}; give a path for tables whose placement is "file"')
    return choose("file_mode", file_mode, words("file_mode"))


def refuse_incomplete(context: Any, embedding: Any, tables: Any, path: Path) -> None:
    """Closes and refuses a table file that was just opened, if it lacks some of the tables."""
    if tables.weights.count and tables.weights.data >= tables.file.data + tables.file.count:
        check(lib.tote_tables_close(context, embedding, tables))
        raise ToteError(
            f"{os.fspath(path)!r} has version 1, which lacks the tables that are not placed in "
            'the file; open it once with file_mode="recover", and fill those',
            "TOTE_BAD_FILE",
        )
