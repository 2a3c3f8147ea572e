"""Gives a module's tables more rows, with their gradients and their optimizers' state."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor

from tote import ToteError
from tote._native import check, lib
from tote._schema import random_range
from tote.torch._arrays import Arrays, allocate_arrays
from tote.torch._batch_gradient import BatchGradient
from tote.torch._binding import with_updates
from tote.torch._call import call_on
from tote.torch._plan import lease_plans, plan_of
from tote.torch._replicas import group_of
from tote.torch._schema import Schema
from tote.torch._sparse_grad import SparseGrad, Term, is_sparse_grad
from tote.torch._watch import living, tote_optimizers, watch

if TYPE_CHECKING:
    from tote.torch._training import EmbeddingTables


def _shared_seed(tables: "EmbeddingTables") -> int:
    """Draws a seed from PyTorch's generator, on rank 0 if the module is replicated."""
    seed = torch.randint(2**62, (1,), device="cpu").to(tables._device())
    if (group := group_of(tables)) is not None:
        dist.broadcast(seed, group=group, group_src=0)
    return int(seed)


def _grown_arrays(tables: "EmbeddingTables", schema: Schema, plan: str) -> Arrays:
    """Returns a copy of all that a module holds, in arrays for a larger schema and its plan."""
    new, old = allocate_arrays(plan, tables._device()), tables._call()
    call, states = call_on(plan, new.updates), [x for own in new.states for x in own]
    bound = call.bind([*new.weights, new.remap, new.cache, *states])
    if "updates" in tables._buffers:
        bound = with_updates(bound, new.updates)
    seed = _shared_seed(tables)
    for index, (table, before) in enumerate(zip(schema.tables, tables.tables, strict=True)):
        if table.rows > before.rows and not table.keyed:
            call.run_on(bound, lib.tote_tables_randomize, index, seed, *random_range(table))
    check(lib.tote_tables_copy(call.context, *tables._bound(old), *bound))
    return new


def _grow_parameter(parameter: Tensor, values: Tensor) -> None:
    grad, added, parameter.grad = parameter.grad, len(values) - len(parameter), None
    # Autograd keeps the shape that it expects of a gradient until the type changes.
    parameter.data = values.new_empty(0, dtype=torch.float64)
    parameter.data = values
    if is_sparse_grad(grad):
        source = BatchGradient.of_rows(len(values), *grad.term().rows())
        parameter.grad = SparseGrad.of(parameter, [Term(source, 0)])
    elif grad is not None:
        parameter.grad = torch.nn.functional.pad(grad.to_dense(), (0, 0, 0, added))
    for optimizer in living(tote_optimizers):
        optimizer._grow_state(parameter)


def grow(tables: "EmbeddingTables", rows: Mapping[str, int]) -> None:
    """Implements EmbeddingTables.grow_to, for a caller that holds the module's locks."""
    before, own, weights = tables._current_schema(), tables._optimizer, tables._weights()
    if (schema := before.grown(rows)) == before:
        return
    tables._refuse_file("grown")
    if tables._device().type == "meta":
        raise ToteError("the tables are on the meta device; call to_empty() and fill them")
    if own is not None and own.collected.may_have_entries():
        raise ToteError(
            "the tables have collected a gradient; grow them after step() or zero_grad()"
        )
    optimizer = plan_of(tables._plan).info.optimizer
    plan, rows_plan = schema.plan(optimizer), schema.on_rows().plan(optimizer)
    new = _grown_arrays(tables, schema, plan)

    tables._schema, tables.tables = schema, schema.tables
    tables._plan, tables._rows_plan = plan, rows_plan
    tables._lease, tables._changes.marks = lease_plans(plan_of(plan).shapes), None
    tables._compiled_gradients.forget()
    if own is not None:
        own.replan(rows_plan)
        tables._adopt(new)
    else:
        for parameter, values in zip(weights, new.weights, strict=True):
            _grow_parameter(parameter, values)
        if tables._keyed:
            tables._adopt_shared(new)
        tables._restored()
        watch(tables)
    if tables._changes.revision.any():
        tables._changes.allocate(tables)
