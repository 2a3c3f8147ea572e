"""Opens a checkpoint as a module."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tote import ToteError
from tote._files import Checkpoint, with_rows
from tote._layout import Layout
from tote.torch._arrays import Arrays, allocate_arrays, split_buffers, state_at, weights_at
from tote.torch._context import create_context
from tote.torch._memory import take_ownership, tensor_at
from tote.torch._plan import plan_of
from tote.torch._quantized import QuantizedTables
from tote.torch._schema import Schema
from tote.torch._tables import Tables, device_from
from tote.torch._tensors import CPU
from tote.torch._training import EmbeddingTables
from tote.torch._watch import watch


def _mapped_arrays(file: Checkpoint, module: Tables) -> Arrays:
    """Returns arrays over a private mapping of a file, which each of them keeps alive.

    It also gives the module the file's revision.
    """
    plan = plan_of(module._plan)
    embedding, tables = file.map(plan.info)
    module._changes.take_revision(tables)
    mapped, weights, remaps = Layout(embedding, plan.readers), [], {}
    states: list[list[torch.Tensor]] = []
    for index, (table, own) in enumerate(zip(mapped.tables, plan.tables, strict=True)):
        weights.append(weights_at(tables.weights.data, table, CPU, file.handle))
        states.append([])
        for state in mapped.state_layout(index):
            start = tables.state[state.buffer].data
            states[-1].append(state_at(start, table.rows, state, CPU, file.handle))
        if table.remap:
            start = tables.remap.data + table.remap_offset
            remaps[own.remap_offset] = tensor_at(start, table.remap_bytes, file.handle)
    remap = _joined(file, remaps, plan.info.remap_bytes)
    updates = torch.tensor([file.info.updates], device=CPU)
    return Arrays(weights, states, remap, remap.new_zeros(0), updates)


def _read_arrays(file: Checkpoint, module: Tables) -> Arrays:
    """Returns new arrays on the CPU with a file's contents, and gives the module its revision."""
    plan, context = plan_of(module._plan), create_context(CPU)
    tables = file.read_new(context, plan.embedding, module._changes.marks_on(CPU))
    buffers, _ = take_ownership(tables, context, CPU)
    module._changes.take_revision(tables)
    return split_buffers(plan, buffers)


def _fill(file: Checkpoint, module: Tables, grows: bool) -> None:
    """Loads a file into a module's zeroed tables, which are on a GPU or larger than the file's."""
    if isinstance(module, EmbeddingTables):
        if grows:
            module._randomize()
        if file.info.model:
            module._changes.allocate(module)
    call = module._call()
    file.read_into(call.context, *module._bound(call), grows=grows)


def _saved_weights(file: Checkpoint, plan: str) -> list[torch.Tensor]:
    """Returns a file's weights in a new mapping, which shows no change that another has had."""
    embedding, tables = file.map(plan_of(plan).info)
    mapped = Layout(embedding, ()).tables
    return [weights_at(tables.weights.data, table, CPU, file.handle) for table in mapped]


def _joined(file: Checkpoint, remaps: Mapping[int, torch.Tensor], size: int) -> torch.Tensor:
    """Returns the one buffer that a binding takes, from each table's remap by its offset there.

    They are copied unless the file has them in that layout.
    """
    starts = {remap.data_ptr() - offset for offset, remap in remaps.items()}
    if len(starts) == 1 and min(starts) % 8 == 0:
        return tensor_at(starts.pop(), size, file.handle)
    joined = torch.zeros(size, dtype=torch.uint8, device=CPU)
    for offset, remap in remaps.items():
        joined.narrow(0, offset, len(remap)).copy_(remap)
    return joined


