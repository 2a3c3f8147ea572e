"""Provides EmbeddingTables, the tables that can be trained."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tote import ToteError
from tote._conversion import Conversion
from tote._files import FROZEN_KEY, LR_FACTORS_KEY, Path, save_options
from tote._layout import Layout
from tote._native import check, ffi, lib, owner_of, struct_of_numbers
from tote._schema import FeatureSpecs, random_range
from tote._settings import (
    choose_optimizer,
    default_step,
    read_settings,
    settings_in,
    step_numbers,
    validate_step,
)
from tote.numpy._arrays import Array, ArrayLike, fixed_array, ints, view
from tote.numpy._batch import Batch
from tote.numpy._quantized import QuantizedTables
from tote.numpy._schema import Schema, TableSpecs, type_name
from tote.numpy._storage import Storage, create_context, create_layout, thread
from tote.numpy._tables import Tables


class EmbeddingTables(Tables):
    """Holds several embedding tables, which it looks up in one call and updates in another.

    - `tables`: a dict of Table by name, or a list.
    - `optimizer`: one of those that tote.torch.EmbeddingTables has, such as "adagrad". Settings
      alone imply "sgd". With neither, the tables cannot be trained until configure() is called.
    - `features`: a dict of Feature, or of a table's name, by the name of the input. By default each
      table has one feature of its own name.
    - `feature_tables`: in place of `features`, the position of each feature's table.
    - `pooling`: "sum", "mean" or "none", for features that have none of their own.
    - `bad_ids`: what an id outside its table does: "fail", "skip" or "row_zero".
    - `output_dtype`: "float32" or "float16".
    - `file`, `file_mode`: for tables placed in a file, its path, and "create", "update", "read" or
      "recover". close(), or a `with` block, unlocks the file.
    - `rng`: a seed or a NumPy generator for the first weights, which are uniform within
      `1 / sqrt(rows)` of zero. By default they differ in each run.
    - `settings`: the optimizer's settings, as in configure().

    Example:

        >>> shapes = {"user": Table(99, 8), "seen": Table(50, 4, pooling="mean")}
        >>> tables = EmbeddingTables(shapes, optimizer="adagrad", lr=0.05, rng=0)
        >>> tables({"user": [1, 2], "seen": [[3, 4, 5], [6, 7, 8]]})["seen"].shape
        (2, 4)
    """

    def __init__(
        self,
        tables: TableSpecs,
        *,
        optimizer: str | None = None,
        features: FeatureSpecs | None = None,
        feature_tables: Sequence[int] | None = None,
        pooling: str = "sum",
        bad_ids: str = "fail",
        output_dtype: Any = "float32",
        file: Path | None = None,
        file_mode: str = "create",
        rng: Any = None,
        **settings: Any,
    ) -> None:
        schema = Schema.resolve(tables, features, feature_tables, pooling, bad_ids, None)
        layout = self._set_up(schema, output_dtype, optimizer, settings, rng)
        self._storage = storage = Storage.allocate(schema, layout, file, file_mode)
        if file is None:
            self._randomize(storage, range(len(schema.tables)))
        elif file_mode == "create":
            storage.run(lib.tote_tables_mark_changing, 1)  # It stays if the filling is cut short.
            self._randomize(storage, range(len(schema.tables)))
            storage.run(lib.tote_tables_mark_changing, 0)

    def _set_up(
        self,
        schema: Schema,
        output_dtype: Any,
        optimizer: str | None,
        settings: Mapping[str, Any],
        rng: Any,
    ) -> Layout:
        """Initializes all but the storage, and returns the layout for that."""
        super().__init__(output_dtype)
        schema.check_trainable()
        kind, own_settings = choose_optimizer(optimizer, settings)
        layout, count = create_layout(schema, kind), len(schema.tables)
        try:
            self._rng = np.random.default_rng(rng)
        except (TypeError, ValueError) as error:
            raise ToteError(f"rng is {rng!r}; pass a seed of 0 or more, or a generator") from error
        self._keyed = [index for index, table in enumerate(schema.tables) if table.keyed]
        self._frozen = fixed_array(count, bool, False)
        self._lr_factors = fixed_array(count, np.float32, 1)
        self._was_skipped, self._skipped_steps = fixed_array(1, np.int32, 0), 0
        # This is the latest admitted batch and its rows, until any row may have lost its id.
        self._admitted: tuple[Batch, Array] | None = None
        self._unsent: list[int] = []  # tables whose next delta must have rows that have no marks
        self._settings = settings_in(default_step(layout))
        self._step = self._saved_step = ffi.NULL
        if optimizer is not None or settings:
            self._configure(layout, own_settings)
        return layout

    def _randomize(self, storage: Storage, indices: Iterable[int]) -> None:
        seed = int(self._rng.integers(2**62))
        for index in indices:
            if (table := storage.schema.tables[index]).keyed:
                continue  # Its rows get their weights with their ids.
            storage.run(lib.tote_tables_randomize, index, seed, *random_range(table))
            if table.padding_idx is not None:
                row = ints("padding_idx", [table.padding_idx])
                zeros = np.zeros(storage.layout.tables[index].width, np.float32)
                storage.run(lib.tote_tables_write, index, 0, [view(row)], [view(zeros)])

    # The optimizer

    def _configure(self, layout: Layout, settings: Mapping[str, Any]) -> None:
        plain, values = read_settings(self._settings | dict(settings))
        saved = struct_of_numbers("step", step_numbers(layout, values))
        validate_step(thread.context, layout, saved)
        step = ffi.new("tote_step *", saved[0])
        step.frozen, step.table_factors = view(self._frozen), view(self._lr_factors)
        step.skipped = view(self._was_skipped)
        step.loss_scale = 1  # Any scale makes the library look for an overflow.
        self._settings, self._step, self._saved_step = plain, step, saved

    def configure(self, **settings: Any) -> None:
        """Changes the optimizer's settings. Tables that had no optimizer get SGD.

        - `settings`: as in tote.torch.EmbeddingTables.configure, such as lr, betas or weight_decay.
          One that the optimizer lacks is refused.

        Example:

            >>> tables = EmbeddingTables([Table(99, 8)], optimizer="adam")
            >>> tables.configure(lr=0.01, betas=(0.9, 0.99))
        """
        with self._lock:
            if settings:
                self._configure(self._open().layout, settings)

    @property
    def frozen(self) -> Array:
        """Returns a flag for each table. While one is set, that table gets no updates and no ids.

        Example:

            >>> EmbeddingTables([Table(99, 8), Table(50, 4)], lr=0.1).frozen[1] = True
        """
        return self._frozen

    @property
    def lr_factors(self) -> Array:
        """Returns a factor for each table's learning rate, which you can change in place.

        Example:

            >>> EmbeddingTables([Table(99, 8), Table(50, 4)], lr=0.1).lr_factors[1] = 0.5
        """
        return self._lr_factors

    @property
    def skipped_steps(self) -> int:
        """Returns how many gradients the optimizer has dropped for not being finite.

        Example:

            >>> tables = EmbeddingTables([Table(99, 1)], optimizer="sgd")
            >>> output, finish = tables.begin_step([7], [0, 1])
            >>> finish([[np.inf]])
            >>> tables.skipped_steps
            1
        """
        return self._skipped_steps

    def state(self, table: int | str) -> list[Array]:
        """Returns read-only views of a table's optimizer state, which last as those of weight() do.

        Each has the shape `[rows, width]`, or `[rows, 1]` if it is row-wise.

        - `table`: the table's name or position.

        Example:

            >>> tables = EmbeddingTables([Table(99, 8)], optimizer="partial_rowwise_adam")
            >>> [state.shape for state in tables.state(0)]
            [(99, 8), (99, 1)]
        """
        storage = self._open()
        return storage.states(storage.schema.position(table))

    def begin_step(
        self,
        ids: ArrayLike,
        offsets: ArrayLike = None,
        weights: ArrayLike = None,
        batch_sizes: ArrayLike = None,
        divisors: ArrayLike = None,
    ) -> tuple[Any, Callable[[Any], None]]:
        """Looks up a batch for training, and returns the output and a function to finish the step.

        Keyed tables first admit the batch's new ids. Call the function once, with the gradient of
        your loss with respect to the output, in the output's form, and it updates the batch's rows.
        It has its own copy of the batch.

        - `ids`, `offsets`, `weights`, `batch_sizes`, `divisors`: as in forward().

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 2)}, lr=1)
            >>> output, finish = tables.begin_step({"user": [7]})
            >>> finish({"user": output["user"] - [3, 4]})
            >>> tables({"user": [7]})["user"].round(3)
            array([[3., 4.]], dtype=float32)
        """
        if not self._step:
            raise ToteError('the tables have no optimizer; pass one, as optimizer="sgd"')
        arguments = ids, offsets, weights, batch_sizes, divisors
        batch = self._writable().read_batch(*arguments, copies=True)
        if self._keyed:
            with self._lock:
                storage = self._releasing_rows()
                self._admit(storage, batch)
                output = self._look_up(storage, batch, self._on_rows(batch))
        else:
            output = self._look_up(self._open(), batch, batch.struct)
        return output, functools.partial(self._finish_step, [batch])

    def _admit(self, storage: Storage, batch: Batch) -> None:
        if frozen := [index for index in self._keyed if self._frozen[index]]:
            ids = batch.ids_without(storage.layout, frozen)
            storage.run(lib.tote_embedding_admit, batch.with_ids(ids, are_rows=False), ffi.NULL)
        else:
            rows = np.empty_like(batch.ids)
            storage.run(lib.tote_embedding_admit, batch.struct, [view(rows)])
            self._admitted = batch, rows

    def _on_rows(self, batch: Batch) -> Any:
        """Returns a batch's tote_batch, with rows in place of its ids if those are still known."""
        if self._admitted is None or self._admitted[0] is not batch:
            return batch.struct
        return batch.with_ids(self._admitted[1], are_rows=True)

    def _releasing_rows(self) -> Storage:
        self._admitted = None
        return self._writable()

    def _finish_step(self, unfinished: list[Batch], gradient: Any) -> None:
        """Updates the rows of the one batch in a list, and then empties the list."""
        with self._lock:
            if not unfinished:
                raise ToteError("this step is finished; add up its gradients and pass them once")
            values = unfinished[0].gradient(gradient)
            arguments = self._on_rows(unfinished[0]), [view(values)], self._step
            self._open().run(lib.tote_embedding_backward, *arguments)
            unfinished.clear()
            self._skipped_steps += self._was_skipped.item()

    # Keyed tables, growth and deltas

    def erase_ids(self, table: int | str, ids: ArrayLike) -> None:
        """Removes ids from a keyed table, and frees their rows. It ignores those that have none.

        - `table`: the table's name or position.
        - `ids`: an array of any shape.

        Example:

            >>> tables = EmbeddingTables({"user": Table(3, 8, keyed=True)}, optimizer="sgd")
            >>> output, finish = tables.begin_step({"user": [70, 50]})
            >>> tables.erase_ids("user", [70])
            >>> tables.stored_ids("user")
            array([-1, 50, -1])
        """
        ids = ints("ids", ids)
        with self._lock:
            storage = self._releasing_rows()
            storage.run(lib.tote_tables_erase, storage.schema.keyed_position(table), [view(ids)])

    def expire_ids(self, age: int, table: int | str | None = None) -> None:
        """Evicts the ids that training has not looked up for a while, unless they are still held.

        - `age`: the number of steps since an id's last use, from which on it goes.
        - `table`: a keyed table's name or position; by default all of them.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8, keyed=True)}).expire_ids(100_000)
        """
        with self._lock:
            storage = self._releasing_rows()
            storage.run(lib.tote_tables_expire, *storage.schema.expiry(age, table))

    def grow_to(self, rows: Mapping[str, int]) -> None:
        """Gives tables more rows, along with their optimizer's state. All tables are copied.

        The new rows of an ordinary table are random, and those of a keyed table are free.

        - `rows`: the new number of rows for some tables, by name.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8, keyed=True)})
            >>> tables.grow_to({"user": 200})
            >>> tables.weight("user").shape
            (200, 8)
        """
        with self._lock:
            old = self._open()
            if (schema := old.schema.grown(rows)) == old.schema:
                return
            if old.file_mode:
                raise ToteError("tables in a file cannot grow; save() them, and load() with rows")
            new = Storage.allocate(schema, create_layout(schema, old.layout.info.optimizer))
            self._randomize(new, map(schema.position, rows))
            check(lib.tote_tables_copy(*old.bound(), new.layout.embedding, new.tables))
            new.follow_chain(old)
            self._storage = new

    def _save_options(self, storage: Storage, metadata: Mapping[str, str] | None) -> Any:
        extras = {FROZEN_KEY: self._frozen, LR_FACTORS_KEY: self._lr_factors}
        return save_options(storage.schema, self._saved_step, extras, metadata)

    def _prepare_to_save(self, storage: Storage) -> None:
        storage.track_changes()
        while self._unsent:
            storage.run(lib.tote_tables_mark_changed, self._unsent[-1], ffi.NULL)
            self._unsent.pop()

    def save_delta(self, path: Path, *, metadata: Mapping[str, str] | None = None) -> None:
        """Writes the rows that have changed since the last delta, for a server's apply_delta().

        The first delta builds on save(), quantize() or load().

        - `path`: the file to write.
        - `metadata`: as in save().

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 2)})
            >>> tables.save("base.safetensors")
            >>> tables.write("user", [[1, 1]], rows=[5])
            >>> tables.save_delta("1.delta")
        """
        self._write_file(lib.tote_delta_save, path, metadata)

    def quantize(
        self,
        dtype: Any,
        *,
        keep: float | Mapping[str, float] = 1.0,
        remap: str = "array",
        exponent_bias: int | None = None,
        min_max: bool = False,
    ) -> QuantizedTables:
        """Returns a quantized copy for serving, whose `report` has each table's size and error.

        - `dtype`: "int8", "int4", "int2", "fp8" or a float type; or a dict of those by table, in
          which a table that is not named keeps its type.
        - `keep`, `remap`, `exponent_bias`, `min_max`: as in tote.torch.EmbeddingTables.quantize.

        Example:

            >>> tables = EmbeddingTables({"user": Table(100, 8), "genre": Table(20, 8)})
            >>> served = tables.quantize({"user": "int4", "genre": np.float16}, keep={"user": 0.5})
            >>> served.tables[0].rows
            50
        """
        is_dict, context = isinstance(dtype, Mapping), create_context()
        names = {key: type_name(x) for key, x in dtype.items()} if is_dict else type_name(dtype)
        with self._lock:
            source = self._open()
            conversion = Conversion(source.schema, names, keep, remap, exponent_bias, min_max)
            source.track_changes()
            embedding, tables = conversion.run(context, source.layout.embedding, source.tables)
        layout = Layout(embedding, source.layout.readers)
        storage = Storage(conversion.schema, layout, owner_of(tables, context))
        served = QuantizedTables._over(storage, self.output_dtype)
        served.report = conversion.report
        return served
