"""Opens a checkpoint as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from tote._files import FROZEN_KEY, LR_FACTORS_KEY, Checkpoint, Path, with_rows
from tote._layout import Layout
from tote._native import lib
from tote.numpy._quantized import QuantizedTables
from tote.numpy._schema import Schema
from tote.numpy._storage import Storage, create_layout
from tote.numpy._training import EmbeddingTables


def _storage_for(
    file: Checkpoint, schema: Schema, layout: Layout, mmap: bool, tracks: bool = False
) -> Storage:
    """Returns the file's tables, mapped or read. If it `tracks`, their changes are marked."""
    if not mmap:
        return Storage.read(schema, layout, file, tracks)
    embedding, tables = file.map(layout.info)
    storage = Storage(schema, Layout(embedding, layout.readers), tables)
    if tracks:
        storage.track_changes()
    return storage


def load(
    path: Path,
    mmap: bool = False,
    *,
    tables: Sequence[str] | None = None,
    rows: Mapping[str, int] | None = None,
    output_dtype: Any = "float32",
    bad_ids: str | None = None,
    optimizer: str | None = None,
    rng: Any = None,
    **settings: Any,
) -> EmbeddingTables | QuantizedTables:
    """Opens what save(), tote.torch, `tote quantize` or the C API wrote, or any file of tables.

    A file with a quantized or pruned table gives QuantizedTables, and any other EmbeddingTables,
    which resume the saved optimizer. A file that does not match its checksum is refused.

    - `path`: the safetensors file, or the index.json of a model that is sharded over several.
    - `mmap`: maps the file, so that rows are read as they are first used. Changes stay in this
      process. The checksum is verified only when the tables are saved or quantized.
    - `tables`: for a file from another program, the tensors that become tables, in the order of
      their features. By default each 2-D float tensor does; if there are several, they have no
      order, and a lookup takes its ids only as a dict by name.
    - `rows`: a larger number of rows for some tables, by name, as in EmbeddingTables.grow_to.
    - `output_dtype`, `rng`: as in EmbeddingTables.
    - `bad_ids`, `optimizer`, `settings`: as in EmbeddingTables, overriding what the file has.

    Example:

        >>> EmbeddingTables({"user": Table(99, 8)}).quantize("int8").save("model.safetensors")
        >>> served = tote.numpy.load("model.safetensors", mmap=True)
        >>> served({"user": [1, 2]})["user"].shape
        (2, 8)
    """
    file, wants_optimizer = Checkpoint(path, tables), bool(optimizer or settings)
    schema = with_rows(file.schema(Schema, bad_ids), rows, mmap)
    if schema.untrainable() and not wants_optimizer:
        layout = create_layout(schema, lib.TOTE_SGD)
        if not rows:
            return QuantizedTables._over(_storage_for(file, schema, layout, mmap), output_dtype)
        storage = Storage.allocate(schema, layout)
        file.read_into(*storage.bound(), grows=True)
        return QuantizedTables._over(storage, output_dtype)

    made, extras = EmbeddingTables.__new__(EmbeddingTables), file.extras()
    resumed = file.resumed(optimizer, settings, wants_optimizer)
    layout = made._set_up(schema, output_dtype, *resumed, rng)
    made.frozen[:], made.lr_factors[:] = extras.get(FROZEN_KEY, 0), extras.get(LR_FACTORS_KEY, 1)
    tracks = bool(file.info.model)  # A trainer can then go on with the file's chain of deltas.
    if not rows:
        made._storage = _storage_for(file, schema, layout, mmap, tracks)
        return made

    made._storage = storage = Storage.allocate(schema, layout)
    grown = [schema.position(name) for name in rows]
    made._randomize(storage, grown)
    if tracks:
        storage.track_changes()
    file.read_into(*storage.bound(), grows=True)
    if storage.marks is not None:
        storage.marks.fill(0)  # A server ignores the new rows, and only a trainer has to send them.
        made._unsent = [index for index in grown if not schema.tables[index].keyed]
    return made