def load(
    path: str | os.PathLike[str],
    mmap: bool = False,
    *,
    tables: Sequence[str] | None = None,
    rows: Mapping[str, int] | None = None,
    device: torch.device | str | None = None,
    output_dtype: torch.dtype = torch.float32,
    bad_ids: str | None = None,
    optimizer: str | None = None,
    fused: bool | None = None,
    **settings: Any,
) -> EmbeddingTables | QuantizedTables:
    """Opens what save(), `tote quantize` or the C API wrote, or any safetensors file of tables.

    A file with a quantized or pruned table gives QuantizedTables, and any other EmbeddingTables. If
    the file has the settings of an optimizer, that is fused and resumes from its saved state. If
    not, the tables are ordinary parameters. A file that does not match its checksum is refused.

    - `path`: the file, or the index.json of a model that is sharded over several files.
    - `mmap`: maps the file on the CPU, so that rows are read as they are first used. Changes stay
      in this process. The checksum is verified only when the tables are saved or quantized.
    - `tables`: for a file from another program, the tensors that become tables, in the order of
      their features. By default each 2-D float tensor does; if there are several, they have no
      order, and the module takes its ids only as a dict by name.
    - `rows`: a larger number of rows for some tables, by name, as in EmbeddingTables.grow_to.
    - `device`, `output_dtype`: as in EmbeddingTables.
    - `bad_ids`: as in EmbeddingTables; by default the saved policy.
    - `optimizer`, `fused`, `settings`: as in EmbeddingTables, overriding what the file has. Any of
      them gives the tables an optimizer of their own, which is by default the one whose state is
      saved.

    Example:

        >>> EmbeddingTables({"user": Table(99, 8)}).quantize("int8").save("model.safetensors")
        >>> served = tote.torch.load("model.safetensors", mmap=True)
        >>> served({"user": tensor([1, 2])})["user"].shape
        torch.Size([2, 8])
    """
    file, place = Checkpoint(path, tables), device_from(CPU if mmap and device is None else device)
    if mmap and place != CPU:
        raise ToteError(f"device is {place}, but only the CPU can map a file; pass mmap=False")
    schema = with_rows(file.schema(Schema, bad_ids), rows, mmap)
    wants_optimizer = bool(optimizer or fused is not None or settings)
    module: EmbeddingTables | QuantizedTables
    if schema.untrainable() and not wants_optimizer:
        module = QuantizedTables._without_arrays(schema, output_dtype)
    else:
        optimizer, resumed = file.resumed(optimizer, settings, wants_optimizer)
        module = EmbeddingTables.__new__(EmbeddingTables)
        module._set_up(schema, output_dtype, optimizer, fused, resumed)

    comes_filled = place == CPU and not rows  # whether the library makes the arrays from the file
    if comes_filled and file.info.model and isinstance(module, EmbeddingTables):
        module._changes.allocate(module, CPU)  # A trainer can then go on with the file's chain.
    if comes_filled:
        arrays = _mapped_arrays(file, module) if mmap else _read_arrays(file, module)
    else:
        arrays = allocate_arrays(module._plan, place)
    if isinstance(module, EmbeddingTables) and module._optimizer is None:
        module._adopt_parameters(arrays.weights, arrays)
    else:
        module._adopt(arrays)
    if not comes_filled and place.type != "meta":
        _fill(file, module, grows=bool(rows))
    if isinstance(module, QuantizedTables):
        module._read_ids()
        return module
    if module._optimizer is not None:
        module._load_extras({key: torch.tensor(x, device=CPU) for key, x in file.extras().items()})
    if rows:
        module._changes.defer_growth(x for x in map(module._index, rows) if x not in module._keyed)
        watch(module)  # An optimizer's state grows as it is loaded.
    if file.info.model:
        # Sampling a mapping now would read megabytes of each table from the disk.
        module._start_tracking(partial(_saved_weights, file, module._plan) if mmap else None)
        may_be_trainer = not mmap and (file.info.delta_number or module._optimizer is not None)
        if may_be_trainer and module.compares_rows and place.type != "meta":
            module._changes.take_checksums(module)  # Without them, its next delta would be whole.
    return module
